//! Gives `async` Funcs another core, without a thread ever waiting on a producer.
//!
//! An async Func runs side by side with the productions after it that do not read it. One that is
//! computed inside its consumer's loops would overlap with that consumer; running the consumer's
//! outermost loop in parallel fills the cores at least as well. Both are plain parallel loops, so
//! neither can deadlock, however few threads there are.

use super::stage::Realized;
use super::stmt::{Bias, Block, For, Mode, Stmt, accessed, visit, when};
use super::storage::{StorageId, Storages};
use crate::ir::{
    Exprs, Func, Level, Loop, LoopId, LoopKind, LoopRole, Op, Pipeline, Split, StageSchedule, Tail,
    Type,
};

/// How many rows of a loop with a sliding window each task takes, since each warms up its own.
const STRIP: i64 = 64;

/// Productions that can run at the same time.
#[derive(Default)]
pub struct Fork {
    tasks: Vec<Block>,
    writes: Vec<StorageId>,
}

impl Fork {
    /// Adds a production. Unless it is async, or while it reads an earlier one, that is waited for.
    pub fn add(
        &mut self,
        exprs: &mut Exprs,
        storages: &Storages,
        production: Block,
        detached: Option<StorageId>,
        block: &mut Block,
    ) {
        if !self.tasks.is_empty() && self.is_read_by(exprs, storages, &production) {
            self.join(exprs, block);
        }
        self.tasks.push(production);
        match detached {
            Some(storage) => self.writes.push(storage),
            None => self.join(exprs, block),
        }
    }

    fn is_read_by(&self, exprs: &Exprs, storages: &Storages, block: &[Stmt]) -> bool {
        let mut reads = false;
        let is_pending =
            |memory: crate::ir::Memory| self.writes.contains(&storages[memory].storage);
        visit(block, &mut |stmt| {
            reads |= matches!(*stmt, Stmt::Expose { memory, .. } if is_pending(memory));
            reads |= stmt
                .exprs()
                .into_iter()
                .any(|&e| exprs.contains(e, |node| accessed(&node.op).is_some_and(is_pending)));
        });
        reads
    }

    pub fn join(&mut self, exprs: &mut Exprs, block: &mut Block) {
        let Fork { tasks, .. } = std::mem::take(self);
        if tasks.len() < 2 {
            return block.extend(tasks.into_iter().flatten());
        }
        let (zero, count) = (exprs.index(0), exprs.index(tasks.len() as i64));
        let counter = exprs.counter("task", 0, count);
        let mut body = Vec::new();
        for (number, task) in (0..).zip(tasks) {
            let (running, number) = (exprs.var(counter), exprs.index(number));
            let is_running = exprs.eq(running, number);
            body.extend(when(exprs, is_running, Bias::Unknown, task));
        }
        block.push(Stmt::For(For::new(counter, zero, count, Mode::Parallel, body)));
    }
}

/// Makes the consumers of async Funcs parallel, unless the order of effects could show it.
pub fn spread_consumers(exprs: &mut Exprs, pipeline: &Pipeline, funcs: &mut [Realized]) {
    if !pipeline.funcs.iter().any(|func| func.schedule.asynchronous)
        || pipeline.funcs.iter().any(|func| has_effects(pipeline, func))
    {
        return;
    }
    for stage in funcs.iter_mut().flat_map(|func| &mut func.stages) {
        let computed_at = |func: &Func, at: &Loop| matches!(&func.schedule.compute, Level::At { loops, .. } if loops.contains(&at.id));
        let loops = &stage.schedule.loops;
        let is_consumer = pipeline
            .funcs
            .iter()
            .any(|func| func.schedule.asynchronous && loops.iter().any(|at| computed_at(func, at)));
        let is_alone = pipeline
            .funcs
            .iter()
            .flat_map(|func| &func.stages)
            .all(|stage| stage.schedule.compute_with.is_none());
        if let [.., outermost @ Loop { kind: LoopKind::Serial, role: LoopRole::Pure, .. }, _] =
            loops.as_slice()
            && is_consumer
            && is_alone
            && pipeline[stage.func].schedule.compute == Level::Root
        {
            let slides = pipeline.funcs.iter().any(|func| {
                computed_at(func, outermost) && func.schedule.store != func.schedule.compute
            });
            let rows = stage.schedule.splits.iter().find_map(|split| match *split {
                Split::Split { outer, factor, .. } if outer == outermost.var => {
                    exprs.as_i64(factor)
                }
                _ => None,
            });
            let strip = if slides { STRIP / rows.unwrap_or(1).clamp(1, STRIP) } else { 1 };
            run_in_strips(exprs, &mut stage.schedule, strip);
        }
    }
}

fn has_effects(pipeline: &Pipeline, func: &Func) -> bool {
    let is_observed =
        func.tracing != Default::default() || func.debug_file.is_some() || func.external.is_some();
    let mut values = func
        .stages
        .iter()
        .flat_map(|stage| stage.variants())
        .flat_map(|definition| definition.expressions());
    is_observed
        || values.any(|e| {
            pipeline.exprs.has_effects(e) || pipeline.exprs.contains(e, |node| node.op == Op::Undef)
        })
}

fn run_in_strips(exprs: &mut Exprs, schedule: &mut StageSchedule, strip: i64) {
    let position = schedule.loops.len() - 2;
    let old = schedule.loops[position].var;
    let [outer, inner] =
        ["strip".to_owned(), exprs.name(old).to_owned()].map(|name| exprs.local(name, Type::I32));
    schedule.splits.push(Split::Split {
        old,
        outer,
        inner,
        factor: exprs.index(strip),
        tail: Tail::GuardWithIf,
    });
    schedule.loops[position].var = inner;
    schedule.prefetches.clear();
    let strips = Loop {
        id: LoopId::new(u32::MAX as usize),
        var: outer,
        kind: LoopKind::Parallel,
        ..schedule.loops[position].clone()
    };
    schedule.loops.insert(position + 1, strips);
}
