//! Checks random pipelines against a plain evaluator, and prints each failure once it is shrunk.
//! Or tries hostile files, each of which must give a result or an error.
//!
//! ```text
//! cargo run --release --example fuzz -- 0 10000
//! cargo run --release --example fuzz -- --hostile mutated 0 5000
//! ```

#[path = "../tests/support/mod.rs"]
mod support;

use clap::{Parser, ValueEnum};
use hlpipe::{Scheduling, Target};
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use support::Choice;
use support::case::Compile;
use support::hostile::{Fate, attempt, damaged, mutated};
use support::random::{Pass, Sample, shrink};

/// Starting LLVM in a new process takes as long as checking a small pipeline.
const SEEDS_A_PROCESS: u64 = 50;

/// Checks random pipelines against a plain evaluator.
#[derive(Parser)]
struct Options {
    /// The first seed
    first: u64,
    /// How many seeds to try
    count: u64,
    /// Leave the pipelines unscheduled, so that they get automatic schedules
    #[arg(long)]
    auto: bool,
    /// Check the bytecode and its machine, as a build without LLVM always does
    #[arg(long)]
    bytecode: bool,
    /// Draw GPU schedules, and run them on this target, such as host-vulkan
    #[arg(long, value_name = "TARGET")]
    gpu: Option<Target>,
    /// Try files that are no valid pipelines, under limits of 20 s of CPU time and 4 GiB
    #[arg(long)]
    hostile: Option<Hostile>,
    /// Print one line for each failure, without shrinking it
    #[arg(long)]
    brief: bool,
    /// Also print the loops of each shrunk failure
    #[arg(long)]
    loops: bool,
    /// Also save the last shrunk failure as a pipeline file
    #[arg(long)]
    save: Option<std::path::PathBuf>,
    /// The seconds after which a pipeline counts as stuck
    #[arg(long, default_value_t = 60)]
    timeout: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Hostile {
    /// The workloads' files, with bytes changed
    Damaged,
    /// Random pipelines, with expressions and directives changed
    Mutated,
}

impl Options {
    fn compiler(&self) -> Compile<'static> {
        match self.bytecode {
            #[cfg(feature = "llvm")]
            false => &hlpipe::jit::compile_with,
            _ => &hlpipe::bytecode::compile_with,
        }
    }

    fn scheduling(&self) -> Scheduling {
        if self.auto { Scheduling::Automatic } else { Scheduling::File }
    }

    fn sample(&self, seed: u64, dropped: &[Choice]) -> Sample {
        match self.gpu.as_ref().map(|target| target.gpu.expect("a target with a GPU")) {
            Some(api) => Sample::on_gpu(self.scheduling(), seed, dropped, api),
            None => Sample::with(self.scheduling(), seed, dropped),
        }
    }
}

/// How a check ended. Shrinking keeps this the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Agreed,
    Excused,
    Wrong,
    Refused,
    Panicked,
    Crashed,
    Stuck,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let seeds = options.first..options.first.saturating_add(options.count);
    if let Some(kind) = options.hostile {
        return try_hostile(kind, seeds, &options);
    }
    let mut counts = BTreeMap::<Verdict, u64>::new();
    let mut seed = seeds.start;
    while seed < seeds.end {
        let samples =
            (seed..seeds.end.min(seed + SEEDS_A_PROCESS)).map(|seed| options.sample(seed, &[]));
        for (verdict, message) in check_apart(samples, &options) {
            *counts.entry(verdict).or_default() += 1;
            if verdict > Verdict::Excused {
                println!("seed {seed}: {verdict:?}: {}", message.replace('\n', " "));
                if !options.brief {
                    explain(seed, verdict, &options);
                }
            }
            seed += 1;
        }
    }
    println!("{counts:?}");
    ExitCode::from(u8::from(counts.keys().any(|&verdict| verdict > Verdict::Excused)))
}

/// Saves each file that ends badly in the current folder.
fn try_hostile(kind: Hostile, seeds: std::ops::Range<u64>, options: &Options) -> ExitCode {
    let mut counts = BTreeMap::<Option<Fate>, u64>::new();
    for seed in seeds {
        let file = || match kind {
            Hostile::Damaged => (damaged(seed), String::new()),
            Hostile::Mutated => mutated(seed),
        };
        let attempt = || {
            for (resource, most) in [(libc::RLIMIT_CPU, 20), (libc::RLIMIT_AS, 4 << 30)] {
                // SAFETY: the limit is a valid structure, and binds only this child.
                unsafe {
                    libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most })
                };
            }
            format!("{:?}", attempt(&file().0, seed, options.compiler()))
        };
        let (message, signal) = in_child(options.timeout, [attempt]).remove(0);
        let fate = Fate::ALL.into_iter().find(|fate| message == format!("{fate:?}"));
        *counts.entry(fate).or_default() += 1;
        if fate.is_none() {
            println!("seed {seed}: signal {signal:?}: {}", message.replace('\n', " "));
            if !options.brief {
                let (bytes, story) = file();
                std::fs::write(format!("{seed}.hlpipe"), bytes).expect("a writable folder");
                println!("{story}");
            }
        }
    }
    println!("{counts:?}");
    ExitCode::from(u8::from(counts.contains_key(&None)))
}

fn explain(seed: u64, verdict: Verdict, options: &Options) {
    let draw = |dropped: &[Choice]| options.sample(seed, dropped);
    let sample = draw(&shrink(draw, |sample| check_apart([sample], options)[0].0 == verdict));
    println!("{sample}\n{}\n", check_apart([&sample], options)[0].1);
    if let Some(path) = &options.save {
        let bytes = sample.case.pipeline.to_bytes().expect("a pipeline that can be saved");
        std::fs::write(path, bytes).expect("a writable file");
    }
    if options.loops {
        let exact = |range: &std::ops::Range<i32>| hlpipe::ir::Dimension {
            min: Some(range.start),
            extent: Some(range.end - range.start),
            stride: None,
        };
        let regions = sample.case.regions.iter().filter(|_| sample.case.is_exact);
        let shapes =
            regions.map(|(name, region)| (name.clone(), region.iter().map(exact).collect()));
        let compile = hlpipe::Options {
            shapes: shapes.collect(),
            target: sample.case.target,
            scheduling: options.scheduling(),
            ..Default::default()
        };
        let loops =
            || hlpipe::loop_nest(&sample.case.pipeline, &compile).unwrap_or_else(|e| e.to_string());
        println!("{}", in_child(options.timeout, [loops])[0].0);
    }
}

/// Checks samples in a child process, up to the first that ends it.
fn check_apart(
    samples: impl IntoIterator<Item = impl Borrow<Sample>>,
    options: &Options,
) -> Vec<(Verdict, String)> {
    let timeout = options.timeout;
    let checks = samples.into_iter().map(|sample| {
        move || match sample.borrow().check(options.compiler()) {
            Ok(pass) => format!("{pass:?}"),
            Err(failure) => failure.to_string(),
        }
    });
    let judge = |(message, signal): (String, _)| match (signal, message.split(':').next()) {
        (Some(libc::SIGALRM), _) => (Verdict::Stuck, format!("no answer in {timeout} s")),
        (Some(signal), _) => (Verdict::Crashed, format!("signal {signal}")),
        _ if message == format!("{:?}", Pass::Agreed) => (Verdict::Agreed, message),
        _ if message == format!("{:?}", Pass::Excused) => (Verdict::Excused, message),
        (_, Some("wrong")) => (Verdict::Wrong, message),
        (_, Some("refused")) => (Verdict::Refused, message),
        _ => (Verdict::Panicked, message),
    };
    in_child(timeout, checks).into_iter().map(judge).collect()
}

/// Does some jobs in a child process, and gives the text of each. The last may have panicked, and gives
/// the panic's text, or it may have been ended by a signal.
fn in_child(
    timeout: u32,
    jobs: impl IntoIterator<Item = impl FnOnce() -> String>,
) -> Vec<(String, Option<i32>)> {
    let (mut reader, writer) = std::io::pipe().expect("a pipe");
    // SAFETY: this process has one thread, since only its children compile or run anything.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "cannot fork: {}", std::io::Error::last_os_error());
    if child == 0 {
        // SAFETY: the child holds nothing that needs to be flushed or freed.
        let exit = || -> ! { unsafe { libc::_exit(0) } };
        let answer = Arc::new(move |text: String| {
            write!(&writer, "{}\0", text.replace('\0', " ")).unwrap_or_else(|_| exit())
        });
        let on_panic = answer.clone();
        std::panic::set_hook(Box::new(move |panic| {
            on_panic(panic.to_string());
            exit()
        }));
        for job in jobs {
            // SAFETY: nothing else in the child uses this signal.
            unsafe { libc::alarm(timeout) };
            answer(job());
        }
        exit();
    }
    drop(writer);
    let (mut text, mut status) = (String::new(), 0);
    reader.read_to_string(&mut text).expect("the child's answers");
    // SAFETY: the child is ours, and `status` is a valid place.
    unsafe { libc::waitpid(child, &mut status, 0) };
    let mut answers: Vec<_> = text.split_terminator('\0').map(|text| (text.into(), None)).collect();
    if libc::WIFSIGNALED(status) {
        answers.push((String::new(), Some(libc::WTERMSIG(status))));
    } else if status != 0 {
        answers.push((format!("exit status {}", libc::WEXITSTATUS(status)), None));
    }
    answers
}
