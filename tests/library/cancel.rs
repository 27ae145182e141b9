//! A run is cancelled once it is inside loops that would take seconds, or years.

use crate::backend;
use crate::support::{Builder, Term};
use hlpipe::host::TraceKind;
use hlpipe::{Error, Host, Options, Region, Type, args};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Hashes the reduction variables of these extents. `None` stands for a scalar that is `i32::MAX`.
fn assert_cancelled(extents: &[Option<i32>], is_parallel: bool) {
    let b = Builder::default();
    let ([x], most) = (b.vars(["x"]), b.scalar("most", Type::I32));
    let hash = b.func("hash", &[x], &[x.cast(Type::U32)]);
    let mix = |state, (d, extent): (usize, &Option<i32>)| {
        let (state, extent): (Term, _) = (state, extent.map_or(most, |extent| b.i32(extent)));
        state * state + b.rvar(&format!("r{d}"), 0, extent).cast(Type::U32)
    };
    let update = hash.update(&[x], &[extents.iter().enumerate().fold(hash.at(&[x]), mix)]);
    if is_parallel {
        update.parallel("x");
    }
    hash.func().tracing.realizations = true;

    let cancel = Arc::new(AtomicBool::new(false));
    let flag = cancel.clone();
    let host = Host::new().on_trace(move |event| {
        if event.kind != TraceKind::Produce {
            return;
        }
        if !is_parallel {
            return flag.store(true, Ordering::Relaxed);
        }
        // The runtime would see an earlier flag before it started a task.
        let flag = flag.clone();
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            flag.store(true, Ordering::Relaxed);
        });
    });
    let compiled =
        backend::compile_with(&b.finish(&[&hash]), Options { host, ..Options::default() });
    let compiled = compiled.unwrap();
    let mut call =
        compiled.bind(args! { "most" => i32::MAX, "hash" => Region::new(&[2]) }).unwrap();
    assert!(matches!(call.run_until(&cancel), Err(Error::Cancelled)), "{extents:?}");
}

#[test]
fn serial_loops_of_any_shape_are_cancelled() {
    for extents in [&[None][..], &[Some(i32::MAX)], &[Some(3), None], &[Some(4); 16]] {
        assert_cancelled(extents, false);
    }
}

#[test]
fn a_task_is_cancelled_before_its_end() {
    assert_cancelled(&[None, None], true);
}

#[cfg(feature = "llvm")]
#[test]
fn a_loop_that_steps_through_memory_does_not_poll_but_the_one_round_it_does() {
    for rank in [1, 2] {
        let b = Builder::default();
        let (at, input) = (&b.vars(["x", "y"])[..rank], b.input("input", Type::U8, rank));
        let out = b.func("out", at, &[input.at(at) + 1]);
        let options = Options { scheduling: hlpipe::Scheduling::File, ..Options::default() };
        let code = backend::llvm_ir(&b.finish(&[&out]), &options).unwrap();
        assert_eq!(code.contains("load atomic"), rank == 2, "{code}");
    }
}
