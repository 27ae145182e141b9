//! The Rust types that pipelines compute with.

use crate::ir::Type;
use crate::{Error, Result};
use half::{bf16, f16};
use std::fmt::{self, Debug};

/// A Rust type that can be a scalar argument, or the element of a buffer.
pub trait Element: Copy + Debug + Send + Sync + sealed::Sealed + 'static {
    const TYPE: Type;

    /// The value's bits, zero-extended.
    fn to_word(self) -> u64;

    /// The value that has the low bits of the word.
    fn from_word(word: u64) -> Self;
}

/// Stands for the element of a buffer whose type is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Dynamic {}

/// A value of any type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    ty: Type,
    bits: u64,
}

impl Scalar {
    /// The value of a type that has these low bits.
    pub fn from_bits(ty: Type, bits: u64) -> Scalar {
        Scalar { ty, bits: bits & !u64::MAX.unbounded_shl(ty.bits.into()) }
    }

    /// Reads a decimal number, `true`, `false`, `nan` or `inf`. A number must fit the type.
    pub fn parse(ty: Type, text: &str) -> Result<Scalar> {
        let is = |fault: &str| Error::Argument(format!("`{text}` is {fault}"));
        let float = || text.parse::<f64>().map_err(|_| is("not a number"));
        let scalar: Scalar = match ty {
            Type::BOOL => match text {
                "true" | "1" => true.into(),
                "false" | "0" => false.into(),
                _ => return Err(is("neither true nor false")),
            },
            Type::F16 => f16::from_f64(float()?).into(),
            Type::BF16 => bf16::from_f64(float()?).into(),
            Type::F32 => text.parse::<f32>().map_err(|_| is("not a number"))?.into(),
            Type::F64 => float()?.into(),
            _ => {
                let (low, high) = (ty.range().min, ty.range().max);
                let value = text.parse::<i128>().ok().filter(|value| (low..=high).contains(value));
                let value =
                    value.ok_or_else(|| is(&format!("not an integer from {low} to {high}")));
                Scalar::from_bits(ty, value? as u64)
            }
        };
        if scalar.as_float().is_some_and(f64::is_infinite) && text.contains(char::is_numeric) {
            return Err(is(&format!("too large for {ty}")));
        }
        Ok(scalar)
    }

    fn as_float(self) -> Option<f64> {
        let narrow = self.get::<f16>().map(f64::from).or(self.get::<bf16>().map(f64::from));
        narrow.or(self.get::<f32>().map(f64::from)).or(self.get::<f64>())
    }

    pub fn ty(self) -> Type {
        self.ty
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value, if it has this type.
    pub fn get<T: Element>(self) -> Option<T> {
        (self.ty == T::TYPE).then(|| T::from_word(self.bits))
    }
}

/// In a form that [`Scalar::parse`] reads.
impl fmt::Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.as_float() {
            Some(value) if self.ty == Type::F64 => write!(out, "{value:?}"),
            Some(value) => write!(out, "{:?}", value as f32),
            None if self.ty.is_bool() => write!(out, "{}", self.bits == 1),
            None => write!(out, "{}", self.ty.wrap(self.bits.into())),
        }
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Scalar {
        Scalar::from_bits(T::TYPE, value.to_word())
    }
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty: $ty:ident, $to_word:expr, $from_word:expr;)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: Type = Type::$ty;

            fn to_word(self) -> u64 {
                $to_word(self).into()
            }

            fn from_word(word: u64) -> Self {
                $from_word(word as _)
            }
        }
    )*};
}

elements! {
    bool: BOOL, u8::from, |byte: u8| byte & 1 == 1;
    u8: U8, u8::from, |bits: u8| bits;
    u16: U16, u16::from, |bits: u16| bits;
    u32: U32, u32::from, |bits: u32| bits;
    u64: U64, u64::from, |bits: u64| bits;
    i8: I8, i8::cast_unsigned, u8::cast_signed;
    i16: I16, i16::cast_unsigned, u16::cast_signed;
    i32: I32, i32::cast_unsigned, u32::cast_signed;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    f16: F16, f16::to_bits, f16::from_bits;
    bf16: BF16, bf16::to_bits, bf16::from_bits;
    f32: F32, f32::to_bits, f32::from_bits;
    f64: F64, f64::to_bits, f64::from_bits;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scalar_is_printed_as_it_is_read() {
        let floats = [(Type::F16, "65504.0"), (Type::F32, "0.1"), (Type::F64, "-inf")];
        let others = [(Type::BOOL, "true"), (Type::I8, "-3"), (Type::U64, "18446744073709551615")];
        for (ty, text) in floats.into_iter().chain(others) {
            assert_eq!(Scalar::parse(ty, text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_number_does_not_become_infinite() {
        for (ty, text) in [(Type::F16, "70000"), (Type::F32, "-1e40"), (Type::F64, "1e400")] {
            let error = Scalar::parse(ty, text).unwrap_err().to_string();
            assert!(error.contains("too large"), "{error}");
        }
    }
}
