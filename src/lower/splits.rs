//! Applies a stage's splits to a region: how far each loop runs, and what point an iteration is.
//!
//! Every counter starts at zero. For `x` in `min..=max`, split by 8 into `xo` and `xi`:
//!
//! | Tail | `x` |
//! |---|---|
//! | RoundUp | `min + 8 xo + xi` |
//! | ShiftInwards | `min(min + 8 xo, max - 7) + xi` |
//! | the others | `min + 8 xo + xi`, guarded by `x <= max` |
//!
//! The predicated and blended tails give the same results as a guard, which demands no more.

use super::solve::Limit;
use super::stage::{AxisExtent, Stage};
use super::stmt::Span;
use crate::ir::{Expr, Exprs, Loop, LoopKind, Op, Prim, Split, Substitution, Tail, Var};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The most iterations of a fused loop, far beyond what could ever finish.
const MOST_FUSED: i64 = 1 << 48;

/// Shorter strips differ too little to matter, and longer ones could overflow as they are counted.
const BALANCED_STRIPS: std::ops::RangeInclusive<i64> = 16..=1024;

/// The loops of one stage over one region.
#[derive(Clone)]
pub struct Traversal<'a> {
    pub stage: &'a Stage,
    /// Outermost first.
    pub loops: Vec<PlannedLoop<'a>>,
    /// For each axis of the stage: its span, and the depth of the first loop that moves along it.
    pub domain: Vec<(Span, usize)>,
    /// For each axis, its value in terms of the counters.
    pub point: Vec<Expr>,
    /// The pure conditions on the counters that have not been tested yet, in the order to test them.
    pub guards: Vec<Expr>,
}

#[derive(Clone, Copy)]
pub struct PlannedLoop<'a> {
    pub scheduled: &'a Loop,
    pub counter: Var,
    /// The value of the scheduled variable in the first iteration.
    pub base: Expr,
    pub extent: Expr,
    /// Whether a tail may take it to points outside the region.
    pub may_stray: bool,
}

/// A variable of the schedule.
#[derive(Clone)]
struct Piece {
    base: Expr,
    extent: Expr,
    /// The axes that it descends from.
    axes: BTreeSet<usize>,
    is_fused: bool,
    /// Whether it counts the rows of a strip, whose length is no longer the schedule's.
    is_balanced: bool,
}

impl Piece {
    fn new(base: Expr, extent: Expr, axes: BTreeSet<usize>) -> Piece {
        Piece { base, extent, axes, is_fused: false, is_balanced: false }
    }
}

impl<'a> Traversal<'a> {
    /// No point outside the region is visited along the dimensions for which `is_exact` holds.
    /// `is_bare` says whether a loop is the stage's own, with no Func computed in it.
    pub fn new(
        exprs: &mut Exprs,
        stage: &'a Stage,
        region: &[Span],
        is_exact: impl Fn(usize) -> bool,
        is_bare: impl Fn(&Loop) -> bool,
    ) -> Self {
        let spans = domain(stage, region);
        let pieces = divide(exprs, stage, &spans, is_bare);
        let once = Piece::new(exprs.index(0), exprs.index(1), BTreeSet::new());
        let piece_of = |scheduled: &Loop| pieces.get(&scheduled.var).unwrap_or(&once);

        let is_guarded = |axis: &usize| match stage.domain[*axis].extent {
            AxisExtent::Pure(dim) => is_exact(dim),
            AxisExtent::Reduction(_) => true,
        };
        let must_guard = |piece: &Piece| piece.is_fused || piece.axes.iter().any(is_guarded);
        let mut straying = BTreeSet::new();
        for split in &stage.schedule.splits {
            if let Split::Split { old, tail: Tail::RoundUp | Tail::ShiftInwards, .. } = split
                && !must_guard(&pieces[old])
            {
                straying.extend(pieces[old].axes.iter().copied());
            }
        }

        let mut values = FxHashMap::default();
        let mut loops = Vec::new();
        for scheduled in stage.schedule.loops.iter().rev() {
            let &Piece { base, extent, ref axes, .. } = piece_of(scheduled);
            let counter = exprs.counter(exprs.name(scheduled.var).to_owned(), 0, extent);
            let count = exprs.var(counter);
            let value = match exprs.range(count).max {
                0 if extent == once.extent => base,
                // The loop may be empty, with its base past its end.
                0 => {
                    let max = Span::with_extent(exprs, base, extent).max;
                    within(exprs, [base, base, max])
                }
                _ => exprs.add(base, count),
            };
            values.insert(scheduled.var, value);
            let may_stray = !axes.is_disjoint(&straying);
            loops.push(PlannedLoop { scheduled, counter, base, extent, may_stray });
        }
        let mut guards = Vec::new();
        for split in stage.schedule.splits.iter().rev() {
            join(exprs, split, &pieces, &mut values, &mut guards, must_guard);
        }

        let first_loop = |axis| {
            loops.iter().position(|l| piece_of(l.scheduled).axes.contains(&axis)).unwrap_or(0)
        };
        let domain =
            spans.into_iter().enumerate().map(|(axis, span)| (span, first_loop(axis))).collect();
        let point = stage.domain.iter().map(|axis| values[&axis.scheduled]).collect();
        let mut traversal = Traversal { stage, loops, domain, point, guards };
        traversal.apply_predicate(exprs);
        traversal
    }

    fn apply_predicate(&mut self, exprs: &mut Exprs) {
        let mut at_point = self.substitution();
        let mut conditions = self.stage.conditions.clone();
        conditions.retain(|&condition| exprs.is_pure(condition));
        self.guards.extend(conditions.iter().map(|&condition| at_point.apply(exprs, condition)));
        for &(var, limit) in &self.stage.limits {
            let axis = self
                .stage
                .domain
                .iter()
                .position(|axis| axis.var == var)
                .expect("only axes are local");
            let value = self.point[axis];
            let operands = match limit {
                Limit::AtLeast(min) => [value, at_point.apply(exprs, min), value],
                Limit::AtMost(max) => [value, value, at_point.apply(exprs, max)],
            };
            self.point[axis] = within(exprs, operands);

            // A limit is relied on once its own loops are open, which may be before its condition's are.
            let own = exprs.var(var);
            let holds = match limit {
                Limit::AtLeast(min) => exprs.le(min, own),
                Limit::AtMost(max) => exprs.le(own, max),
            };
            let holds = at_point.apply(exprs, holds);
            let is_later = |&condition: &Expr| {
                let guard = at_point.apply(exprs, condition);
                exprs.mentions(condition, var)
                    && exprs.locals(guard).iter().any(|&counter| !exprs.mentions(holds, counter))
            };
            self.guards.extend(conditions.iter().any(is_later).then_some(holds));
        }
    }

    /// Replaces the stage's variables by their values.
    pub fn substitution(&self) -> Substitution {
        Substitution::new(
            self.stage.domain.iter().map(|axis| axis.var).zip(self.point.iter().copied()),
        )
    }

    /// Whether some split has a factor that only a run knows.
    pub fn has_products(&self, exprs: &Exprs) -> bool {
        let is_variable = |split: &Split| matches!(*split, Split::Split { factor, .. } if exprs.as_int(factor).is_none());
        self.stage.schedule.splits.iter().any(is_variable)
    }

    /// Gives a counter another value.
    pub fn rebind(&mut self, exprs: &mut Exprs, counter: Var, value: Expr) {
        let mut substitution = Substitution::new([(counter, value)]);
        self.point
            .iter_mut()
            .chain(&mut self.guards)
            .for_each(|e| *e = substitution.apply(exprs, *e));
    }

    /// The guards that can be tested once the first `depth` loops are open.
    pub fn ready_guards(&self, exprs: &Exprs, depth: usize) -> Vec<Expr> {
        let is_ready =
            |&guard: &Expr| !self.loops[depth..].iter().any(|l| exprs.mentions(guard, l.counter));
        self.guards.iter().copied().filter(is_ready).collect()
    }
}

/// The span of each axis of a stage that computes this region.
pub fn domain(stage: &Stage, region: &[Span]) -> Vec<Span> {
    let span = |extent| match extent {
        AxisExtent::Pure(dim) => region[dim],
        AxisExtent::Reduction(span) => span,
    };
    stage.domain.iter().map(|axis| span(axis.extent)).collect()
}

/// `[value, min, max]`, for use only under a guard that keeps the value in that range.
pub fn within(exprs: &mut Exprs, operands: [Expr; 3]) -> Expr {
    exprs.make(Op::Within, exprs.ty(operands[0]), &operands)
}

/// Finds the range of every variable, from the axes down to the loops.
fn divide(
    exprs: &mut Exprs,
    stage: &Stage,
    spans: &[Span],
    is_bare: impl Fn(&Loop) -> bool,
) -> FxHashMap<Var, Piece> {
    let zero = exprs.index(0);
    let mut pieces = FxHashMap::default();
    for (i, (axis, span)) in stage.domain.iter().zip(spans).enumerate() {
        pieces.insert(axis.scheduled, Piece::new(span.min, span.extent(exprs), [i].into()));
    }
    for split in &stage.schedule.splits {
        match *split {
            Split::Split { old, outer, inner, factor: scheduled, tail } => {
                let (whole, mut factor) = (pieces[&old].clone(), scheduled);
                if tail == Tail::ShiftInwards && are_strips(stage, [outer, inner], &is_bare) {
                    factor = balanced(exprs, whole.extent, factor);
                }
                let last = exprs.offset(whole.extent, -1);
                let last_outer = exprs.div(last, factor);
                pieces.insert(
                    outer,
                    Piece { base: zero, extent: exprs.offset(last_outer, 1), ..whole.clone() },
                );
                let is_balanced = factor != scheduled;
                pieces.insert(inner, Piece { base: zero, extent: factor, is_balanced, ..whole });
            }
            Split::Fuse { inner, outer, fused } => {
                let (most, most_fused) = (exprs.index(i32::MAX.into()), exprs.index(MOST_FUSED));
                let [a, b] = [inner, outer].map(|var| exprs.clamp(pieces[&var].extent, zero, most));
                let extent = exprs.mul(a, b);
                let axes = &pieces[&inner].axes | &pieces[&outer].axes;
                let whole = Piece::new(zero, exprs.min(extent, most_fused), axes);
                pieces.insert(fused, Piece { is_fused: true, ..whole });
            }
            Split::Rename { old, new } => {
                pieces.insert(new, pieces[&old].clone());
            }
        }
    }
    pieces
}

/// Whether a split makes parallel strips of serial rows, on whose number nothing else depends.
fn are_strips(stage: &Stage, [outer, inner]: [Var; 2], is_bare: impl Fn(&Loop) -> bool) -> bool {
    let loops = &stage.schedule.loops;
    let find = |var, kind| loops.iter().position(|l| l.var == var && l.kind == kind);
    let ends = find(inner, LoopKind::Serial).zip(find(outer, LoopKind::Parallel));
    ends.is_some_and(|(rows, strips)| rows < strips && loops[rows + 1..=strips].iter().all(is_bare))
}

/// The factor that makes an even number of strips cover an extent about equally.
fn balanced(exprs: &mut Exprs, extent: Expr, factor: Expr) -> Expr {
    let Some(most) = exprs.as_i64(factor).filter(|most| BALANCED_STRIPS.contains(most)) else {
        return factor;
    };
    let (last, one, pair) = (exprs.offset(extent, -1), exprs.index(1), exprs.index(2 * most));
    let earlier_pairs = exprs.div(last, pair);
    let strips = exprs.affine(earlier_pairs, 2, 2);
    let rows = exprs.div(last, strips);
    let rows = exprs.offset(rows, 1);
    // A shorter extent demands what the schedule says that it does.
    let (is_long, rows) = (exprs.le(factor, extent), exprs.clamp(rows, one, factor));
    exprs.select(is_long, rows, factor)
}

/// Undoes one split: finds the values of the variables that it consumed.
fn join(
    exprs: &mut Exprs,
    split: &Split,
    pieces: &FxHashMap<Var, Piece>,
    values: &mut FxHashMap<Var, Expr>,
    guards: &mut Vec<Expr>,
    must_guard: impl Fn(&Piece) -> bool,
) {
    match *split {
        Split::Split { old, outer, inner, tail, .. } => {
            let (piece, factor) = (&pieces[&old], pieces[&inner].extent);
            let max = Span::with_extent(exprs, piece.base, piece.extent).max;
            let outer = super::lift::product(exprs, values[&outer], factor);
            let mut start = exprs.add(piece.base, outer);
            let mut tail = if must_guard(piece) { Tail::GuardWithIf } else { tail };
            if tail == Tail::ShiftInwards && pieces[&inner].is_balanced {
                // Balanced strips never overlap. Only one that is longer than the extent shifts.
                let (spare, zero) = (exprs.sub(piece.extent, factor), exprs.index(0));
                let shift = exprs.min(spare, zero);
                (start, tail) = (exprs.add(start, shift), Tail::GuardWithIf);
            }
            if tail == Tail::ShiftInwards {
                let end = exprs.offset(max, 1);
                let last_start = exprs.sub(end, factor);
                start = exprs.tight(Prim::Min, &[start, last_start]);
            }
            let mut value = exprs.add(start, values[&inner]);
            if !matches!(tail, Tail::RoundUp | Tail::ShiftInwards) && !exprs.proves_le(value, max) {
                guards.push(exprs.le(value, max));
                value = within(exprs, [value, value, max]);
            }
            values.insert(old, value);
        }
        Split::Fuse { inner, outer, fused } => {
            let one = exprs.index(1);
            let period = exprs.max(pieces[&inner].extent, one);
            let (low, high) =
                (exprs.modulo(values[&fused], period), exprs.div(values[&fused], period));
            // This changes nothing, but shows that it is as small as any coordinate.
            let most = exprs.index(1 << 31);
            let high = exprs.modulo(high, most);
            // A fused variable never overruns, since its splits are guarded.
            for (var, count) in [(inner, low), (outer, high)] {
                let Span { min, max } =
                    Span::with_extent(exprs, pieces[&var].base, pieces[&var].extent);
                let value = exprs.add(min, count);
                values.insert(var, within(exprs, [value, value, max]));
            }
        }
        Split::Rename { old, new } => {
            values.insert(old, values[&new]);
        }
    }
}
