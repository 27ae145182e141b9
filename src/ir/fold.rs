//! Evaluates operations on constants.

use super::{Expr, Exprs, Kind, Op, Prim, Type};
use half::{bf16, f16};

impl Exprs {
    /// An integer, bool or handle constant, wrapped to its type.
    pub fn int(&mut self, ty: Type, value: impl Into<i128>) -> Expr {
        self.intern(Op::Int(ty.wrap(value.into()) as i64), ty, &[])
    }

    /// A float constant, rounded to its type.
    pub fn float(&mut self, ty: Type, value: f64) -> Expr {
        let rounded = match (ty.kind, ty.bits) {
            (Kind::BFloat, _) => bf16::from_f32(round_to_odd(value)).to_f64(),
            (_, 16) => f16::from_f32(round_to_odd(value)).to_f64(),
            (_, 32) => f64::from(value as f32),
            _ => value,
        };
        self.intern(Op::Float(rounded.to_bits()), ty, &[])
    }

    /// A whole number of any arithmetic type.
    pub fn number(&mut self, ty: Type, value: i64) -> Expr {
        if ty.is_float() { self.float(ty, value as f64) } else { self.int(ty, value) }
    }

    pub fn bool(&mut self, value: bool) -> Expr {
        self.int(Type::BOOL, value)
    }

    /// The constant that has these bits.
    pub fn with_bits(&mut self, ty: Type, bits: u64) -> Expr {
        match (ty.kind, ty.bits) {
            (Kind::BFloat, _) => self.float(ty, bf16::from_bits(bits as u16).to_f64()),
            (Kind::Float, 16) => self.float(ty, f16::from_bits(bits as u16).to_f64()),
            (Kind::Float, 32) => self.float(ty, f32::from_bits(bits as u32).into()),
            (Kind::Float, _) => self.float(ty, f64::from_bits(bits)),
            _ => self.int(ty, bits),
        }
    }

    /// The bits of one lane of a constant.
    pub fn as_bits(&self, e: Expr) -> Option<u64> {
        let ty = self.ty(e);
        let Some(value) = self.as_float(e) else {
            return self.as_int(e).map(|value| ty.with_kind(Kind::UInt).wrap(value) as u64);
        };
        Some(match (ty.kind, ty.bits) {
            (Kind::BFloat, _) => bf16::from_f64(value).to_bits().into(),
            (_, 16) => f16::from_f64(value).to_bits().into(),
            (_, 32) => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        })
    }

    /// The value of an operation whose operands are all constants, where that is certain.
    pub(super) fn fold(&mut self, op: &Op, ty: Type, operands: &[Expr]) -> Option<Expr> {
        let (&first, &last) = (operands.first()?, operands.last()?);
        if *op == Op::Prim(Prim::Reinterpret) && self.ty(first).bits == ty.bits {
            // A NaN's payload does not survive being stored as an f64.
            let bits = self.as_bits(first)?;
            let constant = self.with_bits(ty, bits);
            return (self.as_bits(constant) == Some(bits)).then_some(constant);
        }
        if operands.len() > 2 {
            None
        } else if let Some((a, b)) = self.as_int(first).zip(self.as_int(last)) {
            self.fold_integers(op, ty, a, b)
        } else {
            self.fold_floats(op, ty, self.as_float(first)?, self.as_float(last)?)
        }
    }

    fn fold_integers(&mut self, op: &Op, ty: Type, a: i128, b: i128) -> Option<Expr> {
        let value = match *op {
            Op::Div => a.checked_div_euclid(b).unwrap_or(0),
            Op::Mod => a.checked_rem_euclid(b).unwrap_or(0),
            Op::Prim(Prim::Cast) if ty.is_float() => {
                // Through f64, a wider integer would be rounded twice.
                return (ty.bits == 64 || a.abs() < 1 << 53).then(|| self.float(ty, a as f64));
            }
            Op::Prim(prim) => match prim {
                Prim::Cast => a,
                Prim::Add => a + b,
                Prim::Sub => a - b,
                Prim::Mul => a.wrapping_mul(b),
                Prim::Quot => a.checked_div(b)?,
                Prim::Rem => a.checked_rem(b)?,
                Prim::Eq => (a == b).into(),
                Prim::And => a & b,
                Prim::Or => a | b,
                Prim::Xor => a ^ b,
                Prim::Not => !a,
                Prim::Shl if (0..ty.bits.into()).contains(&b) => a << b,
                // The range of any other operation on constants is the single value itself.
                _ => return None,
            },
            _ => return None,
        };
        Some(self.int(ty, value))
    }

    /// An f64 has over twice the precision of the narrower types, so rounding twice is harmless here.
    fn fold_floats(&mut self, op: &Op, ty: Type, a: f64, b: f64) -> Option<Expr> {
        let prim = match *op {
            Op::Prim(prim) | Op::Strict(prim) => prim,
            Op::Div => Prim::Quot,
            _ => return None,
        };
        let value = match prim {
            Prim::Eq => return Some(self.int(ty, a == b)),
            Prim::Lt => return Some(self.int(ty, a < b)),
            Prim::Le => return Some(self.int(ty, a <= b)),
            Prim::Cast if ty.is_integer() => return Some(self.int(ty, a as i128)),
            Prim::Cast => a,
            Prim::Add => a + b,
            Prim::Sub => a - b,
            Prim::Mul => a * b,
            Prim::Quot => a / b,
            Prim::Min if a < b => a,
            Prim::Max if a > b => a,
            Prim::Min | Prim::Max => b,
            Prim::Abs => a.abs(),
            Prim::Neg => -a,
            Prim::Sqrt => a.sqrt(),
            Prim::Floor => a.floor(),
            Prim::Ceil => a.ceil(),
            Prim::Trunc => a.trunc(),
            Prim::Round => a.round_ties_even(),
            _ => return None,
        };
        Some(self.float(ty, value))
    }
}

/// Narrows to f32 so that rounding again, to 16 bits, gives what rounding once would have.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let towards_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(towards_zero | 1)
}
