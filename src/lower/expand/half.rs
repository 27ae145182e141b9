//! Carries f16 and bf16 values as their bits, and computes on them in f32.

use super::intrinsic::magnitude;
use super::term::{Term, formula};
use crate::ir::{Expr, ExprMap, Exprs, Kind, Node, Op, Operands, Prim, Type, deeper};

/// Rewrites expressions without intrinsics, so that each 16-bit float is a u16.
pub struct Halves {
    /// Whether the target converts between f16 and f32.
    is_native: bool,
    done: ExprMap<Expr>,
}

impl Halves {
    pub fn new(is_native: bool) -> Halves {
        Halves { is_native, done: ExprMap::default() }
    }

    pub fn apply(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        if let Some(&result) = self.done.get(&e) {
            return result;
        }
        let node = exprs[e].clone();
        let operands: Operands =
            deeper(|| node.operands.iter().map(|&operand| self.apply(exprs, operand)).collect());
        let result = if is_half(node.ty) || node.operands.iter().any(|&o| is_half(exprs.ty(o))) {
            self.replace(exprs, e, node, operands)
        } else {
            exprs.with_operands(e, &operands)
        };
        self.done.insert(e, result);
        result
    }

    fn replace(&self, exprs: &mut Exprs, e: Expr, node: Node, mut operands: Operands) -> Expr {
        if let Some(bits) = exprs.as_bits(e) {
            return exprs.int(Type::U16, bits);
        }
        // The position from which operands are read as numbers. Those before are only moved.
        let first_number = match node.op {
            Op::Prim(Prim::Abs) => return formula(exprs, &operands, |x| x[0] & 0x7fff),
            Op::Prim(Prim::Neg) => return formula(exprs, &operands, |x| x[0] ^ 0x8000),
            Op::Prim(Prim::Select | Prim::Reinterpret) => operands.len(),
            Op::Prim(_) | Op::Strict(_) | Op::Div | Op::Mod | Op::Math(_) | Op::Print => 0,
            Op::Require => 2,
            _ => operands.len(),
        };
        for (operand, &original) in operands.iter_mut().zip(&node.operands).skip(first_number) {
            let ty = exprs.ty(original);
            if is_half(ty) {
                *operand = formula(exprs, &[*operand], |x| self.widen(ty, x[0]));
            }
        }
        if !is_half(node.ty) {
            exprs.make(node.op, node.ty, &operands)
        } else if first_number > 0 || operands.is_empty() {
            exprs.make(node.op, Type::U16, &operands)
        } else {
            let value = match node.op {
                Op::Prim(Prim::Cast) => formula(exprs, &operands, |x| to_f32(node.ty, x[0])),
                // As the reciprocal of a constant would not, this rounds to the true quotient.
                Op::Div => exprs.make(Op::Strict(Prim::Quot), Type::F32, &operands),
                op => exprs.make(op, Type::F32, &operands),
            };
            formula(exprs, &[value], |x| self.narrow(node.ty, x[0]))
        }
    }

    /// The f32 that equals the 16-bit float with these bits.
    fn widen<'a>(&self, ty: Type, bits: Term<'a>) -> Term<'a> {
        if ty.kind == Kind::BFloat {
            return in_upper_half(bits).reinterpret(Type::F32);
        }
        if self.is_native {
            return bits.reinterpret(ty).cast(Type::F32);
        }
        let bits = bits.cast(Type::I32);
        let size = bits & 0x7fff;
        let rebias = size.constant(REBIAS).unless(size.gt(0x7bff), 2 * REBIAS);
        let subnormal = (size.cast(Type::F32) * 2f64.powi(-24)).signed();
        let size = ((size << 13) + rebias).unless(size.lt(0x400), subnormal);
        (size | ((bits & 0x8000) << 16)).reinterpret(Type::F32)
    }

    /// The bits of the 16-bit float that is nearest to an f32.
    fn narrow<'a>(&self, ty: Type, value: Term<'a>) -> Term<'a> {
        let is_nan = !value.eq(value);
        if ty.kind == Kind::BFloat {
            let rounded = with_half_added(value.unsigned(), 16).unless(is_nan, 0x7fc0_0000);
            return (rounded >> 16).cast(Type::U16);
        }
        if self.is_native {
            return value.cast(ty).unsigned();
        }
        let normal = (with_half_added(value.abs().signed() - REBIAS, 13) >> 13).min(0x7c00);
        // The last place of a half is that of the subnormals, so the addition does the rounding.
        let half = value.constant(0.5);
        let subnormal = (value.abs() + half).signed() - half.signed();
        let size = normal.unless(value.abs().lt(2f64.powi(-14)), subnormal).unless(is_nan, 0x7e00);
        (size | ((value.signed() >> 16) & 0x8000)).cast(Type::U16)
    }
}

/// The difference between the exponent biases of f32 and f16, in place in an f32.
const REBIAS: i128 = (127 - 15) << 23;

fn is_half(ty: Type) -> bool {
    ty.is_float() && ty.bits == 16
}

/// Dropping the low `count` bits of this rounds to nearest, with ties to even.
fn with_half_added(bits: Term, count: i128) -> Term {
    bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)
}

/// A u16 as the upper half of a u32. One that has just come from there never leaves.
fn in_upper_half(bits: Term) -> Term {
    let shifted = bits.operands(Prim::Cast).and_then(|[wide]| wide.operands(Prim::Shr));
    match shifted {
        Some([whole, count]) if whole.ty() == Type::U32 && count.range().as_point() == Some(16) => {
            whole & 0xffff_0000
        }
        _ => bits.cast(Type::U32) << 16,
    }
}

/// An f32 that rounds to the same value of `half` as `value` does.
///
/// Where bits must be lost, the last one that stays is set, so that no false tie appears.
fn to_f32(half: Type, value: Term) -> Term {
    if value.ty().is_integer() {
        // An integer that an f32 cannot hold is infinite as an f16 either way.
        if half == Type::F16 || value.range().magnitude() <= 1 << 24 {
            return value.cast(Type::F32);
        }
        let sticky = (value | ((value & 0x7ff) + 0x7ff)) & !0x7ff;
        let fits = magnitude(value).cast(Type::U64).lt(1 << 53);
        return to_f32(half, fits.select(value, sticky).cast(Type::F64));
    }
    if value.ty() == Type::F32 {
        return value;
    }
    let nearest = value.cast(Type::F32);
    let back = nearest.cast(Type::F64);
    let went_up = back.abs().gt(value.abs());
    let is_inexact = went_up | back.abs().lt(value.abs());
    let towards_zero = nearest.unsigned() - went_up.cast(Type::U32);
    (towards_zero | is_inexact.cast(Type::U32)).reinterpret(Type::F32)
}
