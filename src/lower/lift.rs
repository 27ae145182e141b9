//! Moves i32 arithmetic on coordinates into indices, where it is exact.
//!
//! Halide leaves i32 overflow unspecified, so computing in 64 bits is one right answer, and the one
//! that lets a bound on an address be trusted. Where even 64 bits could overflow, an operand is
//! first clamped to i32, which changes no result that is specified.

use crate::ir::{Expr, ExprMap, Exprs, Intrinsic, Op, Operands, Prim, Range, Type, deeper};

/// Coordinates stay within this range, which leaves room to scale and add them.
pub const COORDINATES: Range = Range::around_zero(40);
pub const INTERMEDIATES: Range = Range::around_zero(52);

/// The index that stands for an i32 coordinate.
pub fn coordinate(exprs: &mut Exprs, e: Expr, done: &mut ExprMap<Expr>) -> Expr {
    if let Some(&index) = done.get(&e) {
        return index;
    }
    // A clamp on data bounds it just as well in i32, where its vectors are half the size.
    let clamps_data =
        matches!(exprs[e].op, Op::Prim(Prim::Min | Prim::Max)) && exprs.reads_memory(e);
    let mut lift =
        |exprs: &mut Exprs, operand| (!clamps_data).then(|| coordinate(exprs, operand, done));
    let index = deeper(|| lift_node(exprs, e, &mut lift));
    let index = index.unwrap_or_else(|| leaf(exprs, e));
    done.insert(e, index);
    index
}

/// Lifts one i32 operation or comparison, if it involves only loop variables and arguments.
///
/// Products that could be a hash are left to wrap, as their authors expect.
pub fn value(exprs: &mut Exprs, e: Expr) -> Expr {
    let node = &exprs[e];
    let scales_little = |&factor: &Expr| exprs.as_int(factor).is_some_and(|c| c.abs() <= 1 << 12);
    let eligible = match &node.op {
        Op::Prim(Prim::Mul) => node.operands.iter().any(scales_little),
        Op::Div | Op::Mod => exprs.as_int(node.operands[1]).is_some(),
        Op::Prim(Prim::Cast) | Op::Intrinsic(Intrinsic::ShiftLeft) => false,
        _ => true,
    };
    if !eligible || !exprs.is_pure(e) {
        return e;
    }
    let mut operand = |exprs: &mut Exprs, e| {
        (wrapped_index(exprs, e).is_some() || exprs.is_uniform(e)).then(|| leaf(exprs, e))
    };
    match lift_node(exprs, e, &mut operand) {
        Some(lifted) => exprs.cast(exprs.ty(e), lifted),
        None => e,
    }
}

/// The index, clamped to i32 if it is not certain to lie in `limit`.
pub fn tame(exprs: &mut Exprs, index: Expr, limit: Range) -> Expr {
    if limit.contains(exprs.range(index)) {
        return index;
    }
    let (min, max) = (exprs.index(i32::MIN.into()), exprs.index(i32::MAX.into()));
    exprs.clamp(index, min, max)
}

/// The product of two indices that stand for i32 values.
pub fn product(exprs: &mut Exprs, a: Expr, b: Expr) -> Expr {
    if INTERMEDIATES.contains(exprs.range(a) * exprs.range(b)) {
        return exprs.mul(a, b);
    }
    let [a, b] = [a, b].map(|operand| tame(exprs, operand, Type::I32.range()));
    let product = exprs.mul(a, b);
    tame(exprs, product, INTERMEDIATES)
}

fn wrapped_index(exprs: &Exprs, e: Expr) -> Option<Expr> {
    exprs.as_prim(e, Prim::Cast).map(|[inner]| inner).filter(|&inner| exprs.ty(inner).is_index())
}

fn leaf(exprs: &mut Exprs, e: Expr) -> Expr {
    wrapped_index(exprs, e).unwrap_or_else(|| exprs.cast(Type::INDEX, e))
}

/// The same operation on the indices that `lift` gives for its i32 operands.
fn lift_node(
    exprs: &mut Exprs,
    e: Expr,
    lift: &mut dyn FnMut(&mut Exprs, Expr) -> Option<Expr>,
) -> Option<Expr> {
    use Prim::*;
    let node = exprs[e].clone();
    if exprs.ty(*node.operands.last()?) != Type::I32 && !matches!(node.op, Op::Intrinsic(_)) {
        return None;
    }
    let last = exprs.as_i64(*node.operands.last()?);
    let power = last
        .filter(|count| node.ty == Type::I32 && (0..31).contains(count))
        .map(|count| 1 << count);
    let period = last
        .and_then(|mask| mask.checked_add(1))
        .filter(|&period| period > 0 && period & (period - 1) == 0);
    let (op, constant) = match node.op {
        Op::Intrinsic(Intrinsic::ShiftLeft) => (Op::Prim(Mul), Some(power?)),
        Op::Intrinsic(Intrinsic::ShiftRight) => (Op::Div, Some(power?)),
        Op::Prim(And) => (Op::Mod, Some(period?)),
        Op::Prim(Add | Sub | Mul | Min | Max | Select | Eq | Lt | Le)
        | Op::Div
        | Op::Mod
        | Op::Promise => (node.op, None),
        _ => return None,
    };
    let mut operands = Operands::new();
    for &operand in &node.operands[..node.operands.len() - usize::from(constant.is_some())] {
        operands.push(if exprs.ty(operand).is_bool() { operand } else { lift(exprs, operand)? });
    }
    operands.extend(constant.map(|constant| exprs.index(constant)));
    if node.ty.is_bool() {
        return Some(exprs.make(op, node.ty, &operands));
    }
    if op == Op::Prim(Mul) {
        return Some(product(exprs, operands[0], operands[1]));
    }
    let lifted = exprs.make(op, Type::INDEX, &operands);
    Some(tame(exprs, lifted, INTERMEDIATES))
}
