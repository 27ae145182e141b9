//! Prefetches for loops that walk down the rows of a large buffer. Each row is on another page, where
//! the processor's own prefetcher does not follow.

use super::{accesses, advance, has_loops};
use crate::ir::{Exprs, Level, Memory, Op, Pipeline, Prim, Source};
use crate::lower::stmt::{Block, For, Mode, Stmt, map_stmts};
use crate::lower::storage::{CACHE_LINE, Storages};

/// About how many cache lines to have on their way.
const LINES_AHEAD: usize = 32;
const FEWEST_ROWS: i128 = 64;

pub fn prefetch_rows(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    block: Block,
) -> Block {
    map_stmts(block, &mut |mut stmt| {
        if let Stmt::For(each @ For { mode: Mode::Serial, .. }) = &mut stmt
            && exprs.range(each.end).max >= FEWEST_ROWS
            && !has_loops(&each.body)
        {
            let prefetches =
                prefetches(exprs, each, |memory| is_whole_image(pipeline, storages, memory));
            each.body.splice(0..0, prefetches);
        }
        vec![stmt]
    })
}

/// Whether memory lasts for the whole run, and so is unlikely to be in the cache.
pub fn is_whole_image(pipeline: &Pipeline, storages: &Storages, memory: Memory) -> bool {
    let array = &storages[memory];
    let is_copy = !storages[array.storage].memories.contains(&memory);
    match storages[array.storage].source {
        Source::Func(func) => pipeline[func].schedule.compute == Level::Root && !is_copy,
        _ => !is_copy,
    }
}

fn prefetches(exprs: &mut Exprs, each: &For, is_whole_image: impl Fn(Memory) -> bool) -> Block {
    let mut lines = Vec::new();
    for access in accesses(exprs, &each.body) {
        let (ty, index) = (exprs.ty(access), exprs[access].operands[0]);
        let Op::Load(memory) = exprs[access].op else { continue };
        let is_row = |&(atom, _): &(_, _)| {
            exprs.as_prim::<2>(atom, Prim::Mul).is_some_and(|factors| {
                factors.iter().any(|&f| exprs.as_var(f) == Some(each.counter))
            })
        };
        if is_whole_image(memory)
            && ty.is_vector()
            && exprs.is_pure(index)
            && exprs.linear(index).terms.iter().any(is_row)
        {
            let per_line = (CACHE_LINE / ty.bytes()) as i64;
            for first in (0..ty.lanes.into()).step_by(per_line as usize) {
                let mut line = exprs.linear(index);
                line.constant = (line.constant + first).div_euclid(per_line) * per_line;
                let line = exprs.sum(&line);
                lines.extend(
                    Some(exprs.make(Op::Load(memory), ty.element(), &[line]))
                        .filter(|line| !lines.contains(line)),
                );
            }
        }
    }
    let mut binds = false;
    crate::lower::stmt::visit(&each.body, &mut |stmt| {
        binds |=
            stmt.binding().is_some_and(|var| lines.iter().any(|&line| exprs.mentions(line, var)))
    });
    let rows = (LINES_AHEAD / lines.len().max(1)).clamp(2, 16) as i64;
    lines
        .into_iter()
        .filter(|_| !binds)
        .map(|line| Stmt::Prefetch(advance(exprs, line, each.counter, rows)))
        .collect()
}
