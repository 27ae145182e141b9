//! Checks that what each split does past the end of its variable is harmless.

use super::Verdict;
use crate::ir::{Definition, Exprs, LoopKind, Split, Tail, Var};
use rustc_hash::FxHashMap;

/// What a variable inherits from the splits that made it.
#[derive(Clone, Copy, Default)]
struct Lineage {
    is_reduction: bool,
    /// It descends from the inner part of a split, so going past its end revisits other points.
    is_inner: bool,
    /// It is the inner part of a split that predicates only loads or only stores.
    is_half_predicated: bool,
    /// Other threads compute the points next to those that it covers.
    has_parallel_neighbours: bool,
    extent: Option<i128>,
}

pub fn check(exprs: &Exprs, definition: &Definition, is_update: bool) -> Verdict {
    let schedule = &definition.schedule;
    let parallel = schedule.ancestors_of(|each| {
        matches!(each.kind, LoopKind::Parallel | LoopKind::GpuBlock | LoopKind::GpuThread)
    });
    let reduction = Lineage { is_reduction: true, ..Lineage::default() };
    let mut lineages: FxHashMap<Var, Lineage> =
        definition.reductions.iter().map(|r| (r.var, reduction)).collect();
    for split in &schedule.splits {
        let lineage = |var| {
            let mut lineage = lineages.get(&var).copied().unwrap_or_default();
            lineage.has_parallel_neighbours |= parallel.contains(&var) && !schedule.allow_races;
            lineage
        };
        match *split {
            Split::Rename { old, new } => _ = lineages.insert(new, lineage(old)),
            Split::Fuse { inner, outer, fused } => {
                let (a, b) = (lineage(inner), lineage(outer));
                let both = Lineage {
                    is_reduction: a.is_reduction || b.is_reduction,
                    is_inner: a.is_inner || b.is_inner,
                    is_half_predicated: false,
                    has_parallel_neighbours: a.has_parallel_neighbours || b.has_parallel_neighbours,
                    extent: a.extent.zip(b.extent).and_then(|(a, b)| a.checked_mul(b)),
                };
                lineages.insert(fused, both);
            }
            Split::Split { old, outer, inner, factor, tail } => {
                let (whole, factor) = (lineage(old), exprs.as_int(factor));
                if let Some(reason) = fault(whole, factor, tail, is_update) {
                    return Err(format!(
                        "split({}) with {tail:?} is illegal: {reason}",
                        exprs.name(old)
                    ));
                }
                let is_half_predicated =
                    matches!(tail, Tail::PredicateLoads | Tail::PredicateStores);
                lineages.insert(
                    inner,
                    Lineage { is_inner: true, is_half_predicated, extent: factor, ..whole },
                );
                let has_parallel_neighbours = whole.is_inner && whole.has_parallel_neighbours;
                let extent =
                    whole.extent.zip(factor).map(|(whole, part)| (whole + part - 1) / part);
                lineages.insert(outer, Lineage { has_parallel_neighbours, extent, ..whole });
            }
        }
    }
    Ok(())
}

fn fault(var: Lineage, factor: Option<i128>, tail: Tail, is_update: bool) -> Option<&'static str> {
    if factor.is_some_and(|factor| factor <= 0) {
        return Some("its factor is not positive");
    }
    let has_tail = var.extent.zip(factor).is_none_or(|(extent, factor)| extent % factor != 0);
    Some(match tail {
        _ if var.is_half_predicated => {
            "the inner part of a split with PredicateLoads or PredicateStores cannot be split again"
        }
        Tail::GuardWithIf | Tail::Predicate => return None,
        _ if var.is_reduction => "a reduction variable needs GuardWithIf or Predicate",
        _ if !has_tail => return None,
        Tail::ShiftInwards if is_update => "some points would be updated twice",
        Tail::RoundUp if is_update && var.is_inner => "some points would be updated twice",
        Tail::PredicateLoads if var.is_inner => {
            "it would overwrite points that are already computed"
        }
        Tail::RoundUpAndBlend if !var.is_inner => return None,
        Tail::RoundUpAndBlend | Tail::ShiftInwardsAndBlend if var.has_parallel_neighbours => {
            "it rewrites points that a parallel loop may be computing, which is a race"
        }
        _ => return None,
    })
}
