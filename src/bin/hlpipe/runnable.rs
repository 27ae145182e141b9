//! The file that is to be run, and the back end that runs it.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use hlpipe::bytecode::{self, Module};
use hlpipe::{Compiled, Options, Parameter, Pipeline};
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    /// Machine code, which runs fastest
    #[cfg(feature = "llvm")]
    Llvm,
    /// The virtual machine, which starts soonest
    Bytecode,
}

pub enum Runnable {
    Pipeline(Box<Pipeline>),
    Bytecode(Module),
}

impl Runnable {
    pub fn load(path: &Path) -> Result<Runnable> {
        Ok(match path.extension() {
            Some(extension) if extension == "hlbc" => Runnable::Bytecode(Module::load(path)?),
            _ => Runnable::Pipeline(Box::new(Pipeline::load(path)?)),
        })
    }

    /// For the commands that cannot use bytecode.
    pub fn load_pipeline(path: &Path) -> Result<Pipeline> {
        match Runnable::load(path)? {
            Runnable::Pipeline(pipeline) => Ok(*pipeline),
            Runnable::Bytecode(_) => {
                bail!("{} is bytecode, which is for run, bench and disassemble", path.display())
            }
        }
    }

    pub fn prepare(&self, backend: Option<Backend>, options: Options) -> Result<Compiled> {
        Ok(match self {
            Runnable::Pipeline(pipeline) => compile(backend, pipeline, options)?,
            Runnable::Bytecode(module) => {
                ensure!(
                    backend.is_none_or(|it| it == Backend::Bytecode)
                        && options.target.gpu.is_none(),
                    "a .hlbc file runs only on the CPU, with --backend bytecode"
                );
                ensure!(!options.profile, "a .hlbc file cannot be profiled");
                module.link(options.host)?
            }
        })
    }

    pub fn pipeline(&self) -> Option<&Pipeline> {
        if let Runnable::Pipeline(pipeline) = self { Some(pipeline) } else { None }
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        match self {
            Runnable::Pipeline(pipeline) => pipeline.parameters(),
            Runnable::Bytecode(module) => module.parameters().to_vec(),
        }
    }

    pub fn parameter(&self, name: &str) -> Result<Parameter> {
        Ok(match self {
            Runnable::Pipeline(pipeline) => pipeline.parameter(name)?,
            Runnable::Bytecode(module) => module.parameter(name)?,
        })
    }
}

/// By default, a pipeline goes to the first back end that this build has.
pub fn compile(
    backend: Option<Backend>,
    pipeline: &Pipeline,
    options: Options,
) -> hlpipe::Result<Compiled> {
    match backend.unwrap_or(Backend::value_variants()[0]) {
        #[cfg(feature = "llvm")]
        Backend::Llvm => hlpipe::jit::compile_with(pipeline, options),
        Backend::Bytecode => bytecode::compile_with(pipeline, options),
    }
}
