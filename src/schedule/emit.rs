//! Turns a plan into the directives of a [`Pipeline`].
//!
//! Every split is guarded, or else rounds up where that reads only scratch memory. So no schedule
//! demands more of a caller's buffers, and each works for an extent of 1.

use super::freedom::Pin;
use super::nest::{Nest, Step};
use super::plan::{Plan, Site, StageId};
use crate::ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// The schedule of one Func, with no references into the pipeline.
#[derive(Default)]
pub struct Description {
    site: Site,
    /// Empty if its loops stay as they were written.
    stages: Vec<StageDescription>,
    /// `None` if its layout and bounds stay the author's.
    storage: Option<Vec<usize>>,
    /// The dimensions that are computed in whole pairs.
    aligned: Vec<usize>,
}

struct StageDescription {
    nest: Nest,
    /// The axis that may run past its end.
    rounded: Option<Var>,
    /// The reduction variables whose iterations are independent.
    independent: Vec<Var>,
    is_kernel: bool,
}

/// The pipeline without its directives. A Func that had a level is at the root.
pub fn unscheduled(pipeline: &Pipeline) -> Pipeline {
    let mut pipeline = pipeline.clone();
    for func in &mut pipeline.funcs {
        let FuncSchedule { compute, storage, bounds, estimates, .. } =
            std::mem::take(&mut func.schedule);
        let compute = if compute == Level::Inline { Level::Inline } else { Level::Root };
        func.schedule = FuncSchedule { compute, storage, bounds, estimates, ..Default::default() };
        for stage in &mut func.stages {
            (stage.schedule, stage.specializations) = Default::default();
        }
    }
    pipeline
}

pub fn describe(plan: &Plan) -> Vec<Description> {
    let hosts: FxHashSet<FuncId> =
        plan.funcs.iter().filter_map(|f| Some(host(f.site)?.func)).collect();
    let describe_stage = |id: StageId| {
        let (stage, is_kernel) = (&plan[id].stage, plan.model.machine.is_gpu);
        let func = &plan.model.pipeline[id.func];
        let is_scratch = |source| {
            let Source::Func(producer) = source else { return false };
            plan[producer].site != Site::Inline && plan.model[producer].freedom.pin != Pin::Root
        };
        let may_overrun = |&var: &Var| {
            func.stages.len() == 1
                && !(func.is_output() || is_kernel || hosts.contains(&id.func))
                && !plan.model[id.func].freedom.is_exposed
                && stage.reads.iter().all(|read| is_scratch(read.source))
                && stage.reads.iter().all(|read| read.at.iter().all(|at| !at.jitter.contains(&var)))
        };
        let independent = stage.axes.iter().filter(|axis| axis.dim.is_some() && !axis.is_pure);
        StageDescription {
            nest: if is_kernel { plan.kernel(id) } else { plan.nest(id, plan[id].tile) },
            rounded: plan[id].lanes.along.filter(may_overrun),
            independent: independent.map(|axis| axis.var).collect(),
            is_kernel,
        }
    };
    let describe_func = |id: FuncId| {
        let (planned, node) = (&plan[id], &plan.model[id]);
        let mut storage: Vec<usize> = (0..plan.model.pipeline[id].vars.len()).collect();
        if plan.has_free_loops(id) && !plan.model.pipeline[id].is_output() {
            storage.sort_by_key(|&d| {
                (Some(d) != planned.interleaved_dim, Some(d) != planned.dense_dim)
            });
        }
        let is_aligned = |&d: &usize| {
            plan.has_free_loops(id) && !plan.model.machine.is_gpu && node.periods[d] > 1.0
        };
        Description {
            site: planned.site,
            stages: plan
                .stages_of(id)
                .filter(|_| plan.has_free_loops(id))
                .map(describe_stage)
                .collect(),
            aligned: (0..storage.len()).filter(is_aligned).collect(),
            storage: (!node.freedom.is_exposed).then_some(storage),
        }
    };
    plan.model.pipeline.func_ids().map(describe_func).collect()
}

fn host(site: Site) -> Option<StageId> {
    match site {
        Site::Block(host) | Site::Row { host, .. } | Site::Tile(host) => Some(host),
        Site::Inline | Site::Root => None,
    }
}

pub fn apply(pipeline: &mut Pipeline, descriptions: Vec<Description>) {
    let Pipeline { exprs, funcs, .. } = pipeline;
    let mut loop_count = 0;
    for (func, description) in funcs.iter_mut().zip(&descriptions) {
        let kind = if func.external.is_some() { LoopKind::Extern } else { LoopKind::Serial };
        for (index, definition) in func.stages.iter_mut().enumerate() {
            let plain = || plain_stage(exprs, &func.vars, definition, kind);
            let fallback = description.stages.get(index).is_none().then(plain);
            let stage = fallback.as_ref().unwrap_or_else(|| &description.stages[index]);
            definition.schedule = stage_schedule(exprs, definition, stage, &mut loop_count);
            definition.schedule.touched = fallback.is_none();
        }
        lay_out(exprs, func, description);
    }
    for (index, description) in descriptions.iter().enumerate() {
        let level = |host: StageId, position: &dyn Fn(&Nest) -> Option<usize>| {
            let nest = &descriptions[host.func.index()].stages[host.index].nest;
            let loops = &funcs[host.func.index()].stages[host.index].schedule.loops;
            let chosen = &loops[position(nest).expect("a site is a loop that the host has")];
            Level::At {
                func: host.func,
                var: exprs.name(chosen.var).into(),
                loops: vec![chosen.id],
            }
        };
        let compute = match description.site {
            Site::Inline => Level::Inline,
            Site::Root => Level::Root,
            Site::Block(host) => level(host, &|nest| Some(nest.block)),
            Site::Row { host, .. } => level(host, &|nest| nest.row),
            Site::Tile(host) => level(host, &|nest| nest.tile),
        };
        let store = match description.site {
            Site::Row { host, slides: true } => level(host, &|nest| nest.tile),
            _ => compute.clone(),
        };
        let schedule = &mut funcs[index].schedule;
        (schedule.compute, schedule.store, schedule.hoist) = (compute, store.clone(), store);
    }
}

fn lay_out(exprs: &mut Exprs, func: &mut Func, description: &Description) {
    let Some(order) = &description.storage else { return };
    let stored =
        |&dim| StorageDim { dim, alignment: None, bound: None, fold: None, fold_forward: false };
    func.schedule.storage = order.iter().map(stored).collect();
    // The bounds of an output are part of the interface.
    let is_output = func.is_output();
    func.schedule.bounds.retain(|bound| is_output && bound.modulus.is_none());
    let [modulus, remainder] = [2, 0].map(|value| Some(exprs.int(Type::I32, value)));
    let aligned = |&dim| Bound { dim, min: None, extent: None, modulus, remainder };
    func.schedule.bounds.extend(description.aligned.iter().map(aligned));
}

/// The loops that a definition has before any directive.
fn plain_stage(
    exprs: &Exprs,
    vars: &[Var],
    definition: &Definition,
    kind: LoopKind,
) -> StageDescription {
    let pure =
        vars.iter().zip(&definition.coordinates).filter(|&(&v, &c)| exprs.as_var(c) == Some(v));
    let vars = definition.reductions.iter().map(|r| r.var).chain(pure.map(|(&var, _)| var));
    let steps = vars.map(|var| Step { var, count: None, kind }).collect();
    let nest = Nest { steps, ..Nest::default() };
    StageDescription { nest, rounded: None, independent: Vec::new(), is_kernel: false }
}

fn stage_schedule(
    exprs: &mut Exprs,
    definition: &Definition,
    stage: &StageDescription,
    loop_count: &mut usize,
) -> StageSchedule {
    let (steps, mut schedule) = (&stage.nest.steps, StageSchedule::default());
    let mut vars = FxHashMap::default();
    for (position, step) in steps.iter().enumerate().filter(|(_, step)| step.count.is_none()) {
        let tail = if stage.rounded == Some(step.var) { Tail::RoundUp } else { Tail::GuardWithIf };
        let parts = (0..position).filter(|&inner| steps[inner].var == step.var);
        let (block, tile): (Vec<usize>, Vec<usize>) =
            parts.partition(|&inner| steps[inner].kind != LoopKind::Serial);
        let count = |part: &usize| steps[*part].count.unwrap_or(1.0);
        let (name, mut rest) = (exprs.name(step.var).replace('$', "_"), step.var);
        let mut split = |old, factor: f64, tail, [outer, inner]: [&str; 2]| {
            let [outer, inner] =
                [outer, inner].map(|end| exprs.local(format!("{name}{end}"), Type::I32));
            let factor = exprs.int(Type::I32, factor as i32);
            schedule.splits.push(Split::Split { old, outer, inner, factor, tail });
            (outer, inner)
        };
        // The block is split off whole, so that one guard serves all its loops.
        if let Some((last, inner_parts)) = block.split_last() {
            let (outer, mut within) =
                split(rest, block.iter().map(count).product(), tail, ["o", "i"]);
            for (part, names) in inner_parts.iter().zip([["io", "ii"], ["ioo", "ioi"]]) {
                let (outer, inner) = split(within, count(part), Tail::GuardWithIf, names);
                within = outer;
                vars.insert(*part, inner);
            }
            vars.insert(*last, within);
            rest = outer;
        }
        for part in tile {
            let (outer, inner) =
                split(rest, count(&part), Tail::GuardWithIf, ["_tile", "_in_tile"]);
            vars.insert(part, inner);
            rest = outer;
        }
        vars.insert(position, rest);
    }

    let mut add_loop = |var, kind, role| {
        let id = LoopId::new(*loop_count);
        *loop_count += 1;
        schedule.loops.push(Loop { id, var, kind, role, partition: Partition::Auto });
    };
    for (position, &Step { var, kind, .. }) in steps.iter().enumerate() {
        let role = match definition.reductions.iter().any(|r| r.var == var) {
            false => LoopRole::Pure,
            true if stage.independent.contains(&var) => LoopRole::IndependentReduction,
            true => LoopRole::Reduction,
        };
        schedule.atomic |= (role, kind) == (LoopRole::Reduction, LoopKind::Vectorized);
        add_loop(vars[&position], kind, role);
    }
    let is_single_thread =
        stage.is_kernel && steps.iter().all(|step| step.kind != LoopKind::GpuBlock);
    let kind = if is_single_thread { LoopKind::GpuBlock } else { LoopKind::Serial };
    add_loop(exprs.local("__outermost", Type::I32), kind, LoopRole::Pure);
    schedule
}
