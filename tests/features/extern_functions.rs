//! Functions of the host that expressions call.

use crate::support::{Builder, Func};
use crate::{Log, failure, hosted, seen};
use hlpipe::host::ExternParameter::{Input, Scalar};
use hlpipe::ir::{Op, Source, Tail};
use hlpipe::runtime::abi::Descriptor;
use hlpipe::{Error, Host, Options, Pipeline, Result, Type, args, jit};

fn vectorize(func: &Func) {
    func.split("x", "xo", "xi", 4, Tail::GuardWithIf).vectorize("xi");
}

/// `out(x) = mix(i8(-x), x is odd, f32(x) / 2, u64(x) << 40)`
fn mixing() -> Pipeline {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let arguments =
        [(x * -1).cast(Type::I8), (x % 2).eq(1), x.cast(Type::F32) / 2.0, x.cast(Type::U64) << 40];
    let value = b.make(Op::Extern { name: "mix".into(), pure: true }, Type::F64, &arguments);
    let out = b.func("out", &[x], &[value]);
    vectorize(&out);
    b.finish(&[&out])
}

extern "C" fn mix(a: i8, is_odd: bool, c: f32, d: u64) -> f64 {
    f64::from(a) + if is_odd { 100.0 } else { 0.0 } + f64::from(c) + (d >> 30) as f64
}

#[test]
fn closures_and_c_functions_get_each_lane_of_each_type() -> Result<()> {
    let closure = Host::new().function("mix", |a: i8, b: bool, c: f32, d: u64| mix(a, b, c, d));
    let types = [Type::I8, Type::BOOL, Type::F32, Type::U64].map(Scalar);
    // SAFETY: these are its types, and it is pure.
    let foreign = unsafe { Host::new().c_function("mix", &types, Type::F64, mix as _) };
    for host in [closure, foreign] {
        let out = hosted(&mixing(), host).realize(args! {}, &[6])?.single::<f64>()?;
        assert_eq!(out.to_vec(), [0.0, 1123.5, 2047.0, 3170.5, 4094.0, 5217.5]);
    }
    Ok(())
}

#[test]
fn a_function_that_is_missing_or_has_other_types_is_refused() {
    for host in [Host::new(), Host::new().function("mix", |a: f64| a)] {
        let refusal =
            jit::compile_with(&mixing(), Options { host, ..Options::default() }).unwrap_err();
        let call = "`mix(i8, bool, f32, u64) -> f64`";
        assert!(matches!(&refusal, Error::Extern(text) if text.contains(call)), "{refusal}");
    }
}

#[test]
fn an_impure_function_is_called_once_for_each_point_in_order() -> Result<()> {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let out = b.func("out", &[x, y], &[seen(&b, x + y * 10), seen(&b, b.i32(-1))]);
    vectorize(&out);
    let log = Log::new();
    hosted(&b.finish(&[&out]), log.host()).realize(args! {}, &[6, 2])?;
    let (constant, varying): (Vec<i32>, _) = log.take().into_iter().partition(|&value| value < 0);
    assert_eq!(varying, [0, 1, 2, 3, 4, 5, 10, 11, 12, 13, 14, 15]);
    // As in Halide, one call serves the lanes of a vector if its arguments are the same for them all.
    assert!((4..=12).contains(&constant.len()), "{constant:?}");
    Ok(())
}

#[test]
fn a_call_under_a_condition_is_made_only_where_it_holds() -> Result<()> {
    let b = Builder::default();
    let ([x], r) = (b.vars(["x"]), b.rvar("r", 0, 7));
    let out =
        b.func("out", &[x], &[b.make(Op::IfElse, Type::I32, &[(x % 3).eq(0), seen(&b, x), x])]);
    vectorize(&out);
    out.update_where((r % 2).eq(1), &[r], &[seen(&b, r + 100)]);
    let log = Log::new();
    let out = hosted(&b.finish(&[&out]), log.host()).realize(args! {}, &[7])?.single::<i32>()?;
    assert_eq!(out.to_vec(), [0, 101, 2, 103, 4, 105, 6]);
    assert_eq!(log.take(), [0, 3, 6, 101, 103, 105]);
    Ok(())
}

#[test]
fn a_sliding_window_computes_each_point_once() -> Result<()> {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[seen(&b, x)]);
    let g = b.func("g", &[x], &[f.at(&[x - 1]) + f.at(&[x + 1])]);
    let out = b.func("out", &[x], &[g.at(&[x]) + g.at(&[x + 2])]);
    [&f, &g].iter().for_each(|func| _ = func.compute_at(&out, "x").store_root());
    let log = Log::new();
    let out = hosted(&b.finish(&[&out]), log.host()).realize(args! {}, &[4])?.single::<i32>()?;
    assert_eq!(out.to_vec(), [4, 8, 12, 16]);
    assert!(log.take().into_iter().eq(-1..=6));
    Ok(())
}

extern "C" fn last(buffer: &Descriptor) -> i32 {
    // SAFETY: the test passes a dense row of i32 that is not empty.
    unsafe { *buffer.host.cast::<i32>().add((*buffer.dims).extent as usize - 1) }
}

#[test]
fn a_function_may_be_given_the_buffer_of_a_func() -> Result<()> {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let squares = b.func("squares", &[x], &[x * x]);
    let buffer = b.make(Op::Descriptor(Source::Func(squares.id), 0), Type::HANDLE, &[]);
    let greatest = b.make(Op::Extern { name: "last".into(), pure: true }, Type::I32, &[buffer]);
    let out = b.func("out", &[x, y], &[greatest - squares.at(&[x + y])]);
    squares.compute_at(&out, "y");
    // SAFETY: these are its types, and the only pipeline that calls it is this one.
    let host = unsafe { Host::new().c_function("last", &[Input], Type::I32, last as _) };
    let out = hosted(&b.finish(&[&out]), host).realize(args! {}, &[3, 2])?.single::<i32>()?;
    assert_eq!(out.to_vec(), [4, 3, 0, 8, 5, 0]);
    Ok(())
}

#[test]
fn a_panic_on_any_thread_fails_one_run() -> Result<()> {
    let b = Builder::default();
    let ([x], k) = (b.vars(["x"]), b.scalar("k", Type::I32));
    let out = b.func("out", &[x], &[seen(&b, x + k)]);
    let host = Host::new().threads(3).function("seen", |value: i32| {
        assert!(value != 77, "not 77");
        value
    });
    let compiled = hosted(&b.finish(&[out.parallel("x")]), host);
    let run = |k: i32| compiled.realize(args! { "k" => k }, &[100]);
    assert_eq!(failure(run(0)), (-1, "a callback panicked: not 77".into()));
    assert!(run(100)?.single::<i32>()?.to_vec().into_iter().eq(100..200));
    Ok(())
}
