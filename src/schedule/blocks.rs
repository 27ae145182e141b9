//! Chooses the block of each stage: the points that one pass through its innermost code computes.

use super::model::{Axis, Read, Stage, points};
use super::plan::{Plan, PlannedStage, Site, StageId};
use super::work::{GATHER, STORE, TRANSPOSE};
use crate::ir::{FuncId, LoopKind, Var};

/// How many independent sums it takes to hide the latency of adding to one.
const CHAINS: f64 = 8.0;
/// The most instructions that unrolling may lead to.
const LARGEST_BLOCK: f64 = 160.0;
/// A reduction of up to this many terms is unrolled.
const MOST_TERMS: f64 = 9.0;
/// A stage of at most this many instructions does two vectors at a time, to halve its loop's cost.
const SMALL_STAGE: f64 = 40.0;
/// How many vectors of terms are added up before their lanes are.
const SUM_VECTORS: f64 = 8.0;
/// More lanes than this, each loaded apart, run out of registers. Tables of more bytes need that.
const GATHER_LANES: f64 = 16.0;
const LONGEST_TABLE: f64 = 512.0;
/// How many rows of a scalar recurrence run side by side.
const RECURRENCE_ROWS: f64 = 4.0;

/// Vectorized and unrolled loops, innermost first, each with its number of iterations.
#[derive(Clone, Default)]
pub struct Block(pub Vec<(Var, f64, LoopKind)>);

/// The sums that a reduction keeps in registers.
#[derive(Clone, Copy)]
struct Accumulators {
    dim: usize,
    lanes: f64,
    /// A second dimension, and how much of it.
    rows: Option<(usize, f64)>,
}

impl Block {
    /// How far one block reaches along an axis.
    pub fn covers(&self, var: Var) -> f64 {
        self.0.iter().filter(|step| step.0 == var).map(|step| step.1).product()
    }

    fn add(&mut self, var: Var, count: f64, kind: LoopKind) {
        self.0.extend((count > 1.0).then_some((var, count, kind)));
    }

    /// Lanes beyond a known extent would all be masked.
    fn vectorize(&mut self, axis: &Axis, lanes: f64) {
        let most = if axis.span.is_exact { axis.span.extent().log2().ceil().exp2() } else { lanes };
        self.add(axis.var, lanes.min(most), LoopKind::Vectorized);
    }

    pub fn unroll(&mut self, var: Var, count: f64) {
        self.add(var, count, LoopKind::Unrolled);
    }

    fn copies(&self) -> f64 {
        self.0.iter().filter(|step| step.2 == LoopKind::Unrolled).map(|step| step.1).product()
    }
}

impl Plan<'_> {
    pub(super) fn choose_blocks(&mut self) {
        for id in self.model.pipeline.func_ids().rev() {
            if !self.has_free_loops(id) {
                continue;
            }
            let accumulators = self.accumulators(id);
            for stage in self.stages_of(id) {
                self[stage].block = self.block(stage, accumulators);
            }
            if let Some(accumulators) = accumulators {
                self.keep_in_registers(id, accumulators);
            }
        }
    }

    fn block(&self, id: StageId, accumulators: Option<Accumulators>) -> Block {
        let (PlannedStage { stage, lanes, size, .. }, node) = (&self[id], &self.model[id.func]);
        let mut block = Block::default();
        for axis in &stage.axes {
            let fits = (block.copies() * axis.span.extent() - 1.0) * size.sqrt() <= LARGEST_BLOCK;
            if axis.is_channel() && lanes.inner != Some(axis.var) && fits {
                block.unroll(axis.var, axis.span.extent());
            } else if let Some(dim) = axis.dim {
                block.unroll(axis.var, node.periods[dim]);
            }
        }
        if let Some(inner) = lanes.inner {
            block.add(inner, stage.axis(inner).span.extent(), LoopKind::Vectorized);
        }
        let Some(along) = lanes.along.map(|var| stage.axis(var)) else {
            let is_scan = !stage.scatters && stage.axes.iter().any(|axis| axis.dim.is_none());
            let rows = stage.axes.iter().find(|axis| axis.dim.is_some() && !axis.is_channel());
            if let Some(rows) = rows.filter(|_| is_scan && size * RECURRENCE_ROWS <= LARGEST_BLOCK)
            {
                block.unroll(rows.var, RECURRENCE_ROWS);
            }
            self.unroll_terms(id, &mut block);
            return block;
        };
        let native = self.model.machine.lanes(self.widest_value(id.func));
        if let Some(stored) = self.transposed_axis(id) {
            for axis in [stored, along] {
                block.vectorize(axis, native.min(16.0));
            }
        } else if let Some(Accumulators { lanes, rows, .. }) = accumulators {
            block.vectorize(along, lanes);
            if let Some((axis, count)) = rows.and_then(|(d, n)| Some((stage.axis_of(d)?, n))) {
                block.unroll(axis.var, count);
            }
        } else {
            let lanes = if along.accumulates { native * SUM_VECTORS } else { self.lane_count(id) };
            let useful = (along.span.extent() as u64).next_power_of_two() as f64;
            let is_small = size * block.copies().sqrt() <= SMALL_STAGE
                && lanes.max(native) * 16.0 <= along.span.extent();
            let usual =
                if is_small && lanes <= 32.0 && self[id].lanes.inner.is_none() { 2.0 } else { 1.0 };
            let usual = if self.gathers(id) { GATHER_LANES.min(lanes) / lanes } else { usual };
            let lanes = lanes * self.choice(id.func).vectors.unwrap_or(usual);
            block.vectorize(along, lanes.min(useful.max(native)).floor());
        }
        self.unroll_terms(id, &mut block);
        block
    }

    /// Unrolls the innermost reduction loops, while they are short.
    fn unroll_terms(&self, id: StageId, block: &mut Block) {
        let (PlannedStage { stage, size, .. }, mut terms) = (&self[id], 1.0);
        for axis in stage.axes.iter().filter(|axis| axis.dim.is_none()) {
            let extent = (axis.span.extent() / block.covers(axis.var)).ceil();
            terms *= extent;
            if !axis.span.is_exact
                || axis.span.extent() == 1.0
                || terms > MOST_TERMS
                || block.copies() * extent * size > LARGEST_BLOCK
            {
                return;
            }
            block.unroll(axis.var, extent);
        }
    }

    /// The axis that a stage stores densely along, if it computes along another.
    pub fn transposed_axis(&self, id: StageId) -> Option<&Axis> {
        let (stage, along) = (&self[id].stage, self[id].lanes.along?);
        let stored = stage.axis_of(self[id.func].dense_dim?)?;
        (stored.var != along && self[id.func].stages.len() == 1).then_some(stored)
    }

    /// Whether a stage loads lane by lane, from a table that is too long to be held in registers.
    fn gathers(&self, id: StageId) -> bool {
        let PlannedStage { stage, lanes, .. } = &self[id];
        let is_long =
            |read: &Read| points(&stage.reach(read, |axis| axis.span)) * read.bytes > LONGEST_TABLE;
        let is_gather = |read: &&Read| self.model.best_read_cost(read, lanes.along) >= GATHER;
        stage.reads.iter().filter(is_gather).any(is_long)
    }

    fn widest_value(&self, id: FuncId) -> f64 {
        self.model.pipeline[id].types.iter().map(|ty| ty.bytes()).max().unwrap_or(1) as f64
    }

    /// Enough to fill a vector with the narrowest elements, but at most two with typical values.
    fn lane_count(&self, id: StageId) -> f64 {
        let PlannedStage { stage, lanes, .. } = &self[id];
        let moves = |read: &&Read| lanes.along.is_some_and(|along| read.moves_with(along));
        let loaded = stage.reads.iter().filter(moves).map(|read| read.bytes);
        let narrowest = loaded.fold(self.widest_value(id.func), f64::min);
        let typical =
            (stage.arithmetic.bytes / stage.arithmetic.instructions).log2().round().exp2();
        self.model.machine.lanes(narrowest.max(typical / 2.0))
    }

    /// The cost of one point, once all that it reads is decided.
    pub fn point_cost(&self, id: StageId) -> f64 {
        let (model, PlannedStage { stage, lanes, block, .. }) = (self.model, &self[id]);
        let load = |read: &Read| {
            let sharing = block
                .0
                .iter()
                .filter(|(var, _, kind)| *kind == LoopKind::Unrolled && !read.moves_with(*var));
            model.best_read_cost(read, lanes.along) / sharing.map(|step| step.1).product::<f64>()
        };
        let store = if self.transposed_axis(id).is_some() { STORE + TRANSPOSE } else { STORE };
        let store = match lanes.along {
            _ if is_accumulating(stage) => 0.0,
            Some(_) => store / model.machine.lanes(model[id.func].bytes),
            None => store,
        };
        let arithmetic = stage.arithmetic.cost(model.machine, lanes.along.is_some());
        let cases: f64 = model[id.func].periods.iter().product();
        (arithmetic + stage.reads.iter().map(load).sum::<f64>()) / cases + store
    }

    /// The block of sums that needs the fewest loads, and still fits in the registers.
    fn accumulators(&self, id: FuncId) -> Option<Accumulators> {
        let stages = &self[id].stages;
        let is_pointwise = |each: &PlannedStage| {
            each.stage.axes.iter().filter(|axis| axis.is_pure).count()
                == self.model[id].periods.len()
                && each.lanes.along.is_some_and(|along| each.stage.axis(along).is_pure)
        };
        let main = stages.iter().max_by(|a, b| a.stage.points().total_cmp(&b.stage.points()))?;
        if stages.len() == 1 || !stages.iter().all(is_pointwise) {
            return None;
        }
        let (machine, stage, choice) = (self.model.machine, &main.stage, self.choice(id));
        let along = stage.axis(main.lanes.along?);
        let native = machine.lanes(self.widest_value(id));
        let sums = self.model.pipeline[id].types.len() as f64 / stage.share(|_| false);
        let spare = (stage.arithmetic.instructions.sqrt() + 0.5).floor().min(6.0);
        let cost = |&(vectors, rows, axis): &(f64, f64, Option<&Axis>)| {
            let loads = |read: &Read| {
                let across = if read.moves_with(along.var) { 1.0 } else { vectors };
                let down =
                    if axis.is_some_and(|axis| read.moves_with(axis.var)) { 1.0 } else { rows };
                stage.share_of(read) / (across * down)
            };
            let work =
                stage.reads.iter().map(loads).sum::<f64>() + stage.arithmetic.instructions / 2.0;
            let latency = 1.5 * CHAINS / (vectors * rows * sums);
            let padded = |extent: f64, step: f64| (extent / step).ceil() * step / extent;
            let padding = padded(along.span.extent(), vectors * native).sqrt()
                * axis.map_or(1.0, |axis| padded(axis.span.extent(), rows));
            // Of equals, the smaller code.
            (work.max(latency) + 0.5 / (vectors * rows)) * padding
                + 0.003 * vectors * rows * main.size
        };
        let others =
            stage.axes.iter().filter(|a| a.is_pure && !a.is_channel() && a.var != along.var);
        let row_choices =
            others.flat_map(|axis| (2..=12).map(move |rows| (rows as f64, Some(axis))));
        let shapes = [(1.0, None)].into_iter().chain(row_choices);
        let shapes = shapes.flat_map(|(rows, axis)| [1.0, 2.0, 4.0, 8.0].map(|v| (v, rows, axis)));
        let is_allowed = |&(vectors, rows, _): &(f64, f64, _)| {
            let operands = if rows > 1.0 { vectors } else { 0.0 };
            let fits = vectors * rows * sums + operands + spare <= machine.registers;
            choice.vectors.is_none_or(|chosen| chosen.max(1.0) == vectors)
                && choice.rows.map_or(fits || vectors * rows == 1.0, |chosen| chosen == rows)
        };
        let best = shapes.filter(is_allowed).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let (vectors, rows, axis) = best.unwrap_or((1.0, 1.0, None));
        let rows = axis.and_then(|axis| Some((axis.dim?, rows)));
        Some(Accumulators { dim: along.dim?, lanes: vectors * native, rows })
    }

    /// If one pure stage reads the sums point for point, gives it their block and computes them there.
    fn keep_in_registers(&mut self, id: FuncId, accumulators: Accumulators) {
        let (uses, node) = (&self[id].uses, &self.model[id]);
        let (Some(first), Some(region)) = (uses.first(), &node.region) else { return };
        let (by, PlannedStage { stage, lanes, .. }) = (first.by, &self[first.by]);
        let is_same_point = |read: &Read| {
            (0..region.len()).all(|d| {
                let (form, is_single) = (&read.at[d], read.at[d].offset.extent() == 1.0);
                let is_step = matches!(form.slopes[..], [(var, _)] if form.follows(var));
                super::model::is_channel(region[d])
                    || (*form == first.read.at[d] && is_single && is_step)
            })
        };
        let axis_for =
            |dim: usize| stage.axes.iter().find(|axis| first.read.at[dim].follows(axis.var));
        let is_taken_once = self.model.points(id) * 1.5 >= self.count(first);
        if node.freedom.pin != super::freedom::Pin::Free
            || self[by.func].stages.len() > 1
            || !self.has_free_loops(by.func)
            || self.transposed_axis(by).is_some()
            || !is_taken_once
            || !uses.iter().all(|each| each.by == by && is_same_point(&each.read))
            || axis_for(accumulators.dim).map(|axis| axis.var) != lanes.along
        {
            return;
        }
        let rows = accumulators.rows.and_then(|(dim, count)| Some((axis_for(dim)?.dim?, count)));
        self[by].block = self.block(by, Some(Accumulators { rows, ..accumulators }));
        self[id].site = Site::Block(by);
    }
}

/// Whether a stage has reduction loops, and they all add to one element.
pub fn is_accumulating(stage: &Stage) -> bool {
    let mut ordered = stage.axes.iter().filter(|axis| axis.dim.is_none()).peekable();
    ordered.peek().is_some() && ordered.all(|axis| axis.accumulates)
}
