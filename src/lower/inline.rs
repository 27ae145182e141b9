//! Instantiates the expressions of a pipeline for lowering.
//!
//! Inlined Funcs are substituted, coordinates become indices, and facts about the arguments and the
//! target become constants. It works from the consumer down, so a Func is expanded once for each
//! distinct coordinate, however many paths lead there.

use super::assume::Assumptions;
use super::interval::{Bounds, Interval};
use super::lift::{self, COORDINATES};
use crate::Target;
use crate::ir::{
    Expr, ExprMap, Exprs, Func, FuncId, Level, Op, Operands, Pipeline, Prim, Source, TargetQuery,
    Type, Var, deeper,
};
use rustc_hash::FxHashMap;

pub struct Inliner<'a> {
    pipeline: &'a Pipeline,
    pub target: &'a Target,
    facts: Assumptions,
    /// The index variable for each variable of a definition.
    indices: FxHashMap<Var, Var>,
    /// Instantiations in which variables stand for themselves.
    outermost: ExprMap<Expr>,
    /// The value of each read of an inlined Func.
    inlined: ExprMap<Expr>,
    coordinates: ExprMap<Expr>,
    hinted: ExprMap<bool>,
    prepared: ExprMap<Expr>,
    value_bounds: FxHashMap<(FuncId, usize), Interval>,
    /// Elements of buffers that bounds depend on, and the parameters that they are read into on entry.
    pub entry_reads: Vec<(Var, Expr)>,
}

/// Whether uses of a Func are replaced by its value.
pub fn is_substituted(func: &Func) -> bool {
    let is_plain = func.stages.len() == 1
        && func.external.is_none()
        && func.stages[0].specializations.is_empty();
    func.schedule.compute == Level::Inline && is_plain
}

/// The type of a variable that holds values of `ty`: back ends have no 16-bit floats.
pub fn carrier(ty: Type) -> Type {
    if ty.is_float() && ty.bits == 16 { Type::U16 } else { ty }
}

impl<'a> Inliner<'a> {
    pub fn new(pipeline: &'a Pipeline, target: &'a Target) -> Inliner<'a> {
        Inliner {
            pipeline,
            target,
            facts: Assumptions::default(),
            indices: FxHashMap::default(),
            outermost: ExprMap::default(),
            inlined: ExprMap::default(),
            coordinates: ExprMap::default(),
            hinted: ExprMap::default(),
            prepared: ExprMap::default(),
            value_bounds: FxHashMap::default(),
            entry_reads: Vec::new(),
        }
    }

    /// From now on, parameters are replaced as these facts say.
    pub fn assume(&mut self, facts: Assumptions) {
        self.facts = facts;
        self.outermost.clear();
        self.inlined.clear();
    }

    /// The index variable that stands for a pure or reduction variable.
    pub fn index_var(&mut self, exprs: &mut Exprs, var: Var) -> Var {
        *self
            .indices
            .entry(var)
            .or_insert_with(|| exprs.local_in(exprs.name(var).to_owned(), Type::INDEX, COORDINATES))
    }

    pub fn value(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        let mut done = std::mem::take(&mut self.outermost);
        let value = self.instantiate(exprs, e, &mut done);
        self.outermost = done;
        value
    }

    /// An i32 expression, as an index.
    pub fn index(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        let value = self.value(exprs, e);
        self.coordinate(exprs, value)
    }

    /// An expression of the arguments, which may read elements of input buffers, as a uniform one.
    pub fn uniform(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        let value = self.value(exprs, e);
        self.prepare(exprs, value)
    }

    fn coordinate(&mut self, exprs: &mut Exprs, value: Expr) -> Expr {
        let value = self.prepare(exprs, value);
        lift::coordinate(exprs, value, &mut self.coordinates)
    }

    /// `done` starts with the values of the variables of an inlined Func.
    fn instantiate(&mut self, exprs: &mut Exprs, e: Expr, done: &mut ExprMap<Expr>) -> Expr {
        if let Some(&value) = done.get(&e) {
            return value;
        }
        let node = exprs[e].clone();
        let mut operands: Operands = deeper(|| {
            node.operands.iter().map(|&operand| self.instantiate(exprs, operand, done)).collect()
        });
        let value = match node.op {
            Op::Var(_) if exprs.locals(e).is_empty() => self.facts.apply(exprs, e),
            Op::Var(var) => {
                let index = self.index_var(exprs, var);
                let index = exprs.var(index);
                exprs.cast(Type::I32, index)
            }
            Op::Read(source, value_index) => {
                operands.iter_mut().for_each(|operand| *operand = self.coordinate(exprs, *operand));
                let read = exprs.make(node.op, node.ty, &operands);
                match source {
                    Source::Func(func) if is_substituted(&self.pipeline[func]) => {
                        self.inline(exprs, read, &self.pipeline[func], value_index)
                    }
                    _ => read,
                }
            }
            // Only a condition keeps its hint: partitioning knows which side of a min or max is likely.
            Op::Likely | Op::LikelyIfInnermost => operands[0],
            Op::Prim(Prim::Select) => {
                let hints: Vec<bool> =
                    node.operands.iter().map(|&operand| self.has_hint(exprs, operand)).collect();
                if !hints[1] && hints[2] {
                    operands =
                        Operands::from_slice(&[exprs.not(operands[0]), operands[2], operands[1]]);
                }
                if (hints[0] || hints[1] != hints[2]) && !exprs.locals(operands[0]).is_empty() {
                    operands[0] = exprs.likely(operands[0]);
                }
                let select = exprs.make(node.op, node.ty, &operands);
                lift::value(exprs, select)
            }
            Op::Target(query) => exprs.int(node.ty, self.answer(&query)),
            _ => {
                let rebuilt = exprs.with_operands(e, &operands);
                lift::value(exprs, rebuilt)
            }
        };
        done.insert(e, value);
        value
    }

    fn inline(&mut self, exprs: &mut Exprs, read: Expr, func: &Func, value_index: usize) -> Expr {
        if let Some(&value) = self.inlined.get(&read) {
            return value;
        }
        let coordinates = exprs[read].operands.clone();
        let bind = |(&var, coordinate)| (exprs.var(var), exprs.cast(Type::I32, coordinate));
        let mut done = func.vars.iter().zip(coordinates).map(bind).collect();
        let value = self.instantiate(exprs, func.stages[0].values[value_index], &mut done);
        self.inlined.insert(read, value);
        value
    }

    fn answer(&self, query: &TargetQuery) -> i64 {
        match query {
            TargetQuery::Has(name) => self.target.has(name).into(),
            TargetQuery::Bits => 64,
            TargetQuery::NaturalLanes(bytes) => (self.target.vector_bytes() / bytes.max(&1)) as i64,
        }
    }

    fn has_hint(&mut self, exprs: &Exprs, e: Expr) -> bool {
        if let Some(&found) = self.hinted.get(&e) {
            return found;
        }
        let found = matches!(exprs[e].op, Op::Likely | Op::LikelyIfInnermost)
            || deeper(|| exprs[e].operands.iter().any(|&operand| self.has_hint(exprs, operand)));
        self.hinted.insert(e, found);
        found
    }

    /// Says what is known about the reads in an expression that will need bounds. A fixed element of
    /// a buffer becomes a parameter, and a read of a Func is promised to be one of that Func's values.
    fn prepare(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        if !exprs.reads_memory(e) {
            return e;
        }
        if let Some(&prepared) = self.prepared.get(&e) {
            return prepared;
        }
        let ty = exprs.ty(e);
        let prepared = match exprs[e].op {
            Op::Read(Source::Func(func), value_index) => {
                match self.bounds_of_value(exprs, func, value_index) {
                    Interval { min: None, max: None, .. } => e,
                    Interval { min, max, .. } => {
                        let [min, max] =
                            [min, max].map(|end| end.map_or(e, |end| exprs.cast(ty, end)));
                        exprs.make(Op::Promise, ty, &[e, min, max])
                    }
                }
            }
            Op::Read(source, _) if exprs[e].operands.iter().all(|&c| exprs.is_uniform(c)) => {
                let var = exprs
                    .parameter(format!("{}.element", self.pipeline.name_of(source)), carrier(ty));
                self.entry_reads.push((var, e));
                let bits = exprs.var(var);
                exprs.reinterpret(ty, bits)
            }
            Op::Read(..) => e,
            _ => exprs.map_operands(e, |exprs, operand| self.prepare(exprs, operand)),
        };
        self.prepared.insert(e, prepared);
        prepared
    }

    /// Uniform bounds on one value of a Func, where they are tighter than its type.
    fn bounds_of_value(&mut self, exprs: &mut Exprs, id: FuncId, value_index: usize) -> Interval {
        let func = &self.pipeline[id];
        let ty = func.types[value_index];
        let ([definition], None) = (func.stages.as_slice(), &func.external) else {
            return Interval::ANY;
        };
        if ty.is_bool() || !(ty.is_integer() || ty.is_float()) {
            return Interval::ANY;
        }
        if let Some(&known) = self.value_bounds.get(&(id, value_index)) {
            return known;
        }
        let value = deeper(|| self.uniform(exprs, definition.values[value_index]));
        let scope: Vec<_> = exprs.locals(value).iter().map(|&var| (var, Interval::ANY)).collect();
        let mut found = Bounds::new(scope).of(exprs, value);
        if ty.is_integer() {
            found.min = found.min.filter(|&min| exprs.range(min).max > ty.range().min);
            found.max = found.max.filter(|&max| exprs.range(max).min < ty.range().max);
        }
        self.value_bounds.insert((id, value_index), found);
        found
    }
}
