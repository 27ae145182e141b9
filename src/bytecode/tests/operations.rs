//! Operations give what the specification says, at each width and with each instruction set.

use super::{Sketch, vector};
use crate::Host;
use crate::bytecode::opcodes::Element::{self, F32, F64, I8, I16, I32, I64};
use crate::bytecode::opcodes::Opcode::{self, *};

/// One for each width of strip, and some that leave a strip part full.
const WIDTHS: [usize; 7] = [1, 3, 8, 16, 24, 64, 150];

/// Repeats the lanes that are given to fill each width.
#[track_caller]
fn check(opcode: Opcode, numbers: &[i64], inputs: &[(Element, &[i64])], result: (Element, &[i64])) {
    let (mut sketch, mut expected) = (Sketch::new(), Vec::new());
    for width in WIDTHS {
        let fill = |lanes: &[i64]| Vec::from_iter(lanes.iter().copied().cycle().take(width));
        let inputs =
            Vec::from_iter(inputs.iter().map(|(ty, lanes)| sketch.constant(*ty, &fill(lanes))));
        let value = sketch.emit(opcode, vector(result.0, width), &inputs, numbers);
        sketch.store(value, sketch.output, expected.len() as i64);
        expected.extend(bytes(result.0, fill(result.1)));
    }
    let output = sketch.run(&Host::new(), &[], expected.len()).unwrap();
    assert_eq!(output, expected, "{} {numbers:?} giving {:?}", opcode.name(), result.0);
}

fn bytes(element: Element, lanes: Vec<i64>) -> impl Iterator<Item = u8> {
    lanes.into_iter().flat_map(move |lane| lane.to_le_bytes().into_iter().take(element.bytes()))
}

fn floats<const N: usize>(element: Element, values: [f64; N]) -> [i64; N] {
    values.map(|it| if element == F32 { (it as f32).to_bits().into() } else { it.to_bits() as i64 })
}

#[test]
fn integer_arithmetic_never_traps() {
    for ty in [I8, I16, I32, I64] {
        let bits = 8 * ty.bytes() as i64;
        let (min, max) = (-1 << (bits - 1), !(-1 << (bits - 1)));
        let (a, b) = ([-7, min, max, 5], [2, -1, 1, 0]);
        let binary = [
            (Add, [-5, max, min, 5]),
            (Sub, [-9, min + 1, max - 1, 5]),
            (Mul, [-14, min, max, 0]),
            (Div, [-3, min, max, 0]),
            (Rem, [-1, 0, 0, 0]),
            (DivUnsigned, [max - 3, 0, max, 0]),
            (RemUnsigned, [1, min, 0, 0]),
            (Min, [-7, min, 1, 0]),
            (Max, [2, -1, max, 5]),
            (MinUnsigned, [2, min, 1, 0]),
            (MaxUnsigned, [-7, -1, max, 5]),
            (AddSat, [-5, min, max, 5]),
            (SubSat, [-9, min + 1, max - 1, 5]),
            (AddSatUnsigned, [-5, -1, min, 5]),
            (SubSatUnsigned, [-9, 0, max - 1, 5]),
            (And, [0, min, 1, 0]),
            (Or, [-5, -1, max, 5]),
            (Xor, [-5, max, max - 1, 5]),
            (Shl, [-28, 0, -2, 5]),
            (Shr, [-2, -1, max >> 1, 5]),
            (ShrUnsigned, [(max >> 1) - 1, 1, max >> 1, 5]),
        ];
        for (opcode, result) in binary {
            check(opcode, &[], &[(ty, &a), (ty, &b)], (ty, &result));
        }
        let unary = [
            (Neg, None, [7, min, -max, -5]),
            (Abs, None, [7, min, max, 5]),
            (ShlBy, Some(bits + 1), [-14, 0, -2, 10]),
            (ShrBy, Some(1), [-4, min >> 1, max >> 1, 2]),
            (ShrByUnsigned, Some(bits - 1), [1, 1, 0, 0]),
            (Popcount, None, [bits - 2, 1, bits - 1, 2]),
            (LeadingZeros, None, [0, 0, 1, bits - 3]),
            (TrailingZeros, None, [0, bits - 1, 0, 0]),
        ];
        for (opcode, count, result) in unary {
            check(opcode, count.as_slice(), &[(ty, &a)], (ty, &result));
        }
        check(MulAdd, &[], &[(ty, &a), (ty, &b), (ty, &b)], (ty, &[-12, max, min, 0]));
        check(Select, &[], &[(I8, &[1, 0, 2, 0]), (ty, &a), (ty, &b)], (ty, &[-7, -1, max, 0]));
    }
}

#[test]
fn wide_products() {
    let factors = [(I16, &[-2, 300][..]), (I16, &[3, 1000])];
    check(MulHigh, &[], &factors, (I16, &[-1, 4]));
    check(MulHighUnsigned, &[], &factors, (I16, &[2, 4]));
    for (opcode, sum) in [(Dot, 12), (DotUnsigned, 255 * 2 + 2 * 253 + 20), (DotMixed, 524)] {
        let (mut sketch, mut bytes) = (Sketch::new(), 0);
        for width in WIDTHS {
            let inputs =
                [[-1, 2, 0, 4], [2, -3, 9, 5]].map(|it| sketch.constant(I8, &it.repeat(width)));
            let value = sketch.emit(opcode, vector(I32, width), &inputs, &[]);
            sketch.store(value, sketch.output, bytes as i64);
            bytes += 4 * width;
        }
        assert_eq!(
            sketch.run(&Host::new(), &[], bytes).unwrap(),
            i32::to_le_bytes(sum).repeat(bytes / 4)
        );
    }
}

#[test]
fn every_predicate() {
    let holds = |truths: &str| Vec::from_iter(truths.bytes().map(|it| i64::from(it == b'1')));
    let truths = "010 101 100 110 001 011 001 011 100 110".split(' ');
    for (predicate, truths) in (0..).zip(truths) {
        let inputs = [(I16, &[-1, 4, 1][..]), (I16, &[1, 4, -1])];
        check(CompareInts, &[predicate], &inputs, (I8, &holds(truths)));
    }
    let truths = "0000 0100 0010 0110 1000 1100 1010 1110 0101 0011 0111 1001 1101 1011 0001 1111";
    for (predicate, truths) in (0..).zip(truths.split(' ')) {
        let (a, b) = (floats(F32, [1., 2., 3., f64::NAN]), floats(F32, [2.]));
        check(CompareFloats, &[predicate], &[(F32, &a), (F32, &b)], (I8, &holds(truths)));
    }
}

#[test]
fn floats_round_as_stated() {
    for ty in [F32, F64] {
        let a = floats(ty, [2.5, -1.5, 0.25]);
        let unary = [
            (Floor, [2., -2., 0.]),
            (Ceil, [3., -1., 1.]),
            (Trunc, [2., -1., 0.]),
            (Round, [2., -2., 0.]),
        ];
        for (opcode, result) in unary {
            check(opcode, &[], &[(ty, &a)], (ty, &floats(ty, result)));
        }
        let (nan, one) = (floats(ty, [f64::NAN]), floats(ty, [1.]));
        for opcode in [Min, Max] {
            check(opcode, &[], &[(ty, &nan), (ty, &one)], (ty, &one));
        }
    }
    let small = 2f64.powi(-13);
    let inputs = [1. + small, 1. - small, -1.].map(|value| floats(F32, [value]));
    let inputs = inputs.each_ref().map(|lanes| (F32, &lanes[..]));
    check(MulAdd, &[], &inputs, (F32, &floats(F32, [0.])));
    check(Fma, &[], &inputs, (F32, &floats(F32, [-small * small])));
}

#[test]
fn conversions_to_integers_saturate() {
    for from in [F32, F64] {
        let values = floats(from, [-1e30, -3.9, 100.9, 1e30, f64::NAN]);
        for to in [I8, I16, I32, I64] {
            let min = -1 << (8 * to.bytes() - 1);
            check(ToSigned, &[], &[(from, &values)], (to, &[min, -3, 100, !min, 0]));
            check(ToUnsigned, &[], &[(from, &values)], (to, &[0, 0, 100, -1, 0]));
            check(FromSigned, &[], &[(to, &[-2, 9])], (from, &floats(from, [-2., 9.])));
            check(FromUnsigned, &[], &[(to, &[min])], (from, &floats(from, [-(min as f64)])));
        }
    }
    check(ResizeSigned, &[], &[(I8, &[-2, 3])], (I64, &[-2, 3]));
    check(ResizeUnsigned, &[], &[(I16, &[-2, 3])], (I32, &[65534, 3]));
    check(ResizeSigned, &[], &[(I32, &[0x1234])], (I8, &[0x34]));
}

#[test]
fn shuffles_pick_any_lanes_from_sources_of_any_widths() {
    let mut random = fastrand::Rng::with_seed(1);
    for ty in [I8, I16, I32, I64] {
        let (mut sketch, mut expected) = (Sketch::new(), Vec::new());
        let lanes = WIDTHS.map(|width| Vec::from_iter((0..width).map(|_| random.i64(..))));
        let (sources, lanes) = (lanes.each_ref().map(|it| sketch.constant(ty, it)), lanes.concat());
        for width in WIDTHS {
            let picks = Vec::from_iter((0..width).map(|_| random.i64(0..lanes.len() as i64)));
            let value = sketch.emit(Shuffle, vector(ty, width), &sources, &picks);
            sketch.store(value, sketch.output, expected.len() as i64);
            expected.extend(bytes(ty, picks.iter().map(|&pick| lanes[pick as usize]).collect()));
        }
        assert_eq!(sketch.run(&Host::new(), &[], expected.len()).unwrap(), expected);
    }
}
