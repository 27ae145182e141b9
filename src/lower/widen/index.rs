//! Widens indices. They are 64-bit, but nearly always a scalar plus small offsets.

use super::{Widened, Widener};
use crate::ir::{Expr, Op, Prim, Range, Type, deeper};
use crate::lower::expand::integer_division;
use crate::lower::tune::is_irregular;

/// An index as a scalar index plus a vector of i32.
#[derive(Clone, Copy)]
pub struct Split {
    pub base: Expr,
    pub offsets: Expr,
}

/// One lane of an index: a scalar index with no constant term, plus a constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub base: Expr,
    pub offset: i64,
}

impl Widener<'_> {
    /// The index in each lane. Lanes that lie a constant apart get the same base.
    pub(super) fn positions(&mut self, index: Expr) -> Widened<Vec<Position>> {
        let mut uniform = self.exprs.linear(index);
        let mut varying = uniform.extract(|atom, _| self.varies(atom));
        let counters = varying.extract(|atom, _| self.exprs.as_var(atom).is_some());
        let mut positions = Vec::with_capacity(self.width);
        for lane in 0..self.width {
            let mut sum = uniform.clone();
            for &(atom, coefficient) in &varying.terms {
                let value = self.index_in_lane(atom, lane)?;
                sum.add_scaled(&self.exprs.linear(value), coefficient);
            }
            let mut offset = std::mem::take(&mut sum.constant);
            for (var, value) in self.counters_in(lane) {
                let term =
                    counters.terms.iter().find(|term| self.exprs.as_var(term.0) == Some(var));
                offset = offset.wrapping_add(term.map_or(0, |term| term.1.wrapping_mul(value)));
            }
            positions.push(Position { base: self.exprs.sum(&sum), offset });
        }
        Ok(positions)
    }

    pub(super) fn is_irregular(&self, index: Expr) -> bool {
        is_irregular(self.exprs, index, |var| self.is_lane(var))
    }

    pub(super) fn index_in_lane(&mut self, atom: Expr, lane: usize) -> Widened<Expr> {
        // Data is computed as a vector, and so is anything else that is not an index.
        let node = self.exprs[atom].clone();
        match node.op {
            _ if !self.varies(atom) => Ok(atom),
            Op::Var(_) => Ok(self.in_lane(atom, lane)),
            Op::Prim(Prim::Cast) => {
                let vector = self.vector(node.operands[0])?;
                let value = self.lane_of(vector, lane);
                Ok(self.exprs.cast(Type::INDEX, value))
            }
            Op::Sum { .. } | Op::Prim(Prim::Mul) => {
                let operands = node
                    .operands
                    .iter()
                    .map(|&operand| deeper(|| self.index_in_lane(operand, lane)));
                let operands = operands.collect::<Widened<Vec<_>>>()?;
                Ok(self.exprs.with_operands(atom, &operands))
            }
            _ if !self.is_irregular(atom) => Ok(self.in_lane(atom, lane)),
            _ => {
                let (base, offsets) = match self.split(atom)? {
                    Some(Split { base, offsets }) => (base, offsets),
                    None => (self.exprs.index(0), self.index_as(Type::I64, atom)?),
                };
                let offset = self.lane_of(offsets, lane);
                let offset = self.exprs.cast(Type::INDEX, offset);
                Ok(self.exprs.add(base, offset))
            }
        }
    }

    /// The low bits of an index in each lane, or its value as a float.
    pub(super) fn index_as(&mut self, ty: Type, index: Expr) -> Widened<Expr> {
        if !self.varies(index) {
            let value = self.exprs.cast(ty, index);
            return Ok(self.exprs.broadcast(value, self.width));
        }
        if ty.is_float() || ty.is_bool() {
            let wide = self.index_as(Type::I64, index)?;
            return Ok(self.exprs.cast(ty, wide));
        }
        let key = self.exprs.make(Op::Likely, ty, &[index]);
        if let Some(&known) = self.values.get(&key) {
            return Ok(known);
        }
        let vector = deeper(|| self.truncate(ty, index))?;
        self.values.insert(key, vector);
        Ok(vector)
    }

    fn truncate(&mut self, ty: Type, index: Expr) -> Widened<Expr> {
        if let Some(Split { base, offsets }) = self.split(index)? {
            let (base, offsets) = (self.index_as(ty, base)?, self.exprs.cast(ty, offsets));
            return Ok(self.exprs.add(offsets, base));
        }
        let node = self.exprs[index].clone();
        match (&node.op, &*node.operands) {
            (Op::Sum { .. }, _) => {
                let mut uniform = self.exprs.linear(index);
                let varying = uniform.extract(|atom, _| self.varies(atom));
                let uniform = self.exprs.sum(&uniform);
                varying.terms.iter().try_fold(
                    self.index_as(ty, uniform)?,
                    |sum, &(atom, coefficient)| {
                        let (term, factor) = (
                            self.index_as(ty, atom)?,
                            self.exprs.int(ty.with_lanes(self.width), coefficient),
                        );
                        let term = self.exprs.mul(term, factor);
                        Ok(self.exprs.add(sum, term))
                    },
                )
            }
            (Op::Prim(Prim::Cast), &[value]) => {
                self.vector(value).map(|vector| self.exprs.cast(ty, vector))
            }
            (Op::Prim(Prim::Mul), &[a, b]) => {
                let (a, b) = (self.index_as(ty, a)?, self.index_as(ty, b)?);
                Ok(self.exprs.mul(a, b))
            }
            (Op::Prim(Prim::Select), &[condition, a, b]) => {
                let (condition, a, b) =
                    (self.vector(condition)?, self.index_as(ty, a)?, self.index_as(ty, b)?);
                Ok(self.exprs.select(condition, a, b))
            }
            (op, operands) => {
                let fits = operands
                    .iter()
                    .all(|&operand| Type::I32.range().contains(self.exprs.range(operand)));
                let exact = if fits { Type::I32 } else { Type::I64 };
                let operands = operands
                    .iter()
                    .map(|&operand| self.index_as(exact, operand))
                    .collect::<Widened<Vec<_>>>()?;
                let combine = |a, b| match op {
                    Op::Prim(prim) => self.exprs.prim(*prim, &[a, b]),
                    _ => integer_division(self.exprs, op, a, b),
                };
                let result = operands.into_iter().reduce(combine).ok_or(super::Scalar)?;
                Ok(self.exprs.cast(ty, result))
            }
        }
    }

    /// The index as a scalar and i32 offsets, if those are certain not to overflow.
    pub(super) fn split(&mut self, index: Expr) -> Widened<Option<Split>> {
        let lanes = Type::I32.with_lanes(self.width);
        let fits = |range: Range| Type::I32.range().contains(range);
        let node = self.exprs[index].clone();
        if matches!(node.op, Op::Var(_) | Op::Div | Op::Mod) && !self.is_irregular(index) {
            let positions = self.positions(index)?;
            let first = positions[0];
            if positions.iter().all(|p| p.base == first.base && fits(Range::point(p.offset.into())))
            {
                let offsets = self.exprs.constants(Type::I32, positions.iter().map(|p| p.offset));
                return Ok(Some(Split { base: first.base, offsets }));
            }
        }
        Ok(match (&node.op, &*node.operands) {
            (Op::Prim(Prim::Cast), &[value]) if fits(self.exprs.range(value)) => {
                let vector = self.vector(value)?;
                Some(Split {
                    base: self.exprs.index(0),
                    offsets: self.exprs.cast(Type::I32, vector),
                })
            }
            (Op::Sum { .. }, _) => {
                let mut base = self.exprs.linear(index);
                let (mut offsets, mut range) = (self.exprs.int(lanes, 0), Range::point(0));
                for (atom, coefficient) in base.extract(|atom, _| self.varies(atom)).terms {
                    let Some(part) = deeper(|| self.split(atom))? else { return Ok(None) };
                    base.add_scaled(&self.exprs.linear(part.base), coefficient);
                    range =
                        range + self.exprs.range(part.offsets) * Range::point(coefficient.into());
                    let factor = self.exprs.int(lanes, coefficient);
                    let term = self.exprs.mul(part.offsets, factor);
                    offsets = self.exprs.add(offsets, term);
                }
                fits(range).then(|| Split { base: self.exprs.sum(&base), offsets })
            }
            // (b + v) / c is b / c + (b % c + v) / c.
            (Op::Div | Op::Mod, &[a, divisor]) if self.exprs.as_int(divisor).is_some() => {
                let Some(Split { base, offsets }) = deeper(|| self.split(a))? else {
                    return Ok(None);
                };
                let phase = self.exprs.modulo(base, divisor);
                if !fits(self.exprs.range(phase) + self.exprs.range(offsets))
                    || !fits(self.exprs.range(divisor))
                {
                    return Ok(None);
                }
                let (phase, narrow_divisor) =
                    (self.index_as(Type::I32, phase)?, self.index_as(Type::I32, divisor)?);
                let numerator = self.exprs.add(offsets, phase);
                let base = if node.op == Op::Div {
                    self.exprs.div(base, divisor)
                } else {
                    self.exprs.index(0)
                };
                Some(Split {
                    base,
                    offsets: integer_division(self.exprs, &node.op, numerator, narrow_divisor),
                })
            }
            _ => None,
        })
    }

    pub(super) fn compare_indices(&mut self, prim: Prim, a: Expr, b: Expr) -> Widened<Expr> {
        let mask = Type::BOOL.with_lanes(self.width);
        let difference = self.exprs.sub(a, b);
        if !self.exprs.may_overflow(difference)
            && let Some(Split { base, offsets }) = self.split(difference)?
        {
            // Past either end of the offsets, the scalar's exact value makes no difference.
            let range = self.exprs.range(offsets) + Range::new(-1, 1);
            let fills_register =
                |ty: &Type| ty.bytes() * self.width >= self.target.vector_bytes() || ty.bits == 32;
            if let Some(ty) = [Type::I8, Type::I16, Type::I32]
                .into_iter()
                .filter(fills_register)
                .find(|ty| ty.range().contains(range))
            {
                let [min, max] = [range.min, range.max].map(|end| self.exprs.index(end as i64));
                let limit = self.exprs.affine(base, -1, 0);
                let limit = self.exprs.clamp(limit, min, max);
                let operands = [self.exprs.cast(ty, offsets), self.index_as(ty, limit)?];
                return Ok(self.exprs.make(Op::Prim(prim), mask, &operands));
            }
        }
        let operands = [self.index_as(Type::I64, a)?, self.index_as(Type::I64, b)?];
        Ok(self.exprs.make(Op::Prim(prim), mask, &operands))
    }
}
