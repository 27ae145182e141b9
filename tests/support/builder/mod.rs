//! Writes pipelines by hand, in the manner of Halide's front end. It does not check that they are legal.
//!
//! ```ignore
//! let b = Builder::default();
//! let [x, y] = b.vars(["x", "y"]);
//! let input = b.input("input", Type::U16, 2);
//! let rows = b.func("rows", &[x, y], &[input.at(&[x - 1, y]) + input.at(&[x + 1, y])]);
//! let blur = b.func("blur", &[x, y], &[(rows.at(&[x, y - 1]) + rows.at(&[x, y + 1])) / 4]);
//! blur.split("x", "xo", "xi", 8, Tail::ShiftInwards).vectorize("xi");
//! rows.compute_at(&blur, "y").store_root();
//! let pipeline = b.finish(&[&blur]);
//! ```

mod schedule;
mod term;

pub use schedule::make_extern;
pub use term::{IntoTerm, Term};

use super::Value;
use hlpipe::ir::{self, *};
use std::cell::{Cell, RefCell, RefMut};
use std::fmt::{self, Write};

/// A pipeline in the making. Funcs are realized in the order in which they are defined.
#[derive(Default)]
pub struct Builder {
    pipeline: RefCell<Pipeline>,
    /// The min and extent of each reduction variable.
    domains: RefCell<Vec<ReductionVar>>,
    loop_count: Cell<usize>,
    script: RefCell<String>,
}

/// An input or an embedded buffer.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    builder: &'a Builder,
    pub source: Source,
}

/// A Func, and the one of its definitions to which directives about loops apply.
#[derive(Clone)]
pub struct Func<'a> {
    builder: &'a Builder,
    pub id: FuncId,
    stage: usize,
    /// The position of each specialization on the way to the definition.
    path: Vec<usize>,
}

impl Builder {
    pub fn vars<const N: usize>(&self, names: [&str; N]) -> [Term<'_>; N] {
        names.map(|name| self.var(self.local(name)))
    }

    /// A reduction variable. An update runs over those that it mentions, the oldest innermost.
    pub fn rvar<'a>(
        &'a self,
        name: &str,
        min: impl IntoTerm<'a>,
        extent: impl IntoTerm<'a>,
    ) -> Term<'a> {
        let (var, min, extent) = (self.local(name), self.i32(min), self.i32(extent));
        self.note(format_args!("{name} = rvar({min}, {extent})"));
        self.domains.borrow_mut().push(ReductionVar { var, min: min.expr, extent: extent.expr });
        self.var(var)
    }

    pub fn scalar(&self, name: &str, ty: Type) -> Term<'_> {
        let var = self.edit().exprs.parameter(name, ty);
        self.edit().arguments.push(Argument {
            name: name.into(),
            ty,
            kind: ArgumentKind::Scalar(var),
        });
        self.var(var)
    }

    pub fn input(&self, name: &str, ty: Type, rank: usize) -> Image<'_> {
        self.note(format_args!("{name} = input({ty}, {rank})"));
        Image { builder: self, source: Source::Input(self.buffer(name, ty, rank, false)) }
    }

    /// A one-dimensional buffer that is part of the pipeline.
    pub fn table(&self, name: &str, min: i32, values: &[Value]) -> Image<'_> {
        self.note(format_args!("{name} = table({min}, {values:?})"));
        let embedded = &mut self.edit().embedded;
        embedded.push(Embedded {
            name: name.into(),
            ty: values[0].ty(),
            shape: vec![Dimension { min, extent: values.len() as i32, stride: 1 }],
            data: values.iter().flat_map(|value| value.to_bytes()).collect(),
        });
        Image { builder: self, source: Source::Embedded(EmbeddedId::new(embedded.len() - 1)) }
    }

    /// Gives a Func its pure definition.
    pub fn func<'a>(&'a self, name: &str, vars: &[Term<'a>], values: &[Term<'a>]) -> Func<'a> {
        let storage =
            |dim| StorageDim { dim, alignment: None, bound: None, fold: None, fold_forward: true };
        let func = ir::Func {
            name: name.into(),
            vars: vars.iter().map(|var| self.local(&var.to_string())).collect(),
            types: values.iter().map(|value| value.ty()).collect(),
            stages: Vec::new(),
            external: None,
            schedule: FuncSchedule {
                compute: Level::Inline,
                store: Level::Inline,
                hoist: Level::Inline,
                storage: (0..vars.len()).map(storage).collect(),
                bounds: Vec::new(),
                estimates: Vec::new(),
                memory: MemoryType::Auto,
                memoized: false,
                eviction_key: None,
                asynchronous: false,
                ring_buffer: None,
            },
            buffers: Vec::new(),
            tracing: Tracing::default(),
            debug_file: None,
        };
        let id = FuncId::new(self.edit().funcs.len());
        self.edit().funcs.push(func);
        Func { builder: self, id, stage: 0, path: Vec::new() }.update(vars, values)
    }

    /// The pipeline. Every Func must be an output, or be needed by one. As in Halide, outputs must be
    /// dense in dimension 0.
    pub fn finish(&self, outputs: &[&Func]) -> Pipeline {
        for output in outputs {
            let ir::Func { name, types, vars, .. } = output.func().clone();
            for (i, &ty) in types.iter().enumerate() {
                let name = if types.len() == 1 { name.clone() } else { format!("{name}.{i}") };
                let buffer = self.buffer(&name, ty, vars.len(), true);
                output.func().buffers.push(buffer);
            }
            output.func().schedule.compute = Level::Root;
            self.edit().outputs.push(output.id);
        }
        let mut pipeline = self.pipeline.take();
        schedule::resolve_levels(&mut pipeline);
        pipeline
    }

    /// Each definition and directive so far, one to a line.
    pub fn script(&self) -> String {
        self.script.borrow().clone()
    }

    fn note(&self, line: fmt::Arguments) {
        writeln!(self.script.borrow_mut(), "{line}").unwrap();
    }

    fn edit(&self) -> RefMut<'_, Pipeline> {
        self.pipeline.borrow_mut()
    }

    fn local(&self, name: &str) -> Var {
        self.edit().exprs.local(name, Type::I32)
    }

    fn var(&self, var: Var) -> Term<'_> {
        self.term(|exprs| exprs.var(var))
    }

    fn buffer(&self, name: &str, ty: Type, rank: usize, is_output: bool) -> ArgumentId {
        let Pipeline { exprs, arguments, .. } = &mut *self.edit();
        let mut constraints = vec![Dimension::default(); rank];
        if is_output && rank > 0 {
            constraints[0].stride = Some(exprs.int(Type::I32, 1));
        }
        let parts = Dimension { min: "min", extent: "extent", stride: "stride" };
        let dimension =
            |d| parts.map(|part| exprs.parameter(format!("{name}.{part}.{d}"), Type::I32));
        let kind = ArgumentKind::Buffer(BufferArgument {
            is_output,
            shape: (0..rank).map(dimension).collect(),
            constraints,
            alignment: ty.bytes(),
        });
        arguments.push(Argument { name: name.into(), ty, kind });
        ArgumentId::new(arguments.len() - 1)
    }

    fn new_loop(&self, var: Var, role: LoopRole) -> Loop {
        let id = LoopId::new(self.loop_count.replace(self.loop_count.get() + 1));
        Loop { id, var, kind: LoopKind::Serial, role, partition: Partition::Auto }
    }

    /// One element of a source's tuple.
    pub fn read<'a>(&'a self, source: Source, element: usize, at: &[Term<'a>]) -> Term<'a> {
        let ty = self.edit().types_of(source)[element];
        self.make(Op::Read(source, element), ty, at)
    }
}

impl<'a> Image<'a> {
    pub fn at(self, coordinates: &[Term<'a>]) -> Term<'a> {
        self.builder.read(self.source, 0, coordinates)
    }

    /// The shape of an input in one dimension.
    pub fn dim(self, d: usize) -> Dimension<Term<'a>> {
        let Source::Input(argument) = self.source else { panic!("only an input's shape varies") };
        let shape = self.builder.edit()[argument].buffer().unwrap().shape[d];
        shape.map(|var| self.builder.var(var))
    }
}

impl<'a> Func<'a> {
    pub fn at(&self, coordinates: &[Term<'a>]) -> Term<'a> {
        self.element(0, coordinates)
    }

    pub fn element(&self, element: usize, coordinates: &[Term<'a>]) -> Term<'a> {
        self.builder.read(Source::Func(self.id), element, coordinates)
    }

    /// Adds an update, and gives its stage.
    pub fn update(&self, coordinates: &[Term<'a>], values: &[Term<'a>]) -> Func<'a> {
        self.update_where(self.builder.constant(Value::from_bool(true)), coordinates, values)
    }

    pub fn update_where(
        &self,
        predicate: Term<'a>,
        at: &[Term<'a>],
        values: &[Term<'a>],
    ) -> Func<'a> {
        let builder = self.builder;
        let list =
            |terms: &[Term]| terms.iter().map(Term::to_string).collect::<Vec<_>>().join(", ");
        let guard = format!(" where {predicate}").replace(" where true", "");
        let name = self.func().name.clone();
        builder.note(format_args!("{name}({}) = {}{guard}", list(at), list(values)));

        let definition = self.definition_of(predicate, at, values);
        let stages = &mut self.func().stages;
        stages.push(definition);
        Func { stage: stages.len() - 1, path: Vec::new(), ..self.clone() }
    }

    /// As in a decoded file, no other Func shares the definition's variables.
    fn definition_of(&self, predicate: Term, at: &[Term], values: &[Term]) -> Definition {
        let builder = self.builder;
        let Pipeline { exprs, funcs, .. } = &mut *builder.edit();
        let domains = builder.domains.borrow();
        let (mut renames, mut loops, mut reductions) = (Vec::new(), Vec::new(), Vec::new());
        for domain in domains.iter() {
            if at
                .iter()
                .chain(values)
                .chain([&predicate])
                .any(|t| exprs.mentions(t.expr, domain.var))
            {
                let var = exprs.local(exprs.name(domain.var).to_owned(), Type::I32);
                renames.push((domain.var, exprs.var(var)));
                loops.push(builder.new_loop(var, LoopRole::Reduction));
                reductions.push(ReductionVar { var, ..domain.clone() });
            }
        }
        for (coordinate, &own) in at.iter().zip(&funcs[self.id.index()].vars) {
            if let Some(var) =
                exprs.as_var(coordinate.expr).filter(|&v| exprs.name(v) == exprs.name(own))
            {
                renames.push((var, exprs.var(own)));
                loops.push(builder.new_loop(own, LoopRole::Pure));
            }
        }
        loops.push(builder.new_loop(exprs.local("__outermost", Type::I32), LoopRole::Pure));
        let mut renames = Substitution::new(renames);
        let mut rename = |term: &Term| renames.apply(exprs, term.expr);
        Definition {
            coordinates: at.iter().map(&mut rename).collect(),
            values: values.iter().map(&mut rename).collect(),
            reductions,
            predicate: rename(&predicate),
            schedule: StageSchedule { loops, ..StageSchedule::default() },
            specializations: Vec::new(),
        }
    }

    /// The Func as it stands, for whatever has no method here.
    pub fn func(&self) -> RefMut<'a, ir::Func> {
        RefMut::map(self.builder.edit(), |pipeline| &mut pipeline.funcs[self.id.index()])
    }

    pub fn definition(&self) -> RefMut<'a, Definition> {
        let descend = |outer, &i: &usize| {
            RefMut::map(outer, |d: &mut Definition| d.specializations[i].outcome.as_mut().unwrap())
        };
        self.path
            .iter()
            .fold(RefMut::map(self.func(), |func| &mut func.stages[self.stage]), descend)
    }

    /// The Funcs that this definition reads.
    pub fn callees(&self) -> Vec<FuncId> {
        let Definition { coordinates, values, predicate, .. } = self.definition().clone();
        let mut callees = Vec::new();
        self.builder.edit().exprs.walk(
            [coordinates, values, vec![predicate]].concat(),
            |_, node| {
                match node.op {
                    Op::Read(Source::Func(callee), _) if callee != self.id => callees.push(callee),
                    _ => {}
                }
                true
            },
        );
        callees
    }
}

impl fmt::Display for Func<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.func().name)?;
        if self.stage > 0 {
            write!(f, ".update({})", self.stage - 1)?;
        }
        self.path.iter().try_for_each(|i| write!(f, ".specialization({i})"))
    }
}
