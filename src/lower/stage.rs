//! Definitions made ready for lowering: what each stores, and what each reads.

use super::assume::Assumptions;
use super::failure::{Code, check, message};
use super::inline::{Inliner, is_substituted};
use super::lift::{COORDINATES, tame};
use super::solve::{Limit, solve};
use super::stmt::{Block, Span, Store};
use super::tune::sums;
use crate::ir::{
    Bound, Definition, Expr, ExprMap, Exprs, ExternArgument, FuncId, Loop, LoopKind, Op, Pipeline,
    Prim, Source, Split, StageSchedule, StorageDim, Type, Var, deeper,
};
use crate::{Error, Result};
use std::collections::BTreeMap;

/// A Func that has storage. Its expressions are instantiated, and its sizes are indices.
#[derive(Default)]
pub struct Realized {
    pub stages: Vec<Stage>,
    pub bounds: Vec<Bound>,
    pub layout: Vec<StorageDim>,
    pub extern_arguments: Vec<ExternArgument>,
    pub eviction_key: Option<Expr>,
}

/// One definition, under the conditions that select it.
pub struct Stage {
    pub func: FuncId,
    pub index: usize,
    /// The variables that it loops over.
    pub domain: Vec<Axis>,
    /// Each target is a `Read` of the Func itself.
    pub stores: Vec<Store>,
    /// The conjuncts of the predicate.
    pub conditions: Vec<Expr>,
    /// What the conditions say about single variables.
    pub limits: Vec<(Var, Limit)>,
    pub reads: Vec<Read>,
    pub schedule: StageSchedule,
    pub specializations: Vec<(Expr, Result<Stage, String>)>,
}

pub struct Axis {
    /// As the schedule knows it.
    pub scheduled: Var,
    /// As the expressions know it.
    pub var: Var,
    pub extent: AxisExtent,
}

#[derive(Clone, Copy)]
pub enum AxisExtent {
    /// Whatever is needed of this dimension of the Func.
    Pure(usize),
    Reduction(Span),
}

pub struct Read {
    pub source: Source,
    pub coordinates: Vec<Expr>,
    /// A uniform condition, outside which the value is thrown away.
    pub used: Expr,
}

impl Stage {
    /// The definitions that can run in this one's place, itself included, and when each does.
    pub fn variants(&self, exprs: &mut Exprs) -> Vec<(Expr, &Stage)> {
        let mut remaining = exprs.bool(true);
        let mut variants = Vec::new();
        for (condition, outcome) in &self.specializations {
            let (chosen, passed_over) = (exprs.and(remaining, *condition), exprs.not(*condition));
            for (inner, stage) in outcome
                .iter()
                .flat_map(|stage| deeper(|| stage.variants(exprs)))
                .collect::<Vec<_>>()
            {
                variants.push((exprs.and(chosen, inner), stage));
            }
            remaining = exprs.and(remaining, passed_over);
        }
        variants.push((remaining, self));
        variants.retain(|&(condition, _)| exprs.as_bool(condition) != Some(false));
        variants
    }
}

/// Prepares each Func that has storage. Also gives the checks that their schedules ask for.
pub fn prepare(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    inliner: &mut Inliner,
) -> Result<(Vec<Realized>, Block)> {
    let mut preparer = Preparer { exprs, pipeline, inliner, checks: Vec::new() };
    let funcs = pipeline.func_ids().map(|id| preparer.func(id)).collect::<Result<_>>()?;
    Ok((funcs, preparer.checks))
}

struct Preparer<'a, 'p> {
    exprs: &'a mut Exprs,
    pipeline: &'a Pipeline,
    inliner: &'a mut Inliner<'p>,
    checks: Block,
}

impl Preparer<'_, '_> {
    fn func(&mut self, id: FuncId) -> Result<Realized> {
        let func = &self.pipeline[id];
        if is_substituted(func) {
            return Ok(Realized::default());
        }
        let (mut bounds, mut layout) =
            (func.schedule.bounds.clone(), func.schedule.storage.clone());
        let bound_sizes = bounds
            .iter_mut()
            .flat_map(|b| [&mut b.min, &mut b.extent, &mut b.modulus, &mut b.remainder]);
        let layout_sizes =
            layout.iter_mut().flat_map(|d| [&mut d.alignment, &mut d.bound, &mut d.fold]);
        for size in bound_sizes.chain(layout_sizes).flatten() {
            *size = self.size(id, *size)?;
        }
        let mut extern_arguments =
            func.external.iter().flat_map(|e| e.arguments.clone()).collect::<Vec<_>>();
        for argument in &mut extern_arguments {
            if let ExternArgument::Value(value) = argument {
                *value = self.inliner.uniform(self.exprs, *value);
                if self.exprs.reads_memory(*value) {
                    return Err(Error::Invalid(format!(
                        "an argument of the extern stage {} reads a Func",
                        func.name
                    )));
                }
            }
        }
        let stages = func
            .stages
            .iter()
            .enumerate()
            .map(|(i, d)| self.stage(id, i, d, Assumptions::default()));
        Ok(Realized {
            stages: stages.collect::<Result<_>>()?,
            eviction_key: func
                .schedule
                .eviction_key
                .map(|key| self.inliner.uniform(self.exprs, key)),
            bounds,
            layout,
            extern_arguments,
        })
    }

    /// A size in a schedule or a reduction domain.
    fn size(&mut self, func: FuncId, e: Expr) -> Result<Expr> {
        let index = self.inliner.index(self.exprs, e);
        self.require_uniform(func, index)?;
        Ok(tame(self.exprs, index, COORDINATES))
    }

    fn require_uniform(&self, func: FuncId, e: Expr) -> Result<()> {
        if self.exprs.is_uniform(e) {
            return Ok(());
        }
        let name = &self.pipeline[func].name;
        Err(Error::Invalid(format!(
            "the schedule or reduction domain of Func {name} depends on more than the arguments"
        )))
    }

    fn stage(
        &mut self,
        id: FuncId,
        index: usize,
        definition: &Definition,
        mut known: Assumptions,
    ) -> Result<Stage> {
        let func = &self.pipeline[id];
        let mut specializations = Vec::new();
        for specialization in &definition.specializations {
            let condition = self.inliner.uniform(self.exprs, specialization.condition);
            let condition = known.apply(self.exprs, condition);
            self.require_uniform(id, condition)?;
            let mut inner = known.clone();
            inner.add(self.exprs, condition);
            let outcome = match &specialization.outcome {
                _ if self.exprs.as_bool(condition) == Some(false) => continue,
                Ok(definition) => Ok(deeper(|| self.stage(id, index, definition, inner))?),
                Err(message) => Err(message.clone()),
            };
            specializations.push((condition, outcome));
            let opposite = self.exprs.not(condition);
            known.add(self.exprs, opposite);
        }

        let coordinates: Vec<Expr> =
            definition.coordinates.iter().map(|&c| self.inliner.index(self.exprs, c)).collect();
        let mut stores = Vec::new();
        for (i, &value) in definition.values.iter().enumerate() {
            let target =
                self.exprs.make(Op::Read(Source::Func(id), i), func.types[i], &coordinates);
            let value = self.inliner.value(self.exprs, value);
            let [target, value] = [target, value].map(|e| known.apply(self.exprs, e));
            stores.push(Store { target, value, mask: self.exprs.bool(true), combine: None });
        }
        let mut stores = super::assignment::expand(self.exprs, &func.name, stores)?;
        if definition.schedule.atomic {
            super::assignment::find_combiner(self.exprs, &mut stores);
        }
        let targets: Vec<Expr> = stores.iter().map(|store| store.target).collect();
        let mut values: Vec<&mut Expr> = stores.iter_mut().map(|store| &mut store.value).collect();
        let target = self.inliner.target;
        let across = func.vars.first().filter(|_| target.gpu.is_none() && !target.is_portable());
        let across = across.map(|&var| self.inliner.index_var(self.exprs, var));
        let (own, may_round) = ((Source::Func(id), &targets[..]), !target.features.strict_float);
        sums::regroup(self.exprs, own, &mut values, may_round, across);
        let predicate = self.inliner.value(self.exprs, definition.predicate);
        let predicate = known.apply(self.exprs, predicate);
        let conditions = self.exprs.conjuncts(predicate);

        let mut roots = conditions.clone();
        for store in &stores {
            roots.extend(
                self.exprs[store.target].operands.iter().chain([&store.value, &store.mask]),
            );
        }
        roots.extend(
            func.external
                .iter()
                .flat_map(|e| e.proxy)
                .map(|proxy| self.inliner.value(self.exprs, proxy)),
        );
        Ok(Stage {
            func: id,
            index,
            domain: self.domain(id, definition, &mut known)?,
            reads: reads(self.exprs, &roots),
            schedule: self.schedule(id, &definition.schedule, &mut known)?,
            limits: limits(self.exprs, &conditions),
            stores,
            conditions,
            specializations,
        })
    }

    fn domain(
        &mut self,
        func: FuncId,
        definition: &Definition,
        known: &mut Assumptions,
    ) -> Result<Vec<Axis>> {
        let mut extents = Vec::new();
        for (dim, (&var, &coordinate)) in
            self.pipeline[func].vars.iter().zip(&definition.coordinates).enumerate()
        {
            if self.exprs.as_var(coordinate) == Some(var) {
                extents.push((var, AxisExtent::Pure(dim)));
            }
        }
        for reduction in &definition.reductions {
            let (min, extent) =
                (self.size(func, reduction.min)?, self.size(func, reduction.extent)?);
            let span =
                Span::with_extent(self.exprs, min, extent).map(|end| known.apply(self.exprs, end));
            extents.push((reduction.var, AxisExtent::Reduction(span)));
        }
        let axis = |(scheduled, extent)| Axis {
            scheduled,
            var: self.inliner.index_var(self.exprs, scheduled),
            extent,
        };
        Ok(extents.into_iter().map(axis).collect())
    }

    fn schedule(
        &mut self,
        func: FuncId,
        schedule: &StageSchedule,
        known: &mut Assumptions,
    ) -> Result<StageSchedule> {
        let mut schedule = schedule.clone();
        for split in &mut schedule.splits {
            let Split::Split { old, inner, factor, .. } = split else { continue };
            // Refused even where a fact fixes the parameter, so that facts never decide what is legal.
            let is_fixed = |l: &&Loop| {
                l.var == *inner && matches!(l.kind, LoopKind::Vectorized | LoopKind::Unrolled)
            };
            let is_specialized =
                self.pipeline[func].stages.iter().any(|stage| !stage.specializations.is_empty());
            if let (Some(fixed), Some(parameter), false) =
                (schedule.loops.iter().find(is_fixed), self.exprs.as_var(*factor), is_specialized)
            {
                let (name, directive, parameter) =
                    (&self.pipeline[func].name, fixed.kind.directive(), self.exprs.name(parameter));
                return Err(Error::Invalid(format!(
                    "Func {name}: {directive} needs a constant extent, but has the parameter {parameter}"
                )));
            }
            let size = self.size(func, *factor)?;
            let (one, most) = (self.exprs.index(1), self.exprs.index(i32::MAX.into()));
            let positive = self.exprs.le(one, size);
            let what = format!(
                "{} of Func {} is split by ",
                self.exprs.name(*old),
                self.pipeline[func].name
            );
            let message = message![self.exprs, what, size, ", but a split factor must be positive"];
            self.checks.extend(check(self.exprs, positive, Code::SplitFactorNotPositive, &message));
            let size = known.apply(self.exprs, size);
            *factor = self.exprs.clamp(size, one, most);
        }
        for prefetch in &mut schedule.prefetches {
            prefetch.offset = self.size(func, prefetch.offset)?;
        }
        Ok(schedule)
    }
}

fn limits(exprs: &mut Exprs, conditions: &[Expr]) -> Vec<(Var, Limit)> {
    let mut found = Vec::new();
    for &condition in conditions {
        for var in exprs.locals(condition).to_vec() {
            found.extend(
                solve(exprs, condition, var).into_iter().flatten().map(|limit| (var, limit)),
            );
        }
    }
    found
}

/// The distinct reads under `roots`, each with the conditions on the arguments that lead to it.
fn reads(exprs: &mut Exprs, roots: &[Expr]) -> Vec<Read> {
    let always = exprs.bool(true);
    // Operands have lower ids, so each node is taken after all its users.
    let mut pending: BTreeMap<Expr, Expr> = roots.iter().map(|&root| (root, always)).collect();
    let mut found = Vec::new();
    let mut positions = ExprMap::<usize>::default();
    while let Some((e, used)) = pending.pop_last() {
        let node = exprs[e].clone();
        if let Op::Read(source, _) = node.op {
            // The values of a tuple share their region.
            let place = exprs.make(Op::Read(source, 0), Type::HANDLE, &node.operands);
            let position = *positions.entry(place).or_insert(found.len());
            match found.get_mut(position) {
                Some(Read { used: earlier, .. }) => *earlier = exprs.or(*earlier, used),
                None => found.push(Read { source, coordinates: node.operands.to_vec(), used }),
            }
        }
        let is_choice = matches!(node.op, Op::Prim(Prim::Select) | Op::IfElse)
            && exprs.is_uniform(node.operands[0]);
        for (i, &operand) in node.operands.iter().enumerate() {
            if !exprs.reads_memory(operand) {
                continue;
            }
            let mut used = used;
            // Both arms of a select are evaluated, and effects must see real values.
            if is_choice && !exprs.has_effects(operand) {
                let chosen = if i == 1 { node.operands[0] } else { exprs.not(node.operands[0]) };
                used = exprs.and(used, chosen);
            }
            let earlier = pending.get(&operand).map_or(used, |&earlier| exprs.or(earlier, used));
            pending.insert(operand, earlier);
        }
    }
    found
}
