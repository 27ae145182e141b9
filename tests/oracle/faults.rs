//! Faults that random pipelines and reviews found, each cut down to its cause.

use crate::support::case::{Case, Guard};
use crate::support::{Builder, Func, Value};
use hlpipe::ir::{Alignment, Intrinsic, Op, Prim, Tail};
use hlpipe::{Type, jit};
use std::ops::Range;

/// Checks a region with generic and with exact code, and with a guard page at either end of each buffer.
fn check(b: &Builder, output: &Func, region: &[Range<i32>], prepare: impl Fn(&mut Case)) {
    let pipeline = b.finish(&[output]);
    for is_exact in [false, true] {
        for guard in [Guard::Before, Guard::After] {
            let mut case = Case { is_exact, guard, ..Case::new(pipeline.clone(), region) };
            prepare(&mut case);
            case.check(&jit::compile_with).unwrap_or_else(|failure| panic!("{failure}\n{case}"));
        }
    }
}

fn with_p(value: i32) -> impl Fn(&mut Case) {
    move |case| _ = case.scalars.insert("p".into(), Value::from_int(Type::I32, value))
}

#[test]
fn a_narrowed_wide_product_keeps_its_sign() {
    for shift in [17, 25, 40] {
        let b = Builder::default();
        let [x] = b.vars(["x"]);
        let sample = b.input("a", Type::I16, 1).at(&[x]);
        let product = sample.cast(Type::U8).cast(Type::I64) * sample.cast(Type::I64);
        let shifted = product.with(Op::Intrinsic(Intrinsic::ShiftRight), shift);
        check(&b, &b.func("f", &[x], &[shifted.cast(Type::U16)]), &[0..32], |_| {});
    }
}

#[test]
fn lanes_that_are_known_to_be_masked_load_nothing() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let a = b.input("a", Type::U32, 1);
    let [near, far] = [x, x + 2].map(|x| a.at(&[x]).cast(Type::U16));
    let f = b.func("f", &[x, y], &[near, near * 3 + far]);
    let row = a.at(&[x]).cast(Type::U8).cast(Type::I32) % 6 - 1;
    let out = b.func("out", &[x, y], &[f.element(0, &[x, row])]);
    f.compute_at(&out, "x").split("x", "xo", "xi", 4, Tail::GuardWithIf).fuse("y", "xi", "t");
    f.split("xo", "xoo", "xoi", 3, Tail::GuardWithIf).vectorize("xoi");
    check(&b, &out, &[0..1, 0..1], |_| {});
}

#[test]
fn a_vector_that_is_clamped_in_two_dimensions_reads_no_row_beyond_its_buffer() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let value = b.input("a", Type::U16, 2).at(&[x.clamp(4, 16), y.clamp(0, 4)]);
    let f = b.func("f", &[x, y], &[value]);
    f.split("x", "xo", "xi", 3, Tail::GuardWithIf).split("y", "yo", "yi", 2, Tail::GuardWithIf);
    f.reorder(&["xi", "yi", "xo", "yo"]).vectorize("xi").vectorize("yi");
    check(&b, &f, &[0..18, -1..9], |_| {});
}

#[test]
fn a_split_by_a_parameter_demands_what_it_reads() {
    for tail in [Tail::RoundUp, Tail::GuardWithIf] {
        let b = Builder::default();
        let ([x, y], p) = (b.vars(["x", "y"]), b.scalar("p", Type::I32));
        let f = b.func("f", &[x, y], &[b.input("a", Type::U16, 2).at(&[x + y, y])]);
        let out = b.func("out", &[x, y], &[f.at(&[x, y + x]) + f.at(&[x * 2, y])]);
        out.split("x", "xo", "xi", 2, Tail::GuardWithIf);
        out.split("xo", "xoo", "xoi", p + 1, Tail::GuardWithIf);
        f.compute_at(&out, "xoo").split("x", "xo", "xi", p + 1, tail);
        check(&b, &out, &[0..9, 0..2], with_p(2));
    }
}

#[test]
fn a_producer_may_lie_in_shared_loops_that_a_parameter_splits() {
    let b = Builder::default();
    let ([x], p) = (b.vars(["x"]), b.scalar("p", Type::I32));
    let first = b.func("first", &[x], &[b.input("a", Type::U16, 1).at(&[x])]);
    let f = b.func("f", &[x], &[x.cast(Type::U16)]);
    let g = b.func("g", &[x], &[first.at(&[x * 2])]);
    let out = b.func("out", &[x], &[f.at(&[x + 1]) + g.at(&[x])]);
    for func in [&f, &g] {
        func.compute_root().split("x", "xo", "xi", p + 1, Tail::GuardWithIf);
    }
    g.compute_with(&f, "xi", Alignment::None);
    first.compute_at(&g, "xi");
    check(&b, &out, &[0..9], with_p(3));
}

#[test]
fn exact_code_accepts_the_buffers_that_generic_code_does() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[b.input("a", Type::U16, 1).at(&[x])]);
    let out = b.func("out", &[x], &[f.at(&[x]) + f.at(&[x - 2])]);
    f.compute_at(&out, "x").store_root().split("x", "xo", "xi", 16, Tail::ShiftInwards);
    check(&b, &out, &[0..1], |_| {});
}

#[test]
fn a_query_allows_for_any_float_that_it_cannot_read() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let a = b.input("a", Type::F64, 1);
    let place = a.at(&[b.i32(0)]).clamp(-99.0, 99.0).cast(Type::I32).cast(Type::U8);
    let out = b.func("out", &[x], &[a.at(&[place.cast(Type::I32) % 50 + x])]);
    check(&b, &out, &[0..3], |_| {});
}

#[test]
fn funcs_that_share_loops_may_be_needed_in_different_stages() {
    let b = Builder::default();
    let ([x], r) = (b.vars(["x"]), b.rvar("r", 1, 4));
    let a = b.input("a", Type::U16, 1);
    let [f, g] = [("f", 0), ("g", 1)].map(|(name, by)| b.func(name, &[x], &[a.at(&[x + by])]));
    let out = b.func("out", &[x], &[f.at(&[x]) * 3 + g.at(&[x])]);
    out.update(&[r], &[out.at(&[r]) * 3 + f.at(&[r])]);
    for producer in [&f, &g] {
        producer.compute_at(&out, "__outermost");
    }
    g.compute_with(&f, "x", Alignment::End);
    check(&b, &out, &[0..7], |_| {});
}

#[test]
fn a_window_keeps_nothing_that_an_update_scatters_over() {
    let b = Builder::default();
    let ([x, y], r) = (b.vars(["x", "y"]), b.rvar("r", 0, 12));
    let a = b.input("a", Type::U16, 2);
    let f = b.func("f", &[x, y], &[a.at(&[x, y])]);
    let bin = a.at(&[r, y]).cast(Type::U8).cast(Type::I32) & 5;
    f.update(&[bin, y], &[f.at(&[bin, y]) + a.at(&[r, y])]).atomic();
    let out = b.func("out", &[x, y], &[f.at(&[x, y - 2]) * 3 + f.at(&[x, y])]);
    f.compute_at(&out, "x").store_root();
    check(&b, &out, &[0..20, 0..5], |_| {});
}

#[test]
fn unrolled_copies_of_an_array_in_each_lane_may_differ_in_size() {
    for is_first_larger in [false, true] {
        let b = Builder::default();
        let [x, y] = b.vars(["x", "y"]);
        let f = b.func("f", &[x, y], &[x + y]);
        let far = if is_first_larger { b.i32(1) - y } else { y } * 300_000;
        let out = b.func("out", &[x, y], &[f.at(&[x, b.i32(0)]) + f.at(&[x, far])]);
        out.bound("y", 0, 2).split("x", "xo", "xi", 4, Tail::RoundUp);
        out.reorder(&["y", "xi", "xo"]).unroll("y").vectorize("xi");
        f.compute_at(&out, "y").split("y", "yo", "yi", 4, Tail::RoundUp).vectorize("yi");
        check(&b, &out, &[0..4, 0..2], |_| {});
    }
}

#[test]
fn a_bound_does_not_wrap_when_its_cases_are_taken_apart() {
    let b = Builder::default();
    let ([x], r) = (b.vars(["x"]), b.rvar("r", 0, 4));
    let huge = r % 2 * (1 << 20) * (1 << 20);
    let place = (huge + r).with(Op::Prim(Prim::Min), 5) * (1 << 24) - r * (1 << 24);
    let out = b.func("out", &[x], &[x.cast(Type::U8)]);
    out.update(&[x], &[out.at(&[x]) + b.input("a", Type::U8, 1).at(&[place])]);
    let mut case = Case::new(b.finish(&[&out]), &[0..1]);
    case.regions.insert("a".into(), vec![0..1]);
    let refusal = case.check(&jit::compile_with).unwrap_err().to_string();
    assert!(refusal.contains("buffer a must cover"), "{refusal}");
}

#[test]
fn a_memoized_func_may_follow_an_async_one() {
    let b = Builder::default();
    let ([x], p) = (b.vars(["x"]), b.scalar("p", Type::I32));
    let [early, kept] = [("early", x + 1), ("kept", x * p)].map(|(f, e)| b.func(f, &[x], &[e]));
    let out = b.func("out", &[x], &[early.at(&[x]) + kept.at(&[x])]);
    early.compute_root().asynchronous();
    kept.compute_root().func().schedule.memoized = true;
    check(&b, &out, &[0..40], with_p(3));
}

#[test]
fn each_lane_may_have_a_vectorized_sum_of_its_own() {
    let b = Builder::default();
    let ([x], r) = (b.vars(["x"]), b.rvar("r", 0, 8));
    let sum = b.func("sum", &[x], &[x.cast(Type::U16)]);
    let term = b.input("a", Type::U16, 1).at(&[x + r]);
    sum.update(&[x], &[sum.at(&[x]) + term]).atomic().vectorize("r");
    let out = b.func("out", &[x], &[sum.at(&[x])]);
    out.split("x", "xo", "xi", 4, Tail::RoundUp).vectorize("xi");
    sum.compute_at(&out, "xi");
    check(&b, &out, &[0..8], |_| {});
}

#[test]
fn an_accumulator_is_not_loaded_for_a_loop_that_never_runs() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let [r, s, t] = [("r", 20), ("s", 20), ("t", 5000)].map(|(name, n)| b.rvar(name, 0, n));
    let out = b.func("out", &[x], &[x]);
    let term = b.input("a", Type::I32, 2).at(&[r, s]);
    out.update_where((r + t).lt(10), &[t], &[out.at(&[t]) + term]);
    let mut case = Case::new(b.finish(&[&out]), &[0..10]);
    case.guard = Guard::After;
    case.check(&jit::compile_with).unwrap();
}

#[test]
fn warming_up_reads_nothing_for_a_tile_that_is_empty() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let f = b.func("f", &[x, y], &[x + y]);
    let g = b.func("g", &[x, y], &[b.input("a", Type::I32, 2).at(&[x, y])]);
    let out = b.func("out", &[x, y], &[f.at(&[x, y - 2]) + f.at(&[x, y]) + g.at(&[x, y])]);
    out.split("y", "yo", "yi", 8, Tail::GuardWithIf).split("yi", "a", "b", 4, Tail::RoundUp);
    f.store_at(&out, "a").compute_at(&out, "b");
    g.compute_at(&out, "b");
    check(&b, &out, &[0..16, 0..4], |case| _ = case.regions.insert("a".into(), vec![0..16, 0..4]));
}

#[test]
fn no_window_slides_across_a_memoized_func() {
    let b = Builder::default();
    let [x, y, c] = b.vars(["x", "y", "c"]);
    let f = b.func("f", &[x, y], &[x + y]);
    let g = b.func("g", &[x, y], &[f.at(&[x, y - 1]) + f.at(&[x, y + 1])]);
    let out = b.func("out", &[x, y, c], &[g.at(&[x, y + c * 2])]);
    g.compute_at(&out, "y").func().schedule.memoized = true;
    f.store_root().compute_at(&g, "y");
    check(&b, &out, &[0..1, 0..4, 0..2], |_| {});
}

#[test]
fn wide_values_may_be_brought_back_among_the_coordinates() {
    for kind in 0..3 {
        let b = Builder::default();
        let [x] = b.vars(["x"]);
        let wide = |value: i32| b.i32(value).cast(Type::U64);
        let byte = b.input("a", Type::U8, 1).at(&[x]);
        let (value, shift) = match kind {
            0 => ((byte.cast(Type::U32) + 2) * b.i32(-1640531535).cast(Type::U32), 23),
            1 => ((wide(-1) - byte.cast(Type::U64)).with(Op::Prim(Prim::Min), wide(-2)), 56),
            _ => (x.cast(Type::I64) * (1 << 30) + b.scalar("p", Type::I64), 30),
        };
        let place = value.with(Op::Intrinsic(Intrinsic::ShiftRight), shift).cast(Type::I32);
        let table = b.func("table", &[x], &[x * 3]);
        table.compute_root();
        let out = b.func("out", &[x], &[table.at(&[place.clamp(1, 500)])]);
        let p = Value::from_int(Type::I64, 1i64 << 37);
        check(&b, &out, &[0..16], |case| case.scalars.extend((kind == 2).then(|| ("p".into(), p))));
    }
}

#[test]
fn a_coordinate_may_pass_through_any_i64() {
    for kind in 0..9 {
        let b = Builder::default();
        let [x, y] = b.vars(["x", "y"]);
        let (p, wide) = (b.scalar("p", Type::I64), (x + y).cast(Type::I64));
        let (q, n) = (p + 3, b.input("a", Type::U8, 1).dim(0).extent.cast(Type::I64));
        let place = match kind {
            0 => wide + p - q,
            1 => (wide + p).min(q) - p,
            2 => (wide * p + q).with(Op::Intrinsic(Intrinsic::ShiftRight), 44),
            3 => (wide + n * (1 << 30)) / (1 << 28),
            4 => (x.cast(Type::I64) + y.clamp(0, 1 << 30).cast(Type::I64) * (1 << 28)) >> 28,
            5 => (x.cast(Type::I64) + y.cast(Type::I64) * (1 << 28)) >> 28,
            6 => (y.cast(Type::I64) * (p >> 16)) >> 28,
            7 => (x.cast(Type::I64) + y.cast(Type::I64) * (1 << 30) + n * (1 << 30) * 2) >> 30,
            _ => (x.cast(Type::F64) * 1e12).cast(Type::I64) / (1 << 20) / (1 << 20),
        };
        let table = b.func("table", &[x], &[b.input("b", Type::U8, 1).at(&[x])]);
        let out = b.func("out", &[x, y], &[table.at(&[place.cast(Type::I32)])]);
        table.compute_at(&out, "y");
        check(&b, &out, &[-2..16, 1..40], |case| {
            case.scalars.insert("p".into(), Value::from_int(Type::I64, 3i64 << 44));
            case.regions.insert("a".into(), vec![0..9]);
        });
    }
}

#[test]
fn any_number_of_lanes_look_up_any_size_of_entry() {
    for ty in [Type::U8, Type::U16, Type::F32, Type::U64] {
        for lanes in [2, 3, 4] {
            let b = Builder::default();
            let [x] = b.vars(["x"]);
            let place = b.input("a", Type::U8, 1).at(&[x]).cast(Type::I32) & 7;
            let out = b.func("out", &[x], &[b.input("table", ty, 1).at(&[place])]);
            out.bound("x", 0, lanes).vectorize("x");
            check(&b, &out, &[0..lanes], |_| {});
        }
    }
}

#[test]
fn warming_up_one_window_spoils_no_window_of_an_outer_loop() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let first = b.func("first", &[x, y], &[x * 100 + y]);
    let second = b.func("second", &[x, y], &[first.at(&[x, y])]);
    let above = second.at(&[x, y - 2]) + second.at(&[x - 2, y - 2]) * 3;
    let out = b.func("out", &[x, y], &[above + first.at(&[x, y / 2]) + first.at(&[x, y])]);
    out.reorder(&["y", "x"]).split("y", "yo", "yi", 2, Tail::GuardWithIf);
    second.compute_at(&out, "yi").store_root();
    first.compute_at(&out, "yi").store_at(&out, "yo");
    check(&b, &out, &[0..3, 0..9], |case| case.is_exact = true);
}

#[test]
fn a_producer_relies_on_no_predicate_that_is_tested_further_in() {
    let b = Builder::default();
    let ([x, y], r, t) = (b.vars(["x", "y"]), b.rvar("r", 2, 3), b.rvar("t", 0, 1));
    let f = b.func("f", &[x, y], &[b.input("a", Type::U16, 2).at(&[x, x])]);
    let out = b.func("out", &[x, y], &[x.cast(Type::U16)]);
    let term = f.at(&[x + r, y + t]) * 3 + f.at(&[x + r, y / 3 + 1 + t]);
    let update = out.update_where((t + x * 2).lt(10), &[x, y], &[out.at(&[x, y]) * 3 + term]);
    update.split("t", "to", "ti", 2, Tail::GuardWithIf);
    f.compute_at(&out, "to");
    check(&b, &out, &[0..17, 0..1], |_| {});
}

#[test]
fn a_window_keeps_no_padding_that_had_no_inputs() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let f = b.func("f", &[x, y], &[b.input("a", Type::U16, 2).at(&[x, y])]);
    let g = b.func("g", &[x, y], &[f.at(&[x, y])]);
    let near = f.at(&[x, y]) * 3 + g.at(&[x, y]);
    let out = b.func("out", &[x, y], &[near * 3 + g.at(&[x, y - 2 + x])]);
    g.compute_at(&out, "x").store_root().align_extent("y", 3);
    f.compute_at(&out, "y");
    check(&b, &out, &[0..2, 0..4], |_| {});
}

#[test]
fn what_a_tail_computes_from_nothing_is_not_kept_for_a_later_window() {
    for (tail, step) in [(Tail::RoundUp, 1), (Tail::ShiftInwards, -1)] {
        let b = Builder::default();
        let ([x], input) = (b.vars(["x"]), b.input("input", Type::U16, 1));
        let near = b.func("near", &[x], &[input.at(&[x]) + 1]);
        let kept = b.func("kept", &[x], &[near.at(&[x]) * 3]);
        let pair = b.func("pair", &[x], &[kept.at(&[x]) + 5]);
        let out = b.func("out", &[x], &[pair.at(&[x * step])]);
        pair.compute_at(&out, "x").split("x", "xo", "xi", 2, tail);
        kept.compute_at(&pair, "xo").store_root();
        near.compute_at(&out, "x");
        Case::new(b.finish(&[&out]), std::slice::from_ref(&(0..5)))
            .check(&jit::compile_with)
            .unwrap();
    }
}
