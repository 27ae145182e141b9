//! Hides the wait for memory behind arithmetic.
//!
//! Where each row is first read from a large buffer by one loop and then worked on by others, memory
//! idles while they run. So the busiest of them prefetches the row that the next iteration will read.

use super::lookahead::is_whole_image;
use super::{accesses, advance, has_loops, operations};
use crate::ir::{Expr, Exprs, Op, Pipeline, Var};
use crate::lower::stmt::{Block, For, Mode, Stmt, bound_in, map_stmts, visit};
use crate::lower::storage::{CACHE_LINE, Storages};

/// A loop may take on one prefetch for this many operations of its own.
const OPERATIONS_A_PREFETCH: usize = 3;

pub fn prefetch_next_rows(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    block: Block,
) -> Block {
    map_stmts(block, &mut |mut stmt| {
        if let Stmt::For(rows) = &mut stmt
            && rows.mode != Mode::Edge
        {
            overlap(exprs, pipeline, storages, rows);
        }
        vec![stmt]
    })
}

/// An innermost loop along a row.
struct Sweep<'a> {
    each: &'a mut For,
    /// The elements that one iteration stores side by side.
    lanes: usize,
    operations: usize,
}

/// A row that a sweep reads.
struct Row {
    /// The access of the first iteration.
    start: Expr,
    /// The elements read for each one stored, as a fraction.
    rate: (usize, usize),
}

fn overlap(exprs: &mut Exprs, pipeline: &Pipeline, storages: &Storages, rows: &mut For) {
    let bound = bound_in(&rows.body);
    let mut sweeps = Vec::new();
    find_sweeps(exprs, &mut rows.body, &mut sweeps);
    sweeps.sort_by_key(|sweep| sweep.operations);
    let Some((busiest, others)) = sweeps.split_last_mut() else { return };

    let mut read: Vec<Row> = Vec::new();
    for sweep in others {
        for access in accesses(exprs, &sweep.each.body) {
            let is_far = matches!(exprs[access].op, Op::Load(memory) if is_whole_image(pipeline, storages, memory));
            let row = is_far.then(|| row_of(exprs, sweep, access, rows.counter, &bound)).flatten();
            read.extend(row.filter(|row| {
                !read.iter().any(|other| is_same_row(exprs, other.start, row.start))
            }));
        }
    }
    let mut prefetches = Vec::new();
    for row in &read {
        let next = advance(exprs, row.start, rows.counter, 1);
        if read.iter().any(|other| is_same_row(exprs, other.start, next)) {
            continue;
        }
        let (step, count) =
            ((busiest.lanes * row.rate.0).div_ceil(row.rate.1), exprs.var(busiest.each.counter));
        let done = exprs.sub(count, busiest.each.start);
        for first in (0..step).step_by(CACHE_LINE / exprs.ty(next).bytes()) {
            let along = exprs.affine(done, step as i64, first as i64);
            let index = exprs.add(exprs[next].operands[0], along);
            prefetches.push(Stmt::Prefetch(exprs.with_operands(next, &[index])));
        }
    }
    if prefetches.len() * OPERATIONS_A_PREFETCH <= busiest.operations * busiest.lanes.div_ceil(8) {
        busiest.each.body.splice(0..0, prefetches);
    }
}

/// The sweeps that run once in each iteration. A partitioned one lies in the loop over its two sides.
fn find_sweeps<'a>(exprs: &Exprs, block: &'a mut [Stmt], sweeps: &mut Vec<Sweep<'a>>) {
    for stmt in block {
        let is_sweep =
            matches!(stmt, Stmt::For(each) if each.mode == Mode::Serial && !has_loops(&each.body));
        match stmt {
            Stmt::For(each) => {
                let mut lanes = 0;
                visit(&each.body, &mut |inner| {
                    if let Stmt::Assign { stores, .. } = inner {
                        lanes = stores
                            .iter()
                            .map(|store| exprs.ty(store.value).lanes())
                            .fold(lanes, usize::max);
                    }
                });
                if is_sweep && lanes > 1 && exprs.as_int(each.end).is_none() {
                    sweeps.push(Sweep { operations: operations(exprs, &each.body), lanes, each });
                } else if exprs.as_int(each.end) == Some(2) {
                    find_sweeps(exprs, &mut each.body, sweeps);
                }
            }
            _ => stmt.blocks_mut().into_iter().for_each(|inner| find_sweeps(exprs, inner, sweeps)),
        }
    }
}

fn row_of(
    exprs: &mut Exprs,
    sweep: &Sweep,
    access: Expr,
    row_counter: Var,
    bound: &[Var],
) -> Option<Row> {
    let &[index] = exprs[access].operands.as_slice() else { return None };
    let step = crate::lower::slope::Slopes::new(sweep.each.counter).of(exprs, index);
    let start = exprs.substitute(access, sweep.each.counter, sweep.each.start);
    let is_outside = !exprs.locals(start).iter().any(|var| bound.contains(var))
        && exprs.mentions(start, row_counter);
    let is_dense = step.min >= 0 && (1..=4 * sweep.lanes as i128).contains(&step.max);
    (is_outside && is_dense).then_some(Row { start, rate: (step.max as usize, sweep.lanes) })
}

/// Whether two accesses start within a few elements of each other.
fn is_same_row(exprs: &Exprs, a: Expr, b: Expr) -> bool {
    let distance = exprs.difference(exprs[a].operands[0], exprs[b].operands[0]);
    exprs[a].op == exprs[b].op
        && distance.terms.is_empty()
        && distance.constant.abs() <= CACHE_LINE as i64
}
