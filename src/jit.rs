//! Compiles pipelines to machine code in this process.

use crate::compiled::{Backend, Code};
use crate::ir::Program;
use crate::runtime::abi::Context;
use crate::{Compiled, Options, Pipeline, Result, Target, codegen};
use std::ffi::c_void;

/// Compiles a pipeline for this machine, with the default [`Options`].
pub fn compile(pipeline: &Pipeline) -> Result<Compiled> {
    compile_with(pipeline, Options::default())
}

/// Compiles a pipeline. This machine must be able to run code for the options' target.
pub fn compile_with(pipeline: &Pipeline, options: Options) -> Result<Compiled> {
    Compiled::new(pipeline, options, Box::new(Llvm))
}

/// The optimized LLVM IR of a pipeline, for any target, and for inputs that are dense in dimension 0.
pub fn llvm_ir(pipeline: &Pipeline, options: &Options) -> Result<String> {
    codegen::llvm_text(&program(pipeline, options)?, &options.target)
}

/// The assembly of a pipeline, for any target, and for inputs that are dense in dimension 0.
pub fn assembly(pipeline: &Pipeline, options: &Options) -> Result<String> {
    codegen::assembly_text(&program(pipeline, options)?, &options.target)
}

fn program(pipeline: &Pipeline, options: &Options) -> Result<Program> {
    options.lower(pipeline, &options.facts(pipeline)?)
}

struct Llvm;

// SAFETY: the code generator translates each instruction, and refuses a target that this machine
// cannot run.
unsafe impl Backend for Llvm {
    fn load(&self, program: &Program, target: &Target) -> Result<Box<dyn Code>> {
        Ok(Box::new(codegen::load(program, target)?))
    }
}

impl Code for codegen::Code {
    #[inline]
    unsafe fn call(&self, context: *const Context, argv: *const *const c_void) -> i32 {
        // SAFETY: the code lives as long as `self`, and the rest is the caller's promise.
        unsafe { self.entry()(context, argv) }
    }
}
