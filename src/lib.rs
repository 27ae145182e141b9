//! A compiler for serialized Halide pipelines.

#[cfg(feature = "llvm")]
pub mod codegen;
mod error;
pub mod ir;
pub mod lower;
pub mod requests;
pub mod runtime;
mod target;

pub use error::{Error, Result};
pub use ir::Pipeline;
pub use target::{Features, GpuApi, Target};
