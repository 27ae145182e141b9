//! The instructions that speed depends on are the ones selected.

use super::*;
use crate::codegen::assembly_text;

/// A loop that loads the inputs and stores what `body` makes of them. The body is also given a
/// handle, and whatever `before` made from that handle outside the loop.
fn looped<T>(
    inputs: &[Type],
    before: impl FnOnce(&mut Sketch, Value) -> T,
    body: impl FnOnce(&mut Sketch, &[Value], T) -> Vec<Value>,
) -> Program {
    let mut sketch = Sketch::default();
    let [memory, start, end] = [Type::HANDLE, Type::I64, Type::I64].map(|ty| sketch.parameter(ty));
    let invariant = before(&mut sketch, memory);
    sketch.repeat(start, end, |sketch, counter| {
        let place = |sketch: &mut Sketch| {
            let base = sketch.parameter(Type::HANDLE);
            sketch.offset(base, counter, 8)
        };
        let load = |&ty: &Type| {
            let pointer = place(sketch);
            sketch.load(pointer, ty)
        };
        let inputs: Vec<_> = inputs.iter().map(load).collect();
        for result in body(sketch, &inputs, invariant) {
            let pointer = place(sketch);
            sketch.store(pointer, result);
        }
    });
    sketch.program()
}

fn lanewise(inputs: &[Type], body: impl FnOnce(&mut Sketch, &[Value]) -> Value) -> Program {
    looped(inputs, |_, _| (), |sketch, inputs, ()| vec![body(sketch, inputs)])
}

/// For each target: an instruction that must be in the loop, and the most that it may have in all.
#[track_caller]
fn selects(program: &Program, expectations: &[(&str, &str, usize)]) {
    for &(name, mnemonic, most) in expectations {
        let text = assembly_text(program, &target(name)).unwrap();
        let lines = text.lines().skip_while(|line| !line.starts_with(".LBB0_"));
        let lines =
            lines.filter(|line| line.starts_with('\t') && !line[1..].starts_with(['.', '#', '/']));
        let mnemonics = lines.filter_map(|line| line.split_whitespace().next());
        let body: Vec<_> = mnemonics.take_while(|&word| !["jl", "b.lt"].contains(&word)).collect();
        assert!(body.contains(&mnemonic) && body.len() <= most, "{name}: {body:?}\n{text}");
    }
}

fn dot(left: Type, right: Type, run: usize) -> Program {
    let inputs = [left.with_lanes(16 * run), right.with_lanes(16 * run), Type::I32.with_lanes(16)];
    lanewise(&inputs, |sketch, inputs| {
        let [a, b] = [0, 1].map(|n| sketch.cast(inputs[n], Type::I32));
        let products = sketch.apply(Prim::Mul, a, b);
        let sums = sketch.reduce(Prim::Add, products, 16);
        sketch.apply(Prim::Add, inputs[2], sums)
    })
}

#[test]
fn dot_products() {
    selects(
        &dot(Type::U8, Type::I8, 4),
        &[
            (AVX2, "vpmaddwd", 28),
            (SKYLAKE, "vpmaddwd", 15),
            (SAPPHIRE, "vpdpbusd", 7),
            (NEON_DOT, "sdot", 48),
            (NEON, "addp", 69),
        ],
    );
    selects(&dot(Type::U8, Type::U8, 4), &[(SSE41, "pmaddwd", 63), (NEON_DOT, "udot", 20)]);
    selects(
        &dot(Type::I16, Type::I16, 2),
        &[(AVX2, "vpmaddwd", 11), (SAPPHIRE, "vpdpwssd", 7), (NEON, "smull", 34)],
    );
    let sums = |weight, run: usize| {
        lanewise(&[Type::U8.with_lanes(64)], |sketch, inputs| {
            let mut terms = sketch.cast(inputs[0], Type::I16);
            if weight != 1 {
                terms = sketch.apply_int(Prim::Mul, terms, weight);
            }
            sketch.reduce(Prim::Add, terms, 64 / run)
        })
    };
    let distances = lanewise(&[Type::U8.with_lanes(32); 2], |sketch, inputs| {
        sketch.distances(inputs[0], inputs[1], 4)
    });
    selects(&distances, &[(AVX2, "vpsadbw", 7)]);
    selects(&sums(37, 2), &[(AVX2, "vpmaddubsw", 9)]);
    selects(&sums(1, 64), &[(AVX2, "vpsadbw", 17), (NEON, "uadalp", 20)]);
    selects(&sums(1, 2), &[(NEON, "uaddlp", 14)]);
}

#[test]
fn narrowing() {
    let saturate = |from: Type, to: Type| {
        lanewise(&[from.with_lanes(32)], |sketch, inputs| {
            let raised = sketch.apply_int(Prim::Max, inputs[0], to.range().min as i64);
            let clamped = sketch.apply_int(Prim::Min, raised, to.range().max as i64);
            sketch.cast(clamped, to)
        })
    };
    selects(&saturate(Type::I16, Type::U8), &[(AVX2, "vpackuswb", 7), (NEON, "sqxtun", 13)]);
    selects(&saturate(Type::I32, Type::I16), &[(SSE41, "packssdw", 19), (SKYLAKE, "vpackssdw", 6)]);
    let from_float =
        |to| lanewise(&[Type::F32.with_lanes(32)], |sketch, inputs| sketch.cast(inputs[0], to));
    selects(
        &from_float(Type::U8),
        &[(AVX2, "vpackuswb", 17), (SKYLAKE, "vpmovusdb", 11), (NEON, "fcvtzs", 39)],
    );
    selects(&from_float(Type::U16), &[(AVX2, "vpackusdw", 17)]);
}

#[test]
fn a_mask_of_pixels_is_spread_over_their_channels() {
    let types = [Type::U8.with_lanes(32), Type::U8.with_lanes(96)];
    let masked = lanewise(&types, |sketch, inputs| {
        let pixels = sketch.apply_int(Prim::Lt, inputs[0], 9);
        let channels = sketch.shuffle(&[pixels], (0..96).map(|lane| lane / 3));
        let other = sketch.apply_int(Prim::Lt, inputs[1], 7);
        let both = sketch.apply(Prim::And, channels, other);
        let every_third = sketch.shuffle(&[both], (0..32).map(|lane| 3 * lane + 1));
        sketch.cast(every_third, Type::U8)
    });
    selects(&masked, &[(SAPPHIRE, "vpermb", 20)]);
}

#[test]
fn averages_and_extremes() {
    let average = lanewise(&[Type::U8.with_lanes(48); 2], |sketch, inputs| {
        let [a, b] = [0, 1].map(|n| sketch.cast(inputs[n], Type::U16));
        let sum = sketch.apply(Prim::Add, a, b);
        let rounded = sketch.apply_int(Prim::Add, sum, 1);
        let halved = sketch.apply_int(Prim::Shr, rounded, 1);
        sketch.cast(halved, Type::U8)
    });
    selects(&average, &[(AVX2, "vpavgb", 9), (NEON, "urhadd", 16)]);
    let least = lanewise(&[Type::F32.with_lanes(8); 2], |sketch, inputs| {
        sketch.apply(Prim::Min, inputs[0], inputs[1])
    });
    selects(&least, &[(AVX2, "vminps", 6)]);
}

#[test]
fn hoisted_operands_stay_narrow_and_uniform() {
    let gain = |sketch: &mut Sketch, memory| {
        let gain = sketch.load(memory, Type::U16);
        let gain = sketch.cast(gain, Type::U32);
        sketch.shuffle(&[gain], [0; 16])
    };
    let high_half = looped(&[Type::U16.with_lanes(16)], gain, |sketch, inputs, gain| {
        let wide = sketch.cast(inputs[0], Type::U32);
        let product = sketch.apply(Prim::Mul, wide, gain);
        let high = sketch.apply_int(Prim::Shr, product, 16);
        vec![sketch.cast(high, Type::U16)]
    });
    selects(&high_half, &[(AVX2, "vpmulhuw", 5), (SSE41, "pmulhuw", 9), (NEON, "umull", 14)]);
    let shifted = looped(&[Type::U32.with_lanes(16)], gain, |sketch, inputs, count| {
        vec![sketch.apply(Prim::Shr, inputs[0], count)]
    });
    selects(&shifted, &[(SSE41, "psrld", 15)]);
}

fn interleave(ty: Type, ways: usize) -> Program {
    let lanes = 32 / ty.bytes();
    lanewise(&vec![ty.with_lanes(lanes); ways], |sketch, inputs| {
        sketch.shuffle(inputs, (0..ways * lanes).map(|lane| lane % ways * lanes + lane / ways))
    })
}

fn deinterleave(ty: Type, ways: usize) -> Program {
    let lanes = 32 / ty.bytes();
    looped(
        &[ty.with_lanes(ways * lanes)],
        |_, _| (),
        |sketch, inputs, ()| {
            (0..ways).map(|way| sketch.shuffle(inputs, (way..ways * lanes).step_by(ways))).collect()
        },
    )
}

fn transpose(ty: Type, side: usize) -> Program {
    looped(
        &vec![ty.with_lanes(side); side],
        |_, _| (),
        |sketch, rows, ()| {
            (0..side)
                .map(|column| sketch.shuffle(rows, (column..side * side).step_by(side)))
                .collect()
        },
    )
}

#[test]
fn interleaving() {
    selects(&interleave(Type::U8, 2), &[(AVX2, "vpunpcklbw", 11), (NEON, "st2", 17)]);
    selects(&interleave(Type::U8, 3), &[(AVX2, "vpshufb", 35), (SSE41, "pshufb", 56)]);
    selects(&interleave(Type::U16, 4), &[(AVX2, "vpunpcklwd", 24), (NEON, "zip1", 35)]);
    selects(&interleave(Type::F32, 3), &[(AVX2, "vblendps", 25), (SKYLAKE, "vpermt2ps", 13)]);
    selects(&deinterleave(Type::U8, 3), &[(AVX2, "vpshufb", 25), (NEON, "tbl", 27)]);
    selects(&deinterleave(Type::U16, 2), &[(AVX2, "vpshufb", 15), (NEON, "uzp1", 15)]);
    selects(&deinterleave(Type::F32, 4), &[(AVX2, "vunpcklps", 28)]);
    selects(&transpose(Type::F32, 8), &[(AVX2, "vunpcklps", 49), (SSE41, "unpcklps", 102)]);
}

#[test]
fn gathers() {
    let lookup = looped(
        &[Type::I32.with_lanes(8)],
        |_, table| table,
        |sketch, inputs, pointer| {
            let gather = |result| Inst::Gather { result, pointer, offsets: inputs[0], size: 4 };
            vec![sketch.define(Type::F32.with_lanes(8), gather)]
        },
    );
    selects(&lookup, &[(AVX2, "sarq", 24), (SAPPHIRE, "vpgatherdd", 8), (NEON, "ld1", 31)]);
}

#[test]
fn masked_accesses_do_not_branch_on_each_lane() {
    let copy = |ty: Type| {
        looped(
            &[ty.with_lanes(32)],
            |_, memory| memory,
            |sketch, inputs, pointer| {
                let zero = sketch.int(ty.with_lanes(32), 0);
                let mask =
                    Some(sketch.compute(Prim::Lt, Type::BOOL.with_lanes(32), &[inputs[0], zero]));
                let value =
                    sketch.define(ty.with_lanes(32), |result| Inst::Load { result, pointer, mask });
                let value = sketch.apply(Prim::Add, value, value);
                sketch.push(Inst::Store { pointer, value, mask });
                vec![]
            },
        )
    };
    selects(&copy(Type::F32), &[(AVX2, "vmaskmovps", 24)]);
    selects(&copy(Type::I8), &[(SKYLAKE, "vmovdqu8", 7)]);
    for (name, call) in [(AVX2, "callq\t"), (NEON, "bl\t")] {
        let text = assembly_text(&copy(Type::I8), &target(name)).unwrap();
        assert!(
            text.contains(&format!("{call}hlpipe.copy_masked")) && text.lines().count() < 300,
            "{text}"
        );
    }
}
