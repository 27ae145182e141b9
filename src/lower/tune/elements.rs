//! Sees a loop over vectors as one over their elements, which can then be grouped another way.

use super::jam::is_repeatable;
use super::revectorize::in_groups;
use super::{accesses, only_assignment};
use crate::ir::{Expr, Exprs, Op, Partition, Prim, Substitution};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Bias, Block, For, Mode, Stmt, branch, map_exprs};

/// The loop over elements, if a boundary that mirrors or wraps would make whole vectors at the edges
/// run lane by lane. Only the elements beyond the boundary then do.
pub fn at_folded_edges(exprs: &mut Exprs, each: &For) -> Option<For> {
    let vector = vector_in(each)?;
    let is_folded_back = |&access: &Expr| {
        let index = exprs[access].operands[0];
        exprs.is_pure(index)
            && exprs.contains(index, |node| {
                node.op == Op::Prim(Prim::Select)
                    && exprs[node.operands[0]].op == Op::Likely
                    && exprs.mentions(node.operands[0], vector.counter)
            })
    };
    accesses(exprs, &vector.body).iter().find(|access| is_folded_back(access))?;
    elements(exprs, each)
}

/// A loop whose only boundary is a last vector that shifts inwards, in wider vectors that do so too.
/// That leaves no edge. The loop itself remains for rows that are shorter than one of those.
pub fn in_wider_vectors(exprs: &mut Exprs, each: &For, factor: usize) -> Option<Block> {
    let vector =
        vector_in(each).filter(|vector| matches!(vector.body[..], [Stmt::Assign { .. }]))?;
    let lanes = exprs.as_i64(vector.end)? * factor as i64;
    let flat = elements(exprs, each)?;
    let mut has_boundary = false;
    exprs.walk(flat.body.first()?.exprs().into_iter().copied(), |e, node| {
        let moves = exprs.mentions(e, flat.counter);
        let clamps = matches!(node.op, Op::Prim(Prim::Min | Prim::Max)) && exprs.is_pure(e);
        has_boundary |= moves && (clamps || node.op == Op::Likely);
        moves
    });
    if has_boundary {
        return None;
    }
    let (width, rounded) = (exprs.index(lanes), exprs.offset(flat.end, lanes - 1));
    let (groups, last) = (exprs.div(rounded, width), exprs.sub(flat.end, width));
    let is_long = exprs.le(width, flat.end);
    let wide = in_groups(exprs, flat, (groups, lanes as usize), Some(last), vector.mode);
    let short = For { mode: Mode::Edge, ..each.clone() };
    Some(branch(exprs, is_long, Bias::Likely, vec![Stmt::For(wide)], vec![Stmt::For(short)]))
}

/// The vectorized loop that is all that a loop holds.
fn vector_in(each: &For) -> Option<&For> {
    let [Stmt::For(vector @ For { mode: Mode::Vector { .. }, .. })] = &each.body[..] else {
        return None;
    };
    let is_free = each.mode == Mode::Serial && each.independent && vector.independent;
    (is_free && each.partition != Partition::Never).then_some(vector)
}

/// The same assignments in a scalar loop from zero, if the vectors leave no gaps between them.
fn elements(exprs: &mut Exprs, each: &For) -> Option<For> {
    let vector = vector_in(each)?;
    let (lanes, Stmt::Assign { stores, contended: false }) =
        (exprs.as_i64(vector.end)?, only_assignment(&vector.body)?)
    else {
        return None;
    };
    if stores.iter().any(|store| exprs.has_effects(store.value))
        || !is_repeatable(exprs, each, stores)
    {
        return None;
    }
    let index = exprs[stores[0].target].operands[0];
    let first = exprs.linear(index).extract(|atom, _| exprs.mentions(atom, each.counter));
    let first = exprs.sum(&first);
    let step = Slopes::new(each.counter).of(exprs, first);
    if step.min < 0 || step.max > lanes.into() || exprs.mentions(first, vector.counter) {
        return None;
    }
    let last = exprs.offset(each.end, -1);
    let [start, last] = [each.start, last].map(|at| exprs.substitute(first, each.counter, at));
    let (count, runs) = (exprs.sub(last, start), exprs.lt(each.start, each.end));
    let (count, zero) = (exprs.offset(count, lanes), exprs.index(0));
    let count = exprs.select(runs, count, zero);
    let counter = exprs.counter(exprs.name(each.counter).to_owned(), 0, count);
    let element = exprs.var(counter);
    let element = exprs.add(start, element);
    let mut substitution = Substitution::new([(vector.counter, exprs.sub(element, first))]);
    let mut is_free = !exprs.may_overflow(count);
    let body = map_exprs(exprs, vector.body.clone(), &mut |exprs, e| {
        let e = substitution.apply(exprs, e);
        is_free &= !exprs.mentions(e, each.counter);
        e
    });
    is_free.then_some(For { counter, start: zero, end: count, body, ..*each })
}
