//! Gives vectorized and unrolled loops constant extents, and writes out the unrolled ones.

use super::stmt::{Bias, Block, For, Mode, Stmt, map_exprs, map_stmts, visit, when};
use super::tune::revectorize::in_groups;
use super::tune::{has_loops, operations};
use crate::ir::{Exprs, Substitution};

/// The most lanes of a vector, and the most copies of a loop's body. A longer loop runs serially.
pub const MOST_LANES: usize = 1024;
/// A loop stays rolled if unrolling it would make more statements than this.
const MOST_STATEMENTS: usize = 1 << 13;
/// A serial loop of at most this many iterations is unrolled too, up to `LIGHT_BODY` operations.
const SHORT_LOOP: i64 = 8;
const LIGHT_BODY: usize = 160;
const REDUCTION_STEPS: i64 = 4;

/// A loop whose extent is only bounded runs up to that bound, under a guard.
pub fn fix_extents(exprs: &mut Exprs, block: Block) -> Block {
    map_stmts(block, &mut |stmt| match stmt {
        Stmt::For(each) if matches!(each.mode, Mode::Unrolled | Mode::Vector { .. }) => {
            fix_extent(exprs, each)
        }
        other => vec![other],
    })
}

fn fix_extent(exprs: &mut Exprs, mut each: For) -> Block {
    let most = exprs.upper_bound(each.end);
    if most > MOST_LANES as i128 {
        each.mode = Mode::Serial;
    } else if exprs.as_int(each.end).is_none() {
        let count = exprs.var(each.counter);
        let is_inside = exprs.lt(count, each.end);
        each.body = when(exprs, is_inside, Bias::Interior, each.body);
        each.end = exprs.index(most.max(0) as i64);
    }
    vec![Stmt::For(each)]
}

pub fn unroll(exprs: &mut Exprs, block: Block) -> Block {
    map_stmts(block, &mut |stmt| match stmt {
        Stmt::For(each) => write_out(exprs, each),
        other => vec![other],
    })
}

/// Several steps of a reduction in each iteration, so that they can share the taps that they load.
fn in_steps(exprs: &mut Exprs, each: For, groups: i64) -> For {
    let groups = exprs.index(groups);
    let mut outer =
        in_groups(exprs, each, (groups, REDUCTION_STEPS as usize), None, Mode::Unrolled);
    outer.body = unroll(exprs, outer.body);
    outer
}

fn write_out(exprs: &mut Exprs, mut each: For) -> Block {
    let Some((start, end)) = exprs.as_i64(each.start).zip(exprs.as_i64(each.end)) else {
        return vec![Stmt::For(each)];
    };
    if each.mode != Mode::Unrolled && end - start > 1 {
        let is_innermost = each.mode == Mode::Serial && !has_loops(&each.body);
        let copies = if is_innermost {
            (LIGHT_BODY / operations(exprs, &each.body).max(1)) as i64
        } else {
            0
        };
        if end - start > copies.min(SHORT_LOOP) {
            let reuses = !each.independent
                && copies >= REDUCTION_STEPS
                && (end - start) % REDUCTION_STEPS == 0;
            return vec![Stmt::For(if reuses {
                in_steps(exprs, each, (end - start) / REDUCTION_STEPS)
            } else {
                each
            })];
        }
    }
    let mut size = 0;
    visit(&each.body, &mut |_| size += 1);
    if end - start > 1 && size * (end - start) as usize > MOST_STATEMENTS {
        each.mode = Mode::Serial;
        return vec![Stmt::For(each)];
    }
    let copy = |iteration| {
        let mut substitution = Substitution::new([(each.counter, exprs.index(iteration))]);
        map_exprs(exprs, each.body.clone(), &mut |exprs, e| substitution.apply(exprs, e))
    };
    (start..end).flat_map(copy).collect()
}
