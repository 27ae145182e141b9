//! Stores past the cache to Funcs that are too large to stay in it, which saves reading their old
//! contents. Only whole, aligned cache lines gain from that, so each store checks its address.

use super::lookahead::is_whole_image;
use crate::Target;
use crate::ir::{Expr, Exprs, Memory, Op, Pipeline, Source, Type, Var, deeper};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Bias, Block, For, Mode, Span, Stmt, Store, branch};
use crate::lower::storage::{CACHE_LINE, Storages};
use rustc_hash::FxHashMap;

/// The bytes from which the last Func is streamed, and from which one is that others will read.
const LARGE_OUTPUT: i64 = 8 << 20;
const LARGE_INTERMEDIATE: i64 = 20 << 20;
/// The values of this many registers can wait to be stored together.
const MOST_WAITING: usize = 16;

/// `spans` says between which positions the elements of each buffer lie.
pub fn stream(
    exprs: &mut Exprs,
    (pipeline, target): (&Pipeline, &Target),
    storages: &Storages,
    spans: &FxHashMap<Memory, Span>,
    block: Block,
) -> Block {
    if !target.is_x86_cpu() {
        return block;
    }
    let sizes = spans.iter().map(|(&memory, span)| (memory, span.extent(exprs))).collect();
    Streamer { exprs, pipeline, storages, register: target.vector_bytes(), sizes }.block(block, None)
}

struct Streamer<'a> {
    exprs: &'a mut Exprs,
    pipeline: &'a Pipeline,
    storages: &'a Storages,
    register: usize,
    /// In elements.
    sizes: FxHashMap<Memory, Expr>,
}

impl Streamer<'_> {
    fn block(&mut self, mut block: Block, counter: Option<Var>) -> Block {
        for stmt in &mut block {
            let counter = match *stmt {
                Stmt::For(For { mode: Mode::Edge, .. }) => continue,
                Stmt::For(For { mode, counter, end, .. }) => {
                    Some(counter).filter(|_| mode == Mode::Serial && self.exprs.range(end).max > 8)
                }
                Stmt::Allocate { memory, elements } => {
                    self.sizes.insert(memory, elements);
                    continue;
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

    /// The stores of an assignment to Funcs that have no updates, and so are not read meanwhile.
    fn stores_of<'s>(&self, stmt: &'s Stmt) -> Option<&'s [Store]> {
        let Stmt::Assign { stores, contended: false } = stmt else { return None };
        let is_fit = |store: &Store| self.least_bytes(store.memory(self.exprs)).is_some();
        stores.iter().all(is_fit).then_some(stores)
    }

    fn least_bytes(&self, memory: Memory) -> Option<i64> {
        let Source::Func(func) = self.storages[self.storages[memory].storage].source else {
            return None;
        };
        let is_last = func.index() + 1 == self.pipeline.funcs.len();
        let is_written_once = self.pipeline[func].stages.len() == 1;
        (is_written_once && is_whole_image(self.pipeline, self.storages, memory))
            .then_some(if is_last { super::knob("OUT", LARGE_OUTPUT) } else { super::knob("MID", LARGE_INTERMEDIATE) })
    }

    /// All the values are found first, since a load stalls behind a streamed store at the same
    /// offset in its page, as one from the next plane of an image often is.
    fn together(&mut self, stores: Vec<Store>, counter: Option<Var>) -> Option<Block> {
        let (zero, mut bytes) = (self.exprs.int(Type::U64, 0), 0);
        let (mut block, mut strays, mut streamed, mut plain) = (vec![], zero, vec![], vec![]);
        for &Store { target, value, mask, .. } in &stores {
            let ty = self.exprs.ty(value);
            bytes += ty.lanes() * ty.bytes();
            if ty.is_bool() || self.exprs.as_bool(mask) != Some(true) || self.exprs.has_effects(value)
            {
                return None;
            }
            // Only a few lines can be partly written at a time.
            let stray = self.stray_bits(target, counter.filter(|_| stores.len() <= super::knob("PART", 1) as usize))?;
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
        let (ty, least) = (self.exprs.ty(target), self.least_bytes(memory)?);
        let exprs = &mut *self.exprs;
        let least = exprs.index(least / ty.bytes() as i64);
        let is_large = exprs.le(least, *self.sizes.get(&memory)?);
        let continues = counter
            .is_some_and(|counter| Slopes::new(counter).of(exprs, index).max == ty.lanes.into());
        let bytes = ty.lanes() * ty.bytes();
        let alignment = if continues { self.register.min(bytes.next_power_of_two().max(32)) } else { CACHE_LINE };
        if bytes % alignment != 0 || exprs.as_bool(is_large) == Some(false) {
            return None;
        }
        // No address is zero, so testing all its bits turns streaming off.
        let [low_bits, all_bits] = [alignment as i64 - 1, -1].map(|bits| exprs.int(Type::U64, bits));
        let tested = exprs.select(is_large, low_bits, all_bits);
        let handle = exprs.make(Op::Address(memory), Type::HANDLE, &[index]);
        let address = exprs.reinterpret(Type::U64, handle);
        Some(exprs.and(address, tested))
    }
}
