//! Compiles pipelines to machine code in this process.

use crate::compiled::{Backend, Built, Code};
use crate::ir::Program;
use crate::ir::program::Import;
use crate::lower::{Facts, lower, lower_for_profiling};
use crate::runtime::abi::Context;
use crate::timings::timed;
use crate::{Compiled, Options, Pipeline, Result, Target, codegen};
use serde::{Deserialize, Serialize};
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
// cannot run. The cache gives back only what this build made from the same inputs.
unsafe impl Backend for Llvm {
    fn load(&self, program: &Program, target: &Target) -> Result<Box<dyn Code>> {
        Ok(Box::new(codegen::load(program, target)?))
    }

    fn build(&self, pipeline: &Pipeline, facts: &Facts, options: &Options) -> Result<Built> {
        let Image { imports, objects } = Image::find_or_compile(pipeline, facts, options)?;
        Ok(Built { code: Box::new(codegen::link(&objects, &options.target)?), imports })
    }
}

/// Machine code that is not loaded yet.
#[derive(Serialize, Deserialize)]
struct Image {
    imports: Vec<Import>,
    objects: Vec<Vec<u8>>,
}

/// All that an [`Image`] is made from, and so its key in the cache.
#[derive(Clone, Copy, Hash)]
struct Recipe<'a> {
    pipeline: &'a Pipeline,
    facts: &'a Facts,
    target: &'a Target,
    profile: bool,
}

impl Image {
    fn find_or_compile(pipeline: &Pipeline, facts: &Facts, options: &Options) -> Result<Image> {
        let Options { target, cache, .. } = options;
        let recipe = Recipe { pipeline, facts, target, profile: options.profile };
        // Code for a target that this machine cannot run must be refused, not found.
        let Some(cache) = cache.as_ref().filter(|_| target.runs_on_host()) else {
            return Image::compile(recipe);
        };
        let key = timed("cache: hash", || cache.key((recipe, codegen::tuning(target))));
        if let Some(image) = timed("cache: read", || cache.get(key)) {
            return Ok(image);
        }
        let image = Image::compile(recipe)?;
        // A full disk only costs the next process some time.
        _ = timed("cache: write", || cache.put(key, &image));
        Ok(image)
    }

    fn compile(Recipe { pipeline, facts, target, profile }: Recipe) -> Result<Image> {
        let lower = if profile { lower_for_profiling } else { lower };
        let program = lower(pipeline, facts, target)?;
        Ok(Image {
            objects: codegen::loadable_objects(&program, target)?,
            imports: program.imports,
        })
    }
}

impl Code for codegen::Code {
    #[inline]
    unsafe fn call(&self, context: *const Context, argv: *const *const c_void) -> i32 {
        // SAFETY: the code lives as long as `self`, and the rest is the caller's promise.
        unsafe { self.entry()(context, argv) }
    }
}
