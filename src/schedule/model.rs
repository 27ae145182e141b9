//! A pipeline as the cost model sees it: stages with sized axes, which read at forms.

use super::form::{Form, Forms, Span};
use super::freedom::{Freedom, Pin, reads};
use super::machine::Machine;
use super::sizes::{MOST_CHANNELS, TYPICAL_EXTENTS};
use super::work::Arithmetic;
use crate::ir::{self, Intrinsic, Recurrence, Source, Var};
use crate::ir::{ArgumentId, Definition, Expr, ExprSet, Exprs, FuncId, Op, Pipeline, Prim};
use rustc_hash::FxHashMap;
use std::ops::Index;

const MOST_CASES: f64 = 16.0;

pub struct Model<'a> {
    pub pipeline: &'a Pipeline,
    pub machine: &'a Machine,
    pub parameters: &'a FxHashMap<Var, Span>,
    pub funcs: Vec<Node>,
}

/// One Func.
#[derive(Default)]
pub struct Node {
    pub freedom: Freedom,
    /// All that is needed of it. `None` if nothing reads it.
    pub region: Option<Vec<Span>>,
    pub stages: Vec<Stage>,
    /// Of one point, over the whole tuple.
    pub bytes: f64,
    /// The dimension that it is best computed along.
    pub natural_dim: Option<usize>,
    /// For each dimension, whether vectors can span it together with the natural one at no cost.
    pub is_interleavable: Vec<bool>,
    /// For each dimension, 2 if odd and even points are different cases of the same half coordinate.
    pub periods: Vec<f64>,
}

#[derive(Clone, Default)]
pub struct Stage {
    /// The pure variables, then the reduction variables.
    pub axes: Vec<Axis>,
    /// Of other Funcs and of buffers.
    pub reads: Vec<Read>,
    pub arithmetic: Arithmetic,
    /// The variables that it computes with, other than to find what it reads.
    pub computes_with: Vec<Var>,
    /// Whether where it stores depends on data.
    pub scatters: bool,
    /// Whether it combines values with an operator whose order does not matter.
    pub may_regroup: bool,
    /// Whether it sums products of integers that are much narrower than the sum.
    pub sums_narrow_products: bool,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub var: Var,
    pub span: Span,
    /// The dimension whose coordinate it is, if its iterations may run in any order.
    pub dim: Option<usize>,
    pub is_pure: bool,
    /// Whether all its iterations store to the same element.
    pub accumulates: bool,
    /// Whether it chooses among a few expressions, and so is best unrolled.
    pub has_cases: bool,
}

#[derive(Clone, PartialEq)]
pub struct Read {
    pub source: Source,
    pub bytes: f64,
    pub at: Vec<Form>,
}

impl<'a> Model<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        machine: &'a Machine,
        parameters: &'a FxHashMap<Var, Span>,
    ) -> Model<'a> {
        let mut forms = Forms::new(pipeline, parameters);
        let freedoms = super::freedom::analyze(pipeline, &mut forms);
        let funcs = freedoms.into_iter().map(|freedom| Node { freedom, ..Node::default() });
        let mut model = Model { pipeline, machine, parameters, funcs: funcs.collect() };
        // Only the recurrences need expressions to be built.
        let mut exprs = std::borrow::Cow::Borrowed(&pipeline.exprs);
        for id in pipeline.func_ids().rev() {
            model.describe(id, &mut forms, &mut exprs);
        }
        for id in pipeline.func_ids() {
            model.orient(id);
        }
        model
    }

    /// Sizes the stages of a Func whose consumers are done, and adds to what its producers need.
    fn describe(&mut self, id: FuncId, forms: &mut Forms, exprs: &mut std::borrow::Cow<Exprs>) {
        let func = &self.pipeline[id];
        self.funcs[id.index()].bytes = func.types.iter().map(|ty| ty.bytes() as f64).sum();
        if let Some(&buffer) = func.buffers.first() {
            self.need(id, self.shape(buffer));
        }
        // Nothing says how much an extern function will ask for.
        if self[id].freedom.is_exposed && self[id].freedom.pin == Pin::Root {
            let extents =
                TYPICAL_EXTENTS.into_iter().chain(std::iter::repeat(1.0)).take(func.vars.len());
            let guess =
                extents.map(|extent| Span::with_extent(Span::guess(0.0), Span::guess(extent)));
            self.funcs[id.index()].region.get_or_insert(guess.collect());
        }
        let Some(region) = self[id].region.clone() else { return };
        let period = |&var| match &*func.stages {
            [only] if !func.is_output() && alternates(&self.pipeline.exprs, only, var) => 2.0,
            _ => 1.0,
        };
        self.funcs[id.index()].periods = func.vars.iter().map(period).collect();
        for definition in &func.stages {
            let mut stage = self.stage(id, definition, &region, forms);
            if !definition.reductions.is_empty() {
                self.find_recurrence(&mut stage, exprs.to_mut(), id, definition);
            }
            for read in &stage.reads {
                if let Source::Func(producer) = read.source {
                    self.need(producer, stage.reach(read, |axis| axis.span));
                }
            }
            self.funcs[id.index()].stages.push(stage);
        }
    }

    fn need(&mut self, id: FuncId, spans: Vec<Span>) {
        extend(&mut self.funcs[id.index()].region, spans);
    }

    fn stage(
        &self,
        id: FuncId,
        definition: &Definition,
        region: &[Span],
        forms: &mut Forms,
    ) -> Stage {
        let exprs = &self.pipeline.exprs;
        let dim_of =
            |var| definition.coordinates.iter().position(|&c| exprs.as_var(c) == Some(var));
        let scatters = definition.coordinates.iter().any(|&c| exprs.reads_memory(c));
        let mut stage = Stage { scatters, ..Stage::default() };
        for (d, &var) in self.pipeline[id].vars.iter().enumerate() {
            if exprs.as_var(definition.coordinates[d]) == Some(var) {
                let (span, dim) = (region[d], Some(d));
                let has_cases = span.is_exact
                    && span.extent() <= MOST_CASES
                    && selects_on(exprs, definition, var);
                stage.axes.push(Axis {
                    var,
                    span,
                    dim,
                    is_pure: true,
                    accumulates: false,
                    has_cases,
                });
            }
        }
        for r in &definition.reductions {
            stage.axes.push(Axis {
                var: r.var,
                span: Span::with_extent(forms.span(r.min), forms.span(r.extent)),
                dim: dim_of(r.var).filter(|_| definition.is_independent_along(exprs, id, r.var)),
                is_pure: false,
                accumulates: definition.coordinates.iter().all(|&c| !exprs.mentions(c, r.var)),
                has_cases: false,
            });
        }
        for read in reads(exprs, definition.expressions()) {
            let Op::Read(source, _) = exprs[read].op else { continue };
            if source != Source::Func(id) {
                let at = exprs[read].operands.iter().map(|&c| forms.of(c)).collect();
                stage.reads.push(Read { source, bytes: exprs.ty(read).bytes() as f64, at });
            }
        }
        stage.count_arithmetic(exprs, definition);
        stage
    }

    fn find_recurrence(
        &self,
        stage: &mut Stage,
        exprs: &mut Exprs,
        id: FuncId,
        update: &Definition,
    ) {
        let Recurrence { accumulations, is_commutative, .. } = Recurrence::of(exprs, id, update);
        let types = &self.pipeline[id].types;
        let rounds = self.machine.has_strict_floats && types.iter().any(|ty| ty.is_float());
        let is_rough = types.iter().any(|ty| ty.is_float() && ty.bits < 32);
        stage.may_regroup =
            is_commutative && !rounds && !is_rough && accumulations.iter().all(Option::is_some);
        if let [Some(sum)] = accumulations[..] {
            let is_narrow = |read: &Read| 2.0 * read.bytes <= types[0].bytes() as f64;
            stage.sums_narrow_products = stage.may_regroup
                && sum.operator == Prim::Add
                && types[0].is_integer()
                && stage.reads.iter().all(is_narrow);
        }
    }

    /// The coordinates of a buffer argument.
    pub fn shape(&self, buffer: ArgumentId) -> Vec<Span> {
        let dims = self.pipeline[buffer].buffer().into_iter().flat_map(|buffer| &buffer.shape);
        dims.map(|d| Span::with_extent(self.parameters[&d.min], self.parameters[&d.extent]))
            .collect()
    }

    /// How many points of a Func are needed.
    pub fn points(&self, id: FuncId) -> f64 {
        self[id].region.as_deref().map_or(0.0, points)
    }
}

impl Stage {
    pub fn axis(&self, var: Var) -> &Axis {
        self.axes.iter().find(|axis| axis.var == var).expect("a stage mentions only its axes")
    }

    /// The axis that runs freely over a dimension.
    pub fn axis_of(&self, dim: usize) -> Option<&Axis> {
        self.axes.iter().find(|axis| axis.dim == Some(dim))
    }

    pub fn points(&self) -> f64 {
        self.axes.iter().map(|axis| axis.span.extent()).product()
    }

    /// How often, for each point, something that mentions only some axes is evaluated. The channels
    /// that it does not mention share it.
    pub fn share(&self, mentions: impl Fn(Var) -> bool) -> f64 {
        let shared = self.axes.iter().filter(|axis| axis.is_channel() && !mentions(axis.var));
        1.0 / shared.map(|axis| axis.span.extent()).product::<f64>()
    }

    pub fn share_of(&self, read: &Read) -> f64 {
        self.share(|var| read.moves_with(var))
    }

    /// The region that a read covers while the axes range over some spans.
    pub fn reach(&self, read: &Read, span_of: impl Fn(&Axis) -> Span) -> Vec<Span> {
        read.at.iter().map(|form| form.over(|var| span_of(self.axis(var)))).collect()
    }

    fn count_arithmetic(&mut self, exprs: &Exprs, definition: &Definition) {
        // Addresses that follow the loops are all but free.
        let is_data = |&coordinate: &Expr| exprs.reads_memory(coordinate);
        let coordinates = definition.coordinates.iter().copied().filter(is_data);
        let mut pending: Vec<Expr> = coordinates.chain(definition.values.iter().copied()).collect();
        let mut seen = ExprSet::default();
        while let Some(e) = pending.pop() {
            let node = &exprs[e];
            if exprs.locals(e).is_empty() || !seen.insert(e) {
                continue;
            }
            self.computes_with.extend(exprs.as_var(e));
            let share = self.share(|var| exprs.mentions(e, var));
            self.arithmetic.add(Arithmetic::of(exprs, node), share);
            let is_read = matches!(node.op, Op::Read(..));
            pending.extend(node.operands.iter().filter(|operand| !is_read || is_data(operand)));
        }
    }
}

impl Axis {
    /// Whether it is a short, fixed, free axis, like the colours of a picture.
    pub fn is_channel(&self) -> bool {
        self.has_cases || self.dim.is_some() && is_channel(self.span)
    }
}

impl Read {
    /// Whether another read with equal forms is sure to be of the same element.
    pub fn is_even(&self) -> bool {
        self.at.iter().all(|form| form.jitter.is_empty() && form.offset.is_exact)
    }

    /// After how many steps of a variable this reads what another reads now, if it ever does.
    pub fn steps_to(&self, other: &Read, var: Var) -> Option<f64> {
        let mut differing = self.at.iter().zip(&other.at).filter(|(own, other)| own != other);
        let ((own, form), None) = (differing.next()?, differing.next()) else { return None };
        let is_alike = self.source == other.source && self.is_even() && own.slopes == form.slopes;
        (is_alike && own.follows(var)).then_some(form.offset.min - own.offset.min)
    }

    pub fn moves_with(&self, var: Var) -> bool {
        self.at.iter().any(|form| form.moves_with(var))
    }
}

/// Whether `var` occurs as `var % 2`, and otherwise only as `var / 2`. Then whole pairs of points
/// read no more than single ones do.
fn alternates(exprs: &Exprs, definition: &Definition, var: Var) -> bool {
    let (mut has_cases, mut is_bare) = (false, false);
    exprs.walk(definition.values.iter().copied(), |e, node| {
        is_bare |= exprs.as_var(e) == Some(var);
        let is_halved = matches!((&node.op, &*node.operands), (Op::Div | Op::Mod, &[a, b])
            if exprs.as_var(a) == Some(var) && exprs.as_int(b) == Some(2));
        has_cases |= is_halved && node.op == Op::Mod;
        !is_halved && exprs.mentions(e, var)
    });
    has_cases && !is_bare
}

fn selects_on(exprs: &Exprs, definition: &Definition, var: Var) -> bool {
    let selects = |node: &ir::Node| {
        node.op == Op::Intrinsic(Intrinsic::Mux) && exprs.as_var(node.operands[0]) == Some(var)
    };
    definition.values.iter().any(|&value| exprs.contains(value, selects))
}

pub fn is_channel(span: Span) -> bool {
    span.is_exact && span.extent() <= MOST_CHANNELS
}

pub fn points(region: &[Span]) -> f64 {
    region.iter().map(|span| span.extent()).product()
}

/// Grows a region to cover another.
pub fn extend(region: &mut Option<Vec<Span>>, spans: Vec<Span>) {
    match region {
        Some(region) => {
            region.iter_mut().zip(spans).for_each(|(hull, span)| *hull = hull.hull(span))
        }
        None => *region = Some(spans),
    }
}

impl Index<FuncId> for Model<'_> {
    type Output = Node;

    fn index(&self, id: FuncId) -> &Node {
        &self.funcs[id.index()]
    }
}
