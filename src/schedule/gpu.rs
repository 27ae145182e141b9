//! Loops for a GPU: each stage at the root is one kernel, with a thread for each point.

use super::model::Axis;
use super::nest::{Nest, Step};
use super::plan::{Plan, StageId};
use crate::ir::LoopKind;

/// The threads of a block over one axis, and over two. Every API allows 128 in all.
const THREADS: [&[f64]; 3] = [&[], &[128.0], &[32.0, 4.0]];
const BLOCK_DIMENSIONS: usize = 3;

impl Plan<'_> {
    /// A stage that has no long, free axis gets no GPU loops, and is for a single thread.
    pub(super) fn kernel(&self, id: StageId) -> Nest {
        let axes = &self[id].stage.axes;
        let (mut spread, inner): (Vec<&Axis>, Vec<&Axis>) =
            axes.iter().partition(|axis| axis.dim.is_some() && !axis.is_channel());
        // Neighbouring threads should store to neighbouring addresses.
        spread.sort_by_key(|axis| axis.dim != self[id.func].dense_dim);
        let serial = spread.split_off(spread.len().min(BLOCK_DIMENSIONS));

        let mut nest = Nest::default();
        let channels = inner.iter().filter(|axis| axis.is_channel()).take(1);
        let unrolled = |axis: &&Axis| (axis.var, Some(axis.span.extent()), LoopKind::Unrolled);
        nest.steps.extend(channels.map(unrolled).map(|(var, count, kind)| Step {
            var,
            count,
            kind,
        }));
        inner.iter().chain(&serial).for_each(|axis| nest.finish(axis));
        for (axis, &count) in spread.iter().zip(THREADS[spread.len().min(2)]) {
            nest.steps.push(Step { var: axis.var, count: Some(count), kind: LoopKind::GpuThread });
        }
        let blocks =
            spread.iter().map(|axis| Step { var: axis.var, count: None, kind: LoopKind::GpuBlock });
        nest.steps.extend(blocks);
        nest
    }
}
