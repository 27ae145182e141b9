//! Values as Halide's `print` writes them.

use super::abi::ElementType;
use std::fmt::{Display, Formatter, Result};

/// A scalar: its type and its bits.
pub struct Value(pub ElementType, pub u64);

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Value(ty, word) = *self;
        let unused = 64 - u32::from(ty.bits);
        match (ty.code, ty.bits) {
            (_, 1) => write!(f, "{}", word & 1 == 1),
            (ElementType::INT, _) => write!(f, "{}", (word << unused) as i64 >> unused),
            (ElementType::UINT, _) => write!(f, "{}", word << unused >> unused),
            (ElementType::FLOAT, 16) => float(f, widen_f16(word as u16), fixed),
            (ElementType::FLOAT, 32) => float(f, f32::from_bits(word as u32).into(), fixed),
            (ElementType::FLOAT, _) => float(f, f64::from_bits(word), scientific),
            (ElementType::BFLOAT, _) => float(f, f32::from_bits((word as u32) << 16).into(), fixed),
            _ => write!(f, "{word:#x}"),
        }
    }
}

impl Display for ElementType {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let ElementType { code, bits, lanes } = *self;
        match (code, bits) {
            (ElementType::UINT, 1) => write!(f, "bool"),
            (ElementType::INT, _) => write!(f, "i{bits}"),
            (ElementType::UINT, _) => write!(f, "u{bits}"),
            (ElementType::FLOAT, _) => write!(f, "f{bits}"),
            (ElementType::BFLOAT, _) => write!(f, "bf{bits}"),
            (ElementType::HANDLE, _) => write!(f, "handle"),
            _ => write!(f, "an unknown type"),
        }?;
        if lanes == 1 { Ok(()) } else { write!(f, "x{lanes}") }
    }
}

fn float(f: &mut Formatter, value: f64, magnitude: fn(&mut Formatter, f64) -> Result) -> Result {
    if value.is_sign_negative() {
        f.write_str("-")?;
    }
    match value.abs() {
        f64::INFINITY => f.write_str("inf"),
        value if value.is_nan() => f.write_str("nan"),
        value => magnitude(f, value),
    }
}

fn fixed(f: &mut Formatter, value: f64) -> Result {
    write!(f, "{value:.6}")
}

/// Unlike C's `%e`, this rounds at each step, and a carry can give `10.000000`.
fn scientific(f: &mut Formatter, mut value: f64) -> Result {
    let mut exponent = 0;
    while value != 0.0 && !(1.0..10.0).contains(&value) {
        (value, exponent) =
            if value < 1.0 { (value * 10.0, exponent - 1) } else { (value / 10.0, exponent + 1) };
    }
    let millionths = (value * 1e6 + 0.5) as u64;
    write!(f, "{}.{:06}e{exponent:+03}", millionths / 1_000_000, millionths % 1_000_000)
}

fn widen_f16(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff) / 1024.0;
    let magnitude = match i32::from(bits >> 10 & 0x1f) {
        0 => fraction * 2f64.powi(-14),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (1.0 + fraction) * 2f64.powi(exponent - 15),
    };
    magnitude.copysign(if bits >> 15 == 1 { -1.0 } else { 1.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(code: u8, bits: u8, word: u64) -> String {
        Value(ElementType { code, bits, lanes: 1 }, word).to_string()
    }

    #[test]
    fn integers_bools_and_handles() {
        assert_eq!(text(ElementType::INT, 8, 0x80), "-128");
        assert_eq!(text(ElementType::INT, 64, 1 << 63), "-9223372036854775808");
        assert_eq!(text(ElementType::UINT, 64, u64::MAX), "18446744073709551615");
        assert_eq!(text(ElementType::UINT, 1, 1), "true");
        assert_eq!(text(ElementType::HANDLE, 64, 0xBEEF), "0xbeef");
    }

    #[test]
    fn narrow_floats_are_fixed() {
        let f32 = |value: f32| text(ElementType::FLOAT, 32, value.to_bits().into());
        assert_eq!(f32(-0.0), "-0.000000");
        assert_eq!(f32(1e10), "10000000000.000000");
        assert_eq!(f32(0.0078125), "0.007812", "a tie goes to the even digit");
        assert_eq!([f32(f32::NAN), f32(f32::NEG_INFINITY)], ["nan", "-inf"]);
        assert_eq!(text(ElementType::FLOAT, 16, 0xfbff), "-65504.000000");
        assert_eq!(text(ElementType::FLOAT, 16, 0x03ff), "0.000061");
        assert_eq!(text(ElementType::FLOAT, 16, 0x7c00), "inf");
        assert_eq!(text(ElementType::BFLOAT, 16, 0x3fc0), "1.500000");
    }

    #[test]
    fn doubles_are_scientific() {
        let f64 = |value: f64| text(ElementType::FLOAT, 64, value.to_bits());
        assert_eq!(f64(1234.5678), "1.234568e+03");
        assert_eq!(f64(9.9999999), "10.000000e+00");
        assert_eq!(f64(0.0), "0.000000e+00");
        assert_eq!(f64(-2.5e-200), "-2.500000e-200");
    }
}
