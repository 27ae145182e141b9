//! Chooses the direction in which each stage is vectorized.

use super::model::{Axis, Model, Read, Stage, is_channel, points};
use super::work::{GATHER, Pattern, STORE, TRANSPOSE};
use crate::ir::{ArgumentId, FuncId, Source, Var};

/// Reading each element this many times pays for a copy in a better order.
pub const REUSE: f64 = 4.0;
/// A later direction must cost less than this share of an earlier one to be preferred.
const MARGIN: f64 = 0.8;
/// A reduction is vectorized along itself if it is at least this many vectors long.
const SHORTEST_SUM: f64 = 4.0;

/// The axes that the lanes of a stage's vectors span.
#[derive(Clone, Copy, Default)]
pub struct Lanes {
    /// `None` in a scalar stage.
    pub along: Option<Var>,
    /// A short axis that is spanned whole, inside the other: interleaved channels, or the terms of
    /// a dot product.
    pub inner: Option<Var>,
}

impl Model<'_> {
    /// The dimension along which a source is dense, once interleaved channels are set aside.
    pub fn dense_dim(&self, source: Source) -> Option<usize> {
        match source {
            Source::Func(id) if !self.pipeline[id].is_output() => self[id].natural_dim,
            _ => self.layout(source).into_iter().find(|&(_, is_short)| !is_short).map(|(d, _)| d),
        }
    }

    /// The dimension of a buffer whose few elements lie side by side, if it has one.
    pub fn interleaved_dim(&self, source: Source) -> Option<usize> {
        self.layout(source).first().filter(|&&(_, is_short)| is_short).map(|&(d, _)| d)
    }

    /// The dimensions of a buffer, innermost first, and whether each is a few channels.
    fn layout(&self, source: Source) -> Vec<(usize, bool)> {
        let of_argument = |id: ArgumentId| {
            let dims = self.pipeline[id].buffer().into_iter().flat_map(|buffer| &buffer.shape);
            let strides =
                dims.map(|dim| self.parameters.get(&dim.stride).map(|span| span.min.abs()));
            strides.zip(self.shape(id).into_iter().map(is_channel)).collect::<Vec<_>>()
        };
        let dims = match source {
            Source::Input(id) => of_argument(id),
            Source::Func(id) => {
                self.pipeline[id].buffers.first().map_or(vec![], |&b| of_argument(b))
            }
            Source::Embedded(id) => {
                self.pipeline[id].shape.iter().map(|dim| (Some(dim.stride.into()), false)).collect()
            }
        };
        let mut order: Vec<usize> = (0..dims.len()).collect();
        order.sort_by_key(|&d| dims[d].0 != Some(1.0));
        order.into_iter().map(|d| (d, dims[d].1)).collect()
    }

    /// Finds the dimension that a Func is best computed along, once its producers have theirs.
    pub(super) fn orient(&mut self, id: FuncId) {
        let (node, source) = (&self[id], Source::Func(id));
        let Some(region) = &node.region else { return };
        let given = self.pipeline[id].is_output().then(|| self.dense_dim(source)).flatten();
        let cost = |dim| {
            let of_stage = |stage: &Stage| {
                let along = stage.axis_of(dim).filter(|_| !stage.scatters).map(|axis| axis.var);
                stage.points() * self.cost_along(id, stage, along)
            };
            node.stages.iter().map(of_stage).sum::<f64>()
        };
        let mut best: Option<(usize, f64)> = None;
        let has_cases = |dim| {
            node.stages.iter().any(|stage| stage.axis_of(dim).is_some_and(|axis| axis.has_cases))
        };
        let is_long = |&dim: &usize| !is_channel(region[dim]) && !has_cases(dim);
        for dim in given.into_iter().chain(0..region.len()).filter(is_long) {
            // Only a single stage can turn a block round as it stores.
            if given.is_some_and(|given| given != dim) && node.stages.len() > 1 {
                continue;
            }
            let cost = cost(dim);
            if best.is_none_or(|(_, least)| cost < MARGIN * least) {
                best = Some((dim, cost));
            }
        }
        let is_interleavable = (0..region.len()).map(|dim| {
            is_channel(region[dim])
                && node.stages.iter().all(|stage| self.can_interleave(stage, dim))
        });
        let is_interleavable = is_interleavable.collect();
        let node = &mut self.funcs[id.index()];
        (node.natural_dim, node.is_interleavable) = (best.map(|(dim, _)| dim), is_interleavable);
    }

    fn can_interleave(&self, stage: &Stage, dim: usize) -> bool {
        let Some(&Axis { var, .. }) = stage.axis_of(dim) else { return false };
        let is_dense = |read: &Read| match (Pattern::of(&read.at, var, None), read.source) {
            (Pattern::Broadcast, _) => true,
            (Pattern::Across(d), Source::Func(func)) => {
                self[func].is_interleavable.get(d) == Some(&true)
            }
            (Pattern::Across(d), source) => self.interleaved_dim(source) == Some(d),
            _ => false,
        };
        !stage.computes_with.contains(&var) && stage.reads.iter().all(is_dense)
    }

    /// The cost of a point of a stage, if what it reads often is copied into the order that suits it.
    pub fn cost_along(&self, id: FuncId, stage: &Stage, along: Option<Var>) -> f64 {
        let read_cost = |read: &Read| {
            let (as_is, best) = (self.read_cost(read, along), self.best_read_cost(read, along));
            let reuse = stage.points() / points(&stage.reach(read, |axis| axis.span));
            let is_scan = stage.axes.iter().any(|axis| axis.dim.is_none() && !axis.accumulates);
            let is_copied = stage.axes.iter().any(|axis| axis.dim.is_none())
                && (reuse >= REUSE || (is_scan && matches!(read.source, Source::Func(_))));
            let copy = TRANSPOSE / self.machine.lanes(read.bytes) / reuse.max(1.0);
            stage.share_of(read) * if is_copied { as_is.min(best + copy) } else { as_is }
        };
        let loads: f64 = stage.reads.iter().map(read_cost).sum();
        let arithmetic = stage.arithmetic.cost(self.machine, along.is_some());
        let Some(along) = along else {
            // Each step of a scalar recurrence waits for the last.
            let is_recurrence = stage.axes.iter().any(|axis| axis.dim.is_none());
            return loads + arithmetic + if is_recurrence { 2.0 * GATHER } else { STORE };
        };
        let (lanes, extent) = (self.machine.lanes(self[id].bytes), stage.axis(along).span);
        // A guessed extent that is short may be anything, so it makes a poor direction too.
        let padding = (extent.extent() / lanes).ceil() * lanes / extent.extent();
        (loads + arithmetic + STORE / lanes) * padding.max(1.0)
    }

    /// The lanes of a stage, given the dimension of its Func that is stored interleaved.
    pub fn lanes(&self, id: FuncId, stage: &Stage, interleaved: Option<usize>) -> Lanes {
        if self[id].freedom.is_ordered {
            return Lanes::default();
        }
        let free = self[id].natural_dim.and_then(|dim| stage.axis_of(dim)).map(|axis| axis.var);
        let first_term = stage.axes.iter().find(|axis| !axis.is_pure);
        let terms = first_term.filter(|axis| stage.may_regroup && axis.accumulates);
        let is_addressed = stage.axes.iter().all(|axis| axis.dim.is_some() || axis.accumulates);
        let mut along = free.filter(|_| !stage.scatters);
        if let Some(terms) =
            terms.filter(|_| is_addressed && !stage.scatters && !self.machine.is_gpu)
            && terms.span.extent() >= SHORTEST_SUM * self.machine.lanes(self[id].bytes)
            && 2.0 * self.cost_along(id, stage, Some(terms.var)) < self.cost_along(id, stage, along)
        {
            along = Some(terms.var);
        }
        let is_dot = |axis: &&Axis| {
            stage.sums_narrow_products && is_channel(axis.span) && axis.span.extent() % 2.0 == 0.0
        };
        let channels = interleaved.filter(|&dim| self[id].is_interleavable[dim]);
        let inner = channels.and_then(|dim| stage.axis_of(dim)).or(terms.filter(is_dot));
        Lanes { along, inner: inner.map(|axis| axis.var).filter(|_| along.is_some()) }
    }
}
