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
use crate::ir::{Func, Level, LoopKind, Pipeline};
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

impl Scheduling {
    /// The pipeline with the schedule that this asks for.
    pub fn apply<'a>(
        self,
        pipeline: &'a Pipeline,
        facts: &Facts,
        target: &Target,
    ) -> Cow<'a, Pipeline> {
        match self {
            Scheduling::File => Cow::Borrowed(pipeline),
            Scheduling::FileIfAny if pipeline.is_scheduled() => Cow::Borrowed(pipeline),
            _ => Cow::Owned(timed("schedule", || {
                automatic(pipeline, facts, target, &Choices::default()).0
            })),
        }
    }
}

impl Pipeline {
    /// Whether its author said anything about how to compute it. Bounds and estimates do not count.
    pub fn is_scheduled(&self) -> bool {
        self.funcs.iter().any(|func| {
            let Func { schedule, stages, .. } = func;
            let has_own_level = !func.is_output() && func.external.is_none();
            let is_plain = |kind| matches!(kind, LoopKind::Serial | LoopKind::Extern);
            (has_own_level && [&schedule.compute, &schedule.store] != [&Level::Inline; 2])
                || schedule.memoized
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
    let (machine, parameters) = (Machine::new(target), sizes::estimate(pipeline, facts));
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
