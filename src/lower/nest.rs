//! Builds the loop nest, from the outputs inwards.
//!
//! Each stage opens its loops one by one. At each, the Funcs that are computed there are realized
//! (see `level`) before the nest goes on. Stages that are computed with each other open their outer
//! loops together, over the union of their ranges.

use super::arguments::Arguments;
use super::failure::{Code, fail, message};
use super::level::{Site, Visible};
use super::slide::MOST_WARM_UP;
use super::splits::{Traversal, within};
use super::stage::{Realized, Stage};
use super::stmt::{Bias, Block, For, Mode, Span, Stmt, Store, branch, when};
use super::storage::Storages;
use crate::ir::{
    Alignment, Expr, ExprMap, Exprs, ExternArgument, FuncId, Level, Loop, LoopId, LoopKind,
    LoopRole, Op, Pipeline, Source, Var, deeper,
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
    has_gpu: bool,
    /// The Funcs that are computed at each loop.
    pub computed_at: FxHashMap<LoopId, Vec<FuncId>>,
    /// The inputs of extern stages, and whatever is [`padded`].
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
        let mut never_slides = padded(exprs, funcs);
        let mut is_fused = vec![false; funcs.len()];
        for id in pipeline.func_ids() {
            for with in pipeline[id].stages.iter().flat_map(|stage| &stage.schedule.compute_with) {
                (is_fused[id.index()], is_fused[with.func.index()]) = (true, true);
            }
            if let Level::At { loops, .. } = &pipeline[id].schedule.compute {
                loops.iter().for_each(|&at| computed_at.entry(at).or_default().push(id));
            }
            for argument in &funcs[id.index()].extern_arguments {
                if let ExternArgument::Buffer(Source::Func(input)) = argument {
                    never_slides[input.index()] = true;
                }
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
            // Warming up serves the first iteration, whose guard it must share.
            let mut starts = self.exprs.bool(true);
            if warm_up.is_some_and(|n| n > 0) {
                let zero = self.exprs.index(0);
                starts = self.exprs.substitute(condition, counter, zero);
            }
            let end = if warm_up.is_some_and(|n| n > 0) {
                skip_if_empty(self.exprs, start, extent)
            } else {
                extent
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

    /// Realizes the Funcs that are computed at each use, and then does the stage's work.
    fn innermost(&mut self, member: &Traversal<'a>, depth: usize) -> Result<Block> {
        let stage = member.stage;
        let buffers =
            self.funcs[stage.func.index()].extern_arguments.iter().filter_map(|argument| {
                match argument {
                    ExternArgument::Buffer(source) => Some(*source),
                    ExternArgument::Value(_) => None,
                }
            });
        let mut funcs = Vec::new();
        for source in stage.reads.iter().map(|read| read.source).chain(buffers) {
            match source {
                Source::Func(func) if self.is_computed(func) => {}
                Source::Func(func) if self.pipeline[func].schedule.compute == Level::Inline => {
                    funcs.push(func)
                }
                _ => {}
            }
        }
        funcs.sort();
        funcs.dedup();
        self.realize(
            &funcs,
            Site { members: vec![member.clone()], depth, position: None },
            |nest, members| {
                if nest.pipeline[stage.func].external.is_some() {
                    nest.call_extern(&members[0], depth)
                } else {
                    nest.assign(&members[0])
                }
            },
        )
    }

    fn assign(&mut self, member: &Traversal) -> Result<Block> {
        let stage = member.stage;
        let mut binder = Binder::default();
        for (axis, &value) in stage.domain.iter().zip(&member.point) {
            binder.done.insert(self.exprs.var(axis.var), value);
        }
        let mut conditions = stage.conditions.clone();
        conditions.retain(|&condition| !self.exprs.is_pure(condition));
        let condition = self.exprs.all(conditions);
        let condition = self.bind(&mut binder, condition)?;
        let mut stores = stage.stores.clone();
        for Store { target, value, mask, .. } in &mut stores {
            for e in [target, value, mask] {
                *e = self.bind(&mut binder, *e)?;
            }
        }
        let is_shared = |l: &Loop| {
            l.role == LoopRole::Reduction
                && (matches!(l.kind, LoopKind::Parallel | LoopKind::GpuBlock)
                    || self.has_gpu && matches!(l.kind, LoopKind::GpuThread | LoopKind::GpuLane))
        };
        let contended = stage.schedule.atomic && stage.schedule.loops.iter().any(is_shared);
        let mut block = binder.setup;
        block.extend(self.trace_loads(&[condition]));
        let assignment = if stores.is_empty() {
            Vec::new()
        } else {
            self.traced_assignment(stage.func, stores, contended)
        };
        block.extend(when(self.exprs, condition, Bias::Unknown, assignment));
        Ok(if binder.exposes {
            vec![Stmt::Produce { func: stage.func, body: block }]
        } else {
            block
        })
    }

    /// Points the reads in an expression at the storage that is visible here.
    pub fn bind(&mut self, binder: &mut Binder, e: Expr) -> Result<Expr> {
        if let Some(&bound) = binder.done.get(&e) {
            return Ok(bound);
        }
        let node = self.exprs[e].clone();
        let operands = deeper(|| {
            node.operands
                .iter()
                .map(|&operand| self.bind(binder, operand))
                .collect::<Result<Vec<_>>>()
        })?;
        let bound = match node.op {
            Op::Read(source, value) => {
                let memory = self.storages[self.storage_of(source)?].memories[value];
                self.exprs.make(Op::Element(memory), node.ty, &operands)
            }
            Op::Descriptor(source, value) => {
                binder.exposes = true;
                self.input_descriptor(source, value, &mut binder.setup)?
            }
            _ => self.exprs.with_operands(e, &operands),
        };
        binder.done.insert(e, bound);
        Ok(bound)
    }
}

/// The state of [`Nest::bind`].
#[derive(Default)]
pub struct Binder {
    done: ExprMap<Expr>,
    /// Statements that must run first.
    pub setup: Block,
    /// Whether they expose memory, which must then stay allocated until the expressions are evaluated.
    exposes: bool,
}

/// Takes the guards that all the members have, and that can be tested inside `depth` loops.
fn take_guards(exprs: &mut Exprs, members: &mut [Traversal], depth: usize) -> Expr {
    let mut guards = members[0].ready_guards(exprs, depth);
    guards.retain(|guard| members.iter().all(|member| member.guards.contains(guard)));
    members.iter_mut().for_each(|member| member.guards.retain(|guard| !guards.contains(guard)));
    exprs.all(guards)
}

/// The Funcs whose extent is rounded up from wherever their region starts, and those that they read.
/// Such padding can lie outside what outer levels computed, so no later iteration may reuse it.
fn padded(exprs: &mut Exprs, funcs: &[Realized]) -> Vec<bool> {
    let floats = |bound: &crate::ir::Bound| {
        bound.min.is_none()
            && (bound.extent.is_some() || (bound.modulus.is_some() && bound.remainder.is_none()))
    };
    let mut padded: Vec<bool> = funcs.iter().map(|func| func.bounds.iter().any(floats)).collect();
    for (index, func) in funcs.iter().enumerate().rev() {
        if !padded[index] {
            continue;
        }
        for (_, variant) in func.stages.iter().flat_map(|stage| stage.variants(exprs)) {
            for read in &variant.reads {
                if let Source::Func(producer) = read.source {
                    padded[producer.index()] = true;
                }
            }
        }
    }
    padded
}

/// A loop that would be empty does no warm-up either.
fn skip_if_empty(exprs: &mut Exprs, start: Expr, extent: Expr) -> Expr {
    let zero = exprs.index(0);
    let runs = exprs.lt(zero, extent);
    exprs.select(runs, extent, start)
}

/// Sorts stages into those that also share the loop at `depth`.
fn sharing(members: Vec<Traversal>, depth: usize) -> Vec<Vec<Traversal>> {
    let follows = |a: &Traversal, b: &Traversal| {
        let shares = |with: &crate::ir::ComputeWith| {
            (with.func, with.stage) == (b.stage.func, b.stage.index)
                && with.alignments.len() > depth
        };
        a.stage.schedule.compute_with.as_ref().is_some_and(shares)
            && depth < a.loops.len().min(b.loops.len())
    };
    connected(members, |a, b| follows(a, b) || follows(b, a))
}

/// Groups the items that are linked, however indirectly. Groups and their items keep their order.
pub fn connected<T>(items: Vec<T>, linked: impl Fn(&T, &T) -> bool) -> Vec<Vec<T>> {
    let mut labels: Vec<usize> = (0..items.len()).collect();
    for b in 0..items.len() {
        for a in (0..b).filter(|&a| linked(&items[a], &items[b])) {
            let (kept, dropped) = (labels[a].min(labels[b]), labels[a].max(labels[b]));
            labels.iter_mut().filter(|label| **label == dropped).for_each(|label| *label = kept);
        }
    }
    let mut groups = std::collections::BTreeMap::<usize, Vec<T>>::new();
    labels
        .into_iter()
        .zip(items)
        .for_each(|(label, item)| groups.entry(label).or_default().push(item));
    groups.into_values().collect()
}

/// Makes one counter serve the loop at `depth` of every member, and gives it with its extent.
fn share_counter(
    exprs: &mut Exprs,
    members: &mut [Traversal],
    depth: usize,
    may_rewind: bool,
) -> (Var, Expr) {
    let leader = members[0].loops[depth];
    if members.len() == 1 && !may_rewind {
        return (leader.counter, leader.extent);
    }
    let leader_span = Span::with_extent(exprs, leader.base, leader.extent);
    let place = |member: &Traversal| {
        let own = member.loops[depth];
        let min = match member
            .stage
            .schedule
            .compute_with
            .as_ref()
            .and_then(|with| with.alignments.get(depth))
        {
            Some(Alignment::Start) => leader_span.min,
            Some(Alignment::End) => {
                let slack = exprs.sub(leader.extent, own.extent);
                exprs.add(leader_span.min, slack)
            }
            _ => own.base,
        };
        Span::with_extent(exprs, min, own.extent)
    };
    let spans: Vec<Span> = members.iter().map(place).collect();
    let whole = spans.iter().fold(spans[0], |hull, &span| hull.hull(exprs, span));
    let extent = whole.extent(exprs);
    let first = if may_rewind { -MOST_WARM_UP - 1 } else { 0 };
    let counter = exprs.counter(exprs.name(leader.counter).to_owned(), first, extent);
    let count = if exprs.upper_bound(extent) <= 1 && !may_rewind {
        exprs.index(0)
    } else {
        exprs.var(counter)
    };
    for (member, span) in members.iter_mut().zip(spans) {
        let own = member.loops[depth];
        let delay = exprs.sub(span.min, whole.min);
        let value = exprs.sub(count, delay);
        let (zero, last) = (exprs.index(0), exprs.offset(own.extent, -1));
        let min = if span.min == whole.min { value } else { zero };
        let max = if span.max == whole.max { value } else { last };
        let guards = [exprs.le(min, value), exprs.le(value, max)];
        let mut value = within(exprs, [value, min, max]);
        // What was built on the member's own counter relies on that one's range not to overflow.
        let replaced = exprs.var(own.counter);
        if member.has_products(exprs) {
            let most = exprs.index(exprs.range(replaced).max as i64);
            value = exprs.clamp(value, zero, most);
        }
        member.rebind(exprs, own.counter, value);
        member.guards.splice(0..0, guards);
    }
    (counter, extent)
}
