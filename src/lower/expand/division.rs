//! Euclidean division of integers, without a division instruction where something is faster.

use super::intrinsic::magnitude;
use super::term::{Term, formula};
use crate::ir::{Expr, Exprs, Op, Type};

/// `a / b` or `a % b`, as `op` says, for scalars or vectors of any integer type but the index type.
pub fn integer_division(exprs: &mut Exprs, op: &Op, a: Expr, b: Expr) -> Expr {
    formula(exprs, &[a, b], |operands| divide(op, operands[0], operands[1]))
}

fn divide<'a>(op: &Op, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    if a.ty().is_bool() {
        return if *op == Op::Div { a & b } else { a.constant(0) };
    }
    let divisor = magnitude(b).max(1);
    let constant = b.range().as_point().map(i128::abs);
    let power = constant.filter(|c| c.count_ones() == 1).map(|c| i128::from(c.ilog2()));
    let result = match (op, power) {
        (Op::Div, Some(power)) => with_sign_of(a >> power, b),
        (Op::Div, None) => with_sign_of(floor_quotient(a, divisor), b),
        (_, Some(power)) => a & ((1 << power) - 1),
        (_, None) => a - floor_quotient(a, divisor) * divisor.cast(a.ty()),
    };
    result.unless(b.eq(0), 0)
}

/// Negates `value` where `b` is negative.
fn with_sign_of<'a>(value: Term<'a>, b: Term<'a>) -> Term<'a> {
    match b.range() {
        range if range.min >= 0 => value,
        range if range.max < 0 => -value,
        _ => (value ^ sign_mask(b)) - sign_mask(b),
    }
}

/// All ones if `a` is negative, and otherwise zero.
fn sign_mask(a: Term) -> Term {
    if a.ty().is_signed() { a >> (a.width() - 1) } else { a.constant(0) }
}

/// `a / divisor` rounded down, for an unsigned divisor that is not zero.
fn floor_quotient<'a>(a: Term<'a>, divisor: Term<'a>) -> Term<'a> {
    // For negative `a` that is `!(!a / divisor)`, and `!a` is not negative.
    let (sign, most) = (sign_mask(a), a.range().max.max(!a.range().min));
    unsigned_quotient((a ^ sign).unsigned(), most, divisor).cast(a.ty()) ^ sign
}

/// `a / divisor` for an unsigned `a` of at most `most`.
fn unsigned_quotient<'a>(a: Term<'a>, most: i128, divisor: Term<'a>) -> Term<'a> {
    let largest = most.max(divisor.range().max);
    if a.width() == 64 && Type::U32.range().includes(largest) {
        unsigned_quotient(a.cast(Type::U32), most, divisor.cast(Type::U32))
    } else if let Some(constant) = divisor.range().as_point() {
        by_constant(a, most, constant).unwrap_or_else(|| a / divisor)
    } else if a.width() == 64 || a.is_uniform() && divisor.is_uniform() {
        a / divisor
    } else if divisor.is_uniform() {
        by_invariant(a, most, divisor)
    } else if largest < 1 << 22 {
        // Too small for the quotient to be rounded up to a whole number.
        let float = |x: Term<'a>| x.cast(Type::I32).cast(Type::F32);
        (float(a) / float(divisor)).cast(Type::I32)
    } else {
        a / divisor
    }
}

/// One multiplication and a shift, if the range of `a` lets a multiplier of its own width be exact.
fn by_constant(a: Term, most: i128, divisor: i128) -> Option<Term> {
    let width = a.width();
    if !matches!(width, 16 | 32) {
        return None;
    }
    let exact = |shift: i128| {
        let multiplier = ((1 << shift) + divisor - 1) / divisor;
        let error = multiplier * divisor - (1 << shift);
        (multiplier < 1 << width && error * most < 1 << shift).then_some((multiplier, shift))
    };
    // In 16-bit lanes the upper half of a product costs no more than the lower.
    let (multiplier, shift) = (0..2 * width).find_map(exact)?;
    if width == 32 && shift < width && multiplier * most < 1 << width {
        return Some((a * multiplier) >> shift);
    }
    let (multiplier, shift) = (width..2 * width).find_map(exact)?;
    Some(a.multiply_high(multiplier) >> (shift - width))
}

/// Granlund and Montgomery's method. What depends on the divisor alone is computed once for a run.
fn by_invariant<'a>(a: Term<'a>, most: i128, divisor: Term<'a>) -> Term<'a> {
    let width = a.width();
    let log = a.constant(width) - (divisor - 1).leading_zeros();
    let excess = (divisor.widened().constant(1) << log.widened()) - divisor.widened();
    let multiplier = ((excess << width) / divisor.widened() + 1).cast(a.ty());
    let high = a.multiply_high(multiplier);
    if most.max(divisor.range().max - 1) < 1 << (width - 1) {
        (a + high) >> log
    } else {
        (high + ((a - high) >> log.min(1))) >> (log.max(1) - 1)
    }
}
