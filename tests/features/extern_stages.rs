//! Extern stages. Each is first written as an ordinary Func, which tells the evaluator what it means.

use crate::support::case::{Case, Guard};
use crate::support::{Builder, Func, Value, make_extern};
use crate::{Log, failure, hosted};
use hlpipe::host::ExternParameter::{self, Input, Output, Scalar};
use hlpipe::host::Stage;
use hlpipe::ir::{ExternArgument, Source, Tail::*};
use hlpipe::runtime::abi::Descriptor;
use hlpipe::{Buffer, Error, Host, Options, Pipeline, Result, Type, args, jit};
use std::sync::Mutex;

const STENCIL: [ExternParameter; 3] = [Input, Scalar(Type::U32), Output];

/// `out(x, y) = in(x - 1, y) + k * in(x + 1, y + 2)`, on a multiple of `unit` columns.
fn stencil(stage: &mut Stage, unit: u32) -> Result<()> {
    let (k, wanted) = (stage.scalar::<u32>(1)?, stage.shape(2)?);
    if stage.is_query() {
        let [x, y] = wanted.dims() else { panic!("it has two dimensions") };
        let width = (x.extent as u32).next_multiple_of(unit) as i32;
        stage.require(2, &[x.min, y.min], &[width, y.extent])?;
        return stage.require(0, &[x.min - 1, y.min], &[width + 2, y.extent + 2]);
    }
    assert!((wanted.dims()[0].extent as u32).is_multiple_of(unit));
    let input = stage.input::<u32>(0)?;
    stage.output::<u32>(2)?.fill_with(|at| {
        input[[at[0] - 1, at[1]]].wrapping_add(k.wrapping_mul(input[[at[0] + 1, at[1] + 2]]))
    });
    Ok(())
}

/// The Funcs of a chain from an input, in which `first` and `second` are stencils.
struct Chain<'a> {
    source: Func<'a>,
    first: Func<'a>,
    second: Func<'a>,
    out: Func<'a>,
}

/// The chain with plain Funcs, and with extern stages that each run this many of their own loops.
fn chain(own_loops: usize, schedule: impl Fn(&Chain)) -> [Pipeline; 2] {
    let b = Builder::default();
    let ([x, y], k) = (b.vars(["x", "y"]), b.scalar("k", Type::U32));
    let source = b.func("source", &[x, y], &[b.input("input", Type::U32, 2).at(&[x, y]) * 3]);
    let of = |name, f: &Func<'_>| {
        let at = |x, y| b.read(Source::Func(f.id), 0, &[x, y]);
        b.func(name, &[x, y], &[at(x - 1, y) + k * at(x + 1, y + 2)])
    };
    let first = of("first", &source);
    let second = of("second", &first);
    let out = b.func("out", &[x, y], &[second.at(&[x, y]) + second.at(&[x + 1, y + 1])]);
    [&source, &first, &second].iter().for_each(|func| _ = func.compute_root());
    let chain = Chain { source, first, second, out };
    schedule(&chain);
    let plain = b.finish(&[&chain.out]);
    let mut external = plain.clone();
    for (func, input) in [(&chain.first, &chain.source), (&chain.second, &chain.first)] {
        let arguments =
            [ExternArgument::Buffer(Source::Func(input.id)), ExternArgument::Value(k.expr)];
        make_extern(&mut external, func.id, "stencil", &arguments, own_loops);
    }
    [plain, external]
}

#[track_caller]
fn check([plain, external]: [Pipeline; 2], register: impl Fn(Host) -> Host) {
    let mut case = Case::new(plain, &[-3..10, 2..13]);
    case.scalars.insert("k".into(), Value::from_int(Type::U32, 5));
    let compile = |_: &Pipeline, options: Options| {
        jit::compile_with(&external, Options { host: register(options.host), ..options })
    };
    for (guard, is_exact) in [(Guard::After, false), (Guard::Before, true)] {
        (case.guard, case.is_exact) = (guard, is_exact);
        case.check(&compile).unwrap();
    }
}

fn stencils(unit: u32) -> impl Fn(Host) -> Host {
    move |host| host.stage("stencil", &STENCIL, move |stage| stencil(stage, unit))
}

#[test]
fn at_the_root() {
    check(chain(2, |_| {}), stencils(1));
}

#[test]
fn a_stage_may_enlarge_its_output() {
    check(chain(2, |_| {}), stencils(8));
    let rows = |Chain { source, first, second, out }: &Chain| {
        [source, first, second].iter().for_each(|func| _ = func.compute_at(out, "y"));
    };
    check(chain(2, rows), stencils(8));
}

#[test]
fn in_nested_and_parallel_loops() {
    let tiles = |Chain { source, first, second, out }: &Chain| {
        out.split("x", "xo", "xi", 4, ShiftInwards).split("y", "yo", "yi", 3, GuardWithIf);
        out.reorder(&["xi", "yi", "xo", "yo"]).vectorize("xi").parallel("yo");
        source.compute_at(out, "yo").split("x", "xo", "xi", 8, RoundUp).vectorize("xi");
        first.compute_at(out, "xo");
        second.compute_at(out, "yi");
    };
    check(chain(2, tiles), stencils(1));
}

#[test]
fn stored_outside_the_loop_that_computes_it() {
    let rows = |Chain { source, first, second, out }: &Chain| {
        [source, first, second].iter().for_each(|func| _ = func.compute_at(out, "y").store_root());
        second.fold_storage("y", 2);
    };
    check(chain(2, rows), stencils(1));
}

#[test]
fn split_with_its_inputs_computed_in_its_own_loops() {
    for tail in [GuardWithIf, RoundUp, ShiftInwards] {
        let strips = |Chain { source, first, second, .. }: &Chain| {
            first.split("y", "yo", "yi", 2, tail);
            second.split("y", "yo", "yi", 4, tail).parallel("yo");
            first.compute_at(second, "yo");
            source.compute_at(first, "yo");
        };
        check(chain(2, strips), stencils(1));
    }
}

#[test]
fn called_for_each_row_and_with_storage_transposed() {
    check(chain(1, |chain| _ = chain.first.reorder_storage(&["y", "x"])), stencils(1));
}

#[test]
fn inside_a_vectorized_loop() {
    let lanes = |Chain { first, second, out, .. }: &Chain| {
        out.split("x", "xo", "xi", 4, GuardWithIf).vectorize("xi");
        first.compute_at(out, "xo");
        second.compute_at(out, "xi");
    };
    check(chain(2, lanes), stencils(1));
}

#[test]
fn asynchronous() {
    let rows = |Chain { first, second, out, .. }: &Chain| {
        first.asynchronous();
        second.compute_at(out, "y").store_root().asynchronous();
    };
    check(chain(2, rows), stencils(1));
}

#[test]
fn a_proxy_stands_in_for_the_queries() {
    let [plain, mut external] =
        chain(2, |Chain { second, out, .. }| _ = second.compute_at(out, "y"));
    for (func, meaning) in external.funcs.iter_mut().zip(&plain.funcs) {
        func.external.iter_mut().for_each(|stage| stage.proxy = Some(meaning.stages[0].values[0]));
    }
    let never_queried = |stage: &mut Stage| {
        assert!(!stage.is_query());
        stencil(stage, 1)
    };
    check([plain, external], |host| host.stage("stencil", &STENCIL, never_queried));
}

/// One stage from the pipeline's input to its output.
fn alone(own_loops: usize) -> [Pipeline; 2] {
    let b = Builder::default();
    let ([x, y], k, input) =
        (b.vars(["x", "y"]), b.scalar("k", Type::U32), b.input("input", Type::U32, 2));
    let out = b.func("out", &[x, y], &[input.at(&[x - 1, y]) + k * input.at(&[x + 1, y + 2])]);
    let plain = b.finish(&[&out]);
    let mut external = plain.clone();
    let arguments = [ExternArgument::Buffer(input.source), ExternArgument::Value(k.expr)];
    make_extern(&mut external, out.id, "stencil", &arguments, own_loops);
    [plain, external]
}

#[test]
fn from_an_input_to_an_output() {
    check(alone(2), stencils(1));
    check(alone(2), stencils(8));
    check(alone(0), stencils(1));
}

#[test]
fn tuples_are_passed_as_a_buffer_for_each_value() {
    let b = Builder::default();
    let ([x, y], k) = (b.vars(["x", "y"]), b.scalar("k", Type::U32));
    let pair = b.func("pair", &[x, y], &[(x + y).cast(Type::U8), (x * y).cast(Type::U32) * k]);
    let [a, c] = [0, 1].map(|value| pair.element(value, &[x + 1, y]));
    let swapped = b.func("swapped", &[x, y], &[c, a]);
    let out = b.func("out", &[x, y], &[swapped.element(1, &[x, y]), swapped.element(0, &[y, x])]);
    [&pair, &swapped].iter().for_each(|func| _ = func.compute_at(&out, "y"));
    let plain = b.finish(&[&out]);
    let mut external = plain.clone();
    make_extern(
        &mut external,
        swapped.id,
        "swap",
        &[ExternArgument::Buffer(Source::Func(pair.id))],
        2,
    );
    let swap = |stage: &mut Stage| {
        if stage.is_query() {
            let wanted = stage.shape(2)?;
            return stage.require(0, &[wanted.mins()[0] + 1, wanted.mins()[1]], &wanted.extents());
        }
        let (a, c) = (stage.input::<u8>(0)?, stage.input::<u32>(1)?);
        stage.output::<u32>(2)?.fill_with(|at| c[[at[0] + 1, at[1]]]);
        stage.output::<u8>(3)?.fill_with(|at| a[[at[0] + 1, at[1]]]);
        Ok(())
    };
    check([plain, external], |host| host.stage("swap", &[Input, Input, Output, Output], swap));
}

fn run(pipeline: &Pipeline, host: Host, input_width: i32) -> Result<Buffer<u32>> {
    let input = Buffer::<u32>::new(&[input_width, 30])?.with_mins(&[-2, 0])?;
    let mut out = Buffer::new(&[8, 20])?;
    hosted(pipeline, host).run(args! { "input" => &input, "k" => 1u32, "out" => &mut out })?;
    Ok(out)
}

fn in_parallel_rows() -> Pipeline {
    let [_, external] = chain(2, |Chain { source, first, second, out }| {
        [source, first, second].iter().for_each(|func| _ = func.compute_at(out.parallel("y"), "y"));
    });
    external
}

#[test]
fn what_a_stage_needs_of_an_input_is_checked() {
    let (code, message) = failure(run(&in_parallel_rows(), stencils(1)(Host::new()), 12));
    assert_eq!(
        (code, &*message),
        (-4, "buffer input must cover -2..=10 in dimension 0, but covers -2..=9")
    );
}

#[test]
fn the_code_of_a_failure_becomes_the_result() {
    for fails_in_query in [false, true] {
        let host = Host::new().threads(3).stage("stencil", &STENCIL, move |stage| {
            match stage.is_query() == fails_in_query && stage.shape(2)?.mins()[1] == 13 {
                true => Err(Error::Run { code: 42, message: "unlucky".into() }),
                false => stencil(stage, 1),
            }
        });
        let (code, message) = failure(run(&in_parallel_rows(), host, 13));
        assert_eq!((code, &*message), (42, "the extern function `stencil` failed: unlucky"));
    }
}

/// For each call, whether each buffer had memory, and its min, extent and stride.
type Call = [(bool, [i32; 3]); 2];
static CALLS: Mutex<Vec<Call>> = Mutex::new(Vec::new());

/// Needs twice the region that it is asked for, and returns `status`.
unsafe extern "C" fn halve(input: &Descriptor, status: i32, output: &Descriptor) -> i32 {
    // SAFETY: both have one dimension, and the input's is ours to set if it has no memory.
    unsafe {
        let look = |buffer: &Descriptor| {
            let dim = *buffer.dims;
            (!buffer.host.is_null(), [dim.min, dim.extent, dim.stride])
        };
        CALLS.lock().unwrap().push([look(input), look(output)]);
        if input.host.is_null() {
            ((*input.dims).min, (*input.dims).extent) =
                (2 * (*output.dims).min, 2 * (*output.dims).extent);
        }
    }
    if output.host.is_null() { 0 } else { status }
}

#[test]
fn a_c_function_sees_the_descriptors_that_halide_gives_it() -> Result<()> {
    let b = Builder::default();
    let ([x], status) = (b.vars(["x"]), b.scalar("status", Type::I32));
    let ramp = b.func("ramp", &[x], &[x]);
    let half = b.func("half", &[x], &[ramp.compute_root().at(&[x * 2])]);
    let out = b.func("out", &[x], &[half.compute_root().at(&[x + 3])]);
    let mut pipeline = b.finish(&[&out]);
    let arguments =
        [ExternArgument::Buffer(Source::Func(ramp.id)), ExternArgument::Value(status.expr)];
    make_extern(&mut pipeline, half.id, "halve", &arguments, 1);
    let parameters = [Input, Scalar(Type::I32), Output];
    // SAFETY: these are its types, and it touches no element.
    let host = unsafe { Host::new().c_function("halve", &parameters, Type::I32, halve as _) };
    let (compiled, mut out) = (hosted(&pipeline, host), Buffer::<i32>::new(&[5])?);
    compiled.run(args! { "status" => 0, "out" => &mut out })?;
    let (query, call) =
        ([(false, [0, 0, 0]), (false, [3, 5, 0])], [(true, [6, 10, 1]), (true, [3, 5, 1])]);
    assert_eq!(*CALLS.lock().unwrap(), [query, call]);
    let (code, message) = failure(compiled.run(args! { "status" => -77, "out" => &mut out }));
    assert_eq!((code, &*message), (-77, "halve, the extern stage of Func half, returned -77"));
    Ok(())
}

#[test]
fn a_stage_whose_values_are_not_chosen_is_skipped() -> Result<()> {
    let b = Builder::default();
    let ([x], wanted) = (b.vars(["x"]), b.scalar("wanted", Type::BOOL));
    let sevens = b.func("sevens", &[x], &[b.i32(7)]);
    let out = b.func("out", &[x], &[wanted.select(sevens.compute_root().at(&[x]), x)]);
    let mut pipeline = b.finish(&[&out]);
    make_extern(&mut pipeline, sevens.id, "sevens", &[], 1);
    let log = Log::new();
    let calls = log.clone();
    let host = Host::new().stage("sevens", &[Output], move |stage| {
        if !stage.is_query() {
            calls.push(());
            stage.output::<i32>(0)?.fill_with(|_| 7);
        }
        Ok(())
    });
    let compiled = hosted(&pipeline, host);
    for (wanted, values, calls) in [(false, [0, 1], 0), (true, [7, 7], 1)] {
        assert_eq!(
            compiled.realize(args! { "wanted" => wanted }, &[2])?.single::<i32>()?.to_vec(),
            values
        );
        assert_eq!(log.take().len(), calls);
    }
    Ok(())
}
