//! Automatic schedules agree with the evaluator, on buffers that only just suit the unscheduled pipeline.

use crate::support::case::Case;
use crate::support::random::Sample;
use crate::support::{Builder, Func, Term};
use hlpipe::ir::{Intrinsic, Level, Op, Prim, Tail};
use hlpipe::{Options, Pipeline, Scheduling, Type, jit};
use std::ops::Range;

fn automatic(pipeline: &Pipeline, target: &str) -> Pipeline {
    let (target, scheduling) = (target.parse().unwrap(), Scheduling::Automatic);
    Options { target, scheduling, ..Options::default() }.scheduled(pipeline).unwrap().into_owned()
}

/// The schedule for a machine that is the same wherever the test runs.
fn directives(pipeline: &Pipeline) -> String {
    automatic(pipeline, "x86-64-linux-avx2").schedule_text().split_whitespace().collect()
}

#[track_caller]
fn assert_has(pipeline: &Pipeline, wanted: &[&str]) {
    let text = directives(pipeline);
    wanted
        .iter()
        .for_each(|directive| assert!(text.contains(directive), "no {directive} in {text}"));
}

/// Runs it on a region that no tile or vector divides, and on one point. `inputs` sizes those that
/// a query cannot.
fn check(pipeline: &Pipeline, inputs: &[(&str, &[Range<i32>])]) {
    for region in [[-3..74, 5..76], [2..3, 7..8]] {
        let mut case = Case::new(pipeline.clone(), &region);
        case.regions.extend(inputs.iter().map(|&(name, region)| (name.into(), region.to_vec())));
        case.scheduling = Scheduling::Automatic;
        case.check(&jit::compile_with).unwrap();
    }
    let scheduled = automatic(pipeline, "host");
    let copy = Pipeline::from_bytes(&scheduled.to_bytes().unwrap()).unwrap();
    assert_eq!(copy.funcs.len(), scheduled.funcs.len());
    assert!(copy.is_scheduled());
}

fn stencil_chain(b: &Builder, length: usize) -> Func<'_> {
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U16, 2);
    (0..length).fold(b.func("f", &[x, y], &[input.at(&[x, y])]), |f, n| {
        let ring =
            f.at(&[x - 1, y]) + f.at(&[x + 1, y]) * 3 + f.at(&[x, y - 1]) + f.at(&[x, y + 1]) * 5;
        b.func(&format!("f{n}"), &[x, y], &[(ring + f.at(&[x, y])) / 11])
    })
}

/// Too much work to repeat.
fn costly(value: Term) -> Term {
    (0..20).fold(value, |value, n| value * value + n)
}

#[test]
fn stencils_are_fused() {
    let b = Builder::default();
    let pipeline = b.finish(&[&stencil_chain(&b, 4)]);
    assert_has(&pipeline, &["f0.compute_at(f3,", "vectorize(", "parallel("]);
    check(&pipeline, &[]);
}

#[test]
fn every_stencil_of_a_long_chain_shares_loads_between_rows() {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::U16, 2));
    let last = (0..14).fold(b.func("f", &[x, y], &[input.at(&[x, y])]), |f, n| {
        let taps = (0..9).map(|i| f.at(&[x + i % 3, y + i / 3]));
        b.func(&format!("f{n}"), &[x, y], &[taps.reduce(|a, b| a + b).unwrap()])
    });
    let pipeline = b.finish(&[&last]);
    let text = directives(&pipeline);
    assert_eq!(text.matches("unroll(yi)").count(), 14, "{text}");
}

#[test]
fn a_dimension_of_cases_is_unrolled() {
    let b = Builder::default();
    let ([x, y, k], input) = (b.vars(["x", "y", "k"]), b.input("input", Type::U32, 2));
    let cases: Vec<_> = (0..8).map(|n| costly(input.at(&[x + n, y]))).collect();
    let chosen = b.make(Op::Intrinsic(Intrinsic::Mux), Type::U32, &[&[k], &cases[..]].concat());
    let bank = b.func("bank", &[k, x, y], &[chosen]);
    let out = b.func("out", &[x, y], &[bank.at(&[y % 8, x, y / 8])]);
    let pipeline = b.finish(&[&out]);
    let text = directives(&pipeline);
    assert!(!text.contains("vectorize(ki)"), "{text}");
    assert_has(&pipeline, &["split(k,ko,ki,8,", "unroll(ki)"]);
    check(&pipeline, &[]);
}

#[test]
fn a_window_under_a_guard_demands_no_extra_row() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U16, 2);
    let rows = b.func("rows", &[x, y], &[input.at(&[x, y]) * 3]);
    let blur = b.func("blur", &[x, y], &[rows.at(&[x, y]) + rows.at(&[x, y + 2])]);
    blur.split("y", "yo", "yi", 8, Tail::GuardWithIf);
    rows.compute_at(&blur, "yi").store_at(&blur, "yo");
    let compiled = jit::compile(&b.finish(&[&blur])).unwrap();
    let needs = compiled.query(hlpipe::args! { "blur" => hlpipe::Region::new(&[4, 11]) }).unwrap();
    assert_eq!(needs["input"].extents(), [4, 13]);
}

#[test]
fn a_deep_chain_is_stored_at_short_intervals() {
    let b = Builder::default();
    let scheduled = automatic(&b.finish(&[&stencil_chain(&b, 1000)]), "host");
    let runs = scheduled.funcs.split(|func| func.schedule.compute != Level::Inline);
    assert!(runs.map(<[_]>::len).max() <= Some(2));
}

#[test]
fn a_product_of_matrices_is_blocked_and_packed() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let (left, right) = (b.input("left", Type::I32, 2), b.input("right", Type::I32, 2));
    let panel = b.func("panel", &[x, y], &[right.at(&[x, y])]);
    let r = b.rvar("r", 0, left.dim(0).extent);
    let product = b.func("product", &[x, y], &[b.i32(0)]);
    let term = (left.at(&[r, y]) % 99) * (panel.at(&[x, r]) % 99);
    product.update(&[x, y], &[product.at(&[x, y]) + term]);
    let pipeline = b.finish(&[&product]);
    assert_has(&pipeline, &["product_stages.compute_at(product,", "panel.compute_at(product,"]);
    check(&pipeline, &[("left", &[0..19, 5..76])]);
}

#[test]
fn a_histogram_and_a_sum_are_factored() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U8, 2);
    let (rx, ry) = (b.rvar("rx", 1, input.dim(0).extent), b.rvar("ry", -2, input.dim(1).extent));
    let (counts, total) = (b.func("counts", &[x], &[b.i32(7)]), b.func("total", &[], &[b.i32(5)]));
    let bin = (input.at(&[rx, ry]) / 3).cast(Type::I32);
    counts.update(&[bin], &[counts.at(&[bin]) + 1]);
    total.update(&[], &[total.at(&[]) + input.at(&[rx, ry]).cast(Type::I32)]);
    let pipeline = b.finish(&[&b.func("out", &[x, y], &[counts.at(&[x + 3]) * y + total.at(&[])])]);
    assert_has(&pipeline, &["counts_strips.", "total_strips.", "atomic()"]);
    for region in [[1..102, -2..73], [1..2, -2..-1]] {
        check(&pipeline, &[("input", &region)]);
    }
}

#[test]
fn a_strict_sum_keeps_its_order() {
    let sum = |add: Op| {
        let b = Builder::default();
        let input = b.input("input", Type::F32, 1);
        let r = b.rvar("r", 0, input.dim(0).extent);
        let total = b.func("total", &[], &[input.at(&[b.i32(0)])]);
        total.update(&[], &[total.at(&[]).with(add, input.at(&[r]))]);
        b.finish(&[&total])
    };
    let is_regrouped = |text: String| text.contains("strips") || text.contains("atomic");
    let (relaxed, strict) = (sum(Op::Prim(Prim::Add)), sum(Op::Strict(Prim::Add)));
    assert!(is_regrouped(directives(&relaxed)) && !is_regrouped(directives(&strict)));
    assert!(!is_regrouped(automatic(&relaxed, "host-strict_float").schedule_text()));
    check(&strict, &[("input", std::slice::from_ref(&(0..1001)))]);
}

#[test]
fn a_scan_runs_in_the_tiles_of_its_transpose() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U32, 2);
    let r = b.rvar("r", 1, input.dim(1).extent - 1);
    let scan = b.func("scan", &[x, y], &[input.at(&[x, y])]);
    scan.update(&[x, r], &[scan.at(&[x, r - 1]) * 3 + scan.at(&[x, r])]);
    let pipeline = b.finish(&[&b.func("out", &[x, y], &[scan.at(&[y, x + 3])])]);
    assert_has(&pipeline, &["scan.compute_at(out,", "vectorize(xi).vectorize(yi)"]);
    check(&pipeline, &[("input", &[5..76, 0..77])]);
}

#[test]
fn a_box_that_would_demand_more_is_not_stored() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U32, 1);
    let f = b.func("f", &[x, y], &[costly(input.at(&[x - y]))]);
    let diagonal = (1..6).fold(f.at(&[x, y]), |sum, d| sum + f.at(&[x + d, y + d]));
    check(&b.finish(&[&b.func("out", &[x, y], &[diagonal])]), &[]);
}

#[test]
fn a_func_that_gives_coordinates_is_not_stored() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let input = b.input("input", Type::U32, 1);
    let place = b.func("place", &[x], &[(1..20).fold(x, |sum, n| sum + x / n)]);
    let out = b.func("out", &[x, y], &[input.at(&[place.at(&[x])]) + y.cast(Type::U32)]);
    check(&b.finish(&[&out]), &[]);
}

#[test]
fn only_a_file_without_a_schedule_gets_one_by_default() {
    let chain = |is_scheduled: bool| {
        let b = Builder::default();
        let out = stencil_chain(&b, 2);
        if is_scheduled {
            out.split("x", "xo", "xi", 4, Tail::RoundUp);
        }
        b.finish(&[&out])
    };
    let is_replaced = |scheduling, pipeline: &Pipeline| {
        let scheduled = Options { scheduling, ..Options::default() }.scheduled(pipeline).unwrap();
        scheduled.schedule_text() != pipeline.schedule_text()
    };
    let (plain, scheduled) = (chain(false), chain(true));
    assert!(is_replaced(Scheduling::default(), &plain) && !is_replaced(Scheduling::File, &plain));
    assert!(!is_replaced(Scheduling::default(), &scheduled));
    assert!(is_replaced(Scheduling::Automatic, &scheduled));
}

#[test]
fn a_directive_on_storage_alone_counts_as_a_schedule() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[x]);
    let mut pipeline = b.finish(&[&b.func("g", &[x], &[f.at(&[x])])]);
    assert!(!pipeline.is_scheduled());
    pipeline.funcs[0].schedule.hoist = Level::Root;
    assert!(pipeline.is_scheduled());
}

#[test]
fn a_gpu_gets_a_kernel_for_each_stored_func() {
    let b = Builder::default();
    let scheduled = automatic(&b.finish(&[&stencil_chain(&b, 6)]), "host-opencl");
    let stored = scheduled.funcs.iter().filter(|func| func.schedule.compute == Level::Root).count();
    assert_eq!(scheduled.schedule_text().matches("gpu_threads(xi").count(), stored);
    assert!(stored > 1);
}

/// `cargo run --example fuzz -- --auto SEED 1` shrinks a failure.
#[test]
fn random_pipelines() {
    for seed in 0..100 {
        let sample = Sample::with(Scheduling::Automatic, seed, &[]);
        if let Err(failure) = sample.check(&jit::compile_with) {
            panic!("seed {seed}: {failure}\n{sample}");
        }
    }
}
