//! Async Funcs, and failures on other threads.

use crate::support::case::Case;
use crate::support::{Builder, Func};
use crate::{failure, hosted, seen};
use hlpipe::ir::{Op, Tail};
use hlpipe::{Host, Pipeline, Result, Type, args, jit};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

/// Checks a diamond: `left` and `right` both read `top`, and `out` reads them.
#[track_caller]
fn check_diamond(schedule: impl Fn([&Func; 4])) {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::U16, 2));
    let top = b.func("top", &[x, y], &[input.at(&[x, y]) + input.at(&[x + 1, y])]);
    let left = b.func("left", &[x, y], &[top.at(&[x, y - 1]) * top.at(&[x, y + 1])]);
    let right = b.func("right", &[x, y], &[top.at(&[x + 2, y])]);
    right.update(&[x, y], &[right.at(&[x, y]) * 3]);
    let out =
        b.func("out", &[x, y], &[left.at(&[x, y]) + left.at(&[x, y + 2]) - right.at(&[x, y])]);
    [&top, &left, &right].iter().for_each(|func| _ = func.compute_root());
    schedule([&top, &left, &right, &out]);
    let mut case = Case::new(b.finish(&[&out]), &[-2..5, -3..140]);
    for threads in [1, 3] {
        case.threads = threads;
        case.check(&jit::compile_with).unwrap();
    }
}

#[test]
fn async_funcs_at_the_root() {
    check_diamond(|[top, left, right, _]| {
        [top, left, right].iter().for_each(|f| _ = f.asynchronous())
    });
    check_diamond(|[_, left, ..]| _ = left.asynchronous());
}

#[test]
fn async_funcs_that_slide() {
    check_diamond(|[top, left, right, out]| {
        [top, left, right]
            .iter()
            .for_each(|f| _ = f.compute_at(out, "y").store_root().asynchronous());
        left.fold_storage("y", 4);
    });
}

#[test]
fn an_async_func_that_slides_along_an_outer_loop_of_another_consumer() {
    check_diamond(|[top, left, right, out]| {
        out.split("y", "yo", "yi", 8, Tail::ShiftInwards);
        top.compute_at(out, "yo").store_root();
        left.compute_at(out, "yi").store_at(out, "yo").asynchronous();
        right.compute_at(out, "x").asynchronous();
    });
}

#[test]
fn async_funcs_with_ring_buffers_in_parallel_tiles() {
    check_diamond(|[top, left, right, out]| {
        out.split("y", "yo", "yi", 8, Tail::GuardWithIf).parallel("yo");
        top.compute_at(out, "yo").asynchronous();
        for func in [left, right] {
            func.compute_at(out, "yi").hoist_storage(out, "yo").ring_buffer(2).asynchronous();
        }
    });
}

/// The sum of two async Funcs, which each call `seen` with their number. The second fails unless `ok`.
fn two_tasks() -> Pipeline {
    let b = Builder::default();
    let ok = b.scalar("ok", Type::BOOL);
    let first = b.func("first", &[], &[seen(&b, b.i32(1))]);
    let second =
        b.func("second", &[], &[b.make(Op::Require, Type::I32, &[ok, seen(&b, b.i32(2))])]);
    let out = b.func("out", &[], &[first.at(&[]) + second.at(&[])]);
    [&first, &second].iter().for_each(|func| _ = func.compute_root().asynchronous());
    b.finish(&[&out])
}

#[test]
fn independent_async_funcs_run_at_the_same_time() -> Result<()> {
    let meeting = Arc::new((Mutex::new(0), Condvar::new()));
    let host = Host::new().threads(2).function("seen", move |number: i32| {
        let (arrived, signal) = &*meeting;
        *arrived.lock().unwrap() += 1;
        signal.notify_all();
        let patience = Duration::from_secs(60);
        *signal.wait_timeout_while(arrived.lock().unwrap(), patience, |n| *n < 2).unwrap().0
            * number
    });
    let out = hosted(&two_tasks(), host).realize(args! { "ok" => true }, &[])?;
    assert_eq!(out.single::<i32>()?[[]], 2 + 4);
    Ok(())
}

#[test]
fn a_failure_in_an_async_func_ends_one_run() -> Result<()> {
    for threads in [1, 3] {
        let compiled =
            hosted(&two_tasks(), Host::new().threads(threads).function("seen", |n: i32| n));
        assert_eq!(failure(compiled.realize(args! { "ok" => false }, &[])).0, -27);
        assert_eq!(compiled.realize(args! { "ok" => true }, &[])?.single::<i32>()?[[]], 3);
    }
    Ok(())
}

#[test]
fn a_failure_under_a_lock_in_nested_parallel_loops_releases_it() -> Result<()> {
    let b = Builder::default();
    let ([x], bad) = (b.vars(["x"]), b.scalar("bad", Type::I32));
    let (i, j) = (b.rvar("i", 0, 50), b.rvar("j", 0, 40));
    let out = b.func("out", &[x], &[b.i32(0), b.i32(0)]);
    let [count, most] = [0, 1].map(|value| out.element(value, &[i % 2]));
    let checked = b.make(Op::Require, Type::I32, &[!(i + j * 50).eq(bad), i + j]);
    let update = out.update(&[i % 2], &[count + 1, most.max(checked)]);
    update.atomic().parallel("i").parallel("j");
    let compiled = hosted(&b.finish(&[&out]), Host::new().threads(3));
    for bad in [0, 777, 1999] {
        assert_eq!(failure(compiled.realize(args! { "bad" => bad }, &[2])).0, -27);
    }
    let mut outputs = compiled.realize(args! { "bad" => -1 }, &[2])?;
    assert_eq!(outputs.take::<i32>("out.0")?.to_vec(), [1000, 1000]);
    assert_eq!(outputs.take::<i32>("out.1")?.to_vec(), [87, 88]);
    Ok(())
}
