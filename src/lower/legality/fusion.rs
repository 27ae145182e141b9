//! Checks `compute_with`: that the shared loops match, and that the stages still have an order.

use super::{Verdict, refusal};
use crate::Result;
use crate::ir::{ComputeWith, Definition, FuncId, Level, Loop, LoopRole, Pipeline};
use rustc_hash::FxHashMap;

/// A Func and one of its stages.
type Stage = (FuncId, usize);

pub fn check(pipeline: &Pipeline) -> Result<()> {
    // For each stage that is computed with another, the one whose loop nest it ends up in.
    let mut hosts = FxHashMap::<Stage, Stage>::default();
    for id in pipeline.func_ids() {
        for (stage, definition) in pipeline[id].stages.iter().enumerate() {
            let Some(with) = &definition.schedule.compute_with else { continue };
            check_pair(pipeline, id, definition, with).map_err(|reason| {
                let leader = &pipeline[with.func].name;
                refusal(
                    &pipeline[id],
                    stage,
                    format!("compute_with({leader}) is illegal: {reason}"),
                )
            })?;
            let leader = (with.func, with.stage);
            hosts.insert((id, stage), *hosts.get(&leader).unwrap_or(&leader));
        }
    }
    if hosts.is_empty() { Ok(()) } else { check_order(pipeline, &hosts) }
}

fn check_pair(
    pipeline: &Pipeline,
    id: FuncId,
    definition: &Definition,
    with: &ComputeWith,
) -> Verdict {
    let (follower, leader) = (&pipeline[id], &pipeline[with.func]);
    for func in [follower, leader] {
        if func.schedule.compute == Level::Inline || func.external.is_some() {
            return Err(format!("{} is inlined or extern", func.name));
        }
    }
    if [definition, &follower.stages[0]].iter().any(|stage| !stage.specializations.is_empty()) {
        return Err("it has specializations".into());
    }
    if follower.schedule.compute != leader.schedule.compute {
        return Err("they are computed at different levels".into());
    }

    let name = |each: &Loop| pipeline.exprs.name(each.var);
    for variant in leader.stages[with.stage].variants() {
        let mut theirs = variant.schedule.loops.iter().rev().skip(1);
        for ours in definition.schedule.loops.iter().rev().take(with.alignments.len()).skip(1) {
            let difference = match theirs.next() {
                Some(theirs) if name(theirs) != name(ours) => {
                    format!("has {} in its place", name(theirs))
                }
                Some(theirs) if theirs.kind != ours.kind => format!("has it {:?}", theirs.kind),
                Some(theirs)
                    if (theirs.role == LoopRole::Pure) != (ours.role == LoopRole::Pure) =>
                {
                    "differs in whether it is a reduction".into()
                }
                Some(_) => continue,
                None => "has no loop there".into(),
            };
            return Err(format!(
                "they would share {}, but {} {difference}",
                name(ours),
                leader.name
            ));
        }
    }
    Ok(())
}

/// Each Func's stages run in order, so the loop nests that hold them must not wait for each other.
fn check_order(pipeline: &Pipeline, hosts: &FxHashMap<Stage, Stage>) -> Result<()> {
    let host = |stage: Stage| *hosts.get(&stage).unwrap_or(&stage);
    let mut later = FxHashMap::<Stage, Vec<Stage>>::default();
    let mut waits = FxHashMap::<Stage, usize>::default();
    for id in pipeline.func_ids() {
        for stage in 1..pipeline[id].stages.len() {
            let (before, after) = (host((id, stage - 1)), host((id, stage)));
            if before != after {
                later.entry(before).or_default().push(after);
                *waits.entry(after).or_default() += 1;
            }
        }
    }
    let mut ready: Vec<Stage> =
        later.keys().filter(|nest| !waits.contains_key(nest)).copied().collect();
    while let Some(nest) = ready.pop() {
        for after in later.remove(&nest).unwrap_or_default() {
            let count = waits.entry(after).or_default();
            *count -= 1;
            ready.extend((*count == 0).then_some(after));
        }
    }
    let is_stuck = |stage: &&Stage| waits.get(&host(**stage)).is_some_and(|&count| count > 0);
    match hosts.keys().filter(is_stuck).min() {
        Some(&(id, stage)) => {
            let reason = "compute_with leaves no order in which each Func's stages run in turn";
            Err(refusal(&pipeline[id], stage, reason.into()))
        }
        None => Ok(()),
    }
}
