//! Stores past the cache to outputs that are too large to stay in it, which saves reading their old
//! contents. Only whole, aligned cache lines gain from that, so each store checks its address.

use crate::Target;
use crate::ir::{Expr, Exprs, Memory, Op, Pipeline, Source, Type, Var, deeper};
use crate::lower::arguments::{Arguments, Buffer};
use crate::lower::lift::product;
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Bias, Block, For, Mode, Stmt, Store, branch};
use crate::lower::storage::{CACHE_LINE, Storages};
use rustc_hash::FxHashMap;

const SMALLEST_STREAMED_BYTES: i64 = 8 << 20;
/// While all the arguments together are smaller, a last-level cache of 32 MB serves most stores sooner.
const SMALLEST_TOTAL_BYTES: i64 = 40 << 20;
/// The values of this many registers can wait to be stored together.
const MOST_WAITING: usize = 16;

/// The outputs that are written once and never read, each with the condition that it is large.
pub fn candidates(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    arguments: &Arguments,
) -> FxHashMap<Memory, Expr> {
    let [least, enough] = [SMALLEST_STREAMED_BYTES, SMALLEST_TOTAL_BYTES].map(|n| exprs.index(n));
    let (mut found, mut total) = (FxHashMap::default(), exprs.index(0));
    for buffer in arguments.buffers.values() {
        let bytes = bytes_of(exprs, buffer);
        let bytes = exprs.min(bytes, enough);
        total = exprs.add(total, bytes);
    }
    // Only the last Func is certain to have no consumer.
    for (&memory, buffer) in &arguments.buffers {
        let Source::Func(func) = storages[storages[memory].storage].source else { continue };
        if pipeline[func].stages.len() == 1 && func.index() + 1 == pipeline.funcs.len() {
            let bytes = bytes_of(exprs, buffer);
            let conditions = [exprs.le(least, bytes), exprs.le(enough, total)];
            found.insert(memory, exprs.all(conditions));
        }
    }
    found
}

fn bytes_of(exprs: &mut Exprs, buffer: &Buffer) -> Expr {
    let element = exprs.index(buffer.ty.bytes() as i64);
    buffer.assumed.iter().fold(element, |bytes, dim| product(exprs, bytes, dim.extent))
}

pub fn stream(
    exprs: &mut Exprs,
    target: &Target,
    outputs: &FxHashMap<Memory, Expr>,
    block: Block,
) -> Block {
    if !target.is_x86_cpu() {
        return block;
    }
    Streamer { exprs, register: target.vector_bytes(), outputs }.block(block, None)
}

struct Streamer<'a> {
    exprs: &'a mut Exprs,
    register: usize,
    outputs: &'a FxHashMap<Memory, Expr>,
}

impl Streamer<'_> {
    fn block(&mut self, mut block: Block, counter: Option<Var>) -> Block {
        for stmt in &mut block {
            let counter = match *stmt {
                Stmt::For(For { mode: Mode::Edge, .. }) => continue,
                Stmt::For(For { mode, counter, end, .. }) => {
                    Some(counter).filter(|_| mode == Mode::Serial && self.exprs.range(end).max > 8)
                }
                _ => counter,
            };
            for inner in stmt.blocks_mut() {
                *inner = deeper(|| self.block(std::mem::take(inner), counter));
            }
        }
        let is_candidate = |stmt: &Stmt| self.stores_of(stmt).is_some();
        let ends = block.iter().position(is_candidate).zip(block.iter().rposition(is_candidate));
        let Some((first, last)) = ends else { return block };
        let stores = block[first..=last].iter().map(|stmt| self.stores_of(stmt));
        let stores = stores.collect::<Option<Vec<_>>>().map(|stores| stores.concat());
        if let Some(together) = stores.and_then(|stores| self.together(stores, counter)) {
            block.splice(first..=last, together);
        }
        block
    }

    /// The stores of an assignment to the outputs.
    fn stores_of<'s>(&self, stmt: &'s Stmt) -> Option<&'s [Store]> {
        let Stmt::Assign { stores, contended: false } = stmt else { return None };
        let is_output = |store: &Store| self.outputs.contains_key(&store.memory(self.exprs));
        stores.iter().all(is_output).then_some(stores)
    }

    /// All the values are found first, since a load stalls behind a streamed store at the same
    /// offset in its page, as one from the next plane of an image often is.
    fn together(&mut self, stores: Vec<Store>, counter: Option<Var>) -> Option<Block> {
        let (zero, mut bytes) = (self.exprs.int(Type::U64, 0), 0);
        let (mut block, mut strays, mut streamed, mut plain) = (vec![], zero, vec![], vec![]);
        for &Store { target, value, mask, .. } in &stores {
            let ty = self.exprs.ty(value);
            bytes += ty.lanes() * ty.bytes();
            if ty.is_bool()
                || self.exprs.as_bool(mask) != Some(true)
                || self.exprs.has_effects(value)
            {
                return None;
            }
            // Only a few lines can be partly written at a time.
            let stray = self.stray_bits(target, counter.filter(|_| stores.len() == 1))?;
            strays = self.exprs.or(strays, stray);
            let var = self.exprs.local("stored", ty);
            block.push(Stmt::Let { var, value });
            let value = self.exprs.var(var);
            streamed.push(Stmt::Stream { target, value });
            plain.push(Store { target, value, mask, combine: None });
        }
        let plain = vec![Stmt::Assign { stores: plain, contended: false }];
        let streams = self.exprs.eq(strays, zero);
        block.extend(branch(self.exprs, streams, Bias::Unknown, streamed, plain));
        (bytes <= MOST_WAITING * self.register).then_some(block)
    }

    /// A u64 that is zero if a store is aligned, and its memory large. One that the next iteration
    /// continues need not fill a line.
    fn stray_bits(&mut self, target: Expr, counter: Option<Var>) -> Option<Expr> {
        let (&Op::Load(memory), &[index]) = (&self.exprs[target].op, &*self.exprs[target].operands)
        else {
            return None;
        };
        let exprs = &mut *self.exprs;
        let (ty, is_large) = (exprs.ty(target), self.outputs[&memory]);
        let continues = counter
            .is_some_and(|counter| Slopes::new(counter).of(exprs, index).max == ty.lanes.into());
        let bytes = ty.lanes() * ty.bytes();
        let alignment = if continues { self.register } else { CACHE_LINE };
        if bytes % alignment != 0 || exprs.as_bool(is_large) == Some(false) {
            return None;
        }
        // No address is zero, so testing all its bits turns streaming off.
        let [low_bits, all_bits] =
            [alignment as i64 - 1, -1].map(|bits| exprs.int(Type::U64, bits));
        let tested = exprs.select(is_large, low_bits, all_bits);
        let handle = exprs.make(Op::Address(memory), Type::HANDLE, &[index]);
        let address = exprs.reinterpret(Type::U64, handle);
        Some(exprs.and(address, tested))
    }
}
