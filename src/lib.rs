//! A compiler for serialized Halide pipelines.

mod error;
pub mod ir;
pub mod lower;
mod target;

pub use error::{Error, Result};
pub use ir::Pipeline;
pub use target::{Features, Target};
