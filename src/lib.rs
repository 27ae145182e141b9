//! A compiler for serialized Halide pipelines.

pub mod buffer;
#[cfg(feature = "llvm")]
pub mod codegen;
mod compiled;
mod error;
mod frontend;
pub mod host;
pub mod ir;
#[cfg(feature = "llvm")]
pub mod jit;
pub mod lower;
pub mod requests;
pub mod runtime;
mod signature;
mod target;

pub use buffer::{Buffer, Element, Scalar, Shape, View, ViewMut};
pub use compiled::{
    Arg, Args, Backend, Call, Code, Compiled, Options, Outputs, Region, Variants, loop_nest,
};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use host::Host;
pub use ir::{Dimension, Kind, Pipeline, Type};
pub use signature::{Parameter, Role};
pub use target::{Features, GpuApi, Target};
