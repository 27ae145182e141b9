//! Flattens a cascade of sliding windows, in which each Func is computed in a loop of the next.
//!
//! A window cannot slide across two runs of the loop that it is computed at. If that loop is short,
//! most of the window is computed afresh each time, and so on down the cascade, exponentially. Its
//! Funcs are therefore computed one level out, just before the loop's own Func, and slide there.

use super::level::Site;
use super::nest::Nest;
use super::regions::{Demand, Plan};
use super::slide::MOST_WARM_UP;
use super::splits::Traversal;
use crate::Result;
use crate::ir::{FuncId, LoopKind};

/// A longer loop repays the start of a window, and keeps less in the cache than the level outside it.
const MOST_ITERATIONS: i128 = 8;

impl Nest<'_> {
    /// `funcs`, with those that are better computed beside them than inside them. In order.
    pub(super) fn with_cascades(&mut self, funcs: &[FuncId], site: &Site) -> Result<Vec<FuncId>> {
        let (mut all, mut candidates) = (funcs.to_vec(), funcs.to_vec());
        for next in 0.. {
            let Some(&func) = candidates.get(next) else { break };
            candidates.extend(self.movable_out_of(func));
        }
        let (Some(position), Some(&earliest)) =
            (site.position, candidates[funcs.len()..].iter().min())
        else {
            return Ok(all);
        };
        let mut demand = self.demand_of(site, Demand::new(earliest))?;
        let plans = self.required(&mut demand, funcs, &mut Vec::new())?;
        for next in 0.. {
            let Some(&outer) = all.get(next) else { break };
            let inner = self.movable_out_of(outer);
            let mut slides = |func: &FuncId| {
                let sliding = plans.get(func).map(|plan| self.find_sliding(*func, plan.region()));
                sliding.is_some_and(|found| found.slides.iter().any(|s| s.depth == position))
            };
            if inner.iter().any(&mut slides)
                && plans.get(&outer).is_some_and(|plan| self.is_short(outer, plan, position))
            {
                all.extend(inner);
            }
        }
        all.sort();
        Ok(all)
    }

    /// The Funcs that are computed in the outer loop of this one, unless any is tied to that level.
    pub(super) fn movable_out_of(&self, func: FuncId) -> Vec<FuncId> {
        let [stage] = &self.funcs[func.index()].stages[..] else { return Vec::new() };
        let [.., outer, outermost] = &stage.schedule.loops[..] else { return Vec::new() };
        let inner = [outermost, outer].into_iter().filter_map(|l| self.computed_at.get(&l.id));
        let inner: Vec<FuncId> = inner.flatten().copied().collect();
        let is_plain = |&func: &FuncId| {
            let (definition, realized) = (&self.pipeline[func], &self.funcs[func.index()]);
            definition.external.is_none()
                && !definition.schedule.memoized
                && !definition.schedule.asynchronous
                && definition.debug_file.is_none()
                && !self.is_fused[func.index()]
                && realized.stages.iter().all(|stage| stage.specializations.is_empty())
        };
        // These limits hold for what one iteration needs.
        let is_unlimited = |func: &FuncId| {
            let realized = &self.funcs[func.index()];
            realized.bounds.is_empty()
                && realized.layout.iter().all(|dim| dim.fold.is_none() && dim.bound.is_none())
        };
        let can_move = matches!(outer.kind, LoopKind::Serial | LoopKind::Unrolled)
            && self.trace_root.is_none()
            && is_plain(&func)
            && inner.iter().all(|func| is_plain(func) && is_unlimited(func));
        if can_move { inner } else { Vec::new() }
    }

    /// Whether the Func's outer loop is short, once the open loop at `position` is in its stride.
    fn is_short(&mut self, func: FuncId, plan: &Plan, position: usize) -> bool {
        let sliding = self.find_sliding(func, plan.region());
        let fresh = sliding.fresh(self.exprs, plan.region(), Some((position, MOST_WARM_UP)));
        let stage = &self.funcs[func.index()].stages[0];
        let outer = Traversal::new(self.exprs, stage, &fresh, |_| false, |_| false).loops[1];
        self.exprs.upper_bound(outer.extent) <= MOST_ITERATIONS
    }
}
