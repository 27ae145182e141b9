//! Computes once a value that a statement needs at several neighbouring positions.
//!
//! In `s(x - 1) + s(x) + s(x + 1)`, with `s` inlined, `s` is found for one vector and two lanes more.
//! Each use is then a shuffle of those. No element is loaded that the uses would not have loaded.

use super::{LaneVar, Scope, Widened, Widener};
use crate::ir::{Expr, ExprMap, Op, Substitution, Type, deeper};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

/// The most lanes by which the first and last uses may differ.
const WIDEST_SPREAD: i64 = 8;
/// In instructions, on the targets where it is dearest.
const SHUFFLE_COST: usize = 2;

/// A value, but for where along the lanes it is.
#[derive(PartialEq, Eq, Hash)]
enum Shape {
    Fixed(Expr),
    /// A dense load whose index has no constant.
    Load(Expr),
    /// Each operand is a shape, and its place less that of the first one that varies.
    Operation(Op, Type, SmallVec<[(usize, i64); 3]>),
}

#[derive(Clone, Copy)]
struct Placed {
    shape: usize,
    /// `None` if it is the same in all lanes.
    place: Option<i64>,
}

#[derive(Default)]
struct Shapes {
    all: IndexSet<Shape, FxBuildHasher>,
    of: ExprMap<Option<Placed>>,
}

/// A use of a value that has others near it.
#[derive(Clone, Copy)]
pub struct Shift {
    /// The first and last of them.
    ends: [Expr; 2],
    /// How many lanes after the first this one is, and the last.
    lanes: usize,
    spread: usize,
}

impl Widener<'_> {
    /// The parts of some values that are worth sharing in this way.
    pub(super) fn find_shifts(&mut self, values: impl Iterator<Item = Expr>) -> ExprMap<Shift> {
        let (mut shapes, mut shifts) = (Shapes::default(), ExprMap::default());
        if self.mask.is_some() || self.scope.is_cold || self.target.is_portable() {
            return shifts;
        }
        values.for_each(|value| _ = self.place(&mut shapes, value));
        let mut uses = FxHashMap::<usize, Vec<(i64, Expr)>>::default();
        for (&e, placed) in &shapes.of {
            if let Some(Placed { shape, place: Some(place) }) = *placed {
                uses.entry(shape).or_default().push((place, e));
            }
        }
        for mut uses in uses.into_values() {
            uses.sort();
            for near in uses.chunk_by(|a, b| b.0.abs_diff(a.0) <= WIDEST_SPREAD as u64) {
                let [(start, first), (end, last)] = [near[0], near[near.len() - 1]];
                let spread = (end - start) as usize;
                let is_close = spread <= (WIDEST_SPREAD as usize).min(self.width / 2);
                if spread > 0 && is_close && self.saves_work(first, near.len()) {
                    let shift = |place: i64| Shift {
                        ends: [first, last],
                        lanes: (place - start) as usize,
                        spread,
                    };
                    shifts.extend(near.iter().map(|&(place, e)| (e, shift(place))));
                }
            }
        }
        shifts
    }

    /// The lanes past the end cost nearly as much as a whole register of them.
    fn saves_work(&self, value: Expr, uses: usize) -> bool {
        let mut cost = 0;
        self.exprs.walk([value], |e, node| {
            let is_work = self.varies(e) && !node.ty.is_index();
            cost += usize::from(is_work);
            is_work
        });
        let bytes = self.width * self.exprs.ty(value).bytes();
        let registers = bytes.div_ceil(self.target.vector_bytes());
        let shared = cost * (registers + 1) + SHUFFLE_COST * (uses - 1) * registers;
        !self.exprs.ty(value).is_bool() && 10 * shared <= 9 * cost * uses * registers
    }

    fn place(&mut self, shapes: &mut Shapes, e: Expr) -> Option<Placed> {
        if let Some(&known) = shapes.of.get(&e) {
            return known;
        }
        let found = deeper(|| self.shape_of(shapes, e));
        let placed =
            found.map(|(shape, place)| Placed { shape: shapes.all.insert_full(shape).0, place });
        shapes.of.insert(e, placed);
        placed
    }

    fn shape_of(&mut self, shapes: &mut Shapes, e: Expr) -> Option<(Shape, Option<i64>)> {
        let node = self.exprs[e].clone();
        match (&node.op, &*node.operands) {
            _ if !self.varies(e) => Some((Shape::Fixed(e), None)),
            (Op::Load(_), &[index]) => {
                let mut index = self.exprs.linear(index);
                let mut steps = index.clone().extract(|atom, _| self.varies(atom));
                let mut step = 1;
                for lane in self.scope.lanes.clone() {
                    steps.add_term(self.exprs.var(lane.var), -step);
                    step *= lane.extent as i64;
                }
                let place = std::mem::take(&mut index.constant);
                let index = Some(self.exprs.sum(&index)).filter(|_| steps.terms.is_empty())?;
                Some((Shape::Load(self.exprs.with_operands(e, &[index])), Some(place)))
            }
            (Op::Prim(_), operands) if !node.ty.is_index() => {
                let placed: Vec<_> = operands.iter().map(|&e| self.place(shapes, e)).collect();
                let placed: Vec<Placed> = placed.into_iter().collect::<Option<_>>()?;
                let first = placed.iter().find_map(|operand| operand.place)?;
                let relative = |operand: &Placed| {
                    (operand.shape, operand.place.map_or(0, |place| place.wrapping_sub(first)))
                };
                let operands = placed.iter().map(relative).collect();
                Some((Shape::Operation(node.op, node.ty, operands), Some(first)))
            }
            _ => None,
        }
    }

    /// One use, from the whole of the first and the end of the last.
    pub(super) fn shifted(&mut self, shift: Shift) -> Widened<Expr> {
        let Shift { ends: [first, last], lanes, spread } = shift;
        // The parts of the first are shifts too, but nothing needs them at the other places.
        let shifts = std::mem::take(&mut self.shifts);
        let head = self.vector(first);
        self.shifts = shifts;
        let tail = match self.tails.get(&last) {
            Some(&tail) => tail,
            None => self.last_lanes(last, spread)?,
        };
        self.tails.insert(last, tail);
        Ok(self.exprs.shuffle(&[head?, tail], lanes..lanes + self.width))
    }

    fn last_lanes(&mut self, value: Expr, count: usize) -> Widened<Expr> {
        if count == 1 {
            return Ok(self.in_lane(value, self.width - 1));
        }
        let extent = self.exprs.index(count as i64);
        let var = self.exprs.counter("last", 0, extent);
        let (lane, zero) = (self.exprs.var(var), self.exprs.index(0));
        // Every index is dense, so the innermost counter can stand for the whole lane number.
        let lane = self.exprs.offset(lane, (self.width - count) as i64);
        let counters = self.scope.lanes.iter().map(|counter| counter.var);
        let values = std::iter::once(lane).chain(std::iter::repeat(zero));
        let value = Substitution::new(counters.zip(values)).apply(self.exprs, value);
        let lanes = vec![LaneVar { var, extent: count, reduces: false }];
        let scope = Scope { lanes, ..Scope::default() };
        Widener::new(self.exprs, self.storages, self.target, self.sizes, scope).vector(value)
    }
}
