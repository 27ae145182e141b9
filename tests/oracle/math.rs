//! The f32 math functions are close to Rust's f64 ones, and strict ones follow Halide's formulas.

use crate::expansions::{MODERN, PLAIN, expand};
use crate::support::{Dice, Recipe, Value, meaning};
use hlpipe::ir::{Exprs, Math, Op, Type};
use std::f32::consts::{FRAC_PI_2, LN_2, LOG2_E};

const SPECIAL: [f32; 10] =
    [0.0, 1e-42, f32::MIN_POSITIVE, 0.5, 1.0, 2.0, 3.0, f32::MAX, f32::INFINITY, f32::NAN];

/// The expansion of a function, as a function.
fn expanded(function: Math, target: &str) -> impl Fn(f32, f32) -> f32 + use<> {
    let exprs = Box::leak(Box::<Exprs>::default());
    let vars = ["x", "y"].map(|name| exprs.local(name, Type::F32));
    let operands = vars.map(|var| exprs.var(var));
    let arity = if matches!(function, Math::Atan2 | Math::Pow) { 2 } else { 1 };
    let e = exprs.make(Op::Math(function), Type::F32, &operands[..arity]);
    let e = expand(exprs, e, target);
    let recipe = Recipe::new(exprs, &[e]);
    move |x, y| recipe.evaluate(&[(vars[0], single(x)), (vars[1], single(y))])[0].float() as f32
}

fn single(x: f32) -> Value {
    Value::from_bits(Type::F32, x.to_bits().into())
}

/// Every pair of special values, then values of all sizes, and many of moderate size.
fn arguments() -> Vec<(f32, f32)> {
    let special = || SPECIAL.into_iter().flat_map(|x| [x, -x]);
    let dice = &mut Dice::new(0);
    let mut sample = || match dice.pick(&[0.0, 1.0, 2.0, 10.0, 100.0, 2e5]) {
        0.0 => dice.value(Type::F32).float() as f32,
        size => size * (dice.bits() as i32 as f32 / 2f32.powi(31)),
    };
    let random = (0..3000).map(|_| (sample(), sample()));
    special().flat_map(|x| special().map(move |y| (x, y))).chain(random).collect()
}

/// The error in units of the last place. It is infinite if a zero, infinity or NaN is wrong.
fn error(function: Math, (x, y): (f32, f32), actual: f32) -> f64 {
    let exact = meaning::apply(&Op::Math(function), Type::F64, &[single(x), single(y)]).float();
    let nearest = (exact as f32).abs();
    // Like Halide's, these two give zero for what is too small to be normal.
    let is_flushed = matches!(function, Math::Exp | Math::Pow) && nearest < f32::MIN_POSITIVE;
    if single(actual).agrees_with(single(exact as f32)) || is_flushed && actual == 0.0 {
        0.0
    } else if exact == 0.0 || !nearest.is_finite() || actual.is_nan() {
        f64::INFINITY
    } else {
        // Infinity is one place past the largest float.
        let actual = f64::from(actual).clamp(-2f64.powi(128), 2f64.powi(128));
        (actual - exact).abs() / f64::from(nearest - nearest.next_down())
    }
}

fn check(function: Math, arguments: &[(f32, f32)], tolerance: impl Fn(f32) -> f64) {
    for target in [PLAIN, MODERN] {
        let f = expanded(function, target);
        for &(x, y) in arguments {
            let actual = f(x, y);
            let error = error(function, (x, y), actual);
            assert!(
                error <= tolerance(y),
                "{function:?}({x:e}, {y:e}) is {actual:e} on {target}, off by {error} ulp"
            );
        }
    }
}

#[test]
fn functions_are_within_a_few_units_of_the_last_place() {
    use Math::*;
    let arguments = arguments();
    for function in [Sin, Cos, Exp, Log, Tanh, Acos, Atan, FastInverse, FastInverseSqrt] {
        check(function, &arguments, |_| 2.5);
    }
    for function in [Tan, Asin, Atan2, Sinh, Cosh, Asinh, Acosh, Atanh] {
        check(function, &arguments, |_| 4.0);
    }
}

/// Here nearly all the bits of the argument cancel.
#[test]
fn angles_beside_quarter_turns_keep_their_precision() {
    let turns = (1..400).chain((1..400).map(|n| n * 211));
    let angles: Vec<_> = turns.map(|n| (n as f32 * FRAC_PI_2, 0.0)).collect();
    for function in [Math::Sin, Math::Cos, Math::Tan] {
        check(function, &angles, |_| 4.0);
    }
}

#[test]
fn powers_lose_precision_only_with_the_exponent() {
    let is_ordinary = |&(x, y): &(f32, f32)| x != 0.0 && x.is_finite() && !y.is_nan();
    let arguments: Vec<_> = arguments().into_iter().filter(is_ordinary).collect();
    let f = expanded(Math::Pow, MODERN);
    for &(x, y) in &arguments {
        let error = error(Math::Pow, (x, y), f(x, y));
        assert!(
            error <= (2.5 + f64::from(y.abs())).min(200.0),
            "{x:e}^{y:e} is off by {error} ulp"
        );
    }
    // Without fused multiply-adds, a large logarithm costs precision too.
    check(Math::Pow, &arguments, |_| 200.0);
}

#[test]
fn special_powers_are_halides() {
    let (infinity, nan) = (f32::INFINITY, f32::NAN);
    let cases = [
        (0.0, -1.0, 0.0),
        (0.0, 0.0, 1.0),
        (nan, 0.0, 1.0),
        (-2.0, 3.0, -8.0),
        (-2.0, 2.0, 4.0),
        (-2.0, 0.5, nan),
    ];
    let beyond =
        [(infinity, 0.5, infinity), (infinity, -1.0, 0.0), (nan, 2.0, nan), (2.0, nan, nan)];
    for target in [PLAIN, MODERN] {
        let f = expanded(Math::Pow, target);
        for (x, y, expected) in cases.into_iter().chain(beyond) {
            assert!(single(f(x, y)).agrees_with(single(expected)), "{x}^{y} is {}", f(x, y));
        }
    }
}

fn halide_polynomial(r: f32, coefficients: &[f32]) -> f32 {
    let step = |(a, b): (f32, f32), pair: &[f32]| (a * (r * r) + pair[0], b * (r * r) + pair[1]);
    let (a, b) = coefficients.chunks(2).fold((0.0, 0.0), step);
    a * r + b
}

fn halide_exp(x: f32) -> f32 {
    let k = (x * LOG2_E).floor();
    let r = (x - k * 0.69314575) - k * 1.4286068e-6;
    let q = [0.00031965933, 0.0011915683, 0.008489886, 0.04160188, 0.16667984, 0.499999, 1.0, 1.0];
    match k {
        128.0.. => f32::INFINITY,
        ..-126.0 => 0.0,
        _ => halide_polynomial(r, &q) * 2f32.powi(k as i32),
    }
}

fn halide_log(x: f32) -> f32 {
    let m = f32::from_bits(x.to_bits() & 0x7f_ffff | 1f32.to_bits());
    let e = (x.to_bits() >> 23) as f32 - 127.0;
    let (m, e) = if m < 1.5 { (m, e) } else { (m / 2.0, e + 1.0) };
    let q = [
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
    match x {
        0.0 => f32::NEG_INFINITY,
        ..0.0 => f32::NAN,
        _ => halide_polynomial(m - 1.0, &q) + e * LN_2,
    }
}

#[test]
fn strict_functions_have_halides_bits() {
    let target = format!("{MODERN}-strict_float");
    let [exp, log, pow] = [Math::Exp, Math::Log, Math::Pow].map(|f| expanded(f, &target));
    for (x, y) in arguments().into_iter().filter(|(x, y)| !x.is_nan() && y.is_finite()) {
        assert_eq!(exp(x, 0.0), halide_exp(x), "exp({x:e})");
        assert!(single(log(x, 0.0)).agrees_with(single(halide_log(x))), "log({x:e})");
        if x > 0.0 {
            assert_eq!(pow(x, y), halide_exp(halide_log(x) * y), "pow({x:e}, {y:e})");
        }
    }
}
