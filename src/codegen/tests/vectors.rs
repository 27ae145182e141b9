//! Moving, reducing and masking lanes, at awkward widths.

use super::*;

#[test]
fn shuffles_pick_any_lanes() {
    let mut kernel = Kernel::default();
    for (seed, ty) in (0..).zip([Type::U8, Type::I16, Type::U32, Type::U64, Type::BOOL]) {
        let inputs = [1, 48, 3, 1, 9].map(|lanes| samples(ty, lanes, seed + lanes as u64));
        let sources = inputs.each_ref().map(|lanes| kernel.input(ty, lanes));
        let all = inputs.concat();
        let random =
            |count| samples(Type::U16, count, seed).into_iter().map(|n| n as usize % all.len());
        let picks: [Vec<usize>; 9] = [
            vec![0; 40],
            vec![7; 5],
            vec![50],
            (0..all.len()).collect(),
            (0..16).map(|lane| 1 + 3 * lane).collect(),
            (0..48).map(|lane| 1 + lane % 3 * 16 + lane / 3).collect(),
            (0..16).map(|lane| lane / 8 * 52).collect(),
            random(7).collect(),
            random(39).collect(),
        ];
        for lanes in picks {
            let picked = kernel.sketch.shuffle(&sources, lanes.iter().copied());
            kernel.expect(&format!("{lanes:?}"), picked, lanes.iter().map(|&lane| all[lane]));
        }
    }
    kernel.check();
}

#[test]
fn interleaves_and_transposes() {
    let mut kernel = Kernel::default();
    for ty in [Type::U8, Type::U16, Type::U32, Type::U64] {
        let register = 32 / ty.bytes();
        for ways in [2, 3, 4, 8] {
            let lanes = samples(ty, ways * register, 18);
            let source = kernel.input(ty, &lanes);
            for (rows, columns) in [(ways, register), (register, ways)] {
                let picks = (0..lanes.len()).map(|lane| lane % rows * columns + lane / rows);
                let moved = kernel.sketch.shuffle(&[source], picks.clone());
                kernel.expect(&format!("{rows} by {columns}"), moved, picks.map(|at| lanes[at]));
            }
        }
    }
    kernel.check();
}

#[test]
fn reinterpreting_keeps_the_bytes() {
    let mut kernel = Kernel::default();
    for bytes in [8, 24, 72] {
        let types = [Type::U8, Type::U16, Type::U64].map(|ty| ty.with_lanes(bytes / ty.bytes()));
        for from in types {
            let lanes = samples(from.element(), from.lanes(), 7);
            let value = kernel.input(from, &lanes);
            for ty in types {
                let same = kernel.sketch.compute(Prim::Reinterpret, ty, &[value]);
                let expected = Array { ty, ..Array::new(from, &lanes) }.lanes();
                kernel.expect(&format!("reinterpreting {from}"), same, expected);
            }
        }
    }
    kernel.check();
}

#[test]
fn constants_may_differ_by_lane() {
    let mut kernel = Kernel::default();
    let bits = (0..43).collect();
    let ramp =
        kernel.sketch.define(Type::I16.with_lanes(43), |result| Inst::Constant { result, bits });
    kernel.expect("a ramp", ramp, 0..43);
    kernel.check();
}

#[test]
fn reductions_combine_adjacent_lanes() {
    type Combine = fn(i128, i128) -> i128;
    let cases: [(Prim, Type, Combine); 5] = [
        (Prim::Add, Type::I32, |a, b| a + b),
        (Prim::Min, Type::U8, i128::min),
        (Prim::Max, Type::I16, i128::max),
        (Prim::And, Type::BOOL, |a, b| a & b),
        (Prim::Or, Type::BOOL, |a, b| a | b),
    ];
    let mut kernel = Kernel::default();
    for (prim, ty, combine) in cases {
        for (from, to) in [(32, 1), (43, 1), (3, 1), (24, 8), (48, 12), (30, 3)] {
            let mut inputs = vec![samples(ty, from, 8)];
            inputs.extend([0, 1].map(|same| vec![same; from]).into_iter().filter(|_| ty.is_bool()));
            for lanes in inputs {
                let source = kernel.input(ty, &lanes);
                let reduced = kernel.sketch.reduce(prim, source, to);
                let runs = lanes.chunks(from / to).map(|run| run.iter().copied().reduce(combine));
                kernel.expect(&format!("{prim:?} of {from}"), reduced, runs.flatten());
            }
        }
    }
    kernel.check();
}

#[test]
fn dot_products_are_exact() {
    let (u8, i8, u16, i16, i32) = (Type::U8, Type::I8, Type::U16, Type::I16, Type::I32);
    // The factors, the type that they are multiplied in, and that of the sum.
    let types = [
        [u8, i8, i32, i32],
        [i8, u8, i16, i32],
        [u8, u8, u16, Type::U32],
        [u8, u8, i16, i32],
        [i8, i8, i16, Type::I64],
        [u8, i8, i16, i16],
        [i16, i16, i32, i32],
        [i16, i16, i32, Type::I64],
        [u16, i16, i32, i32],
    ];
    let mut kernel = Kernel::default();
    for [left, right, product, sum] in types {
        for (from, to) in [(32, 8), (12, 6), (72, 3)] {
            // The first run is the one most likely to saturate.
            let mut a = samples(left, from, 9);
            let mut b = samples(right, from, 10);
            a[..4].fill(if left.is_signed() { left.range().min } else { left.range().max });
            b[..4].fill(if right.is_signed() { right.range().min } else { right.range().max });
            let (x, y) = (kernel.input(left, &a), kernel.input(right, &b));
            let before = samples(sum, to, 11);
            let (accumulator, sketch) = (kernel.input(sum, &before), &mut kernel.sketch);
            let (x, y) = (sketch.cast(x, product), sketch.cast(y, product));
            let products = sketch.apply(Prim::Mul, x, y);
            let products = sketch.cast(products, sum);
            let sums = sketch.reduce(Prim::Add, products, to);
            let after = sketch.apply(Prim::Add, accumulator, sums);
            let terms: Vec<_> = a.iter().zip(&b).map(|(a, b)| product.wrap(a * b)).collect();
            let runs = terms.chunks(from / to).zip(before);
            let expected = runs.map(|(run, before)| before + run.iter().sum::<i128>());
            kernel.expect(&format!("{left} by {right} in {product}"), after, expected);
        }
    }
    kernel.check();
}

#[test]
fn weighted_and_plain_sums_are_exact() {
    let mut kernel = Kernel::default();
    for (ty, sum) in [(Type::U8, Type::U16), (Type::U8, Type::I32), (Type::I8, Type::I32)] {
        let mut lanes = samples(ty, 48, 12);
        lanes[..8].fill(ty.range().max);
        let narrow = kernel.input(ty, &lanes);
        let wide = kernel.sketch.cast(narrow, sum);
        for (weight, run) in [(1, 2), (1, 4), (1, 16), (64, 2), (64, 4), (65, 2), (65, 4), (-64, 4)]
        {
            let sketch = &mut kernel.sketch;
            let terms = if weight == 1 { wide } else { sketch.apply_int(Prim::Mul, wide, weight) };
            let sums = sketch.reduce(Prim::Add, terms, 48 / run);
            let expected =
                lanes.chunks(run).map(|run| run.iter().sum::<i128>() * i128::from(weight));
            kernel.expect(&format!("runs of {run} {ty} by {weight}"), sums, expected);
        }
    }
    kernel.check();
}

#[test]
fn sums_of_distances_are_exact() {
    let mut kernel = Kernel::default();
    let (a, b) = (samples(Type::U8, 40, 19), samples(Type::U8, 40, 20));
    let [x, y] = [&a, &b].map(|lanes| kernel.input(Type::U8, lanes));
    let distances: Vec<_> = a.iter().zip(&b).map(|(a, b)| (a - b).abs()).collect();
    for run in [4, 8, 40] {
        let sums = kernel.sketch.distances(x, y, 40 / run);
        kernel.expect("distances", sums, distances.chunks(run).map(|run| run.iter().sum()));
    }
    kernel.check();
}

#[test]
fn masks_choose_what_is_touched() {
    let mut kernel = Kernel::default();
    for (ty, count) in [(Type::U8, 73), (Type::I16, 19), (Type::U32, 9), (Type::U64, 4)] {
        let (old, new) = (samples(ty, count, 13), samples(ty, count, 14));
        let (source, value) = (kernel.array(ty, &old), kernel.input(ty, &new));
        let middle = (0..count).map(|lane| (0 < lane && lane < count - 2).into()).collect();
        for on in [vec![1; count], vec![0; count], middle, samples(Type::BOOL, count, 15)] {
            let mask = Some(kernel.input(Type::BOOL, &on));
            let load = |result| Inst::Load { result, pointer: source, mask };
            let loaded = kernel.sketch.define(ty.with_lanes(count), load);
            kernel.expect("a masked load", loaded, (0..count).map(|lane| old[lane] * on[lane]));
            let merged = (0..count).map(|lane| if on[lane] == 1 { new[lane] } else { old[lane] });
            let pointer = kernel.output("a masked store", ty, &old, merged.collect());
            kernel.sketch.push(Inst::Store { pointer, value, mask });
        }
        // Any access at all to this address would fault.
        let pointer = kernel.input(Type::HANDLE, &[64]);
        let mask = Some(kernel.input(Type::BOOL, &vec![0; count]));
        let load = |result| Inst::Load { result, pointer, mask };
        let nothing = kernel.sketch.define(ty.with_lanes(count), load);
        kernel.expect("a load of nothing", nothing, vec![0; count]);
        kernel.sketch.push(Inst::Store { pointer, value, mask });
    }
    kernel.check();
}

#[test]
fn gathers_take_signed_offsets() {
    let mut kernel = Kernel::default();
    for (ty, count) in [(Type::U8, 33), (Type::U32, 19), (Type::I64, 2)] {
        let table = samples(ty, 256, 16);
        let (start, half) = (kernel.array(ty, &table), kernel.sketch.int(Type::I64, 128));
        let pointer = kernel.sketch.offset(start, half, ty.bytes());
        let indices = samples(Type::I8, count, 17);
        let offsets = kernel.input(Type::I32, &indices);
        let gather = |result| Inst::Gather { result, pointer, offsets, size: ty.bytes() as u8 };
        let found = kernel.sketch.define(ty.with_lanes(count), gather);
        kernel.expect("a gather", found, indices.iter().map(|index| table[(128 + index) as usize]));
    }
    kernel.check();
}

#[test]
fn atomics_combine_into_memory() {
    let mut kernel = Kernel::default();
    let [one, two, three] = [1f32, 2., 3.].map(|float| i128::from(float.to_bits()));
    for (prim, ty, [old, new, expected]) in [
        (Prim::Add, Type::U8, [250, 10, 4]),
        (Prim::Add, Type::F32, [one, two, three]),
        (Prim::Min, Type::I16, [1, -1, -1]),
        (Prim::Min, Type::U16, [1, 65535, 1]),
        (Prim::Max, Type::I32, [1, -1, 1]),
        (Prim::Max, Type::U64, [1, -1, -1]),
        (Prim::And, Type::U32, [6, 3, 2]),
        (Prim::Or, Type::U32, [6, 3, 7]),
        (Prim::Xor, Type::U32, [6, 3, 5]),
    ] {
        let pointer = kernel.output(&format!("{prim:?}"), ty, &[old], vec![expected]);
        let value = kernel.input(ty, &[new]);
        kernel.sketch.push(Inst::Prefetch { pointer });
        kernel.sketch.push(Inst::Atomic { prim, pointer, value });
    }
    kernel.check();
}
