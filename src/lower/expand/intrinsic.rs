//! Halide's integer and fixed-point intrinsics.

use super::term::{Term, formula};
use crate::ir::{Expr, Exprs, Intrinsic, Kind, Op, Prim, Range, Type};

/// Expands `e` into `Prim`s, `Div` and `Mod` if it is an intrinsic. Its operands stay as they are.
pub fn intrinsic(exprs: &mut Exprs, e: Expr) -> Expr {
    let Op::Intrinsic(intrinsic) = exprs[e].op else { return e };
    let node = exprs[e].clone();
    formula(exprs, &node.operands, |operands| expand(intrinsic, node.ty, operands))
}

fn expand<'a>(intrinsic: Intrinsic, ty: Type, operands: &[Term<'a>]) -> Term<'a> {
    use Intrinsic::*;
    match (intrinsic, operands) {
        (ShiftLeft | WideningShiftLeft, &[a, n]) => shift_left(a.cast(ty), n),
        (ShiftRight | WideningShiftRight, &[a, n]) => shift_right(a.cast(ty), n),
        (RoundingShiftLeft, &[a, n]) => {
            let (left, right) = directions(a, n);
            round_off(a, right) << left
        }
        (RoundingShiftRight, &[a, n]) => {
            let (right, left) = directions(a, n);
            round_off(a, right) << left
        }
        (Abs, &[a]) => magnitude(a),
        (Absd, &[a, b]) => distance(a, b),
        (DivRoundToZero, &[a, b]) => divide_towards_zero(Op::Div, a, b),
        (ModRoundToZero, &[a, b]) => divide_towards_zero(Op::Mod, a, b),
        (SaturatingCast, &[a]) => saturate(ty, a),
        (HalvingAdd, &[a, b]) => average(a, b, 0),
        (RoundingHalvingAdd, &[a, b]) => average(a, b, 1),
        (HalvingSub, &[a, b]) if ty.bits > 1 && ty.range().contains(a.range() - b.range()) => {
            (a - b) >> 1
        }
        (HalvingSub, &[a, b]) => a - average(a, b, 1),
        (WideningAdd | WidenRightAdd, &[a, b]) => a.cast(ty) + b.cast(ty),
        (WideningSub | WidenRightSub, &[a, b]) => a.cast(ty) - b.cast(ty),
        (WideningMul | WidenRightMul, &[a, b]) => a.cast(ty) * b.cast(ty),
        (MulShiftRight, &[a, b, q]) => scaled_product(a, b, q, false),
        (RoundingMulShiftRight, &[a, b, q]) => scaled_product(a, b, q, true),
        (ExtractBits, &[a, n]) => {
            shift_right(a.unsigned(), n).cast(ty.with_kind(Kind::UInt)).reinterpret(ty)
        }
        (ConcatBits, &[first, ref rest @ ..]) => {
            let widen = |part: Term<'a>| part.unsigned().cast(ty.with_kind(Kind::UInt));
            let placed = rest.iter().zip(1..).map(|(&part, i)| widen(part) << (i * part.width()));
            placed.fold(widen(first), |whole, part| whole | part).reinterpret(ty)
        }
        (Mux, &[index, ref values @ .., last]) => {
            let reachable = (0..=index.ty().range().max).zip(values).collect::<Vec<_>>();
            reachable.into_iter().rfold(last, |rest, (i, &value)| index.eq(i).select(value, rest))
        }
        (Lerp, &[a, b, weight]) => lerp(a, b, weight),
        _ => panic!("{intrinsic:?} cannot have {} operands", operands.len()),
    }
}

fn shift_left<'a>(a: Term<'a>, count: Term<'a>) -> Term<'a> {
    let (left, right) = directions(a, count);
    (a << left) >> right
}

fn shift_right<'a>(a: Term<'a>, count: Term<'a>) -> Term<'a> {
    let (right, left) = directions(a, count);
    (a >> right) << left
}

/// How far a count shifts `a` forwards, and how far backwards. One of the two is zero.
fn directions<'a>(a: Term<'a>, count: Term<'a>) -> (Term<'a>, Term<'a>) {
    (count.max(0).cast(a.ty()), (-count.min(0)).cast(a.ty()))
}

/// `a / 2^count` with halves rounded up, for a count that is not negative.
fn round_off<'a>(a: Term<'a>, count: Term<'a>) -> Term<'a> {
    let most = count.range().max;
    let fits = |half| a.ty().range().contains(a.range() + Range::point(half));
    if most == 0 {
        a
    } else if (0..a.width() - 1).contains(&most) && fits(1 << (most - 1)) {
        (a + ((a.constant(1) << count) >> 1)) >> count
    } else if count.range().min > 0 && !a.ty().is_signed() && a.width() <= 16 {
        average(a >> (count - 1), a.constant(0), 1)
    } else {
        (a >> count) + ((a >> (count.max(1) - 1)) & count.min(1))
    }
}

/// The absolute value, which is unsigned for an integer.
pub fn magnitude(a: Term) -> Term {
    match a.ty().is_float() {
        true => a.abs(),
        false if a.range().min >= 0 => a.unsigned(),
        false => a.abs().unsigned(),
    }
}

fn distance<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let ty = a.ty();
    if ty.is_float() {
        (a - b).abs()
    } else if ty.is_bool() {
        a ^ b
    } else if ty.with_kind(Kind::Int).range().contains(a.range() - b.range()) {
        magnitude(a.signed() - b.signed())
    } else if !ty.is_signed() && ty.bits <= 16 {
        a.with(Prim::SaturatingSub, b) | b.with(Prim::SaturatingSub, a)
    } else {
        (a.max(b) - a.min(b)).unsigned()
    }
}

fn divide_towards_zero<'a>(op: Op, a: Term<'a>, b: Term<'a>) -> Term<'a> {
    if a.range().min >= 0 {
        return a.euclidean(op, b);
    }
    if b.range().as_point().is_some_and(|divisor| divisor.abs() > 1) {
        return if op == Op::Div { a / b } else { a % b };
    }
    let sign = if op == Op::Div { a ^ b } else { a } >> (a.width() - 1);
    (magnitude(a).euclidean(op, magnitude(b)).signed() ^ sign) - sign
}

fn saturate(ty: Type, a: Term) -> Term {
    if ty.is_float() {
        return a.cast(ty);
    }
    let Range { min, max } = ty.range();
    if a.ty().is_integer() {
        let own = a.ty().range();
        return a.min(max.min(own.max)).max(min.max(own.min)).cast(ty);
    }
    let a = if a.width() == 16 { a.cast(Type::F32) } else { a };
    let raised = a.max(min as f64);
    if a.width() > ty.bits.into() {
        raised.min(max as f64).cast(ty)
    } else {
        // The float type cannot hold the largest integer, but it holds the next.
        raised.lt((max + 1) as f64).select(raised.cast(ty), max)
    }
}

/// `(a + b + carry) >> 1`, without overflow.
fn average<'a>(a: Term<'a>, b: Term<'a>, carry: i128) -> Term<'a> {
    let ty = a.ty();
    if ty.bits > 1 && ty.range().contains(a.range() + b.range() + Range::new(0, carry)) {
        (a + b + carry) >> 1
    } else if ty.bits < 64 {
        ((a.widened() + b.widened() + carry) >> 1).cast(ty)
    } else if carry == 0 {
        (a & b) + ((a ^ b) >> 1)
    } else {
        (a | b) - ((a ^ b) >> 1)
    }
}

/// `a * b / 2^q`, saturated.
fn scaled_product<'a>(a: Term<'a>, b: Term<'a>, q: Term<'a>, rounds: bool) -> Term<'a> {
    let (ty, width) = (a.ty(), a.width());
    if width == 64 {
        return scaled_long_product(a, b, q.cast(ty), rounds);
    }
    let shift = |value: Term<'a>, count: Term<'a>| {
        let count = count.cast(value.ty());
        if rounds { round_off(value, count) } else { value >> count }
    };
    // Lanes stay narrow where the halves of the product can be had apart.
    match (q.range().as_point(), b.range().as_point()) {
        (Some(count), _) if count > width && count < 2 * width && width > 1 => {
            shift(a.multiply_high(b), q - width)
        }
        (Some(count @ 0..), Some(factor))
            if !rounds && count < width && ty.range().includes(factor << (width - count)) =>
        {
            a.multiply_high(factor << (width - count))
        }
        (Some(15), _) if ty == Type::I16 => {
            let high = a.multiply_high(b);
            high.with(Prim::SaturatingAdd, high) + shift((a * b).unsigned(), q).signed()
        }
        _ => saturate(ty, shift(a.widened() * b.widened(), q)),
    }
}

/// As [`scaled_product`], in 64 bits, where no wider type holds the product.
fn scaled_long_product<'a>(a: Term<'a>, b: Term<'a>, q: Term<'a>, rounds: bool) -> Term<'a> {
    let ty = a.ty();
    let (mut low, mut high) = (a * b, long_multiply_high(a, b));
    let (is_long, count) = (q.gt(63), q & 63);
    if rounds {
        let rounded = low + (q.gt(0) & q.le(64)).select(a.constant(1) << ((q - 1) & 63), 0);
        high = high + rounded.unsigned().lt(low.unsigned()).cast(ty);
        low = rounded;
    }
    let upper = if rounds { round_off(high, count) } else { high >> count };
    let lower = (low.unsigned() >> count.unsigned()).cast(ty) | ((high << 1) << (count ^ 63));
    let extension = if ty.is_signed() { lower >> 63 } else { lower.constant(0) };
    let limit = a.constant(ty.range().max).unless(high.lt(0), ty.range().min);
    is_long.select(upper, (high >> count).eq(extension).select(lower, limit))
}

/// The upper half of the product of 64-bit integers, by long multiplication of their halves.
fn long_multiply_high<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let halves = |x: Term<'a>| (x & 0xffff_ffff, x >> 32);
    let ((a0, a1), (b0, b1)) = (halves(a), halves(b));
    let (middle, carry) = halves(a1 * b0 + ((a0 * b0).unsigned() >> 32).cast(a.ty()));
    a1 * b1 + carry + ((a0 * b1 + middle) >> 32)
}

fn lerp<'a>(a: Term<'a>, b: Term<'a>, weight: Term<'a>) -> Term<'a> {
    let (ty, is_float) = (a.ty(), weight.ty().is_float());
    let full_weight = if is_float { 1 } else { weight.ty().range().max };
    if ty.is_bool() {
        return if is_float { weight.gt(0.5) } else { weight.gt(full_weight / 2) }.select(b, a);
    }
    if ty.is_float() {
        let computed = if ty.bits == 16 { Type::F32 } else { ty };
        let weight = weight.cast(computed).euclidean(Op::Div, full_weight as f64);
        return (a.cast(computed) * (a.cast(computed).constant(1.0) - weight)
            + b.cast(computed) * weight)
            .cast(ty);
    }
    let unsigned = ty.with_kind(Kind::UInt);
    let (full, width) = (unsigned.range().max, a.width());
    let weight = if is_float {
        let precise = if width >= 32 || weight.width() == 64 { Type::F64 } else { Type::F32 };
        let scale = [weight.cast(precise).constant(full as f64)];
        weight.cast(precise).make(Op::Strict(Prim::Mul), precise, &scale).cast(unsigned)
    } else if full_weight > full {
        weight.euclidean(Op::Div, full_weight / full).cast(unsigned)
    } else {
        weight.cast(unsigned) * (full / full_weight)
    };
    let part = |x: Term<'a>, w: Term<'a>| (x ^ ty.range().min).unsigned().widened() * w.widened();
    let sum = part(a, !weight) + part(b, weight) + (1 << (width - 1));
    // Both forms divide by `full`.
    let quotient = match width {
        8 => sum.multiply_high(257),
        _ => (sum + (sum >> width)) >> width,
    };
    quotient.cast(ty) ^ ty.range().min
}
