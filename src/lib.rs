//! A compiler for serialized Halide pipelines.
//!
//! Load a `.hlpipe` file, compile it, and run it by name on your own memory, all in safe Rust.
//!
//! ```
//! # #[cfg(feature = "llvm")] {
//! use hlpipe::{Buffer, Pipeline, Region, args, jit};
//!
//! let pipeline = Pipeline::load("examples/blur.hlpipe")?;
//! let blur = jit::compile(&pipeline)?;
//!
//! let input = Buffer::from_fn(&[64, 48, 3], |at| if at[0] < 32 { 0u8 } else { 255 })?;
//! let mut output = Buffer::<u8>::new(&[64, 48, 3])?;
//! blur.run(args! { "input" => &input, "blur" => &mut output })?;
//! assert_eq!(output[[31, 0, 0]], 88);
//!
//! // Or have the output allocated, with any padding that the schedule needs.
//! let output = blur.realize(args! { "input" => &input }, &[64, 48, 3])?.single::<u8>()?;
//! assert_eq!(output[[32, 0, 0]], 167);
//!
//! // Or bind once, and run many times without allocating.
//! let mut call = blur.bind(args! { "input" => input, "blur" => Region::new(&[64, 48, 3]) })?;
//! for level in [10u8, 20] {
//!     call.buffer_mut("input")?.typed()?.fill_with(|_| level);
//!     call.run()?;
//!     assert_eq!(call.buffer("blur")?.typed::<u8>()?[[5, 5, 1]], level);
//! }
//! # }
//! # Ok::<(), hlpipe::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | List what a pipeline takes | [`Pipeline::parameters`] |
//! | Pass planar, interleaved, cropped or flipped memory | [`View`], [`ViewMut`], [`Shape`], and their methods at [`buffer::Strided`] |
//! | Ask which input an output needs | [`Compiled::query`] |
//! | Choose a target, or specialize for shapes | [`Options`], [`Variants`] |
//! | Replace the file's schedule, or tune it | [`Scheduling`], [`schedule`] |
//! | Supply threads, memory, extern functions or a tracer | [`Host`] |
//! | Make a library for C, or compile in a build script | [`aot`] |
//! | Run without LLVM, or store portable code | [`bytecode`] |
//! | Keep buffers on a GPU between calls | [`DeviceBuffer`], [`Call::keep_on_device`] |
//! | Cancel a run | [`Call::run_until`] |
//! | Keep code on disk for the next process | [`CodeCache`] |
//! | Find what is slow to run, or to compile | [`Options::profile`], [`Timings`] |
//! | Pass `ndarray` and `image` types without a copy | [`buffer`] |
//! | See what was made | [`loop_nest`] |
//!
//! Inputs are shared borrows and outputs are exclusive ones, so an output never overlaps another
//! argument. It keeps its earlier contents wherever the pipeline does not store.

#[cfg(feature = "llvm")]
pub mod aot;
pub mod buffer;
pub mod bytecode;
mod code_cache;
#[cfg(feature = "llvm")]
pub mod codegen;
mod compiled;
mod description;
mod error;
mod frontend;
pub mod gpu;
pub mod host;
pub mod ir;
#[cfg(feature = "llvm")]
pub mod jit;
pub mod lower;
pub mod requests;
pub mod runtime;
pub mod schedule;
mod signature;
mod target;
mod timings;

pub use buffer::{Buffer, Element, Scalar, Shape, View, ViewMut};
pub use code_cache::CodeCache;
pub use compiled::{
    Arg, Args, Backend, Built, Call, Code, Compiled, DeviceArg, DeviceBuffer, FuncProfile, Options,
    Outputs, Precompiled, Profile, Region, Variants, loop_nest,
};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use host::Host;
pub use ir::{Dimension, Kind, Pipeline, Type};
pub use runtime::device::GpuApi;
pub use schedule::Scheduling;
pub use signature::{Parameter, Role};
pub use target::{Features, Target};
pub use timings::Timings;
