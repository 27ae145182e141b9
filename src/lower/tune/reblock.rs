//! Shrinks a block of accumulators until it fits in the target's registers.
//!
//! A schedule that unrolls 6 rows of 64 floats inside a reduction needs 48 registers on AVX2. Pure
//! loops can move freely, so the reduction is run once for each 6 by 16 part instead.

use super::accesses;
use crate::Target;
use crate::ir::{Expr, Exprs, Substitution, Var, deeper};
use crate::lower::stmt::{Block, For, Mode, Stmt, map_exprs};

pub fn reblock(exprs: &mut Exprs, target: &Target, block: Block) -> Block {
    let reblock = |mut stmt: Stmt| {
        if let Some(sizes) =
            Reduction::of(exprs, &stmt).and_then(|found| found.best_sizes(exprs, target))
        {
            return divide(exprs, stmt, &sizes);
        }
        for inner in stmt.blocks_mut() {
            *inner = deeper(|| reblock(exprs, target, std::mem::take(inner)));
        }
        stmt
    };
    block.into_iter().map(reblock).collect()
}

/// Serial loops round a block of unrolled and vectorized ones, round one assignment.
struct Reduction {
    /// Outermost first.
    block: Vec<Side>,
    /// The bytes that one point of the block accumulates.
    bytes: usize,
    loads: Vec<Expr>,
    reduces_lanes: bool,
}

#[derive(Clone, Copy)]
struct Side {
    counter: Var,
    extent: usize,
    is_vector: bool,
}

impl Reduction {
    fn of(exprs: &Exprs, outermost: &Stmt) -> Option<Reduction> {
        let Stmt::For(For { mode: Mode::Serial, independent: false, .. }) = outermost else {
            return None;
        };
        let (mut serial, mut block, mut reduces_lanes) = (Vec::new(), Vec::new(), false);
        let mut next = std::slice::from_ref(outermost);
        let stores = loop {
            next = match next {
                [Stmt::Assign { stores, contended: false }] => break stores,
                [Stmt::If { then, otherwise, .. }] if otherwise.is_empty() => then,
                [Stmt::For(each)]
                    if each.independent
                        && matches!(each.mode, Mode::Unrolled | Mode::Vector { .. }) =>
                {
                    let extent = exprs.as_int(each.end)? as usize;
                    block.push(Side {
                        counter: each.counter,
                        extent,
                        is_vector: each.mode != Mode::Unrolled,
                    });
                    &each.body
                }
                [Stmt::For(each)]
                    if each.mode != Mode::Parallel
                        && (block.is_empty() || each.mode != Mode::Serial) =>
                {
                    serial.push(each.counter);
                    reduces_lanes |= matches!(each.mode, Mode::Vector { .. });
                    &each.body
                }
                _ => return None,
            };
        };
        let stays = stores
            .iter()
            .all(|store| !serial.iter().any(|&counter| exprs.mentions(store.target, counter)));
        let mut loads = accesses(exprs, next);
        loads.retain(|load| stores.iter().all(|store| store.target != *load));
        let bytes = stores.iter().map(|store| exprs.ty(store.value).bytes()).sum();
        (stays && (1..=4).contains(&block.len())).then_some(Reduction {
            block,
            bytes,
            loads,
            reduces_lanes,
        })
    }

    /// The part of the block that fits, and loads least for each accumulator. `None` if all fits.
    fn best_sizes(&self, exprs: &Exprs, target: &Target) -> Option<Vec<(Side, usize)>> {
        let lanes = (target.vector_bytes() / self.bytes).max(1);
        let registers = |sizes: &[usize], counts: &dyn Fn(Var) -> bool| {
            let product = |is_vector| -> usize {
                let sides = self
                    .block
                    .iter()
                    .zip(sizes)
                    .filter(|(side, _)| side.is_vector == is_vector && counts(side.counter));
                sides.map(|(_, size)| size).product()
            };
            product(false) * product(true).div_ceil(lanes)
        };
        let loaded = |sizes: &[usize], load: Expr| {
            registers(sizes, &|counter| exprs.mentions(load, counter))
        };
        let fits = |sizes: &[usize]| {
            // What the outermost side does not change is loaded once and held. Narrow products are held in two halves.
            let outermost =
                self.block.iter().zip(sizes).find(|(side, size)| !side.is_vector && **size > 1);
            let is_held = |load: &&Expr| {
                outermost.is_some_and(|(side, _)| !exprs.mentions(**load, side.counter))
            };
            let held: usize =
                self.loads.iter().filter(is_held).map(|&load| loaded(sizes, load)).sum();
            let operands = (held.min(4) + 1) * if self.reduces_lanes { 2 } else { 1 };
            registers(sizes, &|_| true) + operands < target.vector_registers()
        };
        let cost = |sizes: &[usize]| {
            let loads: usize = self.loads.iter().map(|&load| loaded(sizes, load)).sum();
            (loads + 2) as f64 / registers(sizes, &|_| true) as f64
        };

        let mut choices = vec![Vec::new()];
        for side in &self.block {
            let least = if side.is_vector { lanes.min(side.extent) } else { 1 };
            let divisors = (least..=side.extent).rev().filter(|size| side.extent % size == 0);
            choices = divisors
                .flat_map(|size| choices.iter().map(move |sizes| [&sizes[..], &[size]].concat()))
                .collect();
        }
        if fits(choices.first()?) {
            return None;
        }
        let best = choices
            .into_iter()
            .filter(|sizes| fits(sizes))
            .min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
        Some(
            self.block
                .iter()
                .copied()
                .zip(best)
                .filter(|(side, size)| *size < side.extent)
                .collect(),
        )
    }
}

/// Runs the reduction once for each part of its block.
fn divide(exprs: &mut Exprs, mut stmt: Stmt, sizes: &[(Side, usize)]) -> Stmt {
    let zero = exprs.index(0);
    for &(side, size) in sizes.iter().rev() {
        let (parts, size_index) =
            (exprs.index((side.extent / size) as i64), exprs.index(size as i64));
        let (part, within) = (
            exprs.counter("part", 0, parts),
            exprs.counter(exprs.name(side.counter).to_owned(), 0, size_index),
        );
        let (first, rest) = (exprs.var(part), exprs.var(within));
        let first = exprs.affine(first, size as i64, 0);
        let mut substitution = Substitution::new([(side.counter, exprs.add(first, rest))]);
        let mut body = map_exprs(exprs, vec![stmt], &mut |exprs, e| substitution.apply(exprs, e));
        let mut next = body.first_mut();
        while let Some(inner) = next {
            if let Stmt::For(each) = inner
                && each.counter == side.counter
            {
                (each.counter, each.end) = (within, size_index);
            }
            next = inner.blocks_mut().into_iter().next().and_then(|block| block.first_mut());
        }
        stmt = Stmt::For(For::new(part, zero, parts, Mode::Serial, body));
    }
    stmt
}
