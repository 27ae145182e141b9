//! Evaluates a pipeline's definitions point by point, on demand, ignoring its schedule.

use super::{Value, meaning};
use hlpipe::Pipeline;
use hlpipe::ir::{
    ArgumentId, Definition, EmbeddedId, Expr, Exprs, Func, FuncId, Node, Op, Source, Type, Var,
    deeper,
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The values of variables. A later entry hides an earlier one.
pub type Bindings = Vec<(Var, Value)>;

/// The value of an expression that reads no Func or buffer.
pub fn evaluate(exprs: &Exprs, e: Expr, variables: &[(Var, Value)]) -> Value {
    Recipe::new(exprs, &[e]).evaluate(variables)[0]
}

/// Some expressions as a list of steps, each of which uses earlier ones.
pub struct Recipe<'a> {
    steps: Vec<(&'a Node, Vec<usize>)>,
    results: Vec<usize>,
    /// How many operands each `scatter_gather` has, or one.
    copies: usize,
}

impl<'a> Recipe<'a> {
    pub fn new(exprs: &'a Exprs, roots: &[Expr]) -> Recipe<'a> {
        let (mut order, mut copies) = (Vec::new(), 1);
        exprs.walk(roots.iter().copied(), |e, node| {
            order.push(e);
            copies = if node.op == Op::ScatterGather { node.operands.len() } else { copies };
            true
        });
        order.sort();
        let positions = |list: &[Expr]| list.iter().flat_map(|e| order.binary_search(e)).collect();
        let steps = order.iter().map(|&e| (&exprs[e], positions(&exprs[e].operands))).collect();
        Recipe { steps, results: positions(roots), copies }
    }

    /// The values of expressions that read no Func or buffer.
    pub fn evaluate(&self, variables: &[(Var, Value)]) -> Vec<Value> {
        self.follow(variables, 0, &mut |source, _, _| panic!("{source:?} cannot be read here"))
    }

    fn follow(
        &self,
        variables: &[(Var, Value)],
        copy: usize,
        read: &mut dyn FnMut(Source, usize, &[i32]) -> Value,
    ) -> Vec<Value> {
        let (mut values, mut operands) = (Vec::with_capacity(self.steps.len()), Vec::new());
        for (node, positions) in &self.steps {
            operands.clear();
            for &position in positions {
                operands.push(values[position]);
            }
            values.push(match node.op {
                Op::Var(var) => variables.iter().rfind(|b| b.0 == var).expect("a bound variable").1,
                Op::ScatterGather => operands[copy],
                Op::Read(source, element) => coordinates(&operands)
                    .map_or(Value::Unspecified, |at| read(source, element, &at)),
                _ => meaning::apply(&node.op, node.ty, &operands),
            });
        }
        self.results.iter().map(|&position| values[position]).collect()
    }
}

fn coordinates(values: &[Value]) -> Option<Vec<i32>> {
    values.iter().map(|value| value.is_known().then(|| value.int() as i32)).collect()
}

/// A stage, with its specialization chosen and its domain worked out.
struct Stage<'a> {
    /// For each dimension, its variable if it is pure.
    pure: Vec<Option<Var>>,
    /// The reduction variables at each point of the domain, in order.
    domain: Vec<Bindings>,
    /// The predicate, the coordinates and then the values.
    recipe: Recipe<'a>,
}

impl<'a> Stage<'a> {
    fn new(exprs: &'a Exprs, vars: &[Var], mut def: &Definition, parameters: &Bindings) -> Self {
        let number = |e| evaluate(exprs, e, parameters).int();
        while let Some(chosen) = def.specializations.iter().find(|s| number(s.condition) == 1) {
            def = chosen.outcome.as_ref().expect("the arguments reach no specialize_fail");
        }
        let mut domain = vec![Bindings::new()];
        for r in &def.reductions {
            let values = number(r.min)..number(r.min) + number(r.extent);
            let outer = values.map(|value| vec![(r.var, Value::from_int(Type::I32, value))]);
            let join =
                |outer: Bindings| domain.iter().map(move |inner| [&inner[..], &outer].concat());
            domain = outer.flat_map(join).collect();
        }
        let pure = def.coordinates.iter().zip(vars);
        Stage {
            pure: pure.map(|(&e, var)| exprs.as_var(e).filter(|found| found == var)).collect(),
            domain,
            recipe: Recipe::new(
                exprs,
                &[&[def.predicate], &def.coordinates[..], &def.values].concat(),
            ),
        }
    }
}

/// A Func, one of its stages, and a value for each pure variable of that stage.
type Slice = (FuncId, usize, Vec<(Var, i32)>);

/// What a slice stores, by coordinates and tuple element.
type Stores = FxHashMap<(Vec<i32>, usize), Value>;

/// The values of a pipeline's Funcs, for one set of arguments.
///
/// A read outside an embedded buffer, and a failed `require`, give [`Value::Unspecified`].
/// Nothing is printed.
pub struct Evaluator<'a> {
    pipeline: &'a Pipeline,
    parameters: Bindings,
    input: &'a dyn Fn(ArgumentId, &[i32]) -> Value,
    /// Those of each Func.
    stages: Rc<[Vec<Stage<'a>>]>,
    done: FxHashMap<Slice, Stores>,
}

impl<'a> Evaluator<'a> {
    /// `parameters` holds the scalars and the shapes of buffers; `input` reads an input buffer.
    pub fn new(
        pipeline: &'a Pipeline,
        parameters: Bindings,
        input: &'a dyn Fn(ArgumentId, &[i32]) -> Value,
    ) -> Self {
        let stages_of = |func: &'a Func| {
            let stage = |def| Stage::new(&pipeline.exprs, &func.vars, def, &parameters);
            func.stages.iter().map(stage).collect()
        };
        let stages = pipeline.funcs.iter().map(stages_of).collect();
        Evaluator { pipeline, parameters, input, stages, done: FxHashMap::default() }
    }

    /// One element of a source's tuple. A Func has [`Value::Undef`] where no stage stores.
    pub fn read(&mut self, source: Source, element: usize, at: &[i32]) -> Value {
        match source {
            Source::Func(func) => self.after(func, self.pipeline[func].stages.len(), element, at),
            Source::Input(argument) => (self.input)(argument, at),
            Source::Embedded(buffer) => self.read_embedded(buffer, at),
        }
    }

    /// What a Func holds once its first `stages` stages have run.
    fn after(&mut self, func: FuncId, stages: usize, element: usize, at: &[i32]) -> Value {
        let Some(stage) = stages.checked_sub(1) else { return Value::Undef };
        let pure = self.stages[func.index()][stage].pure.iter().zip(at);
        let key = (func, stage, pure.filter_map(|(&var, &x)| Some((var?, x))).collect());
        let place = (at.to_vec(), element);
        let stored = self.done.get(&key).map(|stores| stores.get(&place).copied());
        let stored = stored.unwrap_or_else(|| {
            let stores = deeper(|| self.run(func, stage, &key.2));
            self.done.entry(key).or_insert(stores).get(&place).copied()
        });
        stored.unwrap_or_else(|| self.after(func, stage, element, at))
    }

    /// Runs a stage over its whole reduction domain. It reads itself only at the same pure
    /// coordinates, so the rest of the Func can wait until it is asked for.
    fn run(&mut self, func: FuncId, stage: usize, fixed: &[(Var, i32)]) -> Stores {
        let stages = self.stages.clone();
        let Stage { pure, domain, recipe } = &stages[func.index()][stage];
        let mut outer = self.parameters.clone();
        outer.extend(fixed.iter().map(|&(var, x)| (var, Value::from_int(Type::I32, x))));
        let mut stores = Stores::default();
        for point in domain {
            let variables = [&outer[..], point].concat();
            let mut read = |source, element, at: &[i32]| match source == Source::Func(func) {
                true => (stores.get(&(at.to_vec(), element)).copied())
                    .unwrap_or_else(|| self.after(func, stage, element, at)),
                false => self.read(source, element, at),
            };
            // Everything is read before anything is stored.
            let copies: Vec<_> =
                (0..recipe.copies).map(|copy| recipe.follow(&variables, copy, &mut read)).collect();
            for results in copies.iter().filter(|results| results[0].int() == 1) {
                let (at, values) = results[1..].split_at(pure.len());
                let at = coordinates(at).expect("a store has a specified place");
                let values = values.iter().enumerate().filter(|value| *value.1 != Value::Undef);
                stores.extend(values.map(|(element, &value)| ((at.clone(), element), value)));
            }
        }
        stores
    }

    fn read_embedded(&self, buffer: EmbeddedId, at: &[i32]) -> Value {
        let buffer = &self.pipeline[buffer];
        let offset = buffer.shape.iter().zip(at).try_fold(0, |sum, (dim, &x)| {
            (0..dim.extent).contains(&(x - dim.min)).then(|| sum + (x - dim.min) * dim.stride)
        });
        offset.map_or(Value::Unspecified, |offset| {
            let size = buffer.ty.bytes();
            Value::from_bytes(buffer.ty, &buffer.data[offset as usize * size..][..size])
        })
    }
}
