//! The runtime behind Halide's C interface, for code that is compiled ahead of time.
//!
//! This is a crate of its own. With `rustc-flags` it becomes one object file that has the standard
//! library inside, and with `objcopy-flags` every symbol of Rust's becomes local. The others are
//! weak, so a program may define its own, or link a second copy, or Halide's runtime as well.

#[macro_use]
mod hook;

mod device;
mod memory;
mod messages;
mod run;
#[allow(dead_code, unused_imports, reason = "some of it serves only the JIT")]
#[path = "../runtime/mod.rs"]
mod runtime;
mod threads;
mod trace;
