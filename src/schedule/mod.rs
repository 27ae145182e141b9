//! Chooses a schedule: a [`Pipeline`] in, a `Pipeline` out. `docs/scheduling.md` explains the model.
//!
//! ```
//! use hlpipe::{Options, Pipeline, Scheduling};
//!
//! let pipeline = Pipeline::load("examples/blur.hlpipe")?;
//! let options = Options { scheduling: Scheduling::Automatic, ..Options::default() };
//! assert!(options.scheduled(&pipeline)?.schedule_text().contains("vectorize"));
//! # Ok::<(), hlpipe::Error>(())
//! ```

mod agreement;
mod blocks;
mod choices;
mod costs;
mod emit;
mod form;
mod freedom;
mod gpu;
mod groups;
mod inlining;
mod machine;
mod model;
mod nest;
mod plan;
mod rewrite;
mod sizes;
mod tune;
mod variation;
mod vectors;
mod work;

pub use tune::{Progress, Tuner};

use crate::Target;
use crate::ir::{Definition, Func, Level, LoopKind, Op, Pipeline, Source};
use crate::lower::Facts;
use crate::timings::timed;
use choices::Choices;
use machine::Machine;
use model::Model;
use plan::Plan;
use std::borrow::Cow;
use variation::Knob;

/// Whose schedule a pipeline runs with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheduling {
    /// The file's if it has one, and otherwise an automatic one.
    #[default]
    FileIfAny,
    /// An automatic one, whatever the file says.
    Automatic,
    /// The file's. If it has none, every Func is computed at each use, as in Halide.
    File,
}

/// A pipeline that inlines to more than this takes too long to compile as it is written.
const LARGEST_FALLBACK: u64 = 1 << 18;

impl Scheduling {
    /// Whether this replaces the pipeline's schedule, and that one is practical too.
    pub(crate) fn can_fall_back(self, pipeline: &Pipeline) -> bool {
        self.replaces(pipeline) && pipeline.inlined_size() <= LARGEST_FALLBACK
    }

    fn replaces(self, pipeline: &Pipeline) -> bool {
        self == Scheduling::Automatic || (self == Scheduling::FileIfAny && !pipeline.is_scheduled())
    }

    /// The pipeline with the schedule that this asks for.
    pub fn apply<'a>(
        self,
        pipeline: &'a Pipeline,
        facts: &Facts,
        target: &Target,
    ) -> Cow<'a, Pipeline> {
        if !self.replaces(pipeline) {
            return Cow::Borrowed(pipeline);
        }
        Cow::Owned(timed("schedule", || automatic(pipeline, facts, target, &Choices::default()).0))
    }
}

impl Pipeline {
    /// The most nodes in any stage once its inlined Funcs are written out, sharing nothing.
    fn inlined_size(&self) -> u64 {
        let mut sizes = Vec::<u64>::new();
        for func in &self.funcs {
            let mut size = 0u64;
            self.exprs.walk(func.stages.iter().flat_map(Definition::expressions), |_, node| {
                let inlined = match node.op {
                    Op::Read(Source::Func(read), _)
                        if self[read].schedule.compute == Level::Inline =>
                    {
                        sizes.get(read.index())
                    }
                    _ => None,
                };
                size = size.saturating_add(inlined.copied().unwrap_or(1));
                true
            });
            sizes.push(size);
        }
        sizes.into_iter().max().unwrap_or(0)
    }

    /// Whether its author said anything about how to compute it. Bounds and estimates do not count.
    pub fn is_scheduled(&self) -> bool {
        self.funcs.iter().any(|func| {
            let Func { schedule, stages, .. } = func;
            let has_own_level = !func.is_output() && func.external.is_none();
            let is_plain = |kind| matches!(kind, LoopKind::Serial | LoopKind::Extern);
            let levels = [&schedule.compute, &schedule.store, &schedule.hoist];
            (has_own_level && levels != [&Level::Inline; 3])
                || schedule.memoized
                || schedule.asynchronous
                || schedule.ring_buffer.is_some()
                || schedule.storage.iter().any(|dim| dim.fold.is_some())
                || schedule.bounds.iter().any(|bound| bound.modulus.is_some())
                || stages.iter().any(|stage| {
                    stage.schedule.touched
                        || !stage.schedule.splits.is_empty()
                        || !stage.specializations.is_empty()
                        || stage.schedule.loops.iter().any(|each| !is_plain(each.kind))
                })
        })
    }
}

/// Replaces the schedule. The first plan shows which Funcs are worth adding and which end up in
/// memory, and the second is made knowing that.
fn automatic(
    pipeline: &Pipeline,
    facts: &Facts,
    target: &Target,
    choices: &Choices,
) -> (Pipeline, Vec<Knob>) {
    let (machine, parameters) =
        (Machine::new(target, choices.weights), sizes::estimate(pipeline, facts));
    let plain = emit::unscheduled(pipeline);
    let model = Model::new(&plain, &machine, &parameters);
    let (mut pipeline, lessons) =
        rewrite::improve(&Plan::new(&model, choices, &Default::default()));

    let model = Model::new(&pipeline, &machine, &parameters);
    let plan = Plan::new(&model, choices, &lessons);
    let (schedules, knobs) = (emit::describe(&plan), plan.knobs());
    emit::apply(&mut pipeline, schedules);
    (pipeline, knobs)
}
