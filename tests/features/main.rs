//! What the random pipelines do not cover: calls of the host, and what happens across runs and threads.

#![cfg(feature = "llvm")]

#[path = "../support/mod.rs"]
mod support;

mod concurrency;
mod debug_files;
mod extern_functions;
mod extern_stages;
mod large;
mod memoize;
mod prefetch;
mod tracing;

use hlpipe::ir::Op;
use hlpipe::{Compiled, Error, Host, Options, Pipeline, Result, Scheduling, Type, jit};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use support::{Builder, Term};

fn hosted(pipeline: &Pipeline, host: Host) -> Compiled {
    jit::compile_with(
        pipeline,
        Options { host, scheduling: Scheduling::File, ..Options::default() },
    )
    .unwrap()
}

/// The code and message of a run that failed.
#[track_caller]
fn failure<T: Debug>(result: Result<T>) -> (i32, String) {
    match result {
        Err(Error::Run { code, message }) => (code, message),
        other => panic!("expected a failed run, not {other:?}"),
    }
}

/// Calls the function `seen` of a [`Log::host`], which notes an i32 and gives it back.
fn seen<'a>(b: &'a Builder, value: Term<'a>) -> Term<'a> {
    b.make(Op::Extern { name: "seen".into(), pure: false }, Type::I32, &[value])
}

/// What callbacks have seen. Clones share it.
#[derive(Clone)]
struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    fn new() -> Log<T> {
        Log(Arc::default())
    }

    fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Log<i32> {
    fn host(&self) -> Host {
        let log = self.clone();
        Host::new().function("seen", move |value: i32| {
            log.push(value);
            value
        })
    }
}
