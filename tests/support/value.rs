//! One scalar, as the evaluator holds it.

use half::{bf16, f16};
use hlpipe::ir::{Kind, Type};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    /// The bits, zero-extended.
    Known(Type, u64),
    /// What `undef` gives: storing it changes nothing.
    Undef,
    /// The language does not say what this is. It spreads to whatever is computed from it.
    Unspecified,
}

impl Value {
    /// The value that has the low bits of `bits`.
    pub fn from_bits(ty: Type, bits: u64) -> Value {
        Value::Known(ty, bits & (u64::MAX >> (64 - ty.bits)))
    }

    /// An element of a buffer.
    pub fn from_bytes(ty: Type, bytes: &[u8]) -> Value {
        Value::Known(ty, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    pub fn to_bytes(self) -> Vec<u8> {
        self.bits().to_le_bytes()[..self.ty().bytes()].to_vec()
    }

    /// An integer, wrapped to an integer type or rounded to a float type.
    pub fn from_int(ty: Type, value: impl Into<i128>) -> Value {
        let value = value.into();
        if !ty.is_float() {
            return Value::from_bits(ty, value as u64);
        }
        let length = 128 - value.unsigned_abs().leading_zeros();
        let unit = 1 << length.saturating_sub(format(ty).0);
        let (count, rest) = (value.div_euclid(unit), value.rem_euclid(unit));
        let rounds_up = 2 * rest + (count & 1) > unit;
        Value::from_float(ty, ((count + i128::from(rounds_up)) * unit) as f64)
    }

    /// The nearest value of a float type, with ties to even.
    pub fn from_float(ty: Type, value: f64) -> Value {
        let rounded = || {
            let (precision, least_exponent) = format(ty);
            let exponent =
                ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(least_exponent, 200);
            let unit = 2f64.powi(exponent + 1 - precision as i32);
            (value / unit).round_ties_even() * unit
        };
        let bits = match ty {
            Type::F16 => f16::from_f64(rounded()).to_bits().into(),
            Type::BF16 => bf16::from_f64(rounded()).to_bits().into(),
            Type::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Value::Known(ty, bits)
    }

    pub fn from_bool(value: bool) -> Value {
        Value::from_int(Type::BOOL, value)
    }

    pub fn is_known(self) -> bool {
        matches!(self, Value::Known(..))
    }

    fn parts(self) -> (Type, u64) {
        let Value::Known(ty, bits) = self else { panic!("{self:?} has no bits") };
        (ty, bits)
    }

    pub fn ty(self) -> Type {
        self.parts().0
    }

    pub fn bits(self) -> u64 {
        self.parts().1
    }

    pub fn int(self) -> i128 {
        let (ty, bits) = self.parts();
        let is_negative = matches!(ty.kind, Kind::Int | Kind::Index) && bits >> (ty.bits - 1) == 1;
        i128::from(bits) - (i128::from(is_negative) << ty.bits)
    }

    pub fn float(self) -> f64 {
        match self.parts() {
            (Type::F16, bits) => f16::from_bits(bits as u16).to_f64(),
            (Type::BF16, bits) => bf16::from_bits(bits as u16).to_f64(),
            (Type::F32, bits) => f32::from_bits(bits as u32).into(),
            (_, bits) => f64::from_bits(bits),
        }
    }

    pub fn is_nan(self) -> bool {
        self.is_known() && self.ty().is_float() && self.float().is_nan()
    }

    /// Whether both are known and have the same bits. All NaNs count as one.
    pub fn agrees_with(self, other: Value) -> bool {
        self.is_known() && (self == other || self.is_nan() && other.is_nan())
    }
}

/// The bits of precision of a float type, and the exponent of its least normal value.
fn format(ty: Type) -> (u32, i32) {
    match ty {
        Type::F16 => (11, -14),
        Type::BF16 => (8, -126),
        Type::F32 => (24, -126),
        _ => (53, -1022),
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Value::Known(ty, _) if ty.is_float() => write!(f, "{ty}({:?})", self.float()),
            Value::Known(ty, _) => write!(f, "{ty}({})", self.int()),
            Value::Undef => write!(f, "undef"),
            Value::Unspecified => write!(f, "an unspecified value"),
        }
    }
}
