//! The math library in f32, as polynomials on a reduced argument.
//!
//! `scripts/fit_polynomials.py` prints the tables. Each lists its lowest degree first.

use super::term::{Operand, Term};
use crate::ir::{Math, Op, Prim, Type};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

/// `(e^x - 1 - x) / x^2` on `0..ln 2`.
const EXP: &[f64] = &[0.50000226, 0.1666321, 0.041854367, 0.007869288, 0.0019120505];
/// `(ln(1 + x) - x) / x^2` where `1 + x` is in `sqrt(1/2)..sqrt(2)`.
const LOG: &[f64] = &[
    -0.4999999,
    0.33333948,
    -0.25001785,
    0.19962157,
    -0.1657003,
    0.14916763,
    -0.14309868,
    0.087405376,
];
/// `(cos x - 1) / x^2` in `x^2`, up to π/4.
const COS: &[f64] = &[-0.5, 0.041666646, -0.0013887294, 2.4429415e-05];

// The odd functions are `(f(x) - x) / x^3` in `x^2`.
/// Up to π/4.
const SIN: &[f64] = &[-0.16666654, 0.008332104, -0.00019507448];
/// Up to π/4.
const TAN: &[f64] = &[0.33333123, 0.13339698, 0.053335946, 0.02470154, 0.0026812695, 0.009646651];
/// Up to 1/2.
const ASIN: &[f64] = &[0.16666752, 0.0749531, 0.04546902, 0.024185503, 0.042157013];
/// Up to 1.
const ATAN: &[f64] = &[
    -0.33333153,
    0.19993769,
    -0.14211024,
    0.10665893,
    -0.075519934,
    0.043209426,
    -0.01636652,
    0.0029203598,
];
/// Up to 1.
const SINH: &[f64] = &[0.16666716, 0.008330274, 0.00020372833];
/// Up to 5/8.
const TANH: &[f64] = &[-0.3333328, 0.13331409, -0.053736918, 0.020629836, -0.005694468];

/// Halide's own polynomials, highest degree first, which strict floats reproduce.
const STRICT_EXP: &[f64] =
    &[0.00031965933, 0.0011915683, 0.008489886, 0.04160188, 0.16667984, 0.499999, 1.0, 1.0];
const STRICT_LOG: &[f64] = &[
    0.051119763,
    -0.117939234,
    0.14971994,
    -0.16862005,
    0.19980668,
    -0.24991211,
    0.33333436,
    -0.5000011,
    1.0,
    0.0,
];

/// Constants as sums of f32s. The leading parts are short enough for their multiples to be exact.
const LN_2_PARTS: &[f64] = &[0.69314575, 1.4286068e-6];
const QUARTER_TURN_PARTS: &[f64] = &[1.5703125, 4.837513e-4, 7.5495336e-8, 2.563344e-12];
/// A fused multiply-add does not need short parts.
const QUARTER_TURN_FUSED_PARTS: &[f64] = &[FRAC_PI_2, -4.371139e-8, -1.7151245e-15];

/// Adding this rounds a small f32 to a whole number, which is then in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;

/// The math functions, for one target.
#[derive(Clone, Copy)]
pub struct Library {
    pub has_fma: bool,
    pub has_c_library: bool,
    /// Whether `exp`, `log` and `pow` must give Halide's bits.
    pub strict: bool,
}

impl<'a> Library {
    pub fn call(self, function: Math, operands: &[Term<'a>]) -> Term<'a> {
        let x = operands[0];
        let odd = |f: &dyn Fn(Term<'a>) -> Term<'a>| flip_sign(f(x.abs()), x);
        match function {
            Math::IsNan => !x.eq(x),
            Math::IsInf => x.abs().eq(f64::INFINITY),
            Math::IsFinite => x.abs().lt(f64::INFINITY),
            Math::FastInverse => x.constant(1.0) / x,
            Math::FastInverseSqrt => x.constant(1.0) / x.sqrt(),
            _ if x.ty() == Type::F64 && !self.has_c_library => {
                super::double::call(function, operands)
            }
            _ if x.ty() == Type::F64 => x.make(Op::Math(function), Type::F64, &operands[1..]),
            Math::Sin | Math::Cos | Math::Tan => self.circular(function, x),
            Math::Asin => odd(&|a| self.asin(a)),
            Math::Acos => self.acos(x),
            Math::Atan => odd(&|a| self.angle(a, a.constant(1.0))),
            Math::Atan2 => self.atan2(x, operands[1]),
            Math::Sinh => odd(&|a| self.sinh(a)),
            Math::Cosh => self.cosh(x.abs()),
            Math::Tanh => odd(&|a| self.tanh(a)),
            Math::Asinh => odd(&|a| self.asinh(a)),
            Math::Acosh => self.acosh(x),
            Math::Atanh => odd(&|a| self.log_1p((a + a) / (a.constant(1.0) - a)) * 0.5),
            Math::Exp if self.strict => strict_exp(x),
            Math::Log if self.strict => strict_log(x),
            Math::Pow if self.strict => {
                power(x, operands[1], strict_exp(strict_log(x.abs()) * operands[1]))
            }
            Math::Exp => self.scaled_exp(x, 0.0),
            Math::Log => self.log(x),
            Math::Pow => power(x, operands[1], self.positive_power(x.abs(), operands[1])),
        }
    }

    fn mul_add(self, a: Term<'a>, b: impl Operand<'a>, c: impl Operand<'a>) -> Term<'a> {
        match self.has_fma {
            true => a.make(Op::Prim(Prim::Fma), a.ty(), &[b.beside(a), c.beside(a)]),
            false => a * b + c,
        }
    }

    fn polynomial(self, x: Term<'a>, coefficients: &[f64]) -> Term<'a> {
        let terms = coefficients.iter().rev().map(|&c| x.constant(c));
        terms.reduce(|sum, c| self.mul_add(sum, x, c)).expect("a polynomial has coefficients")
    }

    /// `x + x^3 p(x^2)`, given `x^2`.
    fn odd_series(self, x: Term<'a>, square: Term<'a>, coefficients: &[f64]) -> Term<'a> {
        self.mul_add(self.polynomial(square, coefficients), x * square, x)
    }

    /// `x` less `count` times the sum of `parts`.
    fn reduce(self, x: Term<'a>, count: Term<'a>, parts: &[f64]) -> Term<'a> {
        parts.iter().fold(x, |rest, &part| self.mul_add(count, -part, rest))
    }

    /// `e^x * 2^scale`. As in Halide, a result too small to be normal is zero.
    fn scaled_exp(self, x: Term<'a>, scale: f64) -> Term<'a> {
        let x = clamp(x, (-126.5 - scale) * LN_2, (128.5 - scale) * LN_2);
        let exponent = (x * LOG2_E).floor();
        self.reduced_exp(self.reduce(x, exponent, LN_2_PARTS)) * power_of_two(exponent, scale)
    }

    fn reduced_exp(self, x: Term<'a>) -> Term<'a> {
        self.mul_add(self.mul_add(self.polynomial(x, EXP), x, 1.0), x, 1.0)
    }

    /// For positive `x`, the `e` and `ln m` of `x = m * 2^e`. Infinity and NaN pass through `ln m`.
    fn log_parts(self, x: Term<'a>) -> (Term<'a>, Term<'a>) {
        let is_subnormal = x.lt(f64::from(f32::MIN_POSITIVE));
        let (exponent, mantissa) = split(x.unless(is_subnormal, x * 2f64.powi(23)), FRAC_1_SQRT_2);
        let f = mantissa - 1.0;
        let log = self.mul_add(self.polynomial(f, LOG), f * f, f);
        (exponent.unless(is_subnormal, exponent - 23.0), x.lt(f64::INFINITY).select(log, x))
    }

    fn log(self, x: Term<'a>) -> Term<'a> {
        let (exponent, log) = self.log_parts(x);
        outside_log_domain(x, self.mul_add(exponent, LN_2, log))
    }

    /// `ln(1 + x)`, with the bits that the addition loses put back.
    fn log_1p(self, x: Term<'a>) -> Term<'a> {
        let sum = x + 1.0;
        self.log(sum) + sum.lt(f64::INFINITY).select((x - (sum - 1.0)) / sum, 0.0)
    }

    /// `2^(y log2 x)`. The whole part of the logarithm stays apart, so it costs no precision.
    fn positive_power(self, x: Term<'a>, y: Term<'a>) -> Term<'a> {
        let (whole, log) = self.log_parts(x);
        // Still large enough to overflow for any x but 1, and finite when multiplied.
        let y = clamp(y, -1e30, 1e30);
        let exponent = clamp(y * self.mul_add(log, LOG2_E, whole), -127.0, 128.0).floor();
        let rest = self.mul_add(y, log, self.mul_add(y, whole, -exponent) * LN_2);
        self.reduced_exp(clamp(rest, -1.0, 1.0)) * power_of_two(exponent, 0.0)
    }

    /// Sine, cosine or tangent, from the angle less a whole number of quarter turns.
    fn circular(self, function: Math, x: Term<'a>) -> Term<'a> {
        let (parts, limit) = match self.has_fma {
            true => (QUARTER_TURN_FUSED_PARTS, 131072.0),
            false => (QUARTER_TURN_PARTS, 8192.0),
        };
        let rounded = self.mul_add(x.abs(), FRAC_2_PI, ROUNDER);
        let rest = self.reduce(x.abs(), rounded - ROUNDER, parts);
        let square = rest * rest;
        let turns = rounded.signed() + i128::from(function == Math::Cos);
        let is_odd = (turns & 1).eq(1);
        let value = if function == Math::Tan {
            let tan = self.odd_series(rest, square, TAN);
            tan.unless(is_odd, x.constant(-1.0) / tan)
        } else {
            let cos = self.mul_add(self.polynomial(square, COS), square, 1.0);
            flip_sign(is_odd.select(cos, self.odd_series(rest, square, SIN)), turns << 30)
        };
        let value = if function == Math::Cos { value } else { flip_sign(value, x) };

        // Larger angles need more digits of π, and are rare enough to leave to the C library.
        let is_large = x.abs().gt(limit);
        let exact = self.call(function, &[x.cast(Type::F64)]).cast(Type::F32);
        value.unless(is_large, is_large.make(Op::IfElse, Type::F32, &[exact, x.constant(0.0)]))
    }

    /// Whether `a` is above 1/2, and then `acos a`, or otherwise `asin a`.
    fn small_arc(self, a: Term<'a>) -> (Term<'a>, Term<'a>) {
        let is_large = a.gt(0.5);
        let square = is_large.select(self.mul_add(a, -0.5, 0.5), a * a);
        let arc = self.odd_series(is_large.select(square.sqrt(), a), square, ASIN);
        (is_large, is_large.select(arc + arc, arc))
    }

    fn asin(self, a: Term<'a>) -> Term<'a> {
        let (is_large, arc) = self.small_arc(a);
        arc.unless(is_large, a.constant(FRAC_PI_2) - arc)
    }

    fn acos(self, x: Term<'a>) -> Term<'a> {
        let (is_large, arc) = self.small_arc(x.abs());
        let outer = arc.unless(x.lt(0.0), x.constant(PI) - arc);
        is_large.select(outer, x.constant(FRAC_PI_2) - flip_sign(arc, x))
    }

    /// The angle of a point in the first quadrant.
    fn angle(self, y: Term<'a>, x: Term<'a>) -> Term<'a> {
        let is_steep = x.lt(y);
        let slope = is_steep.select(x, y) / is_steep.select(y, x);
        // Two zeros, or two infinities, have no quotient.
        let slope = slope.unless(x.eq(y), x.constant(1.0).unless(x.eq(0.0), 0.0));
        let angle = self.odd_series(slope, slope * slope, ATAN);
        angle.unless(is_steep, x.constant(FRAC_PI_2) - angle)
    }

    fn atan2(self, y: Term<'a>, x: Term<'a>) -> Term<'a> {
        let angle = self.angle(y.abs(), x.abs());
        flip_sign(angle.unless(x.signed().lt(0), x.constant(PI) - angle), y)
    }

    fn sinh(self, a: Term<'a>) -> Term<'a> {
        let half = self.scaled_exp(a, -1.0);
        a.lt(1.0).select(self.odd_series(a, a * a, SINH), half - a.constant(0.25) / half)
    }

    fn cosh(self, a: Term<'a>) -> Term<'a> {
        let half = self.scaled_exp(a, -1.0);
        half + a.constant(0.25) / half
    }

    fn tanh(self, a: Term<'a>) -> Term<'a> {
        let large = a.constant(1.0) - a.constant(2.0) / (self.scaled_exp(a + a, 0.0) + 1.0);
        a.lt(0.625).select(self.odd_series(a, a * a, TANH), large)
    }

    fn asinh(self, a: Term<'a>) -> Term<'a> {
        self.inverse_hyperbolic(a, a + a * a / (self.mul_add(a, a, 1.0).sqrt() + 1.0))
    }

    fn acosh(self, x: Term<'a>) -> Term<'a> {
        let excess = x - 1.0;
        let value = self.inverse_hyperbolic(x, excess + (excess * (x + 1.0)).sqrt());
        value.unless(x.lt(1.0), f64::NAN)
    }

    /// `ln(1 + argument)`, or `ln 2x` where `x` is so large that its square may have overflowed.
    fn inverse_hyperbolic(self, x: Term<'a>, argument: Term<'a>) -> Term<'a> {
        let is_large = x.gt(1e9);
        self.log_1p(is_large.select(x, argument)) + is_large.select(x.constant(LN_2), 0.0)
    }
}

/// Keeps a NaN.
fn clamp(x: Term, min: f64, max: f64) -> Term {
    x.constant(min).max(x.constant(max).min(x))
}

/// Negates `value` where the top bit of `sign` is set.
fn flip_sign<'a>(value: Term<'a>, sign: Term<'a>) -> Term<'a> {
    (value.unsigned() ^ (sign.unsigned() & (1 << 31))).reinterpret(Type::F32)
}

/// `2^(exponent + scale)` for a whole sum, where -127 gives zero and 128 gives infinity.
fn power_of_two(exponent: Term, scale: f64) -> Term {
    ((exponent + (ROUNDER + 127.0 + scale)).unsigned() << 23).reinterpret(Type::F32)
}

/// The `e` and `m` of a normal `x = m * 2^e`, with `m` in `low..2 low`.
fn split(x: Term, low: f64) -> (Term, Term) {
    let exponent = (x.signed() - x.constant(low).signed()) >> 23;
    (exponent.cast(Type::F32), (x.signed() - (exponent << 23)).reinterpret(Type::F32))
}

fn outside_log_domain<'a>(x: Term<'a>, log: Term<'a>) -> Term<'a> {
    log.unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}

/// `x^y` from `|x|^y`. As in Halide, zero to a negative power is zero.
fn power<'a>(x: Term<'a>, y: Term<'a>, size: Term<'a>) -> Term<'a> {
    let is_whole = |value: Term<'a>| value.floor().eq(value);
    let signed = is_whole(y).select(is_whole(y * 0.5).select(size, -size), f64::NAN);
    x.gt(0.0).select(size, signed.unless(x.eq(0.0), 0.0)).unless(y.eq(0.0), 1.0)
}

fn strict_exp(x: Term) -> Term {
    let exponent = (x * LOG2_E).floor();
    let rest = LN_2_PARTS.iter().fold(x, |rest, &part| rest - exponent * part);
    (strict_polynomial(rest, STRICT_EXP) * power_of_two(exponent, 0.0))
        .unless(exponent.gt(127.0), f64::INFINITY)
        .unless(exponent.lt(-126.0), 0.0)
}

fn strict_log(x: Term) -> Term {
    let (exponent, mantissa) = split(x, 0.75);
    outside_log_domain(x, strict_polynomial(mantissa - 1.0, STRICT_LOG) + exponent * LN_2)
}

/// Horner's rule on the odd and the even powers apart.
fn strict_polynomial<'a>(x: Term<'a>, coefficients: &[f64]) -> Term<'a> {
    let horner = |first: usize| {
        let rest = coefficients[first + 2..].iter().step_by(2);
        rest.fold(x.constant(coefficients[first]), |sum, &c| sum * (x * x) + c)
    };
    horner(0) * x + horner(1)
}
