//! Single stages on long rows, of the kinds that get special vector code: sums over boxes, strided
//! reads, table lookups and saturation.

use super::values::convert;
use crate::support::{Builder, Dice, Func, Term};
use hlpipe::Type;
use hlpipe::ir::{Intrinsic, Op, Tail};
use std::ops::Range;

/// A scheduled Func, and a region of it.
pub fn define<'a>(builder: &'a Builder, dice: &mut Dice) -> (Func<'a>, Vec<Range<i32>>) {
    let at = builder.vars(["x", "y"]);
    let value = match dice.chance(60) {
        true => narrowed(box_sum(builder, at, &mut dice.fork()), &mut dice.fork()),
        false => lookup(builder, at, &mut dice.fork()),
    };
    let out = builder.func("out", &at, &[value]);
    let tail = dice.pick(&[Tail::ShiftInwards, Tail::ShiftInwards, Tail::GuardWithIf]);
    out.split("x", "xo", "xi", dice.pick(&[8, 16, 16, 32, 32, 64, 96]), tail);
    if dice.chance(15) {
        out.split("xi", "xio", "xii", 4, Tail::RoundUp).vectorize("xii").unroll("xio");
    } else if dice.chance(90) {
        out.vectorize("xi");
    }
    let rows = dice.maybe(10).map_or(2, |mut dice| {
        out.split("y", "yo", "yi", dice.int(16..=20), Tail::ShiftInwards).parallel("yo");
        dice.int(1..=70)
    });
    let (min, columns) = (dice.int(-9..=9), dice.int(1..=if rows > 2 { 70 } else { 400 }));
    (out, vec![min..min + columns, -1..rows - 1])
}

/// Every sum is exact, in floats too.
fn box_sum<'a>(builder: &'a Builder, [x, y]: [Term<'a>; 2], dice: &mut Dice) -> Term<'a> {
    let (stored, ty) = dice.pick(&[
        (Type::U8, Type::U16),
        (Type::U8, Type::I16),
        (Type::U8, Type::I32),
        (Type::U8, Type::F32),
        (Type::I8, Type::I16),
        (Type::I16, Type::U32),
        (Type::U16, Type::U16),
        (Type::U32, Type::U64),
    ]);
    let inputs = ["a", "b"].map(|name| builder.input(name, stored, 2));
    let (stride, is_clamped) = (dice.pick(&[1, 1, 1, 2, 2, 3, 4]), dice.chance(15));
    let (width, height, kind) = (dice.int(2..=5), dice.int(1..=3), dice.int(0..=3));
    let mut term = |(i, j): (i32, i32)| {
        let column = x * stride + (i - 1);
        let column = if is_clamped { column.likely().clamp(3, 290) } else { column };
        let [a, b] = inputs.each_ref().map(|input| input.at(&[column, y + j]).cast(ty));
        match kind {
            0 => a,
            1 => a * (j + 2),
            2 => a * dice.int(-66..=66),
            _ => a * b,
        }
    };
    let taps = (0..height).flat_map(|j| (0..width).map(move |i| (i, j)));
    taps.map(&mut term).fold(builder.i32(5).cast(ty), |sum, term| sum + term)
}

fn narrowed<'a>(value: Term<'a>, dice: &mut Dice) -> Term<'a> {
    let ty = dice.pick(&[Type::U8, Type::U8, Type::I8, Type::U16, Type::I16]);
    match dice.int(0..=3) {
        0 => value,
        1 => convert(value, ty),
        _ if value.ty().is_float() => (value / 64.0).clamp(0.0, 127.0).cast(ty),
        _ => (value >> dice.int(0..=7)).apply(Op::Intrinsic(Intrinsic::SaturatingCast), ty),
    }
}

fn lookup<'a>(builder: &'a Builder, [x, y]: [Term<'a>; 2], dice: &mut Dice) -> Term<'a> {
    let ty = dice.pick(&[Type::U8, Type::U8, Type::I16, Type::U32, Type::F32, Type::F64]);
    let (first, entries) = (dice.int(-3..=3), dice.pick(&[3, 8, 16, 17, 64, 100, 256, 300, 1024]));
    let data = builder.input("a", Type::U16, 2).at(&[x, y]);
    let place = match dice.int(0..=4) {
        0 => data.cast(Type::U8).cast(Type::I32),
        1 => x / dice.pick(&[4, 5, 8]),
        2 => x / 8 + (data % 5).cast(Type::I32),
        _ => ((data % (entries + 8)).cast(Type::I32) - 4).clamp(first, first + entries - 1),
    };
    let table = builder.input("table", ty, 2);
    let row = if dice.chance(50) { y } else { y.like(0) };
    match dice.maybe(50) {
        None => table.at(&[place, row]),
        Some(_) => {
            let copy = builder.func("copy", &[x, y], &[table.at(&[x, y])]);
            copy.compute_root().at(&[place, row])
        }
    }
}
