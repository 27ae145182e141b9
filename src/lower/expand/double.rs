//! The math library in f64, for kernels, which have no C library to call.
//!
//! These are Taylor series on a reduced argument. Most are within a few units in the last place. The
//! circular functions lose accuracy beyond 10^6, and `pow` loses what its result's exponent takes.

use super::term::Term;
use crate::ir::{Math, Type};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

/// Constants as sums. The leading parts are short enough for their multiples to be exact.
const LN_2_PARTS: [f64; 2] = [6.931471803691238e-1, 1.9082149292705877e-10];
const QUARTER_TURN_PARTS: [f64; 3] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21];
/// Beyond this, adding one to a square changes nothing.
const HUGE: f64 = 1e9;

pub fn call<'a>(function: Math, operands: &[Term<'a>]) -> Term<'a> {
    let x = operands[0];
    let (a, one) = (x.abs(), x.constant(1.0));
    let other_leg = || ((one - x) * (one + x)).sqrt();
    let unless_huge = |moderate: Term<'a>| moderate.unless(a.gt(HUGE), log(a) + LN_2);
    match function {
        Math::Sin => sine(x, 0),
        Math::Cos => sine(x, 1),
        Math::Tan => sine(x, 0) / sine(x, 1),
        Math::Asin => atan2(x, other_leg()),
        Math::Acos => atan2(other_leg(), x),
        Math::Atan => atan2(x, one),
        Math::Atan2 => atan2(x, operands[1]),
        Math::Sinh => flip_sign(hyperbolic(a)[0], x),
        Math::Cosh => hyperbolic(a)[1],
        Math::Tanh => {
            let [sinh, cosh] = hyperbolic(a.unless(a.gt(20.0), 20.0));
            flip_sign(sinh / cosh, x)
        }
        Math::Asinh => flip_sign(unless_huge(log_1p(a + a * a / ((a * a + 1.0).sqrt() + 1.0))), x),
        Math::Acosh => {
            let excess = x - 1.0;
            unless_huge(log_1p(excess + (excess * (x + 1.0)).sqrt())).unless(x.lt(1.0), f64::NAN)
        }
        Math::Atanh => flip_sign(log_1p((a + a) / (one - a)) * 0.5, x),
        Math::Exp => scaled_exp(x, 0),
        Math::Log => log(x),
        Math::Pow => power(x, operands[1]),
        _ => unreachable!("{function:?} is the same in every width"),
    }
}

/// The sum of `coefficient(n) * x^n` for `n` in `0..terms`.
fn series(x: Term, terms: i32, coefficient: impl Fn(i32) -> f64) -> Term {
    let last = x.constant(coefficient(terms - 1));
    (0..terms - 1).rev().fold(last, |sum, n| sum * x + coefficient(n))
}

fn inverse_factorial(n: i32) -> f64 {
    1.0 / (1..=n).map(f64::from).product::<f64>()
}

fn inverse_odd(n: i32) -> f64 {
    1.0 / f64::from(2 * n + 1)
}

/// The nearest whole number of periods in `x`, and what is left.
fn reduce<'a>(x: Term<'a>, frequency: f64, period: &[f64]) -> (Term<'a>, Term<'a>) {
    let count = (x * frequency + 0.5).floor();
    (count.cast(Type::I64), period.iter().fold(x, |rest, &part| rest - count * part))
}

/// The sine of `x` plus some quarter turns.
fn sine(x: Term, quarters: i128) -> Term {
    let (count, rest) = reduce(x, FRAC_2_PI, &QUARTER_TURN_PARTS);
    let (quadrant, square) = (count + quarters, -(rest * rest));
    let sin = rest * series(square, 9, |n| inverse_factorial(2 * n + 1));
    let cos = series(square, 10, |n| inverse_factorial(2 * n));
    let size = (quadrant & 1).eq(0).select(sin, cos);
    (quadrant & 2).eq(0).select(size, -size)
}

/// `e^x * 2^scale`.
fn scaled_exp(x: Term, scale: i128) -> Term {
    let x = x.unless(x.gt(800.0), 800.0).unless(x.lt(-800.0), -800.0);
    let (count, rest) = reduce(x, LOG2_E, &LN_2_PARTS);
    // In two steps, so that each factor is a normal number.
    let halves = [count >> 1, count - (count >> 1) + scale];
    let [a, b] = halves.map(|exponent| ((exponent + 1023) << 52).reinterpret(Type::F64));
    series(rest, 14, inverse_factorial) * a * b
}

fn log(x: Term) -> Term {
    let is_subnormal = x.lt(f64::MIN_POSITIVE);
    let bits = x.unless(is_subnormal, x * 2f64.powi(54)).signed();
    let shift = (bits - x.constant(FRAC_1_SQRT_2).signed()) >> 52;
    let mantissa = (bits - (shift << 52)).reinterpret(Type::F64);
    let exponent = shift.unless(is_subnormal, shift - 54).cast(Type::F64);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let small = (ratio + ratio) * series(ratio * ratio, 11, inverse_odd) + exponent * LN_2_PARTS[1];
    let finite = x.lt(f64::INFINITY).select(small + exponent * LN_2_PARTS[0], x);
    finite.unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}

/// `ln(1 + x)`, with the rounding of the sum divided out.
fn log_1p(x: Term) -> Term {
    let sum = x + 1.0;
    (log(sum) * (x / (sum - 1.0))).unless(sum.eq(1.0) | x.eq(f64::INFINITY), x)
}

/// The hyperbolic sine and cosine of a magnitude.
fn hyperbolic(a: Term) -> [Term; 2] {
    let half = scaled_exp(a, -1);
    let (inverse, small) =
        (a.constant(0.25) / half, a * series(a * a, 10, |n| inverse_factorial(2 * n + 1)));
    [a.lt(1.0).select(small, half - inverse), half + inverse]
}

fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    let slope = is_steep.select(run, rise) / is_steep.select(rise, run);
    let slope = slope.unless(rise.eq(run), rise.eq(0.0).select(rise, 1.0));
    let halve = |slope: Term<'a>| slope / ((slope * slope + 1.0).sqrt() + 1.0);
    let small = halve(halve(slope));
    let angle = small * 4.0 * series(-(small * small), 12, inverse_odd);
    let angle = angle.unless(is_steep, x.constant(FRAC_PI_2) - angle);
    flip_sign(angle.unless(x.signed().lt(0), x.constant(PI) - angle), y)
}

fn power<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let is_whole = |value: Term<'a>| value.floor().eq(value);
    let size = scaled_exp(log(x.abs()) * y, 0);
    let signed = size.unless(is_whole(y) & !is_whole(y * 0.5), flip_sign(size, x));
    signed.unless(x.lt(0.0) & !is_whole(y), f64::NAN).unless(y.eq(0.0) | x.eq(1.0), 1.0)
}

/// Negates `value` where `sign` is negative.
fn flip_sign<'a>(value: Term<'a>, sign: Term<'a>) -> Term<'a> {
    (value.unsigned() ^ (sign.unsigned() & (1 << 63))).reinterpret(Type::F64)
}
