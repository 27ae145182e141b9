//! The command line's grammar and its help.

use crate::compile::Artifact;
use crate::runnable::Backend;
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use hlpipe::{Options, Scheduling, Target};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// Compiles and runs pipelines that Halide has saved as .hlpipe files.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  hlpipe info blur.hlpipe
  hlpipe run blur.hlpipe input=photo.png blur=out.png
  hlpipe bench blur.hlpipe input=random --extent blur=1920,1080,3

Code is cached in the folder HLPIPE_CACHE, by default ~/.cache/hlpipe; `off` keeps none.

Exit status: 0 done, 1 a file or an argument is at fault, 2 bad usage, 70 not implemented."
)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// Show how long each pass of the compiler took, on standard error
    #[arg(long, global = true)]
    pub timings: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a pipeline on files
    #[command(after_help = "\
Examples:
  hlpipe run blur.hlpipe input=photo.png blur=out.png
  hlpipe run resize.hlpipe input=in.npy scale=0.5 out=out.npy --extent out=960,540,3
  hlpipe run blur.hlpipe 'input={}' 'blur=blurred/{stem}.png' --each photos/*.jpg")]
    Run {
        #[command(flatten)]
        job: JobArgs,
        /// Compile once and run for each file, which replaces {} in values; {stem} is its bare name
        #[arg(long, value_name = "FILE", num_args = 1.., value_hint = ValueHint::FilePath)]
        each: Vec<String>,
    },
    /// Time how long a pipeline takes to compile and to run
    #[command(after_help = "\
Examples:
  hlpipe bench blur.hlpipe input=photo.png
  hlpipe bench blur.hlpipe input=random --extent blur=1920,1080,3 --generic --json")]
    Bench {
        #[command(flatten)]
        job: JobArgs,
        /// Print the times as one line of JSON, in seconds
        #[arg(long)]
        json: bool,
    },
    /// Search for a faster schedule by measuring, and save the pipeline with it
    #[command(after_help = "\
Examples:
  hlpipe tune blur.hlpipe input=photo.png --budget 60s -o tuned.hlpipe
  hlpipe compile tuned.hlpipe --emit schedule")]
    Tune(TuneArgs),
    /// Show a pipeline's arguments, its stages and its loop nest
    #[command(after_help = "\
Examples:
  hlpipe info blur.hlpipe
  hlpipe info blur.hlpipe --extent blur=640,480,3 --json")]
    Info(InfoArgs),
    /// Make a library with Halide's C interface, or show what the compiler makes
    #[command(after_help = "\
Examples:
  hlpipe compile blur.hlpipe --emit header,static-library -o build
  hlpipe compile mix.hlpipe --emit object --inputs a,b,weight --target x86-64-linux-avx2,x86-64-linux
  hlpipe compile blur.hlpipe --emit stmt,llvm,asm -o build
  hlpipe compile blur.hlpipe --emit asm --target arm-64-linux --name blur_neon")]
    Compile(CompileArgs),
    /// List the instructions of a .hlbc file
    #[command(after_help = "\
Examples:
  hlpipe compile blur.hlpipe --emit bytecode
  hlpipe disassemble blur.hlbc")]
    Disassemble { file: PathBuf },
    /// List the GPUs that each driver offers
    #[command(after_help = "Example:\n  HL_GPU_DEVICE=1 hlpipe devices")]
    Devices,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(hlpipe completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// A pipeline, and the machine to compile it for.
#[derive(Args)]
pub struct SourceArgs {
    /// A .hlpipe file, or for `run` and `bench` also a .hlbc file
    pub pipeline: PathBuf,
    /// In Halide's spelling, such as x86-64-linux-avx2
    #[arg(long, default_value = "host")]
    pub target: Target,
    #[command(flatten)]
    schedule: ScheduleArgs,
}

#[derive(Args)]
pub struct ScheduleArgs {
    /// Whose schedule to use [default: the file's if it has one, otherwise auto]
    #[arg(long, value_name = "WHOSE")]
    schedule: Option<Schedule>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Schedule {
    /// One that hlpipe chooses for this machine and these sizes
    Auto,
    /// The file's, even if that computes every Func at each use
    File,
}

impl SourceArgs {
    pub fn options(&self) -> Options {
        let (target, scheduling) = (self.target.clone(), self.schedule.scheduling());
        Options { target, scheduling, ..Options::default() }
    }
}

impl ScheduleArgs {
    pub fn scheduling(&self) -> Scheduling {
        match self.schedule {
            None => Scheduling::FileIfAny,
            Some(Schedule::Auto) => Scheduling::Automatic,
            Some(Schedule::File) => Scheduling::File,
        }
    }
}

/// What the pipeline's arguments are given.
#[derive(Args, Clone)]
pub struct Bindings {
    /// A scalar's value, an output's file, or an input's file, `random` or `zeros`
    ///
    /// Files are .npy, .png, .jpg, .tif, .pgm, .ppm or .pnm. A picture is indexed by (x, y, c).
    /// In a .npy file, dimension 0 is the last axis.
    #[arg(value_name = "NAME=VALUE", value_parser = named::<String>)]
    pub values: Vec<Named<String>>,
    /// A buffer's size, dimension 0 first [default: from its file, or from the other buffers]
    #[arg(long, value_name = "NAME=E0,E1,..", value_parser = named::<List>)]
    pub extent: Vec<Named<List>>,
    /// The coordinates of a buffer's first element [default: zeros]
    #[arg(long, value_name = "NAME=M0,M1,..", value_parser = named::<List>)]
    pub min: Vec<Named<List>>,
    /// A buffer's layout in memory, in elements; files mean the same [default: dense]
    #[arg(long, value_name = "NAME=S0,S1,..", value_parser = named::<List>)]
    pub stride: Vec<Named<List>>,
    /// Convert a picture to 1 (grey), 2 (grey, alpha), 3 (RGB) or 4 (RGBA) channels
    #[arg(long, value_name = "NAME=N", value_parser = named::<i32>)]
    pub channels: Vec<Named<i32>>,
}

impl Bindings {
    pub fn is_empty(&self) -> bool {
        let Bindings { values, extent, min, stride, channels } = self;
        values.len() + extent.len() + min.len() + stride.len() + channels.len() == 0
    }
}

/// What `run` and `bench` share.
#[derive(Args)]
pub struct JobArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub bindings: Bindings,
    /// What runs the pipeline [default: llvm, if this build has it]
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Compile code that serves any size and any scalars, not only those given
    #[arg(long)]
    pub generic: bool,
    /// How many threads run the pipeline [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// The most memory for each of the inputs, the outputs and scratch space, such as 4GiB
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub max_memory: Option<usize>,
    /// Let the pipeline call the C functions of a shared library. Use only with a trusted pipeline
    #[arg(long, value_name = "LIBRARY")]
    pub link: Vec<PathBuf>,
    /// Write the pipeline's trace events here, in Halide's format
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Show each Func's time, threads and memory on standard error, and write them to FILE as JSON
    #[arg(long, value_name = "FILE", require_equals = true)]
    pub profile: Option<Option<PathBuf>>,
    /// Let debug_to_file write in this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub debug_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct TuneArgs {
    #[command(flatten)]
    pub job: JobArgs,
    /// How long to search, such as 90s or 5m
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    pub budget: Duration,
    /// The .hlpipe file to write. It holds the best schedule so far at every moment
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct InfoArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub bindings: Bindings,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct CompileArgs {
    /// A .hlpipe file
    pub pipeline: PathBuf,
    /// In Halide's spelling. Of several, separated by commas, the first call chooses the best
    #[arg(long, default_value = "host", value_delimiter = ',')]
    pub target: Vec<Target>,
    #[command(flatten)]
    pub schedule: ScheduleArgs,
    /// What to write, separated by commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',', required = true)]
    pub emit: Vec<Artifact>,
    /// What `--profile=FILE` wrote, for `--emit html` to show
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// The folder to write to
    #[arg(short, long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    pub out_dir: PathBuf,
    /// The name of the files and of the C function [default: from the pipeline's file]
    #[arg(long)]
    pub name: Option<String>,
    /// The order of the C function's inputs [default: from the description, PIPELINE.json]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    pub inputs: Vec<String>,
    /// The runtime's object file, for a platform other than this one
    #[arg(long, value_name = "FILE")]
    pub runtime: Option<PathBuf>,
}

/// `NAME=VALUE`.
#[derive(Clone)]
pub struct Named<T> {
    pub name: String,
    pub value: T,
}

fn named<T: FromStr<Err: ToString>>(text: &str) -> Result<Named<T>, String> {
    let (name, value) = text.split_once('=').ok_or("expected a name, then '='")?;
    Ok(Named { name: name.into(), value: value.parse().map_err(|e: T::Err| e.to_string())? })
}

fn bytes(text: &str) -> anyhow::Result<usize> {
    Ok(parse_size::parse_size(text)?.try_into()?)
}

/// A number for each dimension.
#[derive(Clone)]
pub struct List(pub Vec<i32>);

impl FromStr for List {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<List, Self::Err> {
        text.split_terminator(',').map(str::parse).collect::<Result<_, _>>().map(List)
    }
}
