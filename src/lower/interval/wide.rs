//! Bounds on 64-bit values, which can lie far beyond any coordinate and still come back among them.
//!
//! An i64 is assumed not to overflow, so its bounds are indices that may overflow just where it would.
//! They are never trusted, and are clamped when the value is cast to something narrower.

use super::Interval;
use crate::ir::Prim::{Cast, Max, Min, Mul, Select};
use crate::ir::{Expr, ExprMap, Exprs, Op, Range, Type, deeper};
use crate::lower::lift::{COORDINATES, INTERMEDIATES};

/// An integer that does not vary, as an index. A u64 may not fit one, and is cut short.
pub fn as_index(exprs: &mut Exprs, e: Expr) -> Interval {
    let (range, mut index) = (exprs.range(e), exprs.cast(Type::INDEX, e));
    if exprs.ty(e) == Type::U64 && !COORDINATES.contains(range) {
        if range.min > COORDINATES.max {
            return Interval { min: Some(exprs.index(COORDINATES.max as i64)), ..Interval::ANY };
        }
        let most = exprs.int(Type::U64, i32::MAX);
        let capped = exprs.min(e, most);
        index = exprs.cast(Type::INDEX, capped);
    }
    Interval { trusted: COORDINATES.contains(range), ..Interval::point(index) }
}

/// Whether the bounds of `e` rest on a u64 that was cut short, here or as a float was cast to it.
pub fn is_cut_short(exprs: &Exprs, e: Expr, varies: impl Fn(Expr) -> bool) -> bool {
    let mut found = false;
    exprs.walk([e], |part, node| {
        let is_from_float = node.op == Op::Prim(Cast) && exprs.ty(node.operands[0]).is_float();
        let (range, is_leaf) = (exprs.range(part), is_from_float || !varies(part));
        let straddles = range.min <= COORDINATES.max && COORDINATES.max < range.max;
        found |= is_leaf && node.ty == Type::U64 && straddles;
        !found && !is_leaf
    });
    found
}

/// A bound on an i64 that has this range, as one on its cast to another type.
pub fn narrowed(exprs: &mut Exprs, end: Expr, range: Range, to: Type) -> Expr {
    if to.is_float() || to == Type::U64 || is_modest(exprs, end) {
        return end;
    }
    // No value that survives the cast is lost, so a true bound stays one.
    let limits = if to.is_index() { range } else { to.range() };
    let [min, max] = [limits.min, limits.max].map(|limit| exprs.int(Type::I64, limit));
    let end = in_i64(exprs, end, &mut ExprMap::default());
    let end = exprs.clamp(end, min, max);
    exprs.cast(Type::INDEX, end)
}

/// The same arithmetic on i64, whose bounds can be found in turn when an outer loop is eliminated.
fn in_i64(exprs: &mut Exprs, index: Expr, done: &mut ExprMap<Expr>) -> Expr {
    let node = exprs[index].clone();
    if !node.ty.is_index() {
        return index;
    }
    let is_arithmetic =
        matches!(node.op, Op::Sum { .. } | Op::Div | Op::Mod | Op::Prim(Mul | Min | Max | Select));
    if !is_arithmetic || is_modest(exprs, index) {
        return exprs.cast(Type::I64, index);
    }
    if let Some(&wide) = done.get(&index) {
        return wide;
    }
    let operands: Vec<Expr> =
        deeper(|| node.operands.iter().map(|&operand| in_i64(exprs, operand, done)).collect());
    let wide = match node.op {
        Op::Sum { coefficients, constant } => {
            let constant = exprs.int(Type::I64, constant);
            operands.iter().zip(coefficients.iter()).fold(constant, |sum, (&atom, &coefficient)| {
                let coefficient = exprs.int(Type::I64, coefficient);
                let term = exprs.mul(atom, coefficient);
                exprs.add(sum, term)
            })
        }
        Op::Prim(prim @ (Min | Max)) => {
            operands[1..].iter().fold(operands[0], |a, &b| exprs.prim(prim, &[a, b]))
        }
        op => exprs.make(op, Type::I64, &operands),
    };
    done.insert(index, wide);
    wide
}

/// Whether each step of an index leaves room for its own bounds, which may lie further out.
fn is_modest(exprs: &Exprs, index: Expr) -> bool {
    let mut is_modest = !exprs.may_overflow(index);
    exprs.walk([index], |part, node| {
        is_modest &= !node.ty.is_index() || INTERMEDIATES.contains(exprs.range(part));
        is_modest && node.ty.is_index()
    });
    is_modest
}
