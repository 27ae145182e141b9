//! Random pipelines under random legal schedules, whose results are specified to the bit.
//!
//! Every feature is an optional part of the [`Dice`], so a failure shrinks by leaving parts out, and
//! what is left is still legal.

mod algorithm;
mod filters;
mod levels;
mod loops;
mod values;

use super::case::{Case, Compile, Failure, Guard, Layout};
use super::{Builder, Choice, Dice};
use hlpipe::ir::ArgumentKind;
use hlpipe::{Dimension, Error, GpuApi, Scheduling, Target};
use std::fmt;

/// One generated case.
pub struct Sample {
    pub case: Case,
    script: String,
    /// The codes of the checks that a guessed bound or fold factor may rightly fail.
    excuses: Vec<i32>,
    /// The optional parts that it has.
    choices: Vec<Choice>,
}

/// How a sample passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Agreed,
    /// A bound or a fold factor was too small, and the run said so.
    Excused,
}

impl Sample {
    pub fn new(seed: u64, dropped: &[Choice]) -> Sample {
        Sample::with(Scheduling::File, seed, dropped)
    }

    /// Only under [`Scheduling::File`] does the pipeline get a random schedule.
    pub fn with(scheduling: Scheduling, seed: u64, dropped: &[Choice]) -> Sample {
        Sample::draw(scheduling, seed, dropped, false)
    }

    /// The same pipeline, with most of its stages on a GPU.
    pub fn on_gpu(scheduling: Scheduling, seed: u64, dropped: &[Choice], api: GpuApi) -> Sample {
        let mut sample = Sample::draw(scheduling, seed, dropped, true);
        sample.case.target.gpu = Some(api);
        sample
    }

    fn draw(scheduling: Scheduling, seed: u64, dropped: &[Choice], has_gpu: bool) -> Sample {
        let (builder, dice) = (Builder::default(), &mut Dice::without(seed, dropped));
        if !has_gpu && scheduling == Scheduling::File && dice.named("filter").chance(10) {
            let (output, region) = filters::define(&builder, &mut dice.fork());
            let (script, pipeline) = (builder.script(), builder.finish(&[&output]));
            let mut case = Case { queries_by_bytecode: true, ..Case::new(pipeline, &region) };
            vary_the_run(&mut case, dice);
            return Sample { case, script, excuses: Vec::new(), choices: dice.taken() };
        }
        let algorithm = algorithm::define(&builder, &mut dice.fork());
        let (mut excuses, for_schedule) = (Vec::new(), &mut dice.fork());
        if scheduling == Scheduling::File {
            excuses = levels::schedule(&algorithm, has_gpu, for_schedule);
        }
        let outputs: Vec<_> =
            algorithm.nodes.iter().filter(|n| n.is_output).map(|n| &n.func).collect();
        let (script, pipeline) = (builder.script(), builder.finish(&outputs));

        let mut case = Case {
            queries_by_bytecode: true,
            ..Case::new(pipeline, &algorithm::region(&mut dice.fork()))
        };
        (case.scalars, case.scheduling) = (algorithm.scalars, scheduling);
        case.regions.extend(algorithm.regions);
        vary_the_run(&mut case, dice);
        Sample { case, script, excuses, choices: dice.taken() }
    }

    pub fn check(&self, compile: Compile) -> Result<Pass, Failure> {
        match self.case.check(compile) {
            Err(Failure::Refused(Error::Run { code, .. })) if self.excuses.contains(&code) => {
                Ok(Pass::Excused)
            }
            result => result.map(|()| Pass::Agreed),
        }
    }
}

/// The parts to drop from a failing seed, so that it fails with as few as possible.
pub fn shrink(
    draw: impl Fn(&[Choice]) -> Sample,
    mut fails: impl FnMut(&Sample) -> bool,
) -> Vec<Choice> {
    let mut dropped = Vec::new();
    loop {
        let before = dropped.len();
        let mut sample = draw(&dropped);
        for choice in sample.choices.clone() {
            let smaller = draw(&[&dropped[..], &[choice]].concat());
            let is_same = || smaller.to_string() == sample.to_string();
            if sample.choices.contains(&choice) && (is_same() || fails(&smaller)) {
                dropped.push(choice);
                sample = smaller;
            }
        }
        if dropped.len() == before {
            return dropped;
        }
    }
}

fn vary_the_run(case: &mut Case, dice: &mut Dice) {
    case.is_exact = dice.chance(50);
    case.threads = if dice.chance(70) { 3 } else { 1 };
    case.guard = if dice.chance(40) { Guard::Before } else { Guard::After };
    if let Some(mut dice) = dice.maybe(40) {
        let older = dice.pick(&["sse41", "sse41", "avx2", "avx2", "avx512_skylake"]);
        let older = format!("x86-64-linux-{older}").parse();
        case.target = older.ok().filter(Target::runs_on_host).unwrap_or_else(Target::host);
    }
    for argument in &mut case.pipeline.arguments {
        if let ArgumentKind::Buffer(buffer) = &mut argument.kind
            && let Some(mut dice) = dice.named(&argument.name).maybe(20)
        {
            buffer.constraints.fill(Dimension::default());
            let mut draw = |percent, most| dice.maybe(percent).map(|mut dice| dice.int(0..=most));
            let layout = Layout {
                innermost: draw(40, 2).unwrap_or(0) as usize,
                gaps: [draw(40, 4).unwrap_or(0), draw(60, 5).unwrap_or(0)],
                flipped: draw(40, 1).map(|d| d as usize),
            };
            case.layouts.insert(argument.name.clone(), layout);
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.script, self.case)
    }
}
