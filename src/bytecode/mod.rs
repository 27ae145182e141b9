//! Runs pipelines without LLVM and without executable memory, as portable bytecode.
//!
//! ```
//! use hlpipe::bytecode::{self, Module};
//! use hlpipe::{Buffer, Host, Options, Pipeline, args};
//!
//! let pipeline = Pipeline::load("examples/blur.hlpipe")?;
//! let input = Buffer::from_fn(&[64, 48, 3], |at| if at[0] < 32 { 0u8 } else { 255 })?;
//!
//! // As with the JIT.
//! let blur = bytecode::compile(&pipeline)?;
//! let output = blur.realize(args! { "input" => &input }, &[64, 48, 3])?.single::<u8>()?;
//! assert_eq!(output[[31, 0, 0]], 88);
//!
//! // Or through the bytes of a `.hlbc` file, which runs on any host.
//! let file = Module::new(&pipeline, &Options::default())?.to_bytes();
//! let blur = Module::from_bytes(&file)?.link(Host::new())?;
//! let output = blur.realize(args! { "input" => &input }, &[64, 48, 3])?.single::<u8>()?;
//! assert_eq!(output[[32, 0, 0]], 167);
//! # Ok::<(), hlpipe::Error>(())
//! ```

mod compiler;
mod file;
mod listing;
mod machine;
mod module;
mod opcodes;
#[cfg(test)]
mod tests;
mod verify;

pub use module::Module;

use crate::ir::Program;
use crate::signature::position;
use crate::{Backend, Code, Compiled, Error, Host, Options, Parameter, Pipeline, Result, Target};
use machine::Executable;
use std::io::Read;
use std::path::Path;

const LARGEST_FILE: usize = i32::MAX as usize;

/// Compiles a pipeline for the virtual machine, with the default [`Options`].
pub fn compile(pipeline: &Pipeline) -> Result<Compiled> {
    compile_with(pipeline, Options::default())
}

/// Compiles a pipeline for the virtual machine. The options' target is made
/// [portable](Target::portable).
pub fn compile_with(pipeline: &Pipeline, options: Options) -> Result<Compiled> {
    let options = Options { target: portable(&options.target)?, ..options };
    Compiled::new(pipeline, options, Box::new(Machine(pipeline.parameters())))
}

impl Module {
    /// Compiles a pipeline for inputs that are dense in dimension 0, unless the options give them
    /// other strides. The result is the same on every host.
    pub fn new(pipeline: &Pipeline, options: &Options) -> Result<Module> {
        let options = Options { target: portable(&options.target)?, ..options.clone() };
        let program = options.lower(pipeline, &options.facts(pipeline)?)?;
        compiler::compile(&program, pipeline.parameters())?.verified()
    }

    /// Reads a `.hlbc` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Module> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes))
            .map_err(|source| Error::Io { path: path.to_owned(), source })?;
        Module::from_bytes(&bytes)
    }

    /// Decodes and verifies the contents of a `.hlbc` file, which need not be trusted.
    pub fn from_bytes(bytes: &[u8]) -> Result<Module> {
        if bytes.len() > LARGEST_FILE {
            return Err(Error::Limit(format!("more than {LARGEST_FILE} bytes in a file")));
        }
        file::read(bytes)?.verified()
    }

    /// The contents of a `.hlbc` file.
    pub fn to_bytes(&self) -> Vec<u8> {
        file::write(self)
    }

    /// As for [`Pipeline::parameters`].
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// As for [`Pipeline::parameter`].
    pub fn parameter(&self, name: &str) -> Result<Parameter> {
        Ok(self.parameters[position(&self.parameters, name)?].clone())
    }

    /// Makes the module ready to run, with the host's threads, memory and functions.
    pub fn link(&self, host: Host) -> Result<Compiled> {
        let (externs, code) = (Vec::from_iter(self.externs().cloned()), Executable::new(self));
        Compiled::from_code(self.parameters.clone(), &externs, Box::new(code), host)
    }

    fn verified(self) -> Result<Module> {
        verify::verify(&self).map(|()| self)
    }
}

fn portable(target: &Target) -> Result<Target> {
    if target.gpu.is_some() {
        return Err(Error::Unsupported("bytecode for a GPU target".into()));
    }
    let mut portable = Target::portable();
    portable.features.strict_float = target.features.strict_float;
    Ok(portable)
}

/// The back end for a pipeline that has these parameters.
struct Machine(Vec<Parameter>);

// SAFETY: each instruction is translated, and the machine checks every access besides.
unsafe impl Backend for Machine {
    fn load(&self, program: &Program, _: &Target) -> Result<Box<dyn Code>> {
        let module = compiler::compile(program, self.0.clone())?.verified()?;
        Ok(Box::new(Executable::of_program(&module)))
    }
}
