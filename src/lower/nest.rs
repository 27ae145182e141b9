//! Builds the loop nest, from the outputs inwards.
//!
//! Each stage opens its loops one by one. At each, the Funcs that are computed there are realized
//! (see `level`) before the nest goes on. Stages that are computed with each other open their outer
//! loops together, over the union of their ranges.

use super::arguments::Arguments;
use super::failure::{Code, fail, message};
use super::fusion::{share_counter, sharing};
use super::level::{Site, Visible};
use super::slide::never_sliding;
use super::splits::Traversal;
use super::stage::{Realized, Stage};
use super::stmt::{Bias, Block, For, Mode, Span, Stmt, branch, when};
use super::storage::Storages;
use crate::ir::{
    Expr, Exprs, FuncId, Level, Loop, LoopId, LoopKind, LoopRole, Pipeline, Source, Var, deeper,
};
use crate::{Error, Result, Target};
use rustc_hash::FxHashMap;

pub struct Nest<'a> {
    pub exprs: &'a mut Exprs,
    pub pipeline: &'a Pipeline,
    pub funcs: &'a [Realized],
    pub storages: &'a mut Storages,
    pub arguments: &'a Arguments,
    /// Without one, blocks run in parallel and threads serially.
    pub has_gpu: bool,
    /// The Funcs that are computed at each loop.
    pub computed_at: FxHashMap<LoopId, Vec<FuncId>>,
    pub never_slides: Vec<bool>,
    /// For each Func, whether it shares loops with another.
    pub is_fused: Vec<bool>,
    /// What encloses the statements being built, outermost first.
    pub open: Vec<Open>,
    /// The realizations that those statements can read.
    pub visible: FxHashMap<FuncId, Visible>,
    /// What the queries at the root said that each extern stage needs of each source, itself included.
    pub extern_needs: FxHashMap<(FuncId, Source), Vec<Span>>,
    /// The id of the trace event that began the pipeline.
    pub trace_root: Option<Expr>,
    /// The ids of those that began the realizations of outputs.
    pub output_realizations: FxHashMap<FuncId, Expr>,
}

pub enum Open {
    Loop {
        ids: Vec<LoopId>,
        counter: Var,
        extent: Expr,
        mode: Mode,
        /// Whether it may reach points that nothing needs, and for which outer levels computed nothing.
        may_stray: bool,
        /// How many iterations it starts early, if it may.
        warm_up: Option<i64>,
        /// Whether its iterations share the storage of a sliding Func.
        carries_storage: bool,
        /// The storage of the Funcs that slide along it.
        before: Block,
    },
    Guard(Expr),
    /// No window slides across this: regions within depend on an extern stage's answer, or a cache may skip them.
    Barrier,
}

/// A stage to run, over a region.
#[derive(Clone, Copy)]
pub struct Job<'a, 'r> {
    pub stage: &'a Stage,
    pub region: &'r [Span],
    /// The dimensions along which nothing outside the region may be stored.
    pub exact: &'r [bool],
}

impl<'a> Nest<'a> {
    pub fn new(
        exprs: &'a mut Exprs,
        pipeline: &'a Pipeline,
        funcs: &'a [Realized],
        storages: &'a mut Storages,
        arguments: &'a Arguments,
        target: &Target,
    ) -> Nest<'a> {
        let mut computed_at = FxHashMap::<LoopId, Vec<FuncId>>::default();
        let never_slides = never_sliding(exprs, pipeline, funcs);
        let mut is_fused = vec![false; funcs.len()];
        for id in pipeline.func_ids() {
            for with in pipeline[id].stages.iter().flat_map(|stage| &stage.schedule.compute_with) {
                (is_fused[id.index()], is_fused[with.func.index()]) = (true, true);
            }
            if let Level::At { loops, .. } = &pipeline[id].schedule.compute {
                loops.iter().for_each(|&at| computed_at.entry(at).or_default().push(id));
            }
        }
        Nest {
            exprs,
            pipeline,
            funcs,
            storages,
            arguments,
            has_gpu: target.gpu.is_some(),
            computed_at,
            never_slides,
            is_fused,
            open: Vec::new(),
            visible: FxHashMap::default(),
            extern_needs: FxHashMap::default(),
            trace_root: None,
            output_realizations: FxHashMap::default(),
        }
    }

    pub fn is_computed(&self, func: FuncId) -> bool {
        self.visible.contains_key(&func)
    }

    /// Builds statements that run only where the condition holds.
    pub fn guarded(
        &mut self,
        condition: Expr,
        bias: Bias,
        body: impl FnOnce(&mut Self) -> Result<Block>,
    ) -> Result<Block> {
        if self.exprs.as_bool(condition) == Some(false) {
            return Ok(Vec::new());
        }
        self.open.push(Open::Guard(condition));
        let body = body(self)?;
        self.open.pop();
        Ok(when(self.exprs, condition, bias, body))
    }

    /// Runs stages that share their outer loops. The first `chosen` are past their specializations.
    pub fn run(&mut self, jobs: &[Job<'a, '_>], chosen: usize) -> Result<Block> {
        let Some(job) = jobs.get(chosen) else {
            let idle = |job: &&Job| {
                job.stage.stores.is_empty() && self.pipeline[job.stage.func].external.is_none()
            };
            if jobs.iter().all(|job| idle(&job)) {
                return Ok(Vec::new());
            }
            let traverse = |job: &Job<'a, '_>| {
                let is_alone = !self.is_fused[job.stage.func.index()];
                let is_bare = |each: &Loop| is_alone && !self.computed_at.contains_key(&each.id);
                Traversal::new(self.exprs, job.stage, job.region, |dim| job.exact[dim], is_bare)
            };
            let members = jobs.iter().map(traverse).collect();
            return self.enter(members, 0);
        };
        let mut block = self.run(jobs, chosen + 1)?;
        for (condition, outcome) in job.stage.specializations.iter().rev() {
            let special = match outcome {
                Ok(stage) => {
                    let mut jobs = jobs.to_vec();
                    jobs[chosen].stage = stage;
                    deeper(|| self.run(&jobs, chosen))?
                }
                Err(text) => {
                    let what = format!(
                        "Func {} has no specialization for this call: ",
                        self.pipeline[job.stage.func].name
                    );
                    let (code, message) = (
                        Code::SpecializeFail.value(self.exprs),
                        message![self.exprs, what, text.as_str()],
                    );
                    fail(self.exprs, code, &message)
                }
            };
            block = branch(self.exprs, *condition, Bias::Unknown, special, block);
        }
        Ok(block)
    }

    /// Continues the nests of stages that have shared their first `depth` loops.
    fn enter(&mut self, members: Vec<Traversal<'a>>, depth: usize) -> Result<Block> {
        let mut block = Vec::new();
        for mut group in sharing(members, depth) {
            // Each stage that goes on alone first tests the guards that it could not while sharing.
            let condition = take_guards(self.exprs, &mut group, depth);
            block.extend(self.guarded(condition, Bias::Interior, |nest| {
                match group[0].loops.get(depth) {
                    Some(next) if next.scheduled.kind != LoopKind::Extern => {
                        deeper(|| nest.open_loop(group, depth))
                    }
                    _ => nest.innermost(&group[0], depth),
                }
            })?);
        }
        Ok(block)
    }

    fn open_loop(&mut self, mut members: Vec<Traversal<'a>>, depth: usize) -> Result<Block> {
        let leader = members[0].loops[depth];
        let ids: Vec<LoopId> =
            members.iter().map(|member| member.loops[depth].scheduled.id).collect();
        let mut funcs: Vec<FuncId> =
            ids.iter().flat_map(|id| self.computed_at.get(id)).flatten().copied().collect();
        funcs.retain(|&func| !self.is_computed(func));
        funcs.sort();
        funcs.dedup();
        let mode = match leader.scheduled.kind {
            LoopKind::GpuBlock if self.has_gpu => Mode::Block,
            LoopKind::GpuThread | LoopKind::GpuLane if self.has_gpu => Mode::Thread,
            LoopKind::Parallel | LoopKind::GpuBlock => Mode::Parallel,
            LoopKind::Vectorized => {
                Mode::Vector { reduces: leader.scheduled.role == LoopRole::Reduction }
            }
            LoopKind::Unrolled => Mode::Unrolled,
            _ => Mode::Serial,
        };
        let outlives_loop = |&func: &FuncId| {
            self.pipeline[func].schedule.store != self.pipeline[func].schedule.compute
        };
        let may_rewind = mode == Mode::Serial
            && funcs
                .iter()
                .any(|&f| outlives_loop(&f) || self.movable_out_of(f).iter().any(outlives_loop));
        let (counter, extent) = share_counter(self.exprs, &mut members, depth, may_rewind);
        self.require_constant_extent(&members[0], depth, mode, extent)?;

        self.open.push(Open::Loop {
            ids,
            counter,
            extent,
            mode,
            may_stray: members.iter().any(|member| member.loops[depth].may_stray),
            warm_up: may_rewind.then_some(0),
            carries_storage: false,
            before: Vec::new(),
        });
        let position = self.open.len() - 1;
        let condition = take_guards(self.exprs, &mut members, depth + 1);
        let body = self.guarded(condition, Bias::Interior, |nest| {
            let site = Site { members, depth: depth + 1, position: Some(position) };
            nest.realize(&funcs, site, |nest, members| {
                let mut block = nest.prefetches(&members, depth)?;
                block.extend(nest.enter(members, depth + 1)?);
                Ok(block)
            })
        })?;
        let Some(Open::Loop { warm_up, carries_storage, before: mut block, .. }) = self.open.pop()
        else {
            unreachable!("it was pushed")
        };

        let start = self.exprs.index(-warm_up.unwrap_or(0));
        if self.exprs.upper_bound(extent) <= 1 && !may_rewind && mode != Mode::Block {
            let runs = self.exprs.lt(start, extent);
            block.extend(when(self.exprs, runs, Bias::Interior, body));
        } else {
            let (starts, end) = match warm_up {
                Some(1..) => warmed_up(self.exprs, (counter, condition), [start, extent]),
                _ => (self.exprs.bool(true), extent),
            };
            let each = Stmt::For(For {
                counter,
                start,
                end,
                mode,
                partition: leader.scheduled.partition,
                independent: leader.scheduled.role == LoopRole::Pure && !carries_storage,
                body,
            });
            block.extend(when(self.exprs, starts, Bias::Interior, vec![each]));
        }
        Ok(block)
    }

    fn require_constant_extent(
        &mut self,
        member: &Traversal,
        depth: usize,
        mode: Mode,
        extent: Expr,
    ) -> Result<()> {
        let directive = match mode {
            Mode::Vector { .. } => "vectorized",
            Mode::Unrolled => "unrolled",
            _ => return Ok(()),
        };
        // A specialization may still fix the extent, and one that varies runs as a serial loop.
        let is_specialized = || {
            self.funcs
                .iter()
                .flat_map(|func| &func.stages)
                .any(|stage| !stage.specializations.is_empty())
        };
        if self.exprs.upper_bound(extent) < 1 << 30
            || !self.exprs.is_uniform(extent)
            || is_specialized()
        {
            return Ok(());
        }
        let (func, var) = (
            &self.pipeline[member.stage.func].name,
            self.exprs.name(member.loops[depth].scheduled.var),
        );
        Err(Error::Invalid(format!(
            "Func {func} is {directive} along {var}, whose extent {} is not constant: split it, or bound it",
            self.exprs.show(extent)
        )))
    }
}

/// Takes the guards that all the members have, and that can be tested inside `depth` loops.
fn take_guards(exprs: &mut Exprs, members: &mut [Traversal], depth: usize) -> Expr {
    let mut guards = members[0].ready_guards(exprs, depth);
    guards.retain(|guard| members.iter().all(|member| member.guards.contains(guard)));
    members.iter_mut().for_each(|member| member.guards.retain(|guard| !guards.contains(guard)));
    exprs.all(guards)
}

/// When a loop that starts early runs at all, and where it ends. Warming up serves the first
/// iteration, so it shares that one's guard, and a loop that would be empty has none.
fn warmed_up(
    exprs: &mut Exprs,
    (counter, guard): (Var, Expr),
    [start, extent]: [Expr; 2],
) -> (Expr, Expr) {
    let zero = exprs.index(0);
    let runs = exprs.lt(zero, extent);
    (exprs.substitute(guard, counter, zero), exprs.select(runs, extent, start))
}
