//! What it costs to compute each Func, as far as that does not depend on the tile that it is in.

use super::form::Span;
use super::model::{Axis, Read};
use super::nest::Tile;
use super::plan::{Plan, PlannedStage, Site, StageId};
use crate::ir::{FuncId, Source};

/// The slots that it takes to start a parallel loop, a Func, and a row of a Func.
pub const LAUNCH: f64 = 10_000.0;
const START: f64 = 400.0;
const ROW: f64 = 25.0;
/// How many rows are computed together, where that pays.
pub const UNROLLED_ROWS: f64 = 4.0;

pub struct Costs {
    /// For each stage of each Func, the cost of one point.
    points: Vec<Vec<f64>>,
    /// For each Func, how many times each of its bytes is stored or loaded from afar.
    passes: Vec<f64>,
    /// For each Func, what a point of its first stage saves if rows are unrolled.
    shared_loads: Vec<f64>,
}

impl Costs {
    pub fn new(plan: &Plan) -> Costs {
        let ids = || plan.model.pipeline.func_ids();
        let passes = |id: FuncId| {
            let sweeps = plan[id].uses.iter().map(|each| plan.sweeps(each)).fold(1.0, f64::max);
            plan[id].stages.len() as f64 + sweeps
        };
        Costs {
            points: ids()
                .map(|id| plan.stages_of(id).map(|s| plan.point_cost(s)).collect())
                .collect(),
            passes: ids().map(passes).collect(),
            shared_loads: ids()
                .map(|id| plan.stages_of(id).take(1).map(|s| plan.shared_loads(s)).sum())
                .collect(),
        }
    }

    pub fn of_stage(&self, plan: &Plan, id: StageId) -> f64 {
        plan[id].stage.points() * self.points[id.func.index()][id.index]
    }

    pub fn passes(&self, func: FuncId) -> f64 {
        self.passes[func.index()]
    }

    pub fn saved(&self, func: FuncId, tile: Tile) -> f64 {
        if tile.rows > 1.0 { self.shared_loads[func.index()] } else { 0.0 }
    }

    /// Of computing a region once, in whole blocks.
    pub fn of_region(&self, plan: &Plan, func: FuncId, region: &[Span]) -> f64 {
        let of_stage = |id: StageId| {
            let (mut points, mut rows) = (1.0, 1.0);
            for axis in &plan[id].stage.axes {
                let (extent, step) =
                    (span_in(axis, region).extent(), plan[id].block.covers(axis.var));
                let step = if plan.can_narrow(id, axis) { narrowed(step, extent) } else { step };
                points *= (extent / step).ceil() * step;
                if plan[id].lanes.along != Some(axis.var) && !axis.accumulates {
                    rows *= (extent / step).ceil();
                }
            }
            points * self.points[func.index()][id.index]
                + (rows * ROW + START) * plan.model.machine.weights.loops
        };
        plan.stages_of(func).map(of_stage).sum()
    }

    pub fn at_root(&self, plan: &Plan, func: FuncId) -> f64 {
        let (model, region) = (plan.model, plan.model[func].region.as_deref().unwrap_or_default());
        let bytes = model.points(func) * model[func].bytes;
        let work = self.of_region(plan, func, region);
        work + bytes * self.passes[func.index()] * model.machine.shared_byte_cost(bytes)
            + LAUNCH.min(work)
    }
}

/// As many of `lanes` as a row of this extent fills, but not too few to be worth a vector.
pub fn narrowed(lanes: f64, extent: f64) -> f64 {
    lanes.min(extent.log2().floor().exp2().max(8.0))
}

pub fn span_in(axis: &Axis, region: &[Span]) -> Span {
    axis.dim.filter(|_| axis.is_pure).map_or(axis.span, |dim| region[dim])
}

impl Plan<'_> {
    pub(super) fn can_narrow(&self, id: StageId, axis: &Axis) -> bool {
        let steps = self[id].block.0.iter().filter(|step| step.0 == axis.var).count();
        let is_sum = |func: FuncId| matches!(self[func].site, Site::Block(_));
        let hosts_sum = |read: &Read| matches!(read.source, Source::Func(func) if is_sum(func));
        self[id].lanes.along == Some(axis.var)
            && steps == 1
            && !is_sum(id.func)
            && !self[id].stage.reads.iter().any(hosts_sum)
    }

    /// What each point saves if rows are unrolled: the loads that another of them makes too.
    fn shared_loads(&self, id: StageId) -> f64 {
        let (PlannedStage { stage, lanes, .. }, Some(down)) = (&self[id], self.plane(id).1) else {
            return 0.0;
        };
        let saving = |read: &Read| {
            let below = stage.reads.iter().filter_map(|other| read.steps_to(other, down.var));
            let nearest = below.filter(|&steps| steps > 0.0).fold(UNROLLED_ROWS, f64::min);
            self.model.best_read_cost(read, lanes.along)
                * stage.share_of(read)
                * (1.0 - nearest / UNROLLED_ROWS)
        };
        stage.reads.iter().map(saving).sum()
    }
}
