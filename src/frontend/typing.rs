//! Reads types, and says which of them each operation takes and gives.

use super::flat::Table;
use super::schema::types;
use crate::ir::{Intrinsic, Kind, Math, Op, Prim, Type};
use crate::{Error, Result};

pub fn read_type(table: Table) -> Result<Type> {
    let ty = Type::new(table.get(types::CODE)?, table.get(types::BITS)?);
    match table.get(types::LANES)? {
        1 if ty.is_element() => Ok(ty),
        1 => Err(Error::Invalid(format!("there is no type {:?}({})", ty.kind, ty.bits))),
        lanes => Err(Error::Invalid(format!("a value has {lanes} lanes, but must be a scalar"))),
    }
}

/// Whether `op` gives a `ty` from operands of these types.
pub fn is_well_typed(op: &Op, ty: Type, operands: &[Type]) -> bool {
    let takes = |count| is_uniform(ty, operands, count);
    match (op, operands) {
        (Op::Prim(prim), _) => is_prim_well_typed(*prim, ty, operands),
        (Op::Intrinsic(intrinsic), _) => is_intrinsic_well_typed(*intrinsic, ty, operands),
        (Op::Strict(_) | Op::Math(Math::Atan2 | Math::Pow), _) => takes(2) && ty.is_float(),
        (Op::Div | Op::Mod, _) => takes(2) && is_number(ty),
        (Op::Math(Math::IsNan | Math::IsInf | Math::IsFinite), _) => {
            ty.is_bool() && matches!(operands, [a] if a.is_float())
        }
        (Op::Math(_), _) => takes(1) && ty.is_float(),
        (Op::Likely | Op::LikelyIfInnermost, _) => takes(1),
        (Op::Promise, _) => takes(3) && is_number(ty),
        (Op::Undef, _) => takes(0),
        (Op::ScatterGather, [_, ..]) => takes(operands.len()),
        (Op::Memoize, &[value, ..]) | (Op::Then, &[_, value]) => value == ty,
        (Op::IfElse, _) => is_prim_well_typed(Prim::Select, ty, operands),
        (Op::Require, &[condition, value, ..]) => condition.is_bool() && value == ty,
        (Op::Print, _) => ty == Type::I32,
        _ => false,
    }
}

fn is_prim_well_typed(prim: Prim, ty: Type, operands: &[Type]) -> bool {
    use Prim::*;
    let takes = |count| is_uniform(ty, operands, count);
    match (prim, operands) {
        (Cast, &[a]) => is_number(a) == is_number(ty),
        (Reinterpret, &[a]) => a.bits == ty.bits,
        (Add | Sub | Mul | Min | Max, _) => takes(2) && is_number(ty),
        (Eq | Lt | Le, &[a, b]) => a == b && ty.is_bool() && (is_number(a) || prim == Eq),
        (And | Or | Xor | SaturatingAdd | SaturatingSub, _) => takes(2) && ty.is_integer(),
        (Not | Popcount | LeadingZeros | TrailingZeros, _) => takes(1) && ty.is_integer(),
        (Select, &[condition, a, b]) => condition.is_bool() && a == ty && b == ty,
        (Abs | Sqrt | Floor | Ceil | Trunc | Round, _) => takes(1) && ty.is_float(),
        (Fma, _) => takes(3) && ty.is_float(),
        _ => false,
    }
}

fn is_intrinsic_well_typed(intrinsic: Intrinsic, ty: Type, operands: &[Type]) -> bool {
    use Intrinsic::*;
    let magnitude = |a: Type| if a.is_integer() { a.with_kind(Kind::UInt) } else { a };
    let widened = |a: Type| a.with_bits((a.bits * 2).max(8));
    let integers = ty.is_integer() && operands.iter().all(|a| a.is_integer());
    let numbers = is_number(ty) && operands.iter().copied().all(is_number);
    match (intrinsic, operands) {
        (Mux, [index, values @ ..]) => {
            index.is_integer() && is_uniform(ty, values, values.len().max(1))
        }
        _ if !numbers => false,
        (SaturatingCast, [_]) => true,
        (Abs, &[a]) => integers && ty == magnitude(a),
        (Absd, &[a, b]) => a == b && ty == magnitude(a),
        (ShiftLeft | ShiftRight, &[a, _]) => integers && a == ty,
        (RoundingShiftLeft | RoundingShiftRight, &[a, count]) => {
            integers && a == ty && count.bits == a.bits
        }
        (DivRoundToZero | ModRoundToZero | HalvingAdd | RoundingHalvingAdd | HalvingSub, _) => {
            integers && is_uniform(ty, operands, 2)
        }
        (WideningAdd | WideningSub | WideningMul, &[a, b]) if !integers => {
            a == b && a.is_float() && ty == widened(a).with_kind(Kind::Float)
        }
        (WideningAdd, &[a, b]) => a == b && ty == widened(a),
        (WideningSub, &[a, b]) => a == b && ty == widened(a).with_kind(Kind::Int),
        (WideningMul, &[a, b]) => {
            a.bits == b.bits && ty == widened(if b.is_signed() { b } else { a })
        }
        (WideningShiftLeft | WideningShiftRight, &[a, count]) => {
            integers && ty == widened(a) && count.bits == a.bits
        }
        (WidenRightAdd | WidenRightSub | WidenRightMul, &[a, b]) => {
            integers && a == ty && ty == widened(b)
        }
        (MulShiftRight | RoundingMulShiftRight, &[a, b, count]) => {
            integers && a == ty && b == ty && count == magnitude(ty)
        }
        (ExtractBits, &[_, lowest]) => lowest.is_integer(),
        (ConcatBits, &[a, ..]) => {
            let count = usize::from(ty.bits / a.bits);
            a.kind == ty.kind && is_uniform(a, operands, count)
        }
        (Lerp, &[a, b, weight]) => {
            a == ty && b == ty && !weight.is_signed() && (ty.is_float() || ty.bits <= 32)
        }
        _ => false,
    }
}

/// Whether there are `count` operands, all of type `ty`.
fn is_uniform(ty: Type, operands: &[Type], count: usize) -> bool {
    operands.len() == count && operands.iter().all(|&operand| operand == ty)
}

fn is_number(ty: Type) -> bool {
    ty.kind != Kind::Handle
}
