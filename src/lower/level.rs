//! Realizes the Funcs that are computed at one loop level.

use super::concurrency::Fork;
use super::fusion::connected;
use super::interval::{Bounds, Interval};
use super::nest::{Job, Nest, Open};
use super::regions::{Demand, Need, Plan};
use super::slide::Sliding;
use super::splits::{Traversal, within};
use super::stage::Stage;
use super::stmt::{Bias, Block, Span, Stmt};
use super::storage::{Backing, StorageId};
use crate::ir::{Expr, ExprMap, Exprs, FuncId, Level, Op, Source};
use crate::{Error, Result};
use std::collections::BTreeMap;

/// A place in the nest.
pub struct Site<'a> {
    /// The stages that are running; none at the root.
    pub members: Vec<Traversal<'a>>,
    /// How many of their loops are open.
    pub depth: usize,
    /// Where the loop whose body this is stands among the open ones.
    pub position: Option<usize>,
}

/// A realization that can be read.
pub struct Visible {
    pub storage: StorageId,
    pub region: Vec<Span>,
    /// How many loops and guards enclose its production.
    pub depth: usize,
    /// The trace event that its loads and stores belong to.
    pub trace_parent: Option<Expr>,
}

/// One Func to compute at a level.
pub struct Production {
    pub func: FuncId,
    pub plan: Plan,
    /// False in the iterations in which there is nothing to do.
    has_work: Expr,
    /// See [`Job::exact`].
    exact: Vec<bool>,
    storage: StorageId,
    /// Whether its storage is declared at this level.
    is_local: bool,
}

impl<'a> Nest<'a> {
    /// The statements that must run even in a bounds query, and the rest of the pipeline.
    pub fn root(&mut self) -> Result<(Block, Block)> {
        let mut demand = Demand::new(FuncId::new(0));
        for &output in &self.pipeline.outputs {
            let region = self.arguments.region(self.exprs, Source::Func(output));
            let when = self.exprs.bool(true);
            demand.add(self.exprs, Source::Func(output), Need { region, when });
        }
        let is_root = |func: &FuncId| self.pipeline[*func].schedule.compute == Level::Root;
        let funcs: Vec<FuncId> = self.pipeline.func_ids().filter(is_root).collect();
        let mut body = Vec::new();
        let plans = self.required(&mut demand, &funcs, &mut body)?;
        body.extend(self.touch_extern_inputs(&demand)?);
        let end = self.trace_pipeline(&plans, &mut body);
        let productions = self.without_sliding(&funcs, plans);
        body.extend(self.produce_all(productions, |_| Ok(Vec::new()))?);
        body.extend(end);
        Ok((demand.queries, body))
    }

    /// Computes those of `funcs` that this iteration needs, and then whatever `rest` builds.
    pub(super) fn realize(
        &mut self,
        funcs: &[FuncId],
        mut site: Site<'a>,
        rest: impl FnOnce(&mut Self, Vec<Traversal<'a>>) -> Result<Block>,
    ) -> Result<Block> {
        if funcs.is_empty() {
            return rest(self, site.members);
        }
        let funcs = &self.with_cascades(funcs, &site)?;
        let mut demand = self.demand_of(&site, Demand::new(funcs[0]))?;
        let mut block = Vec::new();
        let plans = self.required(&mut demand, funcs, &mut block)?;
        let depth = self.open.len();
        if !demand.queries.is_empty() {
            block.splice(0..0, demand.queries);
            self.open.push(Open::Barrier);
        }
        let mut slidings = BTreeMap::new();
        for (&func, plan) in plans.iter().filter(|(func, _)| funcs.contains(func)) {
            let sliding = self.find_sliding(func, plan.region());
            slidings.extend((!sliding.slides.is_empty()).then_some((func, sliding)));
        }
        let mut is_warm = self.exprs.bool(true);
        let productions = if slidings.is_empty() {
            self.without_sliding(funcs, plans)
        } else {
            self.with_sliding(funcs, &mut site, &plans, &slidings, &mut is_warm, &mut block)?
        };
        block.extend(self.produce_all(productions, |nest| {
            nest.guarded(is_warm, Bias::Unknown, |nest| rest(nest, site.members))
        })?);
        self.open.truncate(depth);
        Ok(block)
    }

    /// Adds what the running stages read in one iteration.
    pub(super) fn demand_of(&mut self, site: &Site, mut demand: Demand) -> Result<Demand> {
        let always = self.exprs.bool(true);
        for member in &site.members {
            let spans = iteration_spans(self.exprs, member, site.depth);
            self.add_reads(&mut demand, member.stage, &spans, always)?;
        }
        Ok(demand)
    }

    /// The whole of what is required of each Func, whatever earlier iterations computed.
    pub(super) fn required(
        &mut self,
        demand: &mut Demand,
        funcs: &[FuncId],
        checks: &mut Block,
    ) -> Result<BTreeMap<FuncId, Plan>> {
        self.propagate(demand, |nest, func, mut need| {
            if nest.is_fused[func.index()] {
                need.when = nest.exprs.bool(true);
            }
            nest.apply_bounds(func, need, funcs.binary_search(&func).is_ok().then_some(checks))
        })
    }

    fn without_sliding(
        &mut self,
        funcs: &[FuncId],
        mut plans: BTreeMap<FuncId, Plan>,
    ) -> Vec<Production> {
        funcs.iter().filter_map(|&func| Some(self.production(func, plans.remove(&func)?))).collect()
    }

    fn production(&mut self, func: FuncId, plan: Plan) -> Production {
        let source = Source::Func(func);
        let given = self.arguments.storage(source);
        let storage =
            given.unwrap_or_else(|| self.storages.add(self.pipeline, source, |_| Backing::Scratch));
        let exact = vec![false; plan.region().len()];
        Production { func, has_work: plan.when, plan, exact, storage, is_local: given.is_none() }
    }

    /// Infers the regions again, now that the sliding Funcs compute only what is new.
    fn with_sliding(
        &mut self,
        funcs: &[FuncId],
        site: &mut Site<'a>,
        required: &BTreeMap<FuncId, Plan>,
        slidings: &BTreeMap<FuncId, Sliding>,
        is_warm: &mut Expr,
        checks: &mut Block,
    ) -> Result<Vec<Production>> {
        let mut seen_from = Site { members: site.members.clone(), ..*site };
        let rewound = self.rewind(site.position, slidings);
        if let Some((position, 1..)) = rewound
            && let Open::Loop { counter, .. } = self.open[position]
        {
            let (count, zero) = (self.exprs.var(counter), self.exprs.index(0));
            let (clamped, guarded) =
                (self.exprs.max(count, zero), within(self.exprs, [count, zero, count]));
            *is_warm = self.exprs.le(zero, count);
            seen_from
                .members
                .iter_mut()
                .for_each(|member| member.rebind(self.exprs, counter, clamped));
            site.members.iter_mut().for_each(|member| member.rebind(self.exprs, counter, guarded));
        }
        let mut demand = self.demand_of(&seen_from, Demand::new(funcs[0]))?;
        let plans = self.propagate(&mut demand, |nest, func, need| {
            let whole = Need { when: required[&func].when, ..need };
            match slidings.get(&func) {
                Some(sliding) => Need {
                    region: sliding.fresh(nest.exprs, required[&func].region(), rewound),
                    ..whole
                },
                None => {
                    nest.apply_bounds(func, whole, funcs.contains(&func).then_some(&mut Vec::new()))
                }
            }
        })?;

        let mut productions = self.without_sliding(funcs, plans);
        for production in &mut productions {
            let func = production.func;
            if let Some(sliding) = slidings.get(&func) {
                let regions =
                    [&*demand.needs[&Source::Func(func)].region, production.plan.region()];
                self.storages[production.storage].fold =
                    self.choose_fold(func, sliding, regions, checks);
                self.keep_across(production, sliding.slides[sliding.slides.len() - 1].depth);
            }
            // A region that follows from a sliding one can be empty, or much smaller than a tail expects.
            let changed = (0..production.exact.len())
                .filter(|&d| production.plan.region()[d] != required[&func].region()[d]);
            changed
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|dim| skip_if_empty(self.exprs, production, dim));
        }
        Ok(productions)
    }

    /// Starts the loop early enough to warm up the Funcs that slide along it, if it allows that.
    fn rewind(
        &mut self,
        position: Option<usize>,
        slidings: &BTreeMap<FuncId, Sliding>,
    ) -> Option<(usize, i64)> {
        let position = position?;
        let Open::Loop { warm_up: Some(warm_up), .. } = &mut self.open[position] else {
            return None;
        };
        // A Func that slides only further out would overwrite what it keeps, from producers that are cold.
        let slides: Option<Vec<_>> = (slidings.values())
            .map(|sliding| sliding.slides.iter().find(|slide| slide.depth == position))
            .collect();
        let needed = slides.into_iter().flatten().filter_map(|slide| slide.warm_up(self.exprs));
        *warm_up = needed.max().unwrap_or(0);
        Some((position, *warm_up))
    }

    /// Moves storage outside the loop at `depth`. What earlier iterations stored must then survive,
    /// so no tail may stray along a dimension that moves.
    fn keep_across(&mut self, production: &mut Production, depth: usize) {
        production.is_local = false;
        for open in &mut self.open[depth..].iter_mut().rev() {
            let Open::Loop { counter, ref mut carries_storage, .. } = *open else { continue };
            *carries_storage = true;
            for (exact, span) in production.exact.iter_mut().zip(production.plan.region()) {
                *exact |= self.exprs.mentions(span.min, counter)
                    || self.exprs.mentions(span.max, counter);
            }
        }
        if let Open::Loop { before, .. } = &mut self.open[depth] {
            before.push(Stmt::Realize(production.storage));
        }
    }

    fn produce_all(
        &mut self,
        productions: Vec<Production>,
        rest: impl FnOnce(&mut Self) -> Result<Block>,
    ) -> Result<Block> {
        let (mut block, mut endings, mut fork) = (Vec::new(), Vec::new(), Fork::default());
        let funcs: Vec<FuncId> = productions.iter().map(|production| production.func).collect();
        let (fused, alone): (Vec<_>, Vec<_>) =
            productions.into_iter().partition(|p| self.is_fused[p.func.index()]);
        let mut families =
            connected(fused, |a, b| self.follows(a.func, b.func) || self.follows(b.func, a.func));
        families.extend(alone.into_iter().map(|production| vec![production]));
        families.sort_by_key(|family| family[family.len() - 1].func);
        for family in families {
            let mut traces = Vec::new();
            for production in &family {
                block.extend(production.is_local.then_some(Stmt::Realize(production.storage)));
                let region = production.plan.region().to_vec();
                self.visible.insert(
                    production.func,
                    Visible {
                        storage: production.storage,
                        region,
                        depth: self.open.len(),
                        trace_parent: None,
                    },
                );
                traces.push(self.trace_produce(production.func, &mut block));
            }
            let (production, only) = (self.produce(&family)?, &self.pipeline[family[0].func]);
            let is_observed = self.trace_root.is_some() || only.debug_file.is_some();
            let detached = (only.schedule.asynchronous && family.len() == 1 && !is_observed)
                .then_some(family[0].storage);
            fork.add(self.exprs, self.storages, production, detached, &mut block);
            for (production, trace) in family.iter().zip(traces) {
                block.extend(self.debug_to_file(production.func));
                endings.push(self.trace_consume(production.func, trace, &mut block));
            }
        }
        fork.join(self.exprs, &mut block);
        block.extend(rest(self)?);
        block.extend(endings.into_iter().rev().flatten());
        funcs.iter().for_each(|func| _ = self.visible.remove(func));
        Ok(block)
    }

    /// Runs all the stages of Funcs that are computed with each other.
    fn produce(&mut self, family: &[Production]) -> Result<Block> {
        let mut jobs = Vec::new();
        for production in family {
            for (stage, region) in
                self.funcs[production.func.index()].stages.iter().zip(&production.plan.stages)
            {
                jobs.push(Job { stage, region, exact: &production.exact });
            }
        }
        let mut groups = connected(jobs, |a, b| {
            is_computed_with(a.stage, b.stage) || is_computed_with(b.stage, a.stage)
        });
        let has_work = family[1..]
            .iter()
            .fold(family[0].has_work, |any, other| self.exprs.or(any, other.has_work));
        let depth = self.open.len();
        self.open.extend(self.pipeline[family[0].func].schedule.memoized.then_some(Open::Barrier));
        let body = self.guarded(has_work, Bias::Unknown, |nest| {
            let mut body = Vec::new();
            while !groups.is_empty() {
                let waits_for = |a: &Job, b: &Job| {
                    a.stage.func == b.stage.func && a.stage.index > b.stage.index
                };
                let is_ready = |i: &usize| {
                    let others = groups
                        .iter()
                        .enumerate()
                        .filter(|(j, _)| j != i)
                        .flat_map(|(_, group)| group);
                    !others
                        .into_iter()
                        .any(|other| groups[*i].iter().any(|job| waits_for(job, other)))
                };
                let next = (0..groups.len()).find(is_ready).ok_or_else(|| {
                    Error::Invalid(format!(
                        "compute_with on Func {} orders its stages in a cycle",
                        nest.pipeline[family[0].func].name
                    ))
                })?;
                body.extend(nest.run(&groups.remove(next), 0)?);
            }
            Ok(body)
        })?;
        self.open.truncate(depth);
        let production = vec![Stmt::Produce { func: family[0].func, body }];
        match family {
            [only] => self.memoized(only.func, only.storage, &only.plan, production),
            _ => Ok(production),
        }
    }

    fn follows(&self, a: FuncId, b: FuncId) -> bool {
        self.pipeline[a]
            .stages
            .iter()
            .flat_map(|stage| &stage.schedule.compute_with)
            .any(|with| with.func == b)
    }

    pub(super) fn storage_of(&self, source: Source) -> Result<StorageId> {
        let storage = match source {
            Source::Func(func) => self.visible.get(&func).map(|visible| visible.storage),
            _ => self.arguments.storage(source),
        };
        let name = self.pipeline.name_of(source);
        storage.ok_or_else(|| {
            Error::Invalid(format!("Func {name} is used outside the loop that it is computed at"))
        })
    }
}

fn is_computed_with(a: &Stage, b: &Stage) -> bool {
    a.schedule
        .compute_with
        .as_ref()
        .is_some_and(|with| (with.func, with.stage) == (b.func, b.index))
}

fn skip_if_empty(exprs: &mut Exprs, production: &mut Production, dim: usize) {
    let span = production.plan.region()[dim];
    let has_points = exprs.le(span.min, span.max);
    production.exact[dim] = true;
    if !exprs.proves(has_points) {
        production.has_work = exprs.and(production.has_work, has_points);
    }
}

/// The span of each axis of a stage, over the loops from `depth` inwards.
pub fn iteration_spans(exprs: &mut Exprs, member: &Traversal, depth: usize) -> Vec<Span> {
    let zero = exprs.index(0);
    let inner = member.loops[depth..]
        .iter()
        .map(|l| (l.counter, Interval::from(Span::with_extent(exprs, zero, l.extent))));
    let mut bounds = Bounds::new(inner.collect::<Vec<_>>());
    // A stage that shares this loop has not tested its own guards yet, so they cannot be relied on.
    let is_guarded =
        member.ready_guards(exprs, depth).iter().all(|&guard| exprs.as_bool(guard) == Some(true));
    let mut clamped = ExprMap::default();
    let span = |(&(whole, first_loop), &value): (&(Span, usize), &Expr)| {
        if first_loop >= depth {
            return whole;
        }
        let value =
            if is_guarded { value } else { exprs.rewrite(value, &mut clamped, &mut clamp_within) };
        bounds.of(exprs, value).span().unwrap_or(whole)
    };
    member.domain.iter().zip(&member.point).map(span).collect()
}

fn clamp_within(exprs: &mut Exprs, e: Expr) -> Expr {
    let Some([value, min, max]) = exprs.as_op(e, &Op::Within) else { return e };
    let capped = exprs.min(value, max);
    // What was built on a counter relies on its range not to overflow, even where its loop is empty.
    let least = if exprs.range(value).min >= 0 { exprs.index(0) } else { capped };
    exprs.max(capped, if min == value { least } else { min })
}
