//! Halide's scheduling directives. Loops and dimensions go by the names of their variables.

use super::{Func, IntoTerm, Term};
use hlpipe::ir::*;
use std::cell::RefMut;

/// Directives about the loops of one definition.
impl<'a> Func<'a> {
    pub fn split(
        &self,
        old: &str,
        outer: &str,
        inner: &str,
        factor: impl IntoTerm<'a>,
        tail: Tail,
    ) -> &Self {
        let factor = self.builder.i32(factor);
        self.note(format!("split({old}, {outer}, {inner}, {factor}, {tail:?})"));
        let (position, old) = self.find(old);
        let parts = [inner, outer].map(|name| self.derived_loop(name, &old));
        let (old, inner, outer) = (old.var, parts[0].var, parts[1].var);
        self.stage().splits.push(Split::Split { old, outer, inner, factor: factor.expr, tail });
        self.stage().loops.splice(position..=position, parts);
        self
    }

    pub fn fuse(&self, inner: &str, outer: &str, fused: &str) -> &Self {
        self.note(format!("fuse({inner}, {outer}, {fused})"));
        let (position, outer) = self.find(outer);
        self.stage().loops.remove(position);
        let (position, inner) = self.find(inner);
        let is_stricter = inner.role == LoopRole::Pure || outer.role == LoopRole::Reduction;
        let role = if is_stricter { outer.role } else { inner.role };
        let fused = Loop { role, ..self.derived_loop(fused, &inner) };
        self.stage().splits.push(Split::Fuse {
            inner: inner.var,
            outer: outer.var,
            fused: fused.var,
        });
        self.stage().loops[position] = fused;
        self
    }

    pub fn rename(&self, old: &str, new: &str) -> &Self {
        self.note(format!("rename({old}, {new})"));
        let (position, old) = self.find(old);
        let new = self.derived_loop(new, &old);
        self.stage().splits.push(Split::Rename { old: old.var, new: new.var });
        self.stage().loops[position] = new;
        self
    }

    /// Puts these loops in this order, innermost first, in the places that they have among them.
    pub fn reorder(&self, names: &[&str]) -> &Self {
        self.note(format!("reorder({})", names.join(", ")));
        let (mut positions, loops): (Vec<_>, Vec<_>) =
            names.iter().map(|name| self.find(name)).unzip();
        positions.sort();
        positions.into_iter().zip(loops).for_each(|(position, l)| self.stage().loops[position] = l);
        self
    }

    pub fn vectorize(&self, name: &str) -> &Self {
        self.change(format!("vectorize({name})"), name, |l| l.kind = LoopKind::Vectorized)
    }

    pub fn unroll(&self, name: &str) -> &Self {
        self.change(format!("unroll({name})"), name, |l| l.kind = LoopKind::Unrolled)
    }

    pub fn parallel(&self, name: &str) -> &Self {
        self.change(format!("parallel({name})"), name, |l| l.kind = LoopKind::Parallel)
    }

    /// Makes these loops GPU blocks, threads or lanes.
    pub fn gpu(&self, kind: LoopKind, names: &[&str]) -> &Self {
        for name in names {
            self.change(format!("{}({name})", kind.directive()), name, |l| l.kind = kind);
        }
        self
    }

    pub fn partition(&self, name: &str, policy: Partition) -> &Self {
        self.change(format!("partition({name}, {policy:?})"), name, |l| l.partition = policy)
    }

    /// Says of a reduction variable what Halide would have proved: its iterations are independent.
    pub fn independent(&self, name: &str) -> &Self {
        self.change(format!("independent({name})"), name, |l| {
            l.role = LoopRole::IndependentReduction
        })
    }

    pub fn atomic(&self) -> &Self {
        self.stage().atomic = true;
        self.note("atomic()".into())
    }

    pub fn prefetch(&self, source: Source, name: &str, offset: impl IntoTerm<'a>) -> &Self {
        let (at, offset) = (self.find(name).1.var, self.builder.i32(offset));
        self.stage().prefetches.push(Prefetch { source, at, from: at, offset: offset.expr });
        let source = self.builder.edit().name_of(source).to_owned();
        self.note(format!("prefetch({source}, {name}, {offset})"))
    }

    /// Shares the loop `name` and those outside it with `leader`, which was defined just before.
    pub fn compute_with(&self, leader: &Func, name: &str, alignment: Alignment) -> &Self {
        let mut alignments = vec![alignment; self.loops().len() - self.find(name).0];
        alignments[0] = Alignment::None;
        self.stage().compute_with =
            Some(ComputeWith { func: leader.id, stage: leader.stage, alignments });
        self.note(format!("compute_with({leader}, {name}, {alignment:?})"))
    }

    /// Adds a specialization that starts from the schedule so far, and gives it.
    pub fn specialize(&self, condition: Term<'a>) -> Func<'a> {
        self.note(format!("specialize({condition})"));
        let mut copy = Definition { specializations: Vec::new(), ..self.definition().clone() };
        for l in &mut copy.schedule.loops {
            l.id = self.builder.new_loop(l.var, l.role).id;
        }
        let specializations = &mut self.definition().specializations;
        let path = [&self.path[..], &[specializations.len()]].concat();
        specializations.push(Specialization { condition: condition.expr, outcome: Ok(copy) });
        Func { path, ..self.clone() }
    }

    /// Each loop with its name, innermost first.
    pub fn loops(&self) -> Vec<(String, Loop)> {
        let loops = self.definition().schedule.loops.clone();
        loops.into_iter().map(|l| (self.builder.edit().exprs.name(l.var).to_owned(), l)).collect()
    }

    fn stage(&self) -> RefMut<'a, StageSchedule> {
        let mut schedule = RefMut::map(self.definition(), |definition| &mut definition.schedule);
        schedule.touched = true;
        schedule
    }

    fn find(&self, name: &str) -> (usize, Loop) {
        let found = self.loops().into_iter().enumerate().find(|(_, l)| l.0 == name);
        let (position, (_, found)) = found.unwrap_or_else(|| panic!("{self} has no loop {name}"));
        (position, found)
    }

    fn derived_loop(&self, name: &str, from: &Loop) -> Loop {
        Loop { kind: from.kind, ..self.builder.new_loop(self.builder.local(name), from.role) }
    }

    fn change(&self, directive: String, name: &str, change: impl FnOnce(&mut Loop)) -> &Self {
        let position = self.find(name).0;
        change(&mut self.stage().loops[position]);
        self.note(directive)
    }

    fn note(&self, directive: String) -> &Self {
        self.builder.note(format_args!("{self}.{directive}"));
        self
    }
}

/// Directives about the whole Func.
impl<'a> Func<'a> {
    pub fn compute_root(&self) -> &Self {
        self.set("compute_root()".into(), |s| s.compute = Level::Root)
    }

    pub fn store_root(&self) -> &Self {
        self.set("store_root()".into(), |s| s.store = Level::Root)
    }

    pub fn hoist_storage_root(&self) -> &Self {
        self.set("hoist_storage_root()".into(), |s| s.hoist = Level::Root)
    }

    /// The level is the loop of this name in whichever of the consumer's definitions is running.
    pub fn compute_at(&self, consumer: &Func, name: &str) -> &Self {
        self.set(format!("compute_at({consumer}, {name})"), |s| s.compute = level(consumer, name))
    }

    pub fn store_at(&self, consumer: &Func, name: &str) -> &Self {
        self.set(format!("store_at({consumer}, {name})"), |s| s.store = level(consumer, name))
    }

    pub fn hoist_storage(&self, consumer: &Func, name: &str) -> &Self {
        self.set(format!("hoist_storage({consumer}, {name})"), |s| s.hoist = level(consumer, name))
    }

    pub fn store_in(&self, memory: MemoryType) -> &Self {
        self.set(format!("store_in({memory:?})"), |s| s.memory = memory)
    }

    pub fn asynchronous(&self) -> &Self {
        self.set("asynchronous()".into(), |s| s.asynchronous = true)
    }

    pub fn ring_buffer(&self, count: i32) -> &Self {
        let expr = self.number(count);
        self.set(format!("ring_buffer({count})"), |s| s.ring_buffer = expr)
    }

    /// Orders all the dimensions, innermost first.
    pub fn reorder_storage(&self, names: &[&str]) -> &Self {
        let order: Vec<_> = names.iter().map(|name| self.dim(name)).collect();
        self.set(format!("reorder_storage({})", names.join(", ")), |s| {
            s.storage.sort_by_key(|storage| order.iter().position(|&dim| dim == storage.dim));
        })
    }

    pub fn align_storage(&self, name: &str, alignment: i32) -> &Self {
        self.storage(name).alignment = self.number(alignment);
        self.note(format!("align_storage({name}, {alignment})"))
    }

    pub fn bound_storage(&self, name: &str, extent: i32) -> &Self {
        self.storage(name).bound = self.number(extent);
        self.note(format!("bound_storage({name}, {extent})"))
    }

    pub fn fold_storage(&self, name: &str, factor: i32) -> &Self {
        self.storage(name).fold = self.number(factor);
        self.note(format!("fold_storage({name}, {factor})"))
    }

    pub fn bound(&self, name: &str, min: i32, extent: i32) -> &Self {
        self.add_bound(
            format!("bound({name}, {min}, {extent})"),
            name,
            [Some(min), Some(extent), None, None],
        )
    }

    pub fn bound_extent(&self, name: &str, extent: i32) -> &Self {
        self.add_bound(
            format!("bound_extent({name}, {extent})"),
            name,
            [None, Some(extent), None, None],
        )
    }

    pub fn align_bounds(&self, name: &str, modulus: i32, remainder: i32) -> &Self {
        let directive = format!("align_bounds({name}, {modulus}, {remainder})");
        self.add_bound(directive, name, [None, None, Some(modulus), Some(remainder)])
    }

    pub fn align_extent(&self, name: &str, modulus: i32) -> &Self {
        self.add_bound(
            format!("align_extent({name}, {modulus})"),
            name,
            [None, None, Some(modulus), None],
        )
    }

    fn add_bound(&self, directive: String, name: &str, parts: [Option<i32>; 4]) -> &Self {
        let [min, extent, modulus, remainder] = parts.map(|part| self.number(part?));
        let bound = Bound { dim: self.dim(name), min, extent, modulus, remainder };
        self.set(directive, |s| s.bounds.push(bound))
    }

    fn number(&self, value: i32) -> Option<Expr> {
        Some(self.builder.i32(value).expr)
    }

    fn dim(&self, name: &str) -> usize {
        let pipeline = self.builder.pipeline.borrow();
        let dim = pipeline[self.id].vars.iter().position(|&var| pipeline.exprs.name(var) == name);
        dim.unwrap_or_else(|| panic!("{} has no dimension {name}", pipeline[self.id].name))
    }

    fn storage(&self, name: &str) -> RefMut<'a, StorageDim> {
        let dim = self.dim(name);
        RefMut::map(self.func(), |f| f.schedule.storage.iter_mut().find(|s| s.dim == dim).unwrap())
    }

    fn set(&self, directive: String, change: impl FnOnce(&mut FuncSchedule)) -> &Self {
        change(&mut self.func().schedule);
        self.note(directive)
    }
}

fn level(consumer: &Func, name: &str) -> Level {
    Level::At { func: consumer.id, var: name.into(), loops: Vec::new() }
}

/// Finds the loops that each level names, and lets an unset level default to the one inside it.
pub fn resolve_levels(pipeline: &mut Pipeline) {
    for id in pipeline.func_ids() {
        let resolve = |level: &Level, default: &Level| match level {
            Level::Inline => default.clone(),
            Level::Root => Level::Root,
            Level::At { func, var, .. } => {
                let definitions = pipeline[*func].stages.iter().flat_map(Definition::variants);
                let loops = definitions.flat_map(|definition| &definition.schedule.loops);
                let loops = loops.filter(|l| pipeline.exprs.name(l.var) == var).map(|l| l.id);
                Level::At { func: *func, var: var.clone(), loops: loops.collect() }
            }
        };
        let compute = resolve(&pipeline[id].schedule.compute, &Level::Inline);
        let store = resolve(&pipeline[id].schedule.store, &compute);
        let hoist = resolve(&pipeline[id].schedule.hoist, &store);
        let schedule = &mut pipeline.funcs[id.index()].schedule;
        (schedule.compute, schedule.store, schedule.hoist) = (compute, store, hoist);
    }
}

/// Has the host compute a Func of a finished pipeline, and run this many of its innermost loops.
pub fn make_extern(
    pipeline: &mut Pipeline,
    func: FuncId,
    name: &str,
    arguments: &[ExternArgument],
    own_loops: usize,
) {
    let func = &mut pipeline.funcs[func.index()];
    func.external =
        Some(ExternStage { name: name.into(), arguments: arguments.to_vec(), proxy: None });
    func.stages[0].values.clear();
    func.stages[0].schedule.loops[..own_loops].iter_mut().for_each(|l| l.kind = LoopKind::Extern);
}
