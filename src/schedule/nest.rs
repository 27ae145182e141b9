//! Puts the loops of a stage in order.
//!
//! From the inside: the block, the terms of a sum, the blocks of a row, the steps of a scan, the
//! rows of a tile, and the tiles.

use super::blocks::is_accumulating;
use super::model::Axis;
use super::plan::{Plan, PlannedStage, StageId};
use super::sizes::MOST_CHANNELS;
use crate::ir::{LoopKind, Var};

/// How many tasks each core should have before a second loop is worth making parallel.
const TASKS_PER_CORE: f64 = 2.0;

/// How a stage at the root is cut up.
#[derive(Clone, Copy)]
pub struct Tile {
    /// In points. One that reaches the end of its axis is not cut.
    pub width: f64,
    pub height: f64,
    /// How many rows are unrolled, besides any that the block has.
    pub rows: f64,
    /// Whether it spans the axes that are guessed to be short, so that they can share producers.
    pub spans_short_axes: bool,
    pub is_parallel: bool,
}

/// One loop.
#[derive(Clone, Copy)]
pub struct Step {
    pub var: Var,
    /// `None` if it runs over all that inner loops leave of its axis.
    pub count: Option<f64>,
    pub kind: LoopKind,
}

#[derive(Clone, Default)]
pub struct Nest {
    /// Innermost first.
    pub steps: Vec<Step>,
    /// The positions of the loops of which one iteration is a block, a row and a tile.
    pub block: usize,
    pub row: Option<usize>,
    pub tile: Option<usize>,
}

impl Plan<'_> {
    /// The axis that a stage's rows run along, and the one that leads from row to row.
    pub fn plane(&self, id: StageId) -> (Option<&Axis>, Option<&Axis>) {
        let PlannedStage { stage, lanes, block, .. } = &self[id];
        let is_long = |axis: &&Axis| axis.dim.is_some() && axis.span.extent() > MOST_CHANNELS;
        let natural = self.model[id.func].natural_dim.and_then(|dim| stage.axis_of(dim));
        let along = lanes.along.map(|var| stage.axis(var)).filter(|axis| axis.dim.is_some());
        let across = self.transposed_axis(id).or(along).or(natural.filter(|_| stage.scatters));
        let others =
            || stage.axes.iter().filter(|a| across.is_none_or(|across| across.var != a.var));
        let in_block = others().filter(is_long).find(|axis| block.covers(axis.var) > 1.0);
        (across, in_block.or(others().find(is_long)))
    }

    pub fn nest(&self, id: StageId, tile: Option<Tile>) -> Nest {
        let PlannedStage { stage, block, .. } = &self[id];
        let (across, down) = self.plane(id);
        let mut nest = Nest::default();
        let mut ordered: Vec<&Axis> = stage.axes.iter().filter(|axis| axis.dim.is_none()).collect();
        for &(var, count, kind) in &block.0 {
            nest.steps.push(Step { var, count: Some(count), kind });
            // Whatever unrolling leaves of a reduction loop must stay inside the next.
            if kind == LoopKind::Unrolled && stage.axis(var).dim.is_none() {
                let unrolled =
                    ordered.iter().position(|axis| axis.var == var).map_or(0, |at| at + 1);
                ordered.drain(..unrolled).for_each(|axis| nest.finish(axis));
            }
        }
        if let Some((Tile { rows, .. }, down)) = tile.filter(|tile| tile.rows > 1.0).zip(down) {
            nest.steps.push(Step { var: down.var, count: Some(rows), kind: LoopKind::Unrolled });
        }
        nest.block = nest.steps.len();

        let is_plane = |axis: &Axis| [across, down].iter().flatten().any(|a| a.var == axis.var);
        let others = stage.axes.iter().filter(|axis| axis.dim.is_some() && !is_plane(axis));
        let spans_short_axes = tile.is_some_and(|tile| tile.spans_short_axes);
        let (short, long): (Vec<&Axis>, Vec<&Axis>) = others.partition(|axis| {
            axis.is_channel() || (spans_short_axes && axis.span.extent() <= MOST_CHANNELS)
        });
        let mut outer = Vec::new();
        let sums_first = across.is_none() || is_accumulating(stage);
        if sums_first {
            ordered.iter().for_each(|axis| nest.finish(axis));
            nest.row = (across.is_none() && ordered.len() > 1).then_some(nest.block + 1);
        }
        if let Some(axis) = across {
            outer.extend(nest.cut(axis, tile.map(|tile| tile.width)));
        }
        short.iter().for_each(|axis| nest.finish(axis));
        if !sums_first {
            ordered.iter().for_each(|axis| nest.finish(axis));
        }
        if let Some(axis) = down {
            let position = nest.steps.len();
            outer.extend(nest.cut(axis, tile.map(|tile| tile.height)));
            nest.row = nest.row.or((nest.steps.len() > position).then_some(position));
        }
        outer.extend(long);
        nest.tile = (!outer.is_empty()).then_some(nest.steps.len());

        // The loop with the most iterations goes outermost, and is the first to be shared out.
        let iterations = |axis: &Axis| nest.remaining(axis);
        let mut outer: Vec<(&Axis, f64)> = outer.into_iter().map(|a| (a, iterations(a))).collect();
        if tile.is_some() {
            outer.sort_by(|a, b| a.1.total_cmp(&b.1));
        }
        for (position, (axis, _)) in outer.iter().enumerate() {
            let tasks: f64 = outer[position + 1..].iter().map(|&(_, count)| count).product();
            let is_parallel = tile.is_some_and(|tile| tile.is_parallel)
                && tasks < TASKS_PER_CORE * self.model.machine.cores;
            let kind = if is_parallel { LoopKind::Parallel } else { LoopKind::Serial };
            nest.steps.push(Step { var: axis.var, count: None, kind });
        }
        nest
    }
}

impl Nest {
    /// How far the loops inside a position reach along an axis.
    pub fn covers(&self, axis: &Axis, position: usize) -> f64 {
        let steps = self.steps[..position].iter().filter(|step| step.var == axis.var);
        let reach: f64 = steps.map(|step| step.count.unwrap_or(f64::INFINITY)).product();
        reach.min(axis.span.extent())
    }

    /// How many times the body of the loop at a position runs.
    pub fn iterations(&self, axes: &[Axis], position: usize) -> f64 {
        axes.iter().map(|axis| (axis.span.extent() / self.covers(axis, position)).ceil()).product()
    }

    fn remaining(&self, axis: &Axis) -> f64 {
        self.iterations(&[*axis], self.steps.len())
    }

    pub fn finish(&mut self, axis: &Axis) {
        self.steps.push(Step { var: axis.var, count: None, kind: LoopKind::Serial });
    }

    /// Adds the loop that covers `extent` of an axis. Gives the axis back if that is not all of it.
    fn cut<'a>(&mut self, axis: &'a Axis, extent: Option<f64>) -> Option<&'a Axis> {
        let Some(extent) = extent.filter(|&extent| extent < axis.span.extent()) else {
            self.finish(axis);
            return None;
        };
        let count = (extent / self.covers(axis, self.steps.len())).round();
        let step = Step { var: axis.var, count: Some(count), kind: LoopKind::Serial };
        self.steps.extend((count > 1.0).then_some(step));
        Some(axis)
    }
}
