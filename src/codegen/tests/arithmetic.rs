//! Each prim, against Rust's arithmetic.

use super::*;
use crate::ir::Math;

const INTEGERS: [Type; 8] =
    [Type::I8, Type::U8, Type::I16, Type::U16, Type::I32, Type::U32, Type::I64, Type::U64];

fn integer(prim: Prim, ty: Type, a: i128, b: i128) -> i128 {
    let (range, bits) = (ty.range(), u32::from(ty.bits));
    let unsigned = a as u128 & ((1 << bits) - 1);
    match prim {
        Prim::Add => a + b,
        Prim::Sub => a - b,
        Prim::Mul => a.wrapping_mul(b),
        Prim::Quot => a / b,
        Prim::Rem => a % b,
        Prim::Min => a.min(b),
        Prim::Max => a.max(b),
        Prim::Eq => (a == b).into(),
        Prim::Lt => (a < b).into(),
        Prim::Le => (a <= b).into(),
        Prim::And => a & b,
        Prim::Or => a | b,
        Prim::Xor => a ^ b,
        Prim::Shl => a << b,
        Prim::Shr => a >> b,
        Prim::SaturatingAdd => (a + b).clamp(range.min, range.max),
        Prim::SaturatingSub => (a - b).clamp(range.min, range.max),
        Prim::Not => !a,
        Prim::Neg => -a,
        Prim::Abs => a.abs(),
        Prim::Popcount => unsigned.count_ones().into(),
        Prim::LeadingZeros => (unsigned.leading_zeros() - (128 - bits)).into(),
        Prim::TrailingZeros => unsigned.trailing_zeros().min(bits).into(),
        _ => unreachable!(),
    }
}

#[test]
fn integer_prims() {
    use Prim::*;
    let mut kernel = Kernel::default();
    // Eleven lanes are a part of eight and one of three; nine end in a scalar.
    for (ty, lanes) in INTEGERS.into_iter().zip([11, 9, 9, 11, 11, 9, 1, 3]) {
        let (a, b) = (samples(ty, lanes, 1), samples(ty, lanes, 2));
        let small: Vec<_> = b.iter().map(|b| 1 + b.rem_euclid(i128::from(ty.bits) - 1)).collect();
        let [x, y, n] = [&a, &b, &small].map(|lanes| kernel.input(ty, lanes));
        let mut check = |prims: &[Prim], operands: &[Value], b: &[i128]| {
            for &prim in prims {
                let result = if matches!(prim, Eq | Lt | Le) { Type::BOOL } else { ty };
                let value = kernel.sketch.compute(prim, result.with_lanes(lanes), operands);
                let expected = a.iter().zip(b).map(|(&a, &b)| integer(prim, ty, a, b));
                kernel.expect(&format!("{prim:?} of {ty}"), value, expected);
            }
        };
        check(&[Add, Sub, Mul, Min, Max, Eq, Lt, Le, And, Or, Xor], &[x, y], &b);
        check(&[SaturatingAdd, SaturatingSub], &[x, y], &b);
        check(&[Quot, Rem, Shl, Shr], &[x, n], &small);
        check(&[Not, Neg, Popcount, LeadingZeros, TrailingZeros], &[x], &b);
        check(if ty.is_signed() { &[Abs] } else { &[] }, &[x], &b);
    }
    kernel.check();
}

fn bits(lanes: impl IntoIterator<Item = f32>) -> Vec<i128> {
    lanes.into_iter().map(|lane| lane.to_bits().into()).collect()
}

#[test]
fn float_prims() {
    let a = [0.5, 1.5, 2.5, -0.0, 0.0, f32::NAN, 7.25, f32::INFINITY, 1.0000001];
    let b = [3.0, -2.0, 2.5, 1.0, -1.0, 1.0, f32::NAN, 1.0, 1.0000001];
    let mut kernel = Kernel::default();
    let [x, y] = [a, b].map(|lanes| kernel.input(Type::F32, &bits(lanes)));
    let ty = Type::F32.with_lanes(a.len());
    let mut check = |prim, operands: &[Value], expected: fn(f32, f32) -> f32| {
        let value = kernel.sketch.compute(prim, ty, operands);
        let expected = bits(a.into_iter().zip(b).map(|(a, b)| expected(a, b)));
        kernel.expect(&format!("{prim:?}"), value, expected);
    };
    check(Prim::Add, &[x, y], |a, b| a + b);
    check(Prim::Sub, &[x, y], |a, b| a - b);
    check(Prim::Mul, &[x, y], |a, b| a * b);
    check(Prim::Quot, &[x, y], |a, b| a / b);
    check(Prim::Min, &[x, y], |a, b| if a < b { a } else { b });
    check(Prim::Max, &[x, y], |a, b| if a > b { a } else { b });
    check(Prim::Fma, &[x, y, x], |a, b| a.mul_add(b, a));
    check(Prim::Abs, &[y], |_, b| b.abs());
    check(Prim::Neg, &[x], |a, _| -a);
    check(Prim::Sqrt, &[x], |a, _| a.sqrt());
    check(Prim::Floor, &[x], |a, _| a.floor());
    check(Prim::Ceil, &[x], |a, _| a.ceil());
    check(Prim::Trunc, &[x], |a, _| a.trunc());
    check(Prim::Round, &[x], |a, _| a.round_ties_even());
    type Holds = fn(&f32, &f32) -> bool;
    let comparisons: [(Prim, Holds); 3] =
        [(Prim::Eq, f32::eq), (Prim::Lt, f32::lt), (Prim::Le, f32::le)];
    for (prim, holds) in comparisons {
        let value = kernel.sketch.compute(prim, Type::BOOL.with_lanes(a.len()), &[x, y]);
        kernel.expect(
            &format!("{prim:?}"),
            value,
            a.iter().zip(&b).map(|(a, b)| holds(a, b).into()),
        );
    }
    kernel.check();
}

#[test]
fn bool_prims() {
    let mut kernel = Kernel::default();
    for case in 0..8 {
        let [a, b, c] = [0, 1, 2].map(|bit| case >> bit & 1);
        let [x, y, z] = [a, b, c].map(|lane| kernel.input(Type::BOOL, &[lane]));
        for prim in [Prim::Eq, Prim::Lt, Prim::Le, Prim::Min, Prim::Max, Prim::Xor] {
            let value = kernel.sketch.apply(prim, x, y);
            kernel.expect(&format!("{prim:?}"), value, [integer(prim, Type::BOOL, a, b)]);
        }
        let chosen = kernel.sketch.compute(Prim::Select, Type::BOOL, &[z, x, y]);
        kernel.expect("select", chosen, [if c == 1 { a } else { b }]);
    }
    kernel.check();
}

#[test]
fn casts() {
    let mut kernel = Kernel::default();
    for from in INTEGERS.into_iter().chain([Type::BOOL]) {
        let lanes = samples(from, 9, 3);
        let value = kernel.input(from, &lanes);
        for to in [Type::U8, Type::I16, Type::U32, Type::I64] {
            let cast = kernel.sketch.cast(value, to);
            kernel.expect(&format!("cast of {from}"), cast, lanes.clone());
        }
        let float = kernel.sketch.cast(value, Type::F32);
        kernel.expect(
            &format!("cast of {from}"),
            float,
            bits(lanes.iter().map(|&lane| lane as f32)),
        );

        let exact: Vec<_> = lanes.iter().map(|lane| lane >> from.bits.saturating_sub(20)).collect();
        let beyond = exact.iter().map(|&lane| lane as f32 + 0.5f32.copysign(lane as f32));
        let floats = kernel.input(Type::F32, &bits(beyond));
        for floats in [floats, kernel.sketch.cast(floats, Type::F64)] {
            let truncated = kernel.sketch.cast(floats, from);
            kernel.expect("cast of a float", truncated, exact.clone());
        }
    }
    kernel.check();
}

#[test]
fn halves_convert_in_hardware() {
    let mut kernel = Kernel::default();
    for count in [1, 3, 24] {
        let floats: Vec<_> = (0..count).map(|lane| 0.1 + lane as f32).collect();
        let halves: Vec<_> = floats.iter().map(|&float| half::f16::from_f32(float)).collect();
        let half_bits: Vec<_> = halves.iter().map(|half| half.to_bits().into()).collect();
        let (wide, narrow) =
            (kernel.input(Type::F32, &bits(floats)), kernel.input(Type::U16, &half_bits));
        let rounded = kernel.sketch.cast(wide, Type::F16);
        let rounded =
            kernel.sketch.compute(Prim::Reinterpret, Type::U16.with_lanes(count), &[rounded]);
        kernel.expect("rounding", rounded, half_bits);
        let narrow =
            kernel.sketch.compute(Prim::Reinterpret, Type::F16.with_lanes(count), &[narrow]);
        let widened = kernel.sketch.cast(narrow, Type::F32);
        kernel.expect("widening", widened, bits(halves.iter().map(|half| half.to_f32())));
    }
    kernel.check_where(|target| target.features.f16c || target.is_arm());
}

#[test]
fn what_llvm_would_poison_is_one_definite_value() {
    let mut kernel = Kernel::default();
    for lanes in [1, 8] {
        let (ints, sketch) = (Type::I32.with_lanes(lanes), &mut kernel.sketch);
        let nan = sketch.int(Type::F32.with_lanes(lanes), f32::NAN.to_bits().into());
        let one = sketch.int(ints, 1);
        for wild in [sketch.cast(nan, Type::I32), sketch.apply_int(Prim::Shl, one, 77)] {
            // An index that is clamped like this must be in range.
            let raised = kernel.sketch.apply_int(Prim::Max, wild, 5);
            let clamped = kernel.sketch.apply_int(Prim::Min, raised, 5);
            kernel.expect("a clamp", clamped, vec![5; lanes]);
        }
    }
    kernel.check();
}

#[test]
fn selects_and_handles() {
    let mut kernel = Kernel::default();
    let (a, b) = (samples(Type::I16, 48, 4), samples(Type::I16, 48, 5));
    let [x, y] = [&a, &b].map(|lanes| kernel.input(Type::I16, lanes));
    for count in [48, 1] {
        let choices = samples(Type::BOOL, count, 6);
        let condition = kernel.input(Type::BOOL, &choices);
        let chosen =
            kernel.sketch.compute(Prim::Select, Type::I16.with_lanes(48), &[condition, x, y]);
        let expected = (0..48).map(|at| if choices[at % count] == 1 { a[at] } else { b[at] });
        kernel.expect("select", chosen, expected);
    }
    let (handle, null) =
        (kernel.input(Type::HANDLE, &[0x1234]), kernel.sketch.int(Type::HANDLE, 0));
    let is_null = kernel.sketch.compute(Prim::Eq, Type::BOOL, &[handle, null]);
    kernel.expect("comparing handles", is_null, [0]);
    let back = kernel.sketch.int(Type::I64, -2);
    let moved = kernel.sketch.offset(handle, back, 8);
    let moved = kernel.sketch.compute(Prim::Reinterpret, Type::U64, &[moved]);
    kernel.expect("an offset", moved, [0x1224]);
    kernel.check();
}

#[test]
fn math_calls_the_c_library() {
    let mut kernel = Kernel::default();
    let [x, y] = [0.75, 2.5].map(|lane| kernel.input(Type::F32, &bits([lane])));
    let wide = kernel.sketch.cast(x, Type::F64);
    let mut math = |function, ty, operands: &[Value]| {
        kernel.sketch.define(ty, |result| Inst::Math {
            result,
            function,
            operands: operands.into(),
        })
    };
    let (angle, sine) =
        (math(Math::Atan2, Type::F32, &[x, y]), math(Math::Sin, Type::F64, &[wide]));
    kernel.expect("atan2", angle, bits([0.75f32.atan2(2.5)]));
    kernel.expect("sin", sine, [0.75f64.sin().to_bits().into()]);
    kernel.check();
}
