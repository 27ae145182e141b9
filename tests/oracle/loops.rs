//! The shapes of loop nest that speed depends on, and faults that lowering once had. Each pipeline
//! also agrees with the evaluator.

use crate::support::case::Case;
use crate::support::{Builder, Func};
use hlpipe::ir::{Alignment, Op, Prim, Tail};
use hlpipe::{Buffer, Dimension, Options, Scheduling, Type, args, jit, loop_nest};

fn for_avx2() -> Options {
    let target = "x86-64-linux-avx2".parse().unwrap();
    Options { target, scheduling: Scheduling::File, ..Options::default() }
}

/// Checks the result on a region of this size, and gives the loop nest for AVX2.
fn lowered(b: &Builder, output: &Func, extents: &[i32]) -> String {
    let pipeline = b.finish(&[output]);
    let nest = loop_nest(&pipeline, &for_avx2()).unwrap();
    let region: Vec<_> = extents.iter().map(|&extent| -2..extent - 2).collect();
    Case::new(pipeline, &region).check(&jit::compile_with).unwrap();
    nest
}

/// The body of the first loop whose heading starts like this.
fn body<'a>(nest: &'a str, heading: &str) -> Vec<&'a str> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = nest.lines().skip_while(|line| !line.trim_start().starts_with(heading));
    let depth = indent(lines.next().unwrap_or_else(|| panic!("no {heading} in\n{nest}")));
    lines.take_while(|line| indent(line) > depth).collect()
}

fn count(lines: &[&str], text: &str) -> usize {
    lines.iter().map(|line| line.matches(text).count()).sum()
}

#[test]
fn a_boundary_costs_nothing_in_the_interior() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let input = b.input("input", Type::F32, 1);
    let f = b.func(
        "f",
        &[x],
        &[input
            .at(&[(x - 1).clamp(0, 99)])
            .with(Op::Prim(Prim::Max), input.at(&[(x + 1).clamp(0, 99)]))],
    );
    f.split("x", "xo", "xi", 32, Tail::GuardWithIf).vectorize("xi");
    let nest = lowered(&b, &f, &[107]);
    assert_eq!(count(&body(&nest, "for xo"), "select(["), 0, "{nest}");
    assert_eq!(count(&body(&nest, "for xo"), " where "), 0, "{nest}");
    assert!(count(&body(&nest, "edge xo"), " where ") > 0, "{nest}");
}

#[test]
fn a_chain_of_windows_warms_up_and_keeps_four_rows_each() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U16, 2);
    let first = b.func("first", &[x, y], &[input.at(&[x, y])]);
    let second = b.func("second", &[x, y], &[first.at(&[x, y - 1]) + first.at(&[x, y + 1])]);
    let out = b.func("out", &[x, y], &[second.at(&[x, y - 1]) + second.at(&[x, y + 1])]);
    out.bound("x", -2, 8);
    for f in [&first, &second] {
        f.compute_at(&out, "y").store_root().fold_storage("y", 3);
    }
    let nest = lowered(&b, &out, &[8, 9]);
    assert!(nest.contains("for y in -4.."), "{nest}");
    assert!(
        nest.contains("allocate first: u16[32]") && nest.contains("allocate second: u16[32]"),
        "{nest}"
    );
}

#[test]
fn windows_that_are_nested_slide_side_by_side() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let mut f = b.func("f", &[x, y], &[b.input("input", Type::U16, 2).at(&[x, y])]);
    for stage in 0..24 {
        let next = b.func(&format!("f{stage}"), &[x, y], &[f.at(&[x, y - 1]) + f.at(&[x, y + 1])]);
        f.compute_at(&next, "y").store_root();
        f = next;
    }
    let nest = lowered(&b, &f, &[3, 5]);
    assert!(nest.contains("for y in -48..") && nest.matches("for y in").count() == 1, "{nest}");
}

#[test]
fn a_clamped_sum_stays_vectorized_and_gets_four_accumulators() {
    let b = Builder::default();
    let ([x], input) = (b.vars(["x"]), b.input("input", Type::F32, 1));
    let r = b.rvar("r", 0, input.dim(0).extent % 8 + 20);
    let sum = b.func("sum", &[x], &[x.cast(Type::F32)]);
    sum.update(&[x], &[sum.at(&[x]).with(Op::Prim(Prim::Max), input.at(&[(x + r).clamp(0, 99)]))]);
    let out = b.func("out", &[x], &[sum.at(&[x])]);
    out.split("x", "xo", "xi", 8, Tail::ShiftInwards).vectorize("xi");
    let pipeline = b.finish(&[&out]);
    let nest = loop_nest(&pipeline, &for_avx2()).unwrap();
    let interior = body(&nest, "for xo");
    assert!(count(&interior, "sum.register[0; 32] = max(") == 1, "{nest}");
    assert_eq!(count(&interior, "select(["), 0, "{nest}");
    let mut case = Case::new(pipeline, &[-9..120]);
    case.regions.insert("input".into(), vec![0..100]);
    case.check(&jit::compile_with).unwrap();
}

#[test]
fn the_bins_of_a_histogram_are_found_in_vectors() {
    let b = Builder::default();
    let ([x], r) = (b.vars(["x"]), b.rvar("r", 0, 601));
    let sample = b.input("input", Type::U8, 1).at(&[r]).cast(Type::I32);
    let bin = (sample * sample + sample) % 37;
    let counts = b.func("counts", &[x], &[b.i32(0)]);
    counts.update(&[bin], &[counts.at(&[bin]) + 1]);
    let nest = lowered(&b, &counts, &[40]);
    assert!(count(&body(&nest, "for chunk"), "; 32]") > 0, "{nest}");
}

#[test]
fn interleaved_channels_that_are_treated_alike_stay_interleaved() {
    let b = Builder::default();
    let [c, x] = b.vars(["c", "x"]);
    let pixels = b.func("pixels", &[c, x], &[(c * 7 + x).cast(Type::U8)]);
    let shaded = b.func("shaded", &[c, x], &[pixels.at(&[c, x]) * 3]);
    let out = b.func("out", &[x], &[shaded.at(&[x % 3, x / 3])]);
    pixels.compute_root().bound("c", 0, 3);
    shaded.compute_root().bound("c", 0, 3).unroll("c");
    shaded.split("x", "xo", "xi", 32, Tail::RoundUp).vectorize("xi");
    let nest = lowered(&b, &out, &[200]);
    assert_eq!(count(&body(&nest, "produce shaded"), "shuffle"), 0, "{nest}");
}

#[test]
fn only_the_elements_beyond_a_mirror_are_scalar() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let (input, at) = (b.input("input", Type::U16, 1), x - 1);
    let mirrored = b.i32(-1).lt(at).likely().select(at, b.i32(0) - at);
    let f = b.func("f", &[x], &[input.at(&[mirrored])]);
    f.split("x", "xo", "xi", 16, Tail::ShiftInwards).vectorize("xi");
    let nest = lowered(&b, &f, &[75]);
    assert!(count(&body(&nest, "for xo"), "; 16]") > 0, "{nest}");
    assert_eq!(count(&body(&nest, "edge xo"), "for "), 0, "{nest}");
}

#[test]
fn a_running_sum_of_integers_is_vectorized() {
    for ty in [Type::U8, Type::I16, Type::U32] {
        let b = Builder::default();
        let ([x], r) = (b.vars(["x"]), b.rvar("r", 1, 140));
        let input = b.input("input", Type::U8, 1);
        let sums = b.func("sums", &[x], &[x.cast(ty)]);
        let (added, dropped) = (sums.at(&[r]), input.at(&[r]).cast(ty));
        sums.update(&[r], &[sums.at(&[r - 1]) + added - dropped]);
        let nest = lowered(&b, &sums, &[150]);
        assert!(
            nest.lines().any(|line| line.contains("; 32] = ") && line.contains("x32(sums[")),
            "{nest}"
        );
    }
}

#[test]
fn a_tile_that_is_read_by_columns_is_loaded_by_rows() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let f = b.func("f", &[x, y], &[b.input("input", Type::F32, 2).at(&[y, x])]);
    f.split("x", "xo", "xi", 8, Tail::RoundUp).split("y", "yo", "yi", 24, Tail::RoundUp);
    f.reorder(&["xi", "yi", "xo", "yo"]).vectorize("xi");
    let nest = lowered(&b, &f, &[16, 48]);
    let mut loads = body(&nest, "for xo");
    loads.retain(|line| line.contains("= input["));
    assert!(loads.len() == 24 && loads.iter().all(|line| line.ends_with("; 8]")), "{nest}");
}

#[test]
fn a_scalar_loop_is_vectorized_in_narrow_lanes() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let input = b.input("input", Type::U8, 1);
    let [left, right] = [x, x + 1].map(|at| input.at(&[at]).cast(Type::I32));
    let f = b.func("f", &[x], &[((left + right + 2) / 4).cast(Type::U8)]);
    let nest = lowered(&b, &f, &[75]);
    assert_eq!(count(&body(&nest, "for x"), "u16x32("), 2, "{nest}");
    assert_eq!(count(&body(&nest, "for x"), "i32x"), 0, "{nest}");
}

#[test]
fn unrolled_channels_are_stored_interleaved() {
    let b = Builder::default();
    let [c, x] = b.vars(["c", "x"]);
    let input = b.input("input", Type::U8, 2);
    let pixels = b.func("pixels", &[c, x], &[input.at(&[x, c])]);
    let out = b.func("out", &[x], &[pixels.at(&[b.i32(0), x]) + pixels.at(&[b.i32(2), x])]);
    pixels
        .compute_root()
        .bound("c", 0, 3)
        .split("x", "xo", "xi", 32, Tail::RoundUp)
        .vectorize("xi")
        .unroll("c");
    let nest = lowered(&b, &out, &[70]);
    assert_eq!(count(&body(&nest, "for xo"), "] = "), 1, "{nest}");
}

#[test]
fn a_block_of_accumulators_shrinks_to_the_registers() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let (left, right, r) =
        (b.input("left", Type::I32, 2), b.input("right", Type::I32, 2), b.rvar("r", 0, 21));
    let product = b.func("product", &[x, y], &[b.i32(0)]);
    let update = product.update(
        &[x, y],
        &[product.at(&[x, y]) + (left.at(&[r, y]) & 255) * (right.at(&[x, r]) & 255)],
    );
    let out = b.func("out", &[x, y], &[product.at(&[x, y])]);
    out.split("x", "xo", "xi", 64, Tail::ShiftInwards).split(
        "y",
        "yo",
        "yi",
        6,
        Tail::ShiftInwards,
    );
    out.reorder(&["xi", "yi", "xo", "yo"]);
    product.compute_at(&out, "xo");
    update.reorder(&["x", "y", "r"]).vectorize("x").unroll("y");
    let nest = lowered(&b, &out, &[70, 7]);
    assert!(nest.contains("for part in 0..4"), "{nest}");
    assert_eq!(count(&body(&nest, "for r"), "product.register[0; 16] = "), 6, "{nest}");
}

#[test]
fn a_recurrence_is_carried_in_registers() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let (input, r) = (b.input("input", Type::U32, 1), b.rvar("r", 0, 37));
    let scan = b.func("scan", &[x], &[input.at(&[x])]);
    scan.update(&[r], &[scan.at(&[r - 1]) * 3 + scan.at(&[r - 2]) + scan.at(&[r])]);
    let nest = lowered(&b, &scan, &[39]);
    assert_eq!(count(&body(&nest, "for r"), "scan.register[0] = "), 2, "{nest}");
}

#[test]
fn neighbouring_gathers_share_their_loads() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let (input, table) = (b.input("input", Type::U16, 1), b.input("table", Type::U8, 1));
    let at = input.at(&[x]).cast(Type::I32) & 4095;
    let f = b.func("f", &[x], &[table.at(&[at]) - table.at(&[at + 1])]);
    f.split("x", "xo", "xi", 16, Tail::ShiftInwards).vectorize("xi");
    let nest = lowered(&b, &f, &[40]);
    assert_eq!(count(&body(&nest, "for xo"), "table["), 1, "{nest}");
}

#[test]
fn six_lanes_gather() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let input = b.input("input", Type::U16, 1);
    let at = (input.at(&[x]).cast(Type::U8).cast(Type::I32) & 6) - 1;
    let f = b.func("f", &[x], &[input.at(&[x]) * 3 + input.at(&[at]) % 1000]);
    f.split("x", "xo", "xi", 6, Tail::GuardWithIf).vectorize("xi");
    lowered(&b, &f, &[13]);
}

#[test]
fn a_masked_lane_does_not_overwrite_the_one_it_was_shifted_onto() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[b.input("input", Type::U16, 1).at(&[x])]);
    f.bound("x", -2, 8).split("x", "xo", "xi", 2, Tail::ShiftInwards);
    f.split("xo", "xoo", "xoi", 5, Tail::GuardWithIf).vectorize("xoi");
    lowered(&b, &f, &[8]);
}

#[test]
fn each_lane_of_each_unrolled_copy_has_its_own_storage() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let (input, r) = (b.input("input", Type::U16, 2), b.rvar("r", 0, 11));
    let sum = b.func("sum", &[x, y], &[input.at(&[x, y])]);
    sum.update(&[x, y], &[sum.at(&[x, y]) + input.at(&[x + r, y])]);
    let f = b.func("f", &[x, y], &[sum.at(&[x, y])]);
    f.bound("y", -2, 3)
        .split("x", "xo", "xi", 4, Tail::ShiftInwards)
        .reorder(&["y", "xi", "xo"])
        .vectorize("xi")
        .unroll("y");
    lowered(&b, &f, &[9, 3]);
}

#[test]
fn shared_loops_split_by_a_parameter_stay_bounded() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let input = b.input("input", Type::U16, 1);
    let factor = (input.dim(0).extent & 1) + 2;
    let [f, g] = ["f", "g"].map(|name| b.func(name, &[x], &[x.cast(Type::U16)]));
    let out = b.func("out", &[x], &[f.at(&[x]) + g.at(&[x]) + g.at(&[x / 2]) + input.at(&[x])]);
    for producer in [&f, &g] {
        producer.compute_at(&out, "x").split("x", "xo", "xi", factor, Tail::GuardWithIf);
    }
    g.compute_with(&f, "xi", Alignment::None);
    lowered(&b, &out, &[11]);
}

#[test]
fn async_siblings_run_side_by_side() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let [f, g] = [("f", 3), ("g", 5)].map(|(name, factor)| b.func(name, &[x], &[x * factor]));
    let out = b.func("out", &[x], &[f.at(&[x]) + g.at(&[x + 1])]);
    f.compute_root().asynchronous();
    g.compute_root().asynchronous();
    let nest = lowered(&b, &out, &[20]);
    assert_eq!(count(&body(&nest, "parallel task"), "produce "), 2, "{nest}");
}

#[test]
fn a_query_allows_for_any_value_of_an_element_that_it_cannot_read() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let shift = b.input("shifts", Type::U8, 1).at(&[b.i32(1)]).cast(Type::I32) % 16;
    let f = b.func("f", &[x], &[b.input("input", Type::U16, 1).at(&[x + shift])]);
    lowered(&b, &f, &[5]);
}

#[test]
fn a_sum_over_a_box_finds_each_column_once() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U32, 2);
    let taps = (0..25).map(|i| input.at(&[x + i % 5, y + i / 5]));
    let f = b.func("f", &[x, y], &[taps.map(|tap| tap * tap).reduce(|a, b| a + b).unwrap()]);
    f.split("x", "xo", "xi", 8, Tail::RoundUp).vectorize("xi");
    let nest = lowered(&b, &f, &[40, 3]);
    assert_eq!(count(&body(&nest, "for xo"), "= input["), 10, "{nest}");
}

#[test]
fn accumulators_that_lie_apart_are_summed_as_one_vector() {
    let b = Builder::default();
    let ([x, y], r) = (b.vars(["x", "y"]), b.rvar("r", 0, 101));
    let sum = b.func("sum", &[x, y], &[b.i32(0).cast(Type::U32)]);
    let update =
        sum.update(&[x, y], &[sum.at(&[x, y]) + b.input("a", Type::U32, 3).at(&[y, r, x])]);
    update
        .split("y", "yo", "yi", 8, Tail::RoundUp)
        .reorder(&["yi", "r", "x", "yo"])
        .vectorize("yi");
    let nest = lowered(&b, &sum, &[3, 16]);
    assert_eq!(count(&body(&nest, "for r"), "sum["), 0, "{nest}");
}

#[test]
fn parallel_strips_are_made_equal() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[b.input("input", Type::U8, 1).at(&[x])]);
    f.bound("x", -2, 186).split("x", "xo", "xi", 60, Tail::ShiftInwards).parallel("xo");
    let nest = lowered(&b, &f, &[186]);
    assert!(nest.contains("parallel xo in 0..4") && nest.contains("47*xo"), "{nest}");
}

#[test]
fn only_what_overflows_the_cache_is_stored_past_it() {
    let b = Builder::default();
    let ([x], input) = (b.vars(["x"]), b.input("input", Type::U8, 1));
    let out = b.func("out", &[x], &[input.at(&[x]) + 1]);
    out.split("x", "xo", "xi", 64, Tail::GuardWithIf).vectorize("xi");
    let pipeline = b.finish(&[&out]);
    let streams = |extent| {
        let mut options = for_avx2();
        let shape = vec![Dimension { min: 0, extent, stride: 1 }.map(Some)];
        options.shapes.extend(["input", "out"].map(|name| (name.into(), shape.clone())));
        loop_nest(&pipeline, &options).unwrap().contains("stream ")
    };
    assert_eq!([19 << 20, 21 << 20].map(streams), [false, true]);

    let (input, mut out) =
        (Buffer::<u8>::new(&[21 << 20]).unwrap(), Buffer::<u8>::new(&[21 << 20]).unwrap());
    jit::compile(&pipeline).unwrap().run(args! { "input" => &input, "out" => &mut out }).unwrap();
    assert!(out.to_vec() == vec![1; 21 << 20]);
}
