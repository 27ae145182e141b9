//! The library as an application uses it. Without LLVM, the same tests run on bytecode.

#[path = "../support/mod.rs"]
mod support;

mod arguments;
#[cfg(feature = "llvm")]
mod cache;
mod calls;
mod cancel;
mod formats;
mod host;
#[cfg(feature = "llvm")]
mod profile;
mod stored;
mod variants;

#[cfg(not(feature = "llvm"))]
use hlpipe::bytecode as backend;
#[cfg(feature = "llvm")]
use hlpipe::jit as backend;
use hlpipe::{Buffer, Compiled, Error, Options, Pipeline, Result};
use std::fmt::Debug;

/// A pipeline under `tests/data`.
fn load(name: &str) -> Pipeline {
    Pipeline::load(format!("{}/tests/data/{name}.hlpipe", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn compile(name: &str) -> Compiled {
    backend::compile(&load(name)).unwrap()
}

fn compile_with(name: &str, options: Options) -> Compiled {
    backend::compile_with(&load(name), options).unwrap()
}

/// A 3x3 blur whose output must be at least 8x4.
const BLUR: &str = "formats/blur.v21";

fn blur_input() -> Buffer<u8> {
    Buffer::from_fn(&[13, 7], |at| (7 * at[0] * at[0] + 31 * at[1]) as u8).unwrap()
}

fn sum(buffer: &Buffer<u8>) -> u32 {
    buffer.to_vec().into_iter().map(u32::from).sum()
}

/// The code and message of a run that failed.
#[track_caller]
fn failure<T: Debug>(result: Result<T>) -> (i32, String) {
    match result {
        Err(Error::Run { code, message }) => (code, message),
        other => panic!("expected a failed run, not {other:?}"),
    }
}
