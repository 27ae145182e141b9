//! What each operation gives, by arithmetic on unbounded integers and on f64.
//!
//! None of this comes from the compiler's folding or expansions, which are checked against it.

use super::Value;
use hlpipe::ir::{Intrinsic, Math, Op, Prim, Type};

/// The result of an operation that depends only on its operands.
pub fn apply(op: &Op, ty: Type, operands: &[Value]) -> Value {
    match (op, operands) {
        (&Op::Int(bits), _) => Value::from_int(ty, bits),
        (&Op::Float(bits), _) => Value::from_float(ty, f64::from_bits(bits)),
        (Op::Undef, _) => Value::Undef,
        (Op::Str(_), _) => Value::Unspecified,
        (Op::Print, _) => Value::from_int(ty, 0),
        (Op::Likely | Op::LikelyIfInnermost | Op::Promise | Op::Within | Op::Memoize, _) => {
            operands[0]
        }
        (Op::Then, _) => operands[1],
        (Op::Require, &[condition, value, ..]) if condition == Value::from_bool(true) => value,
        (Op::Require, _) => Value::Unspecified,
        (Op::Prim(Prim::Select) | Op::IfElse, &[condition, a, b]) if condition.is_known() => {
            if condition.int() == 1 {
                a
            } else {
                b
            }
        }
        (Op::Intrinsic(Intrinsic::Mux), &[index, ref values @ .., last]) if index.is_known() => {
            usize::try_from(index.int()).ok().and_then(|i| values.get(i)).map_or(last, |&v| v)
        }
        _ if operands.contains(&Value::Undef) => Value::Undef,
        _ if operands.contains(&Value::Unspecified) => Value::Unspecified,
        (Op::Prim(Prim::Reinterpret), &[a]) => Value::from_bits(ty, a.bits()),
        (Op::Prim(Prim::Cast), &[a]) => cast(ty, a),
        (Op::Intrinsic(Intrinsic::SaturatingCast), &[a]) => saturating_cast(ty, a),
        (Op::Intrinsic(Intrinsic::Lerp), &[a, b, weight]) => lerp(a, b, weight),
        (Op::Intrinsic(Intrinsic::ExtractBits), &[a, n]) => match n.int() {
            n if (0..a.ty().bits.into()).contains(&n) => Value::from_bits(ty, a.bits() >> n),
            _ => Value::Unspecified,
        },
        (Op::Intrinsic(Intrinsic::ConcatBits), _) => {
            let join = |high: u128, part: &Value| high << part.ty().bits | u128::from(part.bits());
            Value::from_bits(ty, operands.iter().rev().fold(0, join) as u64)
        }
        _ if operands[0].ty().is_float() => on_floats(op, ty, operands),
        _ => on_integers(op, ty, operands).map_or(Value::Unspecified, |v| Value::from_int(ty, v)),
    }
}

fn cast(ty: Type, a: Value) -> Value {
    if !a.ty().is_float() {
        return Value::from_int(ty, a.int());
    }
    let range = if ty.is_bool() { Type::I32 } else { ty }.range();
    match a.float() {
        value if ty.is_float() => Value::from_float(ty, value),
        value if !value.is_nan() && range.includes(value as i128) => {
            Value::from_int(ty, value as i128)
        }
        _ => Value::Unspecified,
    }
}

fn saturating_cast(ty: Type, a: Value) -> Value {
    match a.ty().is_float() {
        _ if ty.is_float() => cast(ty, a),
        _ if a.is_nan() => Value::Unspecified,
        true => Value::from_int(ty, saturate(ty, a.float() as i128)),
        false => Value::from_int(ty, saturate(ty, a.int())),
    }
}

fn saturate(ty: Type, value: i128) -> i128 {
    value.clamp(ty.range().min, ty.range().max)
}

fn lerp(a: Value, b: Value, weight: Value) -> Value {
    let (ty, is_float) = (a.ty(), weight.ty().is_float());
    let most = weight.ty().range().max;
    let fraction = if is_float { weight.float() } else { weight.int() as f64 / most as f64 };
    if ty.is_float() {
        return Value::from_float(ty, a.float() * (1.0 - fraction) + b.float() * fraction);
    }
    if !(0.0..=1.0).contains(&fraction) {
        return Value::Unspecified;
    }
    if ty.is_bool() {
        return if fraction > 0.5 { b } else { a };
    }
    let (min, full) = (ty.range().min, (1 << ty.bits) - 1);
    let w = match is_float {
        false => weight.int() * full / most,
        true if ty.bits == 32 || weight.ty() == Type::F64 => (fraction * full as f64) as i128,
        true => (fraction as f32 * full as f32) as i128,
    };
    Value::from_int(
        ty,
        ((a.int() - min) * (full - w) + (b.int() - min) * w + full / 2) / full + min,
    )
}

/// The result before it wraps to `ty`, unless it is unspecified.
fn on_integers(op: &Op, ty: Type, operands: &[Value]) -> Option<i128> {
    let values = || operands.iter().map(|operand| operand.int());
    let (a, b) = (operands[0].int(), operands.get(1).map_or(0, |operand| operand.int()));
    let width = i128::from(ty.bits);
    let bits = operands[0].bits();
    Some(match op {
        Op::Div => a.checked_div_euclid(b).unwrap_or(0),
        Op::Mod => a.checked_rem_euclid(b).unwrap_or(0),
        Op::Sum { coefficients, constant } => (values().zip(coefficients.iter()))
            .fold((*constant).into(), |sum: i128, (v, &c)| sum.wrapping_add(v * i128::from(c))),
        Op::Intrinsic(intrinsic) => {
            fixed_point(*intrinsic, ty, a, b, operands.get(2).map_or(0, |q| q.int()))?
        }
        Op::Prim(prim) => match prim {
            Prim::Add => a + b,
            Prim::Sub => a - b,
            Prim::Mul => a.wrapping_mul(b),
            Prim::Quot | Prim::Rem => {
                assert!(b != 0 && ty.range().includes(a / b), "{a} / {b} traps in {ty}");
                if *prim == Prim::Quot { a / b } else { a % b }
            }
            Prim::Min => values().min()?,
            Prim::Max => values().max()?,
            Prim::Eq => (a == b).into(),
            Prim::Lt => (a < b).into(),
            Prim::Le => (a <= b).into(),
            Prim::And => a & b,
            Prim::Or => a | b,
            Prim::Xor => a ^ b,
            Prim::Not => !a,
            Prim::Shl => (0..width).contains(&b).then(|| a << b)?,
            Prim::Shr => (0..width).contains(&b).then(|| a >> b)?,
            Prim::SaturatingAdd => saturate(ty, a + b),
            Prim::SaturatingSub => saturate(ty, a - b),
            Prim::Popcount => bits.count_ones().into(),
            Prim::LeadingZeros => i128::from(bits.leading_zeros()) - (64 - width),
            Prim::TrailingZeros => width.min(bits.trailing_zeros().into()),
            Prim::Abs => a.abs(),
            Prim::Neg => -a,
            _ => panic!("{prim:?} is not an operation on integers"),
        },
        _ => panic!("the evaluator has no {op:?}"),
    })
}

fn fixed_point(intrinsic: Intrinsic, ty: Type, a: i128, b: i128, q: i128) -> Option<i128> {
    use Intrinsic::*;
    let width = i128::from(ty.bits);
    let shift_right = |n: i128, rounds: bool| match n {
        _ if n.abs() >= width => None,
        1.. => Some((a + (i128::from(rounds) << (n - 1))) >> n),
        _ => Some(a << -n),
    };
    Some(match intrinsic {
        ShiftLeft | WideningShiftLeft => shift_right(-b, false)?,
        ShiftRight | WideningShiftRight => shift_right(b, false)?,
        RoundingShiftLeft => shift_right(-b, true)?,
        RoundingShiftRight => shift_right(b, true)?,
        Abs => a.abs(),
        Absd => (a - b).abs(),
        DivRoundToZero => a.checked_div(b)?,
        ModRoundToZero => a.checked_rem(b)?,
        HalvingAdd => (a + b) >> 1,
        RoundingHalvingAdd => (a + b + 1) >> 1,
        HalvingSub => (a - b) >> 1,
        WideningAdd | WidenRightAdd => a + b,
        WideningSub | WidenRightSub => a - b,
        WideningMul | WidenRightMul => a * b,
        MulShiftRight | RoundingMulShiftRight if (0..2 * width).contains(&q) => {
            // The product of two u64s needs every bit of a u128.
            let product = a.wrapping_mul(b);
            let carry =
                if intrinsic == MulShiftRight || q == 0 { 0 } else { product >> (q - 1) & 1 };
            let unsigned = (product as u128 >> q).min(1 << 64) as i128;
            saturate(ty, if ty.is_signed() { product >> q } else { unsigned } + carry)
        }
        _ => return None,
    })
}

/// An f64 has over twice the precision of the narrower types, so that rounding twice is harmless.
fn on_floats(op: &Op, ty: Type, operands: &[Value]) -> Value {
    use Intrinsic::*;
    let operand = |i: usize| operands.get(i).map_or(0.0, |operand| operand.float());
    let (a, b, c) = (operand(0), operand(1), operand(2));
    let rounded =
        |value| Value::from_float(if ty.bits == 64 { ty } else { Type::F32 }, value).float();
    let value = match *op {
        Op::Div => a / b,
        Op::Mod => a - rounded(b * rounded(a / b).floor()),
        Op::Math(Math::IsNan) => return Value::from_bool(a.is_nan()),
        Op::Math(Math::IsInf) => return Value::from_bool(a.is_infinite()),
        Op::Math(Math::IsFinite) => return Value::from_bool(a.is_finite()),
        Op::Math(function) => math(function, a, b),
        Op::Intrinsic(Abs) => a.abs(),
        Op::Intrinsic(Absd) => (a - b).abs(),
        Op::Intrinsic(WideningAdd) => a + b,
        Op::Intrinsic(WideningSub) => a - b,
        Op::Intrinsic(WideningMul) => a * b,
        Op::Prim(prim) | Op::Strict(prim) => match prim {
            Prim::Eq => return Value::from_bool(a == b),
            Prim::Lt => return Value::from_bool(a < b),
            Prim::Le => return Value::from_bool(a <= b),
            Prim::Min => return operands[if a < b { 0 } else { 1 }],
            Prim::Max => return operands[if a > b { 0 } else { 1 }],
            Prim::Add => a + b,
            Prim::Sub => a - b,
            Prim::Mul => a * b,
            Prim::Quot => a / b,
            Prim::Fma if ty == Type::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
            Prim::Fma => a.mul_add(b, c),
            Prim::Abs => a.abs(),
            Prim::Neg => -a,
            Prim::Sqrt => a.sqrt(),
            Prim::Floor => a.floor(),
            Prim::Ceil => a.ceil(),
            Prim::Trunc => a.trunc(),
            Prim::Round => a.round_ties_even(),
            _ => panic!("{prim:?} is not an operation on floats"),
        },
        _ => panic!("the evaluator has no {op:?}"),
    };
    Value::from_float(ty, value)
}

fn math(function: Math, a: f64, b: f64) -> f64 {
    match function {
        Math::Sin => a.sin(),
        Math::Cos => a.cos(),
        Math::Tan => a.tan(),
        Math::Asin => a.asin(),
        Math::Acos => a.acos(),
        Math::Atan => a.atan(),
        Math::Atan2 => a.atan2(b),
        Math::Sinh => a.sinh(),
        Math::Cosh => a.cosh(),
        Math::Tanh => a.tanh(),
        Math::Asinh => a.asinh(),
        Math::Acosh => a.acosh(),
        Math::Atanh => a.atanh(),
        Math::Exp => a.exp(),
        Math::Log => a.ln(),
        Math::Pow => a.powf(b),
        Math::FastInverse => 1.0 / a,
        Math::FastInverseSqrt => 1.0 / a.sqrt(),
        Math::IsNan | Math::IsInf | Math::IsFinite => panic!("{function:?} gives no float"),
    }
}
