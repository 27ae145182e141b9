//! Stores past the cache to outputs that are too large to stay in it, which saves reading their old
//! contents. Only whole, aligned cache lines gain from that, so each store checks its address.

use crate::Target;
use crate::ir::{Expr, Exprs, Memory, Op, Pipeline, Source, Type, Var, deeper};
use crate::lower::arguments::Arguments;
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Bias, Block, For, Mode, Stmt, Store, branch};
use crate::lower::storage::{CACHE_LINE, Storages};
use rustc_hash::FxHashMap;

const SMALLEST_STREAMED_BYTES: i64 = 8 << 20;

/// The outputs that are written once and never read, each with the condition that it is large.
pub fn candidates(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    arguments: &Arguments,
) -> FxHashMap<Memory, Expr> {
    let mut found = FxHashMap::default();
    // Only the last Func is certain to have no consumer.
    for (&memory, buffer) in &arguments.buffers {
        let Source::Func(func) = storages[storages[memory].storage].source else { continue };
        if pipeline[func].stages.len() == 1 && func.index() + 1 == pipeline.funcs.len() {
            let bytes = exprs.index(buffer.ty.bytes() as i64);
            let bytes = buffer
                .assumed
                .iter()
                .fold(bytes, |bytes, d| crate::lower::lift::product(exprs, bytes, d.extent));
            let least = exprs.index(SMALLEST_STREAMED_BYTES);
            found.insert(memory, exprs.le(least, bytes));
        }
    }
    found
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
    fn block(&mut self, block: Block, counter: Option<Var>) -> Block {
        let is_candidate =
            |exprs: &Exprs, store: &Store| self.outputs.contains_key(&store.memory(exprs));
        let assigns = block.iter().filter(|stmt| matches!(stmt, Stmt::Assign { stores, .. } if is_candidate(self.exprs, &stores[0])));
        // Loads stall badly behind several streams that share an offset in their pages, as planes do.
        if assigns.count() > 1 {
            return block;
        }
        let mut result = Vec::with_capacity(block.len());
        for mut stmt in block {
            let inner_counter = match &stmt {
                Stmt::For(For { mode: Mode::Edge, .. }) => {
                    result.push(stmt);
                    continue;
                }
                Stmt::For(each) => Some(each.counter)
                    .filter(|_| each.mode == Mode::Serial && self.exprs.range(each.end).max > 8),
                Stmt::Assign { stores, contended: false }
                    if let [store] = stores.as_slice()
                        && let Some(streamed) = self.store(store, counter) =>
                {
                    result.extend(streamed);
                    continue;
                }
                _ => counter,
            };
            for inner in stmt.blocks_mut() {
                *inner = deeper(|| self.block(std::mem::take(inner), inner_counter));
            }
            result.push(stmt);
        }
        result
    }

    fn store(&mut self, store: &Store, counter: Option<Var>) -> Option<Block> {
        let exprs = &mut *self.exprs;
        let (memory, ty, index) =
            (store.memory(exprs), exprs.ty(store.value), exprs[store.target].operands[0]);
        let (is_large, bytes) = (*self.outputs.get(&memory)?, ty.lanes() * ty.bytes());
        let continues = counter
            .is_some_and(|counter| Slopes::new(counter).of(exprs, index).max == ty.lanes.into());
        let alignment = if continues { self.register } else { CACHE_LINE };
        if bytes % alignment != 0
            || ty.is_bool()
            || exprs.as_bool(store.mask) != Some(true)
            || exprs.as_bool(is_large) == Some(false)
        {
            return None;
        }
        // No address is zero, so testing all its bits turns streaming off.
        let [low_bits, all_bits, zero] =
            [alignment as i64 - 1, -1, 0].map(|bits| exprs.int(Type::U64, bits));
        let (tested, handle) = (
            exprs.select(is_large, low_bits, all_bits),
            exprs.make(Op::Address(memory), Type::HANDLE, &[index]),
        );
        let address = exprs.reinterpret(Type::U64, handle);
        let stray = exprs.and(address, tested);
        let var = exprs.local("stored", ty);
        let (streams, value) = (exprs.eq(stray, zero), exprs.var(var));
        let plain = Stmt::Assign { stores: vec![Store { value, ..*store }], contended: false };
        let choice = branch(
            exprs,
            streams,
            Bias::Unknown,
            vec![Stmt::Stream { target: store.target, value }],
            vec![plain],
        );
        Some([vec![Stmt::Let { var, value: store.value }], choice].concat())
    }
}
