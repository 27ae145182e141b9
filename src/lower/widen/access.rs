//! Widens loads.
//!
//! The position of each lane is worked out at compile time. Lanes that lie close together form a run,
//! which is loaded densely, and one shuffle puts the runs in order. That covers dense, reversed,
//! strided, repeated and two-dimensional accesses alike; a gather is the case of one run for each lane.

use super::index::{Position, Split};
use super::{Scalar, Widened, Widener};
use crate::ir::{Expr, Kind, Memory, Op, Prim, Type};
use crate::lower::interior::Clamp;
use crate::lower::storage::{Backing, SCRATCH_SLACK};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// Lanes further apart than this are loaded separately.
const WIDEST_GAP: i64 = 8;
/// In cold or masked code, an access of more runs than this is left to a scalar loop.
pub const MOST_COLD_RUNS: usize = 6;
/// Shorter runs are gathered by the element.
const SHORTEST_RUN: usize = 3;
const FEWEST_PERMUTED_RUNS: usize = 4;
const MOST_CLAMPS: usize = 3;

/// A load in some of the lanes.
#[derive(Clone, Copy)]
struct Access {
    memory: Memory,
    /// Of one element.
    ty: Type,
    index: Expr,
    mask: Option<Expr>,
    /// Whether only one counter is clamped or masked, so that all values of the others are in range.
    has_pixels: bool,
}

/// Consecutive elements, and the lanes that use them.
pub struct Run {
    pub start: Position,
    /// For each element, its lanes in order. The first and last elements are certain to exist.
    pub users: Vec<Vec<usize>>,
}

/// Sorts lanes into runs whose used elements are at most `gap` apart.
pub fn runs(positions: &[Position], gap: i64) -> Vec<Run> {
    let mut by_base = IndexMap::<Expr, Vec<(i64, usize)>, FxBuildHasher>::default();
    for (lane, position) in positions.iter().enumerate() {
        by_base.entry(position.base).or_default().push((position.offset, lane));
    }
    let mut runs = Vec::new();
    for (base, mut lanes) in by_base {
        lanes.sort();
        for close in lanes.chunk_by(|a, b| b.0.abs_diff(a.0) <= gap as u64) {
            let start = Position { base, offset: close[0].0 };
            let mut users =
                vec![Vec::new(); (close[close.len() - 1].0 - start.offset) as usize + 1];
            close
                .iter()
                .for_each(|&(offset, lane)| users[(offset - start.offset) as usize].push(lane));
            runs.push(Run { start, users });
        }
    }
    runs
}

impl Widener<'_> {
    pub(super) fn load(&mut self, memory: Memory, ty: Type, index: Expr) -> Widened<Expr> {
        let clamp = self.innermost_clamp(index).filter(|_| self.mask.is_none());
        let has_pixels = clamp.is_some_and(|(atom, _)| self.clamps_one_lane(index, atom));
        self.load_where(Access { memory, ty, index, mask: self.mask, has_pixels })
    }

    fn load_where(&mut self, access: Access) -> Widened<Expr> {
        let Access { memory, ty, index, mask, .. } = access;
        if let Some((atom, clamp)) = self.innermost_clamp(index) {
            return self.load_clamped(access, atom, clamp);
        }
        if mask.is_none()
            && (self.is_irregular(index) || self.is_long_column(index))
            && !self.has_dense_runs(index)
        {
            if let Some(found) = self.look_up(memory, ty, index)? {
                return Ok(found);
            }
            if let Some(split) = self.gather_offsets(memory, index)? {
                return Ok(self.gather(access, split));
            }
        }
        let mut runs = runs(&self.positions(index)?, WIDEST_GAP);
        if let ([run], None) = (&mut runs[..], mask) {
            self.take_in_neighbours(access, run);
        }
        // The lanes of `x / 2` lie close together, though where depends on the phase of `x`.
        if runs.len() >= FEWEST_PERMUTED_RUNS
            && mask.is_none()
            && !self.has_dense_runs(index)
            && let Some(found) = self.look_up(memory, ty, index)?
        {
            return Ok(found);
        }
        if runs.len() > MOST_COLD_RUNS && (mask.is_some() || self.scope.is_cold) {
            return Err(Scalar);
        }
        let (mut sources, mut picks, mut loaded) = (Vec::new(), vec![0; self.width], 0);
        for run in &runs {
            let pieces = match mask {
                Some(mask) => vec![(0, self.load_masked(memory, ty, run, mask))],
                None => self.load_run(memory, ty, run),
            };
            for (first, piece) in pieces {
                let lanes = self.exprs.ty(piece).lanes();
                for (element, users) in run.users.iter().enumerate().skip(first).take(lanes) {
                    users.iter().for_each(|&lane| picks[lane] = loaded + element - first);
                }
                loaded += lanes;
                sources.push(piece);
            }
        }
        Ok(self.exprs.shuffle(&sources, picks))
    }

    /// Whether the innermost counter alone makes runs that are worth a load each.
    fn has_dense_runs(&self, index: Expr) -> bool {
        let innermost = self.scope.lanes[0];
        let moving =
            self.exprs.linear(index).extract(|atom, _| self.exprs.mentions(atom, innermost.var));
        innermost.extent >= SHORTEST_RUN
            && matches!(moving.terms[..], [(atom, 1)] if self.exprs.as_var(atom).is_some())
    }

    /// Whether neighbouring lanes lie a variable stride apart, and are too many to load one by one.
    fn is_long_column(&self, index: Expr) -> bool {
        let is_strided = |&(atom, _): &(Expr, i64)| {
            self.exprs[atom].op == Op::Prim(Prim::Mul)
                && self.exprs.mentions(atom, self.scope.lanes[0].var)
        };
        self.target.is_portable() && self.exprs.linear(index).terms.iter().any(is_strided)
    }

    /// Where an element stands in a group of this many consecutive ones that the statement all loads.
    fn place_among_neighbours(&mut self, access: Access, group: usize) -> Option<usize> {
        let mut is_loaded = |distance: i64| {
            let neighbour = self.exprs.offset(access.index, distance);
            self.loads.contains(&self.exprs.make(Op::Load(access.memory), access.ty, &[neighbour]))
        };
        let place = (1..).take_while(|&distance| is_loaded(-distance)).count() % group;
        is_loaded((group - 1 - place) as i64).then_some(place)
    }

    /// Makes a strided run cover whole groups, if the statement needs them, so that their members share loads.
    fn take_in_neighbours(&mut self, access: Access, run: &mut Run) {
        let stride = (run.users.len() - 1) / (self.width - 1).max(1);
        if stride > 1
            && run.users.len() == stride * (self.width - 1) + 1
            && let Some(place) = self.place_among_neighbours(access, stride)
        {
            run.start.offset -= place as i64;
            run.users.splice(0..0, vec![Vec::new(); place]);
            run.users.resize(stride * self.width, Vec::new());
        }
    }

    /// Where the statement also gathers the next or the previous element, one load takes both.
    fn gather(&mut self, access: Access, split: Split) -> Expr {
        let position = self.place_among_neighbours(access, 2);
        let Access { memory, ty, .. } = access;
        let can_pair = ty.bytes() <= 4 && !ty.is_bool() && self.target.is_x86_cpu();
        let Some(position) = position.filter(|_| can_pair) else {
            let operands = [split.base, split.offsets];
            return self.exprs.make(Op::Gather(memory), ty.with_lanes(self.width), &operands);
        };
        let (first, both) =
            (self.exprs.offset(split.base, -(position as i64)), Type::new(Kind::UInt, 2 * ty.bits));
        let pairs = self.exprs.make(
            Op::Gather(memory),
            both.with_lanes(self.width),
            &[first, split.offsets],
        );
        let elements = self.exprs.reinterpret(ty.with_lanes(2 * self.width), pairs);
        self.exprs.shuffle(&[elements], (0..self.width).map(|lane| 2 * lane + position))
    }

    /// Any two lanes lie less than the memory's reach apart, so if that is small, offsets from the
    /// first lane are right even though the arithmetic on them wraps.
    fn gather_offsets(&mut self, memory: Memory, index: Expr) -> Widened<Option<Split>> {
        if let split @ Some(_) = self.split(index)? {
            return Ok(split);
        }
        let Some(span) = self.span_of(memory) else { return Ok(None) };
        let (reach, most) = (span.extent(self.exprs), self.exprs.index(i32::MAX.into()));
        let is_small = self.exprs.le(reach, most);
        let Some(()) = self.assume(is_small) else { return Ok(None) };
        let varying = self.exprs.linear(index).extract(|atom, _| self.varies(atom));
        let varying = self.exprs.sum(&varying);
        let wrapped = self.index_as(Type::I32, varying)?;
        let first = self.exprs.shuffle(&[wrapped], vec![0; self.width]);
        Ok(Some(Split {
            base: self.index_in_lane(index, 0)?,
            offsets: self.exprs.sub(wrapped, first),
        }))
    }

    /// Loads that cover a run, each with the element that it starts at. Odd widths make poor code, so
    /// they are rounded up where the memory has slack, and are otherwise made of two that overlap.
    fn load_run(&mut self, memory: Memory, ty: Type, run: &Run) -> Vec<(usize, Expr)> {
        let length = run.users.len();
        let register = self.target.vector_bytes() / ty.bytes();
        let unit = register.min(1 << length.ilog2());
        let rounded = if length > register {
            length.next_multiple_of(register)
        } else {
            length.next_power_of_two()
        };
        let has_slack = self.storages[memory].backing == Backing::Scratch
            && (rounded - length) * ty.bytes() <= SCRATCH_SLACK;
        let has_gaps = run.users.iter().any(Vec::is_empty);
        let pieces = if length.is_multiple_of(unit)
            || (!has_gaps && (length * ty.bytes()).is_multiple_of(16))
        {
            vec![(0, length)]
        } else if has_slack {
            vec![(0, rounded)]
        } else {
            vec![(length - unit, unit), (0, length / unit * unit)]
        };
        let load = |(first, lanes): (usize, usize)| {
            let index = self.exprs.offset(run.start.base, run.start.offset + first as i64);
            (first, self.exprs.make(Op::Load(memory), ty.with_lanes(lanes), &[index]))
        };
        pieces.into_iter().map(load).collect()
    }

    fn load_masked(&mut self, memory: Memory, ty: Type, run: &Run, mask: Expr) -> Expr {
        let index = self.exprs.offset(run.start.base, run.start.offset);
        if run.users.len() > 1 {
            let lanes =
                run.users.len().next_multiple_of(run.users.len().next_power_of_two().min(8));
            let wanted = self.element_mask(run, mask, lanes);
            return self.exprs.make(Op::Load(memory), ty.with_lanes(lanes), &[index, wanted]);
        }
        // Some lane is active, so the memory has a first element to read instead.
        let (wanted, first) = (self.element_mask(run, mask, 1), self.exprs.index(0));
        let index = self.exprs.select(wanted, index, first);
        self.exprs.make(Op::Load(memory), ty, &[index])
    }

    /// For each of `elements` from the start of a run, whether a lane that is in the mask uses it.
    pub(super) fn element_mask(&mut self, run: &Run, mask: Expr, elements: usize) -> Expr {
        let most = run.users.iter().map(Vec::len).max().unwrap_or(1);
        let (unused, never) = (self.exprs.ty(mask).lanes(), self.exprs.bool(false));
        let user = |i: usize| {
            run.users.get(i / most).and_then(|users| users.get(i % most)).copied().unwrap_or(unused)
        };
        let spread = self.exprs.shuffle(&[mask, never], (0..elements * most).map(user));
        self.reduce(Prim::Or, spread, elements)
    }

    /// A clamp on the lanes in an index, that has no other inside it.
    fn innermost_clamp(&mut self, index: Expr) -> Option<(Expr, Clamp)> {
        let mut found = Vec::new();
        self.exprs.walk([index], |e, node| {
            let is_relevant = node.ty.is_index() && self.varies(e);
            found.extend(
                (is_relevant && matches!(node.op, Op::Prim(Prim::Min | Prim::Max))).then_some(e),
            );
            is_relevant
        });
        let atom = *found
            .iter()
            .min()
            .filter(|_| found.len() <= MOST_CLAMPS && !self.is_irregular(index))?;
        let lanes = self.scope.lanes.clone();
        let clamp = Clamp::of(self.exprs, atom, |var| lanes.iter().any(|lane| lane.var == var))?;
        let positions = self.positions(clamp.moving).ok()?;
        let is_regular =
            positions.iter().all(|p| positions[..2].iter().any(|first| first.base == p.base));
        is_regular.then_some((atom, clamp))
    }

    /// Whether the index is one term that holds the clamp, plus plain counters that this term lacks.
    fn clamps_one_lane(&self, index: Expr, clamp: Expr) -> bool {
        let mut varying = self.exprs.linear(index).extract(|atom, _| self.varies(atom));
        let counters = varying.extract(|atom, _| self.exprs.as_var(atom).is_some()).terms;
        let lanes =
            |e| self.exprs.locals(e).iter().filter(|&&var| self.is_lane(var)).collect::<Vec<_>>();
        let is_apart = counters
            .iter()
            .all(|term| lanes(term.0).iter().all(|&&var| !self.exprs.mentions(clamp, var)));
        is_apart
            && matches!(varying.terms[..], [(term, _)] if lanes(term).len() == 1 && self.only_clamps(term))
    }

    /// Whether this is a nest of clamps with one way through that varies.
    fn only_clamps(&self, e: Expr) -> bool {
        let node = &self.exprs[e];
        let mut varying = node.operands.iter().filter(|&&operand| self.varies(operand));
        match (&node.op, varying.next(), varying.next()) {
            (Op::Var(_), ..) => true,
            (Op::Sum { .. } | Op::Prim(Prim::Min | Prim::Max), Some(&operand), None) => {
                self.only_clamps(operand)
            }
            _ => false,
        }
    }

    /// The lanes that a clamp leaves alone are a masked dense load, and the rest all read its limit.
    fn load_clamped(&mut self, access: Access, atom: Expr, clamp: Clamp) -> Widened<Expr> {
        let Access { ty, index, mask, .. } = access;
        let is_free = self.vector(clamp.is_free)?;
        let mut arm = |value: Expr, is_chosen: bool| {
            let mut done = [(atom, value)].into_iter().collect();
            let index = self.exprs.rewrite(index, &mut done, &mut |_, e| e);
            let chosen = if is_chosen { is_free } else { self.exprs.not(is_free) };
            let chosen = mask.map_or(chosen, |mask| self.exprs.and(mask, chosen));
            // At the limit lies a whole pixel, of which any lane that is clamped needs every channel.
            if !is_chosen && self.varies(index) && access.has_pixels {
                let ty = ty.with_lanes(self.width);
                let choice = [
                    self.reduce(Prim::Or, chosen, 1),
                    self.load_where(Access { index, mask: None, ..access })?,
                    self.exprs.number(ty, 0),
                ];
                return Ok(self.exprs.make(Op::IfElse, ty, &choice));
            }
            self.load_where(Access { index, mask: Some(chosen), ..access })
        };
        let (free, limited) = (arm(clamp.moving, true)?, arm(clamp.limit, false)?);
        Ok(self.exprs.select(is_free, free, limited))
    }
}
