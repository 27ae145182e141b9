//! Which loops the stages that are computed with each other share, and over what range.

use super::slide::MOST_WARM_UP;
use super::splits::{Traversal, within};
use super::stmt::Span;
use crate::ir::{Alignment, ComputeWith, Expr, Exprs, Var};

/// Sorts stages into those that also share the loop at `depth`.
pub fn sharing(members: Vec<Traversal>, depth: usize) -> Vec<Vec<Traversal>> {
    let follows = |a: &Traversal, b: &Traversal| {
        let shares = |with: &ComputeWith| {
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
pub fn share_counter(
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
