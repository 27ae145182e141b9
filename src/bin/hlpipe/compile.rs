//! `hlpipe compile`.

use crate::args::CompileArgs;
use crate::files::Staged;
use crate::html;
use crate::runnable::Runnable;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use hlpipe::bytecode::Module;
use hlpipe::{Options, Pipeline};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

/// One file that can be made from a pipeline. The aliases are Halide's words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Artifact {
    /// An object file, NAME.o
    Object,
    /// Its C and C++ declarations, in NAME.h
    #[value(alias = "c_header")]
    Header,
    /// A static library with the runtime, NAME.a
    #[value(alias = "static_library")]
    StaticLibrary,
    /// A shared library with the runtime, NAME.so
    SharedLibrary,
    /// What Halide's RunGen links with, NAME.registration.cpp
    Registration,
    /// Assembly, in NAME.s
    #[value(alias = "assembly")]
    Asm,
    /// LLVM IR, in NAME.ll
    #[value(alias = "llvm_assembly")]
    Llvm,
    /// The lowered program, in NAME.stmt
    Stmt,
    /// The schedule as Halide's directives, in NAME.schedule
    Schedule,
    /// Portable bytecode, in NAME.hlbc
    Bytecode,
    /// A page with the stages, the loops and the assembly, in NAME.html
    #[value(alias = "stmt_html")]
    Html,
    /// The GPU kernels for CUDA, in NAME.ptx
    Ptx,
    /// The GPU kernels for Vulkan, or for OpenCL if the target names it, in NAME.spv
    Spirv,
}

pub fn compile(args: &CompileArgs) -> Result<()> {
    let name = args.name.clone().unwrap_or_else(|| name_from(&args.pipeline));
    ensure!(name_from(name.as_ref()) == name, "`{name}` is not plain; give a --name");
    let mut pipeline = Runnable::load_pipeline(&args.pipeline)?;
    if !args.inputs.is_empty() {
        pipeline = pipeline.with_input_order(args.inputs.clone()).context("--inputs")?;
    }
    let (mut artifacts, mut made) = (BTreeSet::from_iter(args.emit.iter().copied()), Files::new());
    if artifacts.remove(&Artifact::Bytecode) {
        made.push((format!("{name}.hlbc"), Module::new(&pipeline, &options(args))?.to_bytes()));
    }
    if artifacts.remove(&Artifact::Html) {
        let page = html::page(&pipeline, &name, &options(args), args.profile.as_deref())?;
        made.push((format!("{name}.html"), page.into()));
    }
    if !artifacts.is_empty() {
        made.extend(make(&pipeline, &name, args, artifacts)?);
    }

    let folder = &args.out_dir;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut staged = Staged::default();
    for (file, contents) in made {
        staged.write(&folder.join(file), |file| Ok(file.write_all(&contents)?))?;
    }
    staged.commit()
}

/// The name and the contents of each file.
type Files = Vec<(String, Vec<u8>)>;

#[cfg(feature = "llvm")]
fn make(
    pipeline: &Pipeline,
    name: &str,
    args: &CompileArgs,
    artifacts: BTreeSet<Artifact>,
) -> Result<Files> {
    use hlpipe::aot::{self, Output};
    let read = |path: &Path| std::fs::read(path).with_context(|| path.display().to_string());
    let runtime = args.runtime.as_deref().map(read).transpose()?;
    let options = aot::Options {
        targets: args.target.clone(),
        scheduling: args.schedule.scheduling(),
        runtime,
    };
    let library = aot::compile(pipeline, name, &options)?;
    let make = |artifact| {
        let file = library.emit(match artifact {
            Artifact::Object => Output::Object,
            Artifact::Header => Output::Header,
            Artifact::StaticLibrary => Output::StaticLibrary,
            Artifact::SharedLibrary => Output::SharedLibrary,
            Artifact::Registration => Output::Registration,
            Artifact::Asm => Output::Assembly,
            Artifact::Llvm => Output::Llvm,
            Artifact::Stmt => Output::Stmt,
            Artifact::Schedule => Output::Schedule,
            Artifact::Bytecode | Artifact::Html => unreachable!("it is no part of a library"),
            Artifact::Ptx => Output::Ptx,
            Artifact::Spirv => Output::Spirv,
        })?;
        Ok((file.name, file.contents))
    };
    artifacts.into_iter().map(make).collect()
}

#[cfg(not(feature = "llvm"))]
fn make(
    pipeline: &Pipeline,
    name: &str,
    args: &CompileArgs,
    artifacts: BTreeSet<Artifact>,
) -> Result<Files> {
    let make = |artifact| match artifact {
        Artifact::Stmt => {
            Ok((format!("{name}.stmt"), hlpipe::loop_nest(pipeline, &options(args))?.into()))
        }
        Artifact::Schedule => Ok((
            format!("{name}.schedule"),
            options(args).scheduled(pipeline)?.schedule_text().into(),
        )),
        _ => Err(hlpipe::Error::Unsupported("machine code in a build without LLVM".into()).into()),
    };
    artifacts.into_iter().map(make).collect()
}

fn options(args: &CompileArgs) -> Options {
    Options {
        target: args.target[0].clone(),
        scheduling: args.schedule.scheduling(),
        ..Options::default()
    }
}

fn name_from(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
