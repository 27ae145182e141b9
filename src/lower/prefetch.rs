//! Fetches into the cache what a later iteration will read. A prefetch never faults, so it is not bounded.

use super::level::Site;
use super::nest::Nest;
use super::regions::Demand;
use super::splits::Traversal;
use super::stmt::{Block, For, Mode, Span, Stmt};
use super::storage::CACHE_LINE;
use crate::Result;
use crate::ir::{FuncId, Memory, Op, Source};

impl<'a> Nest<'a> {
    /// The prefetches that the members ask for in their loop at `depth`.
    pub(super) fn prefetches(&mut self, members: &[Traversal<'a>], depth: usize) -> Result<Block> {
        let mut block = Vec::new();
        for member in members {
            let here = member
                .stage
                .schedule
                .prefetches
                .iter()
                .filter(|p| p.at == member.loops[depth].scheduled.var);
            for prefetch in here {
                let from = member.loops[..=depth].iter().find(|l| l.scheduled.var == prefetch.from);
                let (Some(from), Ok(storage)) = (from, self.storage_of(prefetch.source)) else {
                    continue;
                };
                let mut ahead = member.clone();
                let count = self.exprs.var(from.counter);
                let later = self.exprs.add(count, prefetch.offset);
                ahead.rebind(self.exprs, from.counter, later);

                let demand =
                    Demand { watched: Some(prefetch.source), ..Demand::new(FuncId::new(0)) };
                let mut demand = self.demand_of(
                    &Site { members: vec![ahead], depth: depth + 1, position: None },
                    demand,
                )?;
                self.propagate(&mut demand, |_, _, need| need)?;
                let Some(need) =
                    demand.needs.get(&prefetch.source).filter(|_| demand.queries.is_empty())
                else {
                    continue;
                };
                let innermost = match prefetch.source {
                    Source::Func(func) => {
                        self.funcs[func.index()].layout.first().map_or(0, |storage| storage.dim)
                    }
                    _ => 0,
                };
                for memory in self.storages[storage].memories.clone() {
                    block.extend(self.fetch(memory, &need.region, innermost));
                }
            }
        }
        Ok(block)
    }

    fn fetch(&mut self, memory: Memory, region: &[Span], innermost: usize) -> Block {
        let exprs = &mut *self.exprs;
        let ty = self.storages[memory].ty;
        let (mut loops, mut coordinates) = (Vec::new(), Vec::new());
        for (dim, span) in region.iter().enumerate() {
            let step = if dim == innermost { (CACHE_LINE / ty.bytes()) as i64 } else { 1 };
            let (width, step_index) = (exprs.sub(span.max, span.min), exprs.index(step));
            let last = exprs.div(width, step_index);
            let extent = exprs.offset(last, 1);
            let counter = exprs.counter("line", 0, extent);
            let count = exprs.var(counter);
            let offset = exprs.affine(count, step, 0);
            coordinates.push(exprs.add(span.min, offset));
            loops.push((counter, extent));
        }
        let zero = exprs.index(0);
        let body = vec![Stmt::Prefetch(exprs.make(Op::Element(memory), ty, &coordinates))];
        loops.into_iter().fold(body, |body, (counter, end)| {
            vec![Stmt::For(For::new(counter, zero, end, Mode::Serial, body))]
        })
    }
}
