//! `hlpipe compile`.

use crate::args::CompileArgs;
use crate::files::Staged;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use hlpipe::{Options, Pipeline};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

/// One file that can be made from a pipeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Artifact {
    /// The lowered program, in NAME.stmt
    Stmt,
    /// LLVM IR, in NAME.ll
    #[cfg(feature = "llvm")]
    Llvm,
    /// Assembly, in NAME.s
    #[cfg(feature = "llvm")]
    Asm,
}

pub fn compile(args: &CompileArgs) -> Result<()> {
    let name = args.name.clone().unwrap_or_else(|| name_from(&args.source.pipeline));
    ensure!(is_identifier(&name), "`{name}` is not a C identifier; give one with --name");
    let pipeline = Pipeline::load(&args.source.pipeline)?;
    let options = Options { target: args.source.target.clone(), ..Options::default() };
    let artifacts = BTreeSet::from_iter(&args.emit).into_iter();
    let made: Vec<_> =
        artifacts.map(|artifact| artifact.make(&pipeline, &options)).collect::<Result<_>>()?;

    let folder = &args.out_dir;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut staged = Staged::default();
    for (extension, contents) in made {
        let path = folder.join(&name).with_extension(extension);
        staged.write(&path, |file| Ok(file.write_all(&contents)?))?;
    }
    staged.commit()
}

impl Artifact {
    /// The extension of the file, and its contents.
    fn make(self, pipeline: &Pipeline, options: &Options) -> Result<(&'static str, Vec<u8>)> {
        Ok(match self {
            Artifact::Stmt => ("stmt", hlpipe::loop_nest(pipeline, options)?.into()),
            #[cfg(feature = "llvm")]
            Artifact::Llvm => ("ll", hlpipe::jit::llvm_ir(pipeline, options)?.into()),
            #[cfg(feature = "llvm")]
            Artifact::Asm => ("s", hlpipe::jit::assembly(pipeline, options)?.into()),
        })
    }
}

fn name_from(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
