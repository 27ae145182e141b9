//! Checks that an update whose result depends on the order of its iterations keeps that order.

use super::{Verdict, concurrent_directive};
use crate::ir::{
    Definition, Exprs, FuncId, LoopRole, Op, Recurrence, ReductionVar, Source, Split, Var,
};
use std::borrow::Cow;

pub fn check(exprs: &mut Cow<Exprs>, func: FuncId, update: &Definition) -> Verdict {
    let schedule = &update.schedule;
    let reads_itself =
        |&e| exprs.contains(e, |node| matches!(node.op, Op::Read(Source::Func(f), _) if f == func));
    if schedule.atomic && update.coordinates.iter().any(reads_itself) {
        return Err("atomic is illegal: where it stores depends on the Func's own values".into());
    }
    if schedule.allow_races || update.reductions.is_empty() {
        return Ok(());
    }

    let (ordered, mut reordering) =
        follow_splits(exprs, update, dependent_vars(exprs, func, update));
    let loops: Vec<_> = schedule.loops.iter().filter(|each| ordered.contains(&each.var)).collect();
    if let Some((each, &var)) = loops.iter().zip(&ordered).find(|(each, var)| each.var != **var) {
        let (inner, outer) = (exprs.name(each.var), exprs.name(var));
        reordering = reordering.or(Some(format!("reorder({inner}, {outer})")));
    }
    let concurrent = loops.iter().find_map(|each| {
        Some(format!("{}({})", concurrent_directive(each.kind)?, exprs.name(each.var)))
    });
    if let Some(directive) = concurrent.as_ref().filter(|_| !schedule.atomic) {
        return Err(format!(
            "{directive} is a race: its iterations may touch the same element; use atomic or rfactor"
        ));
    }
    match concurrent.map(|directive| format!("atomic with {directive}")).or(reordering) {
        Some(directive)
            if !schedule.assume_associative
                && !Recurrence::of(exprs.to_mut(), func, update).is_commutative =>
        {
            Err(format!(
                "{directive} changes the order of an update that is not known to be associative and \
                 commutative"
            ))
        }
        _ => Ok(()),
    }
}

/// The reduction variables whose iterations may touch the same element, innermost first.
fn dependent_vars(exprs: &Exprs, func: FuncId, update: &Definition) -> Vec<Var> {
    // Halide proves more than we try to. What it says of a loop holds of all that it was made from.
    let vouched_for = update.schedule.ancestors_of(|each| each.role != LoopRole::Reduction);
    let is_independent = |r: &ReductionVar| {
        (vouched_for.contains(&r.var) && !repeats_a_store(exprs, update, r))
            || exprs.range(r.extent).max <= 1
            || update.is_independent_along(exprs, func, r.var)
    };
    update.reductions.iter().filter(|r| !is_independent(r)).map(|r| r.var).collect()
}

/// Whether `r` can have several values, and plainly stores to one element at all of them.
fn repeats_a_store(exprs: &Exprs, update: &Definition, r: &ReductionVar) -> bool {
    let has_several =
        exprs.as_int(r.extent).is_some_and(|n| n > 1) || exprs.as_var(r.extent).is_some();
    has_several
        && exprs.as_bool(update.predicate) == Some(true)
        && update.coordinates.iter().all(|&at| !exprs.mentions(at, r.var))
}

/// The loops that descend from `order`, nested so as to keep it, and a `fuse` that makes that impossible.
fn follow_splits(
    exprs: &Exprs,
    update: &Definition,
    mut order: Vec<Var>,
) -> (Vec<Var>, Option<String>) {
    let mut reordering = None;
    for split in &update.schedule.splits {
        let consumed = split.consumed();
        let positions: Vec<usize> =
            consumed.iter().filter_map(|var| order.iter().position(|other| other == var)).collect();
        if let (Split::Fuse { inner, outer, .. }, &[first, second]) = (split, &*positions)
            && second != first + 1
        {
            reordering = Some(format!("fuse({}, {})", exprs.name(*inner), exprs.name(*outer)));
        }
        if let Some(&position) = positions.iter().min() {
            order.retain(|var| !consumed.contains(var));
            order.splice(position..position, split.made());
        }
    }
    (order, reordering)
}
