//! Gives a loop a second body for its interior, where no boundary needs handling.
//!
//! ```text
//! for x in 0..n: out[x] = in[max(x - 1, 0)]
//! ```
//! becomes a loop over `1..n` that reads `in[x - 1]`, and the original body for the rest. A clamp, a
//! likely select or a guard is assumed away if a condition on the counter makes that exact for all
//! lanes. One copy of the original body serves both edges, and is not partitioned further.

use super::interior::Interior;
use super::interval::Interval;
use super::solve::{Limit, solve};
use super::stmt::{Bias, Block, For, Mode, Stmt, branch, when};
use super::storage::Storages;
use super::tune::elements;
use super::tune::jam::Jam;
use crate::Target;
use crate::ir::{Expr, Exprs, Partition, Prim, Var, deeper};

pub fn partition(exprs: &mut Exprs, storages: &Storages, target: &Target, block: Block) -> Block {
    Partitioner { exprs, storages, target, lanes: Vec::new() }.block(block)
}

struct Partitioner<'a> {
    exprs: &'a mut Exprs,
    storages: &'a Storages,
    target: &'a Target,
    /// The vectorized loops round the statement at hand. No loop's bounds may come to depend on them.
    lanes: Vec<(Var, Interval)>,
}

impl Partitioner<'_> {
    fn block(&mut self, block: Block) -> Block {
        let mut result = Vec::with_capacity(block.len());
        for mut stmt in block {
            let outer_lanes = self.lanes.len();
            match stmt {
                Stmt::For(each) if matches!(each.mode, Mode::Serial | Mode::Parallel) => {
                    let each = elements::at_folded_edges(self.exprs, &each).unwrap_or(each);
                    let each = self.trim(each);
                    result.extend(deeper(|| self.each(each)));
                    continue;
                }
                Stmt::For(ref each @ For { mode: Mode::Vector { .. }, .. }) => {
                    self.lanes.push((each.counter, each.span(self.exprs).into()))
                }
                _ => {}
            }
            for inner in stmt.blocks_mut() {
                *inner = deeper(|| self.block(std::mem::take(inner)));
            }
            self.lanes.truncate(outer_lanes);
            result.push(stmt);
        }
        result
    }

    /// Turns guards round the whole body of a loop into its bounds.
    fn trim(&mut self, mut each: For) -> For {
        let exprs = &mut *self.exprs;
        if let [Stmt::If { condition, bias, then, otherwise }] = each.body.as_mut_slice()
            && otherwise.is_empty()
        {
            let varies = |&e: &Expr| self.lanes.iter().any(|lane| exprs.mentions(e, lane.0));
            let (masks, conditions): (Vec<_>, _) =
                exprs.conjuncts(*condition).into_iter().partition(varies);
            let (start, end, rest) =
                narrow(exprs, each.counter, [each.start, each.end], conditions);
            let rest = exprs.all(rest.into_iter().chain(masks));
            each = For { start, end, body: when(exprs, rest, *bias, std::mem::take(then)), ..each };
        }
        each
    }

    fn each(&mut self, mut each: For) -> Block {
        let jam = Jam::of(self.exprs, self.storages, self.target, &each);
        if let Some(jam) = jam.filter(|_| self.lanes.is_empty())
            && let Some(wide) = elements::in_wider_vectors(self.exprs, &each, jam.factor)
        {
            return wide;
        }
        let can_jam = jam.is_some();
        let interior = (each.partition != Partition::Never)
            .then(|| Interior::find(self.exprs, self.storages, &self.lanes, &each, can_jam));
        let Some((body, conditions)) = interior.flatten() else {
            each.body = self.block(each.body);
            return vec![Stmt::For(each)];
        };
        let exprs = &mut *self.exprs;
        let (start, end, rest) =
            narrow(exprs, each.counter, [each.start, each.end], conditions.clone());
        if each.mode == Mode::Parallel
            || rest.iter().any(|&condition| exprs.mentions(condition, each.counter))
        {
            let (condition, body) = (exprs.all(conditions), self.block(body));
            each.body = branch(self.exprs, condition, Bias::Likely, body, each.body);
            return vec![Stmt::For(each)];
        }

        let start = if start == each.start { start } else { exprs.min(start, each.end) };
        let (rest, end) = (exprs.all(rest), exprs.max(end, start));
        let mut end = exprs.select(rest, end, start);
        let mut interior = For { start, end, body, ..each };
        if let Some(jam) = Jam::of(exprs, self.storages, self.target, &interior) {
            (interior, end) = jam.apply(exprs, interior);
        }
        interior.body = self.block(interior.body);
        with_edges(self.exprs, each, [start, end], Stmt::For(interior))
    }
}

/// Runs the iterations of a loop that lie outside its interior, and the interior in between.
fn with_edges(exprs: &mut Exprs, each: For, [start, end]: [Expr; 2], interior: Stmt) -> Block {
    if (start, end) == (each.start, each.end) {
        return vec![interior];
    }
    let edge = |start, end| Stmt::For(For::new(each.counter, start, end, Mode::Edge, each.body));
    if start == each.start {
        return vec![interior, edge(end, each.end)];
    }
    if end == each.end {
        return vec![edge(each.start, start), interior];
    }
    let (zero, two) = (exprs.index(0), exprs.index(2));
    let side = exprs.counter("side", 0, two);
    let is_second = exprs.var(side);
    let is_first = exprs.le(is_second, zero);
    let mut body = vec![edge(
        exprs.select(is_first, each.start, end),
        exprs.select(is_first, start, each.end),
    )];
    body.extend(when(exprs, is_first, Bias::Unknown, vec![interior]));
    vec![Stmt::For(For::new(side, zero, two, Mode::Serial, body))]
}

/// The part of a range in which conditions hold, and the conditions that this does not settle.
fn narrow(
    exprs: &mut Exprs,
    counter: Var,
    [mut start, mut end]: [Expr; 2],
    mut conditions: Vec<Expr>,
) -> (Expr, Expr, Vec<Expr>) {
    conditions.retain(|&condition| {
        let Some(limits) = solve(exprs, condition, counter) else { return true };
        for limit in limits {
            match limit {
                Limit::AtLeast(first) => start = exprs.tight(Prim::Max, &[start, first]),
                Limit::AtMost(last) => {
                    let past = exprs.offset(last, 1);
                    end = exprs.tight(Prim::Min, &[end, past]);
                }
            }
        }
        false
    });
    (start, end, conditions)
}
