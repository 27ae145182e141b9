//! Widens values.

use super::{Scalar, Widened, Widener};
use crate::ir::{Expr, Op, Operands, Prim, Type, deeper};

impl Widener<'_> {
    /// The value in every lane.
    pub(super) fn vector(&mut self, e: Expr) -> Widened<Expr> {
        let value = self.value(e)?;
        Ok(self.exprs.broadcast(value, self.width))
    }

    /// A vector if the value varies, and otherwise the scalar itself.
    fn value(&mut self, e: Expr) -> Widened<Expr> {
        if self.exprs.has_effects(e) {
            return Err(Scalar);
        }
        if !self.varies(e) {
            return Ok(e);
        }
        if let Some(&vector) = self.values.get(&e) {
            return Ok(vector);
        }
        let vector = deeper(|| match self.shifts.get(&e) {
            Some(&shift) => self.shifted(shift),
            None => self.widen_node(e),
        })?;
        let vector = self.exprs.broadcast(vector, self.width);
        self.values.insert(e, vector);
        Ok(vector)
    }

    fn widen_node(&mut self, e: Expr) -> Widened<Expr> {
        let node = self.exprs[e].clone();
        let ty = node.ty.with_lanes(self.width);
        let on_indices = self.exprs.ty(node.operands[0]).is_index();
        match (&node.op, &*node.operands) {
            (&Op::Load(memory), &[index]) => self.load(memory, node.ty, index),
            (Op::Likely, &[value]) => self.value(value),
            (Op::Prim(Prim::Cast), &[index]) if on_indices => self.index_as(node.ty, index),
            (&Op::Prim(prim), &[a, b]) if on_indices => self.compare_indices(prim, a, b),
            (Op::Prim(Prim::Select), &[condition, a, b]) => {
                let operands = [self.value(condition)?, self.vector(a)?, self.vector(b)?];
                Ok(self.exprs.make(node.op, ty, &operands))
            }
            (Op::Prim(Prim::Cast), &[narrow]) if let Some(wide) = self.in_place(ty, narrow)? => {
                Ok(wide)
            }
            (Op::Prim(Prim::Add), _) if let Some(sum) = self.sum_in_pairs(e) => sum,
            (Op::IfElse, &[condition, a, b]) => {
                // Neither arm has effects, so laziness only saves the time of the first.
                let [condition, a, b] = [self.vector(condition)?, self.vector(a)?, self.vector(b)?];
                let (any, blended) =
                    (self.reduce(Prim::Or, condition, 1), self.exprs.select(condition, a, b));
                Ok(self.exprs.make(node.op, ty, &[any, blended, b]))
            }
            (Op::Extern { .. }, _) if self.mask.is_some() => Err(Scalar),
            (Op::Extern { .. } | Op::Math(_), operands) => {
                let operands = operands
                    .iter()
                    .map(|&operand| self.value(operand))
                    .collect::<Widened<Operands>>()?;
                let call = |lane| {
                    let arguments: Operands =
                        operands.iter().map(|&operand| self.lane_of(operand, lane)).collect();
                    self.exprs.make(node.op.clone(), node.ty, &arguments)
                };
                let results: Vec<Expr> = (0..ty.lanes()).map(call).collect();
                Ok(self.exprs.shuffle(&results, 0..ty.lanes()))
            }
            (Op::Prim(_), operands) => {
                let operands = operands
                    .iter()
                    .map(|&operand| self.vector(operand))
                    .collect::<Widened<Operands>>()?;
                Ok(self
                    .before_repeating(&node.op, ty, &operands)
                    .unwrap_or_else(|| self.exprs.make(node.op, ty, &operands)))
            }
            _ => Err(Scalar),
        }
    }

    /// Doubles the width of the even or the odd lanes of a vector, which need not move for that.
    fn in_place(&mut self, ty: Type, narrow: Expr) -> Widened<Option<Expr>> {
        let from = self.exprs.ty(narrow);
        if !(from.is_integer() && ty.is_integer() && from.bits >= 8 && ty.bits == 2 * from.bits) {
            return Ok(None);
        }
        let vector = self.vector(narrow)?;
        let (Op::Shuffle(picks), &[pairs]) =
            (&self.exprs[vector].op, &*self.exprs[vector].operands)
        else {
            return Ok(None);
        };
        let is_odd = picks[0] == 1;
        if self.exprs.ty(pairs).lanes() != 2 * self.width
            || !picks.iter().zip(0..).all(|(&pick, lane)| pick == 2 * lane + u32::from(is_odd))
        {
            return Ok(None);
        }
        let exprs = &mut *self.exprs;
        let whole = ty.with_kind(from.kind);
        let (pairs, bits) = (exprs.reinterpret(whole, pairs), exprs.int(whole, from.bits));
        let upper = if is_odd { pairs } else { exprs.shl(pairs, bits) };
        let widened = exprs.shr(upper, bits);
        Ok(Some(exprs.cast(ty, widened)))
    }

    /// Where all operands repeat the lanes of narrower vectors alike, as in upsampling, the operation is
    /// done on those and its result is repeated.
    fn before_repeating(&mut self, op: &Op, ty: Type, operands: &[Expr]) -> Option<Expr> {
        let exprs = &mut *self.exprs;
        let source_of = |e: Expr| match (&exprs[e].op, &*exprs[e].operands) {
            (Op::Shuffle(picks), &[source]) => {
                Some((source, Some(picks.clone()).filter(|_| exprs.ty(source).is_vector())))
            }
            (Op::Int(_) | Op::Float(_), _) => Some((e, None)),
            _ => None,
        };
        let sources: Vec<_> =
            operands.iter().map(|&operand| source_of(operand)).collect::<Option<_>>()?;
        let mut shuffled = sources
            .iter()
            .filter_map(|(source, picks)| Some((exprs.ty(*source).lanes(), picks.clone()?)));
        let (lanes, picks) = shuffled.next().filter(|(lanes, _)| *lanes < ty.lanes())?;
        // Conversions stay next to the products that they feed, where dot product instructions find them.
        if !shuffled.all(|other| other == (lanes, picks.clone()))
            || (ty.is_integer() && self.scope.lanes.iter().any(|lane| lane.reduces))
        {
            return None;
        }
        let narrow = |(source, picks): (Expr, Option<_>)| {
            if picks.is_some() { source } else { exprs.shuffle(&[source], vec![0; lanes]) }
        };
        let operands: Operands = sources.into_iter().map(narrow).collect();
        let result = exprs.make(op.clone(), ty.with_lanes(lanes), &operands);
        Some(exprs.shuffle(&[result], picks.iter().map(|&pick| pick as usize)))
    }

    /// One lane of a vector. A scalar stands for all lanes.
    pub(super) fn lane_of(&mut self, value: Expr, lane: usize) -> Expr {
        if self.exprs.ty(value).is_vector() { self.exprs.shuffle(&[value], [lane]) } else { value }
    }
}
