//! Widens a load from a short table: the table goes in registers, and the indices permute it.
//!
//! Each window of the table is permuted by the low bits of the indices, and the high bits then choose
//! among the results. Where the table does not move, placement takes its loads out of the loop.

use super::index::Split;
use super::{Widened, Widener};
use crate::ir::{Expr, Kind, Memory, Op, Prim, Type};
use crate::lower::stmt::Span;
use crate::lower::tune::table_window;

impl Widener<'_> {
    /// `None` if loading lane by lane is faster.
    pub(super) fn look_up(
        &mut self,
        memory: Memory,
        ty: Type,
        index: Expr,
    ) -> Widened<Option<Expr>> {
        let Some(own) = self.span_of(memory).filter(|_| self.target.is_x86_cpu()) else {
            return Ok(None);
        };
        let Some(Split { base, offsets }) = self.split(index)? else { return Ok(None) };
        let range = self.exprs.range(offsets);
        let Some(window) = table_window(self.target, ty, range, self.width) else {
            return Ok(None);
        };
        let entries = (range.max - range.min) as usize + 1;
        let mut first = self.exprs.offset(base, range.min as i64);
        // Masks would be too slow to make in each iteration, so a table that moves is kept inside instead.
        // It must be loaded each time, which only a short one repays.
        let moves = self.scope.counter.is_some_and(|counter| self.exprs.mentions(base, counter));
        if moves {
            let last = self.exprs.offset(own.max, 1 - window as i64);
            let fits = self.exprs.le(own.min, last);
            if entries > window || self.assume(fits).is_none() {
                return Ok(None);
            }
            first = self.exprs.clamp(first, own.min, last);
        }
        let lead = self.exprs.sub(base, first);
        let mut in_type = |ty: Type| {
            let [offsets, lead] = [offsets, lead].map(|part| self.exprs.cast(ty, part));
            let lead = self.exprs.broadcast(lead, self.width);
            self.exprs.add(offsets, lead)
        };
        // A byte holds the place in a window, but perhaps not the window's number too.
        let bits = Type::new(Kind::UInt, ty.bits);
        let (places, wide) = (in_type(bits), in_type(Type::U16));
        let (numbers, mut bit) = if entries > 1 << ty.bits.min(16) {
            let shift = self.exprs.int(Type::U16.with_lanes(self.width), window.ilog2());
            let numbers = self.exprs.shr(wide, shift);
            (self.exprs.cast(bits, numbers), 1)
        } else {
            (places, window as i64)
        };

        let last = self.exprs.offset(first, entries as i64 - 1);
        let (own, mut found) = (Span { max: self.exprs.min(own.max, last), ..own }, Vec::new());
        for start in (0..entries).step_by(window) {
            let start = self.exprs.offset(first, start as i64);
            let table = match moves {
                true => self.exprs.make(Op::Load(memory), ty.with_lanes(window), &[start]),
                false => self.load_within(memory, ty.with_lanes(window), start, own),
            };
            found.push(self.exprs.make(Op::Permute, ty.with_lanes(self.width), &[table, places]));
        }
        while found.len() > 1 {
            let [mask, zero] = [bit, 0].map(|n| self.exprs.int(self.exprs.ty(numbers), n));
            let tested = self.exprs.and(numbers, mask);
            let is_lower = self.exprs.eq(tested, zero);
            let choose = |pair: &[Expr]| self.exprs.select(is_lower, pair[0], pair[pair.len() - 1]);
            (found, bit) = (found.chunks(2).map(choose).collect(), 2 * bit);
        }
        Ok(found.pop())
    }

    /// Consecutive elements, with zeros for those that lie outside the memory's own.
    fn load_within(&mut self, memory: Memory, ty: Type, start: Expr, own: Span) -> Expr {
        let exprs = &mut *self.exprs;
        let (lanes, bits) = (ty.lanes() as i64, Type::new(Kind::UInt, ty.bits));
        let (numbers, end) = (exprs.constants(bits, 0..lanes), exprs.offset(own.max, 1));
        let [from, to] = [own.min, end].map(|limit| {
            let (lane, zero, all) = (exprs.sub(limit, start), exprs.index(0), exprs.index(lanes));
            let lane = exprs.clamp(lane, zero, all);
            let lane = exprs.cast(bits, lane);
            exprs.broadcast(lane, ty.lanes())
        });
        let ends = [exprs.le(from, numbers), exprs.lt(numbers, to)];
        let mask = exprs.prim(Prim::And, &ends);
        let operands =
            if exprs.as_bool(mask) == Some(true) { &[start][..] } else { &[start, mask] };
        exprs.make(Op::Load(memory), ty, operands)
    }
}
