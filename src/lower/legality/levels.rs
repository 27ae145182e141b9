//! Checks where each Func is computed and stored.
//!
//! Funcs are placed from the outputs back, so all uses of one are known when its turn comes. From
//! each use, going outwards through the loops must meet its compute level, then its store level, and
//! then the level that its storage is hoisted to.

use super::uses::{self, Use};
use super::{Verdict, concurrent_directive, is_substituted};
use crate::ir::{Definition, Exprs, ExternArgument, Func, FuncId, Level, Loop, LoopId, LoopKind};
use crate::ir::{Pipeline, Source};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::collections::BTreeSet;

/// The most GPU block loops, and the most thread and lane loops, that can be nested.
const GPU_DIMENSIONS: u8 = 3;

/// The bodies of some loops, where `None` is the root.
type Sites = BTreeSet<Option<LoopId>>;

pub struct Placement<'a> {
    pipeline: &'a Pipeline,
    funcs: Vec<Placed>,
    loops: FxHashMap<LoopId, Owner<'a>>,
}

#[derive(Default)]
struct Placed {
    /// Where each value of the tuple is read.
    uses: Vec<Sites>,
    /// Where it is computed. An inlined Func is computed at its uses.
    homes: Sites,
    /// If it is async, the loops inside its store level that enclose its computation.
    sliding: FxHashSet<LoopId>,
}

/// Where a loop is.
struct Owner<'a> {
    func: FuncId,
    definition: &'a Definition,
    position: usize,
    /// For each way of getting here, the GPU loops down to and including this one.
    kernels: BTreeSet<Kernel>,
    /// A loop whose iterations run at the same time, if this is one or is inside one.
    concurrent: Option<LoopId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Kernel {
    is_open: bool,
    blocks: u8,
    threads: u8,
    has_lanes: bool,
}

impl<'a> Placement<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Placement<'a> {
        let unplaced = |func: &Func| Placed {
            uses: vec![Sites::new(); func.types.len()],
            ..Placed::default()
        };
        let mut loops = FxHashMap::default();
        for func in pipeline.func_ids().filter(|&func| !is_substituted(&pipeline[func])) {
            for definition in pipeline[func].stages.iter().flat_map(Definition::variants) {
                for (position, each) in definition.schedule.loops.iter().enumerate() {
                    loops.insert(
                        each.id,
                        Owner {
                            func,
                            definition,
                            position,
                            kernels: BTreeSet::new(),
                            concurrent: None,
                        },
                    );
                }
            }
        }
        Placement { pipeline, funcs: pipeline.funcs.iter().map(unplaced).collect(), loops }
    }

    /// Whether anything reads a Func, once all its consumers are placed.
    pub fn is_used(&self, func: FuncId) -> bool {
        self.pipeline[func].is_output()
            || self.funcs[func.index()].uses.iter().any(|sites| !sites.is_empty())
    }

    /// Checks the levels of a Func, and notes what it uses.
    pub fn place(&mut self, exprs: &mut Cow<Exprs>, id: FuncId) -> Verdict {
        let func = &self.pipeline[id];
        if is_substituted(func) {
            for (&value, sites) in
                func.stages[0].values.iter().zip(self.funcs[id.index()].uses.clone())
            {
                if !sites.is_empty() {
                    self.note(uses::uses(exprs, [value]), &sites)?;
                }
            }
            return Ok(());
        }
        self.find_homes(id)?;
        for variant in
            func.stages.iter().flat_map(|stage| uses::variants(exprs, stage)).collect::<Vec<_>>()
        {
            self.enter_loops(id, variant.definition)?;
            let mut found = uses::uses(exprs, variant.expressions);
            if let Some(stage) = &func.external {
                found.extend(uses::uses(exprs, stage.proxy));
                for argument in &stage.arguments {
                    if let ExternArgument::Buffer(Source::Func(func)) = *argument {
                        found.push(Use { func, value: 0, needs_memory: true });
                    }
                }
            }
            let loops = &variant.definition.schedule.loops;
            let innermost = loops.iter().find(|each| each.kind != LoopKind::Extern);
            found.retain(|each| each.func != id);
            self.note(found, &Sites::from([innermost.map(|each| each.id)]))?;
        }
        Ok(())
    }

    fn note(&mut self, found: Vec<Use>, sites: &Sites) -> Verdict {
        for Use { func, value, needs_memory } in found {
            if needs_memory && self.pipeline[func].schedule.compute == Level::Inline {
                let name = &self.pipeline[func].name;
                return Err(format!(
                    "it passes {name} to an extern function, so {name} needs compute_at or compute_root"
                ));
            }
            self.funcs[func.index()].uses[value].extend(sites);
        }
        Ok(())
    }

    fn find_homes(&mut self, id: FuncId) -> Verdict {
        let schedule = &self.pipeline[id].schedule;
        let uses: Sites = self.funcs[id.index()].uses.iter().flatten().copied().collect();
        let homes = match schedule.compute {
            Level::Inline => uses.clone(),
            Level::Root => Sites::from([None]),
            _ => self.climb("compute", &schedule.compute, &uses, "each use of it")?.0,
        };
        let outwards = |verb, level: &Level, sites: &Sites, what| match level {
            // The root encloses everything, so a deep nest need not be walked for each Func in it.
            Level::Root if !schedule.asynchronous => {
                let passed = sites.iter().flatten().filter_map(|id| self.loops[id].concurrent);
                Ok((Sites::from([None]), passed.collect()))
            }
            _ => self.climb(verb, level, sites, what),
        };
        let (stores, sliding) = outwards("store", &schedule.store, &homes, "where it is computed")?;
        let (_, hoisted) =
            outwards("hoist_storage", &schedule.hoist, &stores, "where it is stored")?;
        for (directive, level, passed) in
            [("store", &schedule.store, &sliding), ("hoist_storage", &schedule.hoist, &hoisted)]
        {
            if let Some(shared) = passed.iter().find_map(|&id| self.describe_if_concurrent(id)) {
                let directive = self.spell(directive, level);
                return Err(format!(
                    "{directive} is a race: the iterations of {shared} would share its storage"
                ));
            }
        }
        // Each consumer of an inlined Func has a copy of its own.
        if schedule.compute != Level::Inline {
            self.check_async_consumers(id, &uses, &homes, &stores)?;
        }
        let placed = &mut self.funcs[id.index()];
        (placed.homes, placed.sliding) = (homes, sliding.into_iter().collect());
        Ok(())
    }

    /// Goes outwards from `sites` to `level`. Gives the sites reached, and the loops left on the way.
    fn climb(
        &self,
        verb: &str,
        level: &Level,
        sites: &Sites,
        what: &str,
    ) -> Verdict<(Sites, BTreeSet<LoopId>)> {
        let is_goal = |site: Option<LoopId>| match level {
            Level::Inline => true,
            Level::Root => site.is_none(),
            Level::At { loops, .. } => site.is_some_and(|id| loops.contains(&id)),
        };
        let (mut reached, mut passed) = (Sites::new(), BTreeSet::new());
        for &start in sites {
            let mut pending = vec![start];
            while let Some(site) = pending.pop() {
                match site {
                    _ if is_goal(site) => _ = reached.insert(site),
                    Some(id) if passed.insert(id) => pending.extend(self.outside(id)),
                    Some(_) => {}
                    None => return Err(self.explain_miss(verb, level, start, what)),
                }
            }
        }
        Ok((reached, passed))
    }

    /// The sites that directly hold a loop. A stage that is computed with another is inside the
    /// loops that they share.
    fn outside(&self, id: LoopId) -> Sites {
        let Owner { func, definition, position, .. } = self.loops[&id];
        if let Some(next) = definition.schedule.loops.get(position + 1) {
            return Sites::from([Some(next.id)]);
        }
        let mut sites = Sites::new();
        if let Some(with) =
            definition.schedule.compute_with.as_ref().filter(|w| self.is_used(w.func))
        {
            for leader in self.pipeline[with.func].stages[with.stage].variants() {
                let shared = leader.schedule.loops.iter().nth_back(with.alignments.len() - 1);
                sites.extend(
                    shared.map(|each| each.id).filter(|id| self.loops.contains_key(id)).map(Some),
                );
            }
        }
        if sites.is_empty() { self.funcs[func.index()].homes.clone() } else { sites }
    }

    fn explain_miss(&self, verb: &str, level: &Level, start: Option<LoopId>, what: &str) -> String {
        let directive = self.spell(verb, level);
        match (level, start) {
            (Level::At { func, .. }, _) if is_substituted(&self.pipeline[*func]) => {
                format!("{directive} names a Func that is inlined, and so has no loops")
            }
            (Level::At { loops, .. }, _) if loops.is_empty() => {
                format!("{directive} names a loop that does not exist")
            }
            (_, Some(id)) => {
                let name = &self.pipeline[self.loops[&id].func].name;
                format!("{directive} must enclose {what}, but does not in {name}")
            }
            (_, None) => format!("{directive} must enclose {what}, which is at the root"),
        }
    }

    fn spell(&self, verb: &str, level: &Level) -> String {
        let at = if verb == "hoist_storage" { "" } else { "_at" };
        match level {
            Level::At { func, var, .. } => {
                format!("{verb}{at}({}, {var})", self.pipeline[*func].name)
            }
            _ => format!("{verb}_root()"),
        }
    }

    fn describe_if_concurrent(&self, id: LoopId) -> Option<String> {
        let Owner { func, definition, position, .. } = self.loops[&id];
        // `__outermost` has one iteration, whatever its kind.
        let each = definition.schedule.loops.split_last()?.1.get(position)?;
        let (directive, var) =
            (concurrent_directive(each.kind)?, self.pipeline.exprs.name(each.var));
        Some(format!("{}.{directive}({var})", self.pipeline[func].name))
    }

    /// An async Func runs the loops inside its store level on a thread of its own. What it reads
    /// there must come from a thread that started before.
    fn check_async_consumers(
        &self,
        id: FuncId,
        uses: &Sites,
        homes: &Sites,
        stores: &Sites,
    ) -> Verdict {
        for consumer in uses.iter().flatten().map(|site| self.loops[site].func) {
            let sliding = &self.funcs[consumer.index()].sliding;
            let is_within = |sites: &Sites| sites.iter().flatten().any(|id| sliding.contains(id));
            if self.pipeline[consumer].schedule.asynchronous
                && is_within(homes)
                && (is_within(stores) || !self.pipeline[id].schedule.asynchronous)
            {
                let name = &self.pipeline[consumer].name;
                return Err(format!(
                    "it is computed between where its async consumer {name} is stored and computed, \
                     so it must be async too, and stored no further in than {name}"
                ));
            }
        }
        Ok(())
    }

    /// Notes what encloses each loop, and checks that GPU loops nest as blocks, threads and lanes.
    fn enter_loops(&mut self, func: FuncId, definition: &Definition) -> Verdict {
        let homes = &self.funcs[func.index()].homes;
        let mut concurrent = homes.iter().flatten().find_map(|id| self.loops[id].concurrent);
        let mut kernels = BTreeSet::new();
        for home in homes {
            match home {
                Some(id) => kernels.extend(&self.loops[id].kernels),
                None => _ = kernels.insert(Kernel::default()),
            }
        }
        for (depth, each) in definition.schedule.loops.iter().rev().enumerate() {
            // Where only some specializations have blocks, the others run the threads in turn.
            let is_thread = matches!(each.kind, LoopKind::GpuThread | LoopKind::GpuLane);
            if is_thread && kernels.iter().any(|kernel: &Kernel| kernel.is_open) {
                kernels.retain(|kernel| kernel.is_open);
            }
            let entered = kernels.into_iter().map(|kernel| kernel.enter(each, depth == 0));
            kernels = entered.collect::<Result<_, _>>().map_err(|reason| {
                let (directive, var) = (each.kind.directive(), self.pipeline.exprs.name(each.var));
                format!("{directive}({var}) {reason}")
            })?;
            concurrent = self.describe_if_concurrent(each.id).map(|_| each.id).or(concurrent);
            if let Some(owner) = self.loops.get_mut(&each.id) {
                (owner.kernels, owner.concurrent) = (kernels.clone(), concurrent);
            }
        }
        Ok(())
    }
}

impl Kernel {
    fn enter(self, each: &Loop, is_outermost: bool) -> Result<Kernel, &'static str> {
        use LoopKind::*;
        let Kernel { is_open, blocks, threads, has_lanes } = self;
        match each.kind {
            // `gpu_single_thread`
            GpuBlock if is_outermost => Ok(Kernel { is_open: true, ..self }),
            GpuBlock if threads > 0 => Err("is inside a loop over GPU threads"),
            GpuBlock if blocks == GPU_DIMENSIONS => Err("is inside three other block loops"),
            GpuBlock => Ok(Kernel { is_open: true, blocks: blocks + 1, ..self }),
            GpuThread | GpuLane if !is_open => Err("is not inside a loop over GPU blocks"),
            GpuThread | GpuLane if has_lanes => Err("is inside a loop over GPU lanes"),
            GpuThread | GpuLane if threads == GPU_DIMENSIONS => {
                Err("is inside three other thread loops")
            }
            GpuThread | GpuLane => {
                Ok(Kernel { threads: threads + 1, has_lanes: each.kind == GpuLane, ..self })
            }
            _ => Ok(self),
        }
    }
}
