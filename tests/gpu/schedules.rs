//! One case for each way that a kernel uses its threads and its memory.

use crate::support::case::Case;
use crate::support::{Builder, Func, Term, Value};
use crate::{check, kernels, options, tile};
use hlpipe::ir::LoopKind::{GpuBlock, GpuLane, GpuThread};
use hlpipe::ir::Tail;
use hlpipe::ir::kernel::Space;
use hlpipe::{Dimension, GpuApi, Pipeline, Type, gpu, lower};

/// `rows` sums three neighbours, and the output sums `rows` at two heights that are `reach` apart.
fn blur<'a>(b: &'a Builder, reach: Term<'a>) -> [Func<'a>; 2] {
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::U16, 2));
    let rows = b.func(
        "rows",
        &[x, y],
        &[input.at(&[x - 1, y]) + input.at(&[x, y]) + input.at(&[x + 1, y])],
    );
    let blur = b.func("blur", &[x, y], &[rows.at(&[x, y]) + rows.at(&[x, y + reach])]);
    tile(&blur, [8, 4], Tail::ShiftInwards);
    [rows, blur]
}

/// Where the first kernel keeps what is not the input or the output.
fn scratch(pipeline: &Pipeline) -> Space {
    kernels(pipeline, GpuApi::Vulkan).unwrap()[0].arrays[2].space
}

#[test]
fn a_block_shares_what_its_threads_compute() {
    let b = Builder::default();
    let [rows, blur] = blur(&b, b.i32(2));
    rows.compute_at(&blur, "xo").gpu(GpuThread, &["x", "y"]);
    let pipeline = b.finish(&[&blur]);
    assert_eq!(scratch(&pipeline), Space::Shared(8 * 6));
    check(Case::new(pipeline, &[-3..18, 1..11]));
}

#[test]
fn a_thread_keeps_what_only_it_uses() {
    let b = Builder::default();
    let [rows, blur] = blur(&b, b.i32(0));
    rows.compute_at(&blur, "xo").gpu(GpuThread, &["x", "y"]);
    let pipeline = b.finish(&[&blur]);
    assert_eq!(scratch(&pipeline), Space::Private(1));
    check(Case::new(pipeline, &[0..19, 0..9]));
}

#[test]
fn a_size_that_only_the_run_knows_goes_in_device_memory() {
    let b = Builder::default();
    let [rows, blur] = blur(&b, b.scalar("reach", Type::I32));
    rows.compute_at(&blur, "xo").gpu(GpuThread, &["x", "y"]);
    let mut case = Case::new(b.finish(&[&blur]), &[0..19, 0..9]);
    assert_eq!(scratch(&case.pipeline), Space::Device { written: true });
    case.scalars.insert("reach".into(), Value::from_int(Type::I32, 21));
    check(case);
}

#[test]
fn stages_alternate_between_the_host_and_the_device() {
    let b = Builder::default();
    let [rows, blur] = blur(&b, b.i32(1));
    let [x, y] = b.vars(["x", "y"]);
    rows.compute_root();
    blur.compute_root();
    let out = b.func("out", &[x, y], &[blur.at(&[x, y]) * 3]);
    tile(&out.update(&[x, y], &[out.at(&[x, y]) + rows.at(&[x, y])]), [4, 4], Tail::GuardWithIf);
    out.update(&[b.i32(2), y], &[out.at(&[b.i32(3), y])]);
    check(Case::new(b.finish(&[&out]), &[0..13, 0..7]));
}

#[test]
fn threads_add_to_a_histogram_atomically() {
    for ty in [Type::U32, Type::I64, Type::F32] {
        let b = Builder::default();
        let ([x], input, r) = (b.vars(["x"]), b.input("input", Type::U8, 1), b.rvar("r", 0, 1000));
        let counts = b.func("counts", &[x], &[b.i32(0).cast(ty)]);
        let bin = input.at(&[r]).cast(Type::I32) % 4;
        let update = counts.update(&[bin], &[counts.at(&[bin]) + b.i32(1).cast(ty)]);
        update.atomic().split("r", "ro", "ri", 32, Tail::GuardWithIf);
        update.gpu(GpuBlock, &["ro"]).gpu(GpuLane, &["ri"]);
        check(Case::new(b.finish(&[&counts]), std::slice::from_ref(&(0..4))));
    }
}

#[test]
fn a_grid_may_be_longer_than_one_launch() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let ramp = b.func("ramp", &[x, y], &[x + y * 3]);
    ramp.gpu(GpuBlock, &["x", "y"]);
    check(Case::new(b.finish(&[&ramp]), &[0..1, 0..66000]));
}

#[test]
fn a_specialization_may_choose_between_the_gpu_and_the_cpu() {
    for on_gpu in [false, true] {
        let b = Builder::default();
        let ([x], is_offloaded) = (b.vars(["x"]), b.scalar("on_gpu", Type::BOOL));
        let squares = b.func("squares", &[x], &[x * x]);
        let out = b.func("out", &[x], &[squares.at(&[x]) + squares.at(&[x + 1])]);
        out.split("x", "xo", "xi", 8, Tail::ShiftInwards);
        out.specialize(is_offloaded).gpu(GpuBlock, &["xo"]).gpu(GpuThread, &["xi"]);
        squares.compute_at(&out, "xo").gpu(GpuThread, &["x"]);
        let mut case = Case::new(b.finish(&[&out]), std::slice::from_ref(&(0..21)));
        case.scalars.insert("on_gpu".into(), Value::from_int(Type::BOOL, on_gpu));
        check(case);
    }
}

#[test]
fn cuda_moves_a_vector_at_once_where_its_place_is_known() {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::I32, 2));
    let out = b.func("out", &[x, y], &[input.at(&[x, y]) * input.at(&[x + 4, y])]);
    tile(&out, [32, 4], Tail::ShiftInwards);
    out.split("xi", "xi", "lane", 4, Tail::RoundUp).vectorize("lane");
    let pipeline = b.finish(&[&out]);
    let vectors = |stride| {
        let mut options = options(GpuApi::Cuda);
        for (name, width) in [("input", 68), ("out", 64)] {
            let dims = [(width, 1), (8, stride)]
                .map(|(extent, stride)| Dimension { min: 0, extent, stride }.map(Some));
            options.shapes.insert(name.into(), dims.into());
        }
        let kernels =
            lower::kernels(&pipeline, &options.facts(&pipeline).unwrap(), &options.target);
        let code = String::from_utf8(gpu::compile(&kernels.unwrap(), &options.target).unwrap());
        ["ld.global.nc.v", "st.global.v"].map(|it| code.as_ref().unwrap().matches(it).count())
    };
    assert_eq!([68, 69].map(vectors), [[2, 1], [0, 0]]);
    check(Case::new(pipeline, &[0..64, 0..8]));
}
