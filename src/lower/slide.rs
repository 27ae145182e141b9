//! Sliding windows and folded storage, decided together from how a region moves with a loop.
//!
//! If iteration `y` needs rows `y - 1 ..= y + 1` of a Func that is stored outside the loop, only row
//! `y + 1` is new, and four rows of storage will do. The first iteration needs all three. Where it can,
//! the loop is rewound to start at `y = -2` instead, with its consumer switched off, so that a chain of
//! such Funcs never holds more than its steady state does. Nothing before the first window is computed.

use super::failure::{Code, check, message};
use super::interval::Bounds;
use super::nest::{Nest, Open};
use super::slope::Slopes;
use super::stage::{AxisExtent, Realized};
use super::stmt::{Block, Mode, Span};
use crate::ir::{
    Bound, Expr, Exprs, ExternArgument, FuncId, Level, LoopKind, Pipeline, Prim, Range, Source, Var,
};

/// The most iterations that a loop is rewound by.
pub const MOST_WARM_UP: i64 = 4096;
const LARGEST_FOLD: i128 = 1024;

/// One dimension of a Func that moves with one loop.
#[derive(Clone)]
pub struct Slide {
    /// The loop's position among the open ones.
    pub depth: usize,
    counter: Var,
    pub dim: usize,
    /// What an iteration needs, negated if the window moves down, so that it always moves up.
    window: Span,
    downwards: bool,
}

/// How one realization slides.
#[derive(Clone, Default)]
pub struct Sliding {
    /// Innermost loop first.
    pub slides: Vec<Slide>,
}

impl Slide {
    /// Converts a span between true coordinates and those in which the window moves up.
    fn orient(&self, exprs: &mut Exprs, span: Span) -> Span {
        if self.downwards {
            Span { min: span.max, max: span.min }.map(|end| exprs.affine(end, -1, 0))
        } else {
            span
        }
    }

    fn at(&self, exprs: &mut Exprs, end: Expr, iteration: i64) -> Expr {
        let iteration = exprs.index(iteration);
        exprs.substitute(end, self.counter, iteration)
    }

    /// Whether the window has not yet reached the first one just before a loop rewound this far starts.
    fn is_cold_at(&self, exprs: &mut Exprs, warm_up: i64) -> bool {
        let (front, first) =
            (self.at(exprs, self.window.max, -warm_up - 1), self.at(exprs, self.window.min, 0));
        let next = exprs.offset(front, 1);
        exprs.proves_le(next, first)
    }

    /// The fewest iterations to rewind by for the first to be like any other.
    pub fn warm_up(&self, exprs: &mut Exprs) -> Option<i64> {
        let enough = (0..=MOST_WARM_UP.ilog2())
            .map(|bits| 1 << bits)
            .find(|&n| self.is_cold_at(exprs, n))?;
        let candidates: Vec<i64> = (0..enough).collect();
        Some(candidates.partition_point(|&n| !self.is_cold_at(exprs, n)) as i64)
    }

    /// The part of the window that is new, in a loop rewound by `warm_up`. It may be empty.
    fn fresh(&self, exprs: &mut Exprs, warm_up: Option<i64>) -> Span {
        let count = exprs.var(self.counter);
        let previous = exprs.offset(count, -1);
        let reached = exprs.substitute(self.window.max, self.counter, previous);
        let first = self.at(exprs, self.window.min, 0);
        let next = exprs.offset(reached, 1);
        let mut min = exprs.tight(Prim::Max, &[next, self.window.min]);
        match warm_up {
            Some(warm_up) if self.is_cold_at(exprs, warm_up) => {}
            _ => {
                let start = exprs.index(-warm_up.unwrap_or(0));
                let is_later = exprs.lt(start, count);
                min = exprs.select(is_later, min, first);
            }
        }
        let min = exprs.max(min, first);
        self.orient(exprs, Span { min, max: self.window.max })
    }
}

impl Sliding {
    /// The part of `region` that this iteration computes, if the loop at `rewound.0` starts
    /// `rewound.1` iterations early.
    pub fn fresh(
        &self,
        exprs: &mut Exprs,
        region: &[Span],
        rewound: Option<(usize, i64)>,
    ) -> Vec<Span> {
        let mut region = region.to_vec();
        for slide in &self.slides {
            let warm_up =
                rewound.filter(|&(depth, _)| depth == slide.depth).map(|(_, warm_up)| warm_up);
            region[slide.dim] = slide.fresh(exprs, warm_up);
        }
        region
    }
}

impl Nest<'_> {
    /// The position of the first open loop that the Func's storage outlives.
    pub(super) fn first_shared_depth(&self, func: FuncId) -> usize {
        match &self.pipeline[func].schedule.store {
            Level::Root => 0,
            Level::Inline => self.open.len(),
            Level::At { loops, .. } => {
                let is_store_level = |open: &Open| matches!(open, Open::Loop { ids, .. } if ids.iter().any(|id| loops.contains(id)));
                self.open
                    .iter()
                    .rposition(is_store_level)
                    .map_or(self.open.len(), |depth| depth + 1)
            }
        }
    }

    /// Finds the loops along which successive regions of a Func overlap.
    pub(super) fn find_sliding(&mut self, func: FuncId, region: &[Span]) -> Sliding {
        let mut sliding = Sliding::default();
        if self.never_slides[func.index()] {
            return sliding;
        }
        for depth in (self.first_shared_depth(func)..self.open.len()).rev() {
            match self.open[depth] {
                Open::Guard(_) => {}
                Open::Loop { mode: Mode::Serial | Mode::Unrolled, counter, .. } => {
                    let slide = self.slide_along(func, region, depth, counter);
                    let slide = slide.filter(|it| !self.may_keep_garbage(func, it));
                    sliding.slides.extend(
                        slide.filter(|new| sliding.slides.iter().all(|old| old.dim != new.dim)),
                    );
                }
                Open::Loop { extent, .. } if self.exprs.range(extent).max <= 1 => {}
                Open::Loop { .. } | Open::Barrier => break,
            }
        }
        sliding
    }

    /// Whether the window may stray beyond what this iteration computed of a producer, into points
    /// that a later iteration needs.
    fn may_keep_garbage(&self, func: FuncId, Slide { depth, window, .. }: &Slide) -> bool {
        let strays = |open: &Open| {
            let &Open::Loop { counter, extent, may_stray: true, .. } = open else { return false };
            // A single iteration leaves no counter in the window.
            self.exprs.range(extent).max <= 1
                || [window.min, window.max].iter().any(|&end| self.exprs.mentions(end, counter))
        };
        self.open[depth + 1..].iter().any(strays)
            && self.visible.iter().any(|(&other, visible)| other < func && visible.depth > *depth)
    }

    fn slide_along(
        &mut self,
        func: FuncId,
        region: &[Span],
        depth: usize,
        counter: Var,
    ) -> Option<Slide> {
        let exprs = &mut *self.exprs;
        let mut slopes = Slopes::new(counter);
        // Whatever runs in one iteration must have run in the one before.
        let repeats = self.open[depth + 1..].iter().all(|open| match *open {
            Open::Loop { extent, .. } => !exprs.mentions(extent, counter),
            Open::Guard(condition) => slopes.only_falls(exprs, condition),
            Open::Barrier => false,
        });
        let mut moving = (0..region.len()).filter(|&d| {
            exprs.mentions(region[d].min, counter) || exprs.mentions(region[d].max, counter)
        });
        let (dim, None) = (moving.next()?, moving.next()) else { return None };
        // An update may store anywhere along an impure dimension, so nothing must be kept along one.
        let moves = |exprs: &Exprs, span: Span| {
            self.open[depth..].iter().any(|open| match *open {
                Open::Loop { counter, .. } => {
                    exprs.mentions(span.min, counter) || exprs.mentions(span.max, counter)
                }
                _ => false,
            })
        };
        let kept: Vec<usize> = (0..region.len()).filter(|&d| moves(exprs, region[d])).collect();
        let stages = self.funcs[func.index()].stages.iter();
        let is_pure = stages.flat_map(|stage| stage.variants(exprs)).all(|(_, variant)| {
            let has_axis = |&dim: &usize| {
                variant
                    .domain
                    .iter()
                    .any(|axis| matches!(axis.extent, AxisExtent::Pure(d) if d == dim))
            };
            kept.iter().all(has_axis)
        });
        let speed = slopes.of(exprs, region[dim].min).union(slopes.of(exprs, region[dim].max));
        let extent = region[dim].extent(exprs);
        let overlaps = speed.magnitude() < exprs.upper_bound(extent)
            || !Range::around_zero(30).contains(speed);
        if !(repeats && is_pure && overlaps && (speed.min >= 0 || speed.max <= 0)) {
            return None;
        }
        let mut slide =
            Slide { depth, counter, dim, window: region[dim], downwards: speed.min < 0 };
        slide.window = slide.orient(exprs, region[dim]);
        Some(slide)
    }

    /// Chooses the fold of a sliding Func, given what is read of it and what is computed in one
    /// iteration. An explicit factor is checked, but a better one may be used.
    pub(super) fn choose_fold(
        &mut self,
        func: FuncId,
        sliding: &Sliding,
        [read, fresh]: [&[Span]; 2],
        checks: &mut Block,
    ) -> Option<(usize, Expr)> {
        let exprs = &mut *self.exprs;
        let slide = sliding.slides.last()?;
        let [read, fresh] = [read, fresh].map(|region| slide.orient(exprs, region[slide.dim]));
        let oldest = exprs.min(read.min, fresh.min);
        let live = Span { min: oldest, max: fresh.max }.extent(exprs);
        let moves_inside = |open: &Open| matches!(*open, Open::Loop { counter, .. } if exprs.mentions(live, counter) || exprs.mentions(fresh.max, counter));
        if self.open[slide.depth + 1..].iter().any(moves_inside) {
            return None;
        }
        let realized = &self.funcs[func.index()];
        let explicit = realized
            .layout
            .iter()
            .find(|storage| storage.dim == slide.dim)
            .and_then(|storage| storage.fold);
        let Open::Loop { extent, warm_up, .. } = self.open[slide.depth] else { return None };
        let iterations =
            Span { min: exprs.index(-warm_up.unwrap_or(0)), max: exprs.offset(extent, -1) };
        let most = exprs.upper_bound(live).max(1);
        let mut fold =
            (most <= LARGEST_FOLD).then(|| exprs.index((most as u64).next_power_of_two() as i64));
        if let Some(factor) = explicit {
            let longest = Bounds::new([(slide.counter, iterations.into())]).of(exprs, live);
            let (enough, one) = (longest.max.filter(|_| longest.trusted), exprs.index(1));
            fold = fold.or_else(|| Some(exprs.prim(Prim::Max, &[enough?, factor, one])));
            // Only the steady state is held to the factor, since the fold in use is large enough anyway.
            let (count, steady) = (exprs.var(slide.counter), exprs.max(iterations.max, one));
            let (fits, is_early) = (exprs.le(live, factor), exprs.lt(count, steady));
            let fits = if exprs.proves(fits) { fits } else { exprs.or(fits, is_early) };
            let func = &self.pipeline[func];
            let what = format!("Func {} is folded by ", func.name);
            let along = format!(" along {}, but needs ", exprs.name(func.vars[slide.dim]));
            let message = message![exprs, what, factor, along, live, " at once"];
            checks.extend(check(exprs, fits, Code::FoldFactorTooSmall, &message));
        }
        // A vector that straddles the wrap would have to be split into its lanes.
        let is_vectorized = |stage: &super::stage::Stage| {
            stage.schedule.loops.iter().any(|l| l.kind == LoopKind::Vectorized)
        };
        if realized.layout[0].dim == slide.dim && realized.stages.iter().any(is_vectorized) {
            return None;
        }
        Some((slide.dim, fold?))
    }
}

/// For each Func, whether it must be computed whole each time: the host or a cache sees all of it,
/// or it is padded.
pub fn never_sliding(exprs: &mut Exprs, pipeline: &Pipeline, funcs: &[Realized]) -> Vec<bool> {
    let mut never = padded(exprs, funcs);
    for (index, func) in pipeline.funcs.iter().enumerate() {
        never[index] |=
            func.external.is_some() || func.schedule.memoized || func.debug_file.is_some();
        for argument in &funcs[index].extern_arguments {
            if let ExternArgument::Buffer(Source::Func(input)) = argument {
                never[input.index()] = true;
            }
        }
    }
    never
}

/// The Funcs whose extent is rounded up from wherever their region starts, and those that they read.
/// Such padding can lie outside what outer levels computed, so no later iteration may reuse it.
fn padded(exprs: &mut Exprs, funcs: &[Realized]) -> Vec<bool> {
    let floats = |bound: &Bound| {
        bound.min.is_none()
            && (bound.extent.is_some() || (bound.modulus.is_some() && bound.remainder.is_none()))
    };
    let mut padded: Vec<bool> = funcs.iter().map(|func| func.bounds.iter().any(floats)).collect();
    for (index, func) in funcs.iter().enumerate().rev() {
        if !padded[index] {
            continue;
        }
        for (_, variant) in func.stages.iter().flat_map(|stage| stage.variants(exprs)) {
            for read in &variant.reads {
                if let Source::Func(producer) = read.source {
                    padded[producer.index()] = true;
                }
            }
        }
    }
    padded
}
