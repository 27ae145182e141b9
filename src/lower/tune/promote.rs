//! Keeps in registers what one iteration of a loop stores and the next loads.
//!
//! Accumulators are copied to a small array before the loop and back after it, and the last values of
//! a recurrence are carried in one. Back ends keep such arrays in registers.

use super::{accesses, advance, has_loops};
use crate::ir::{Expr, ExprMap, Exprs, Memory, Op, Var, deeper};
use crate::lower::stmt::{
    Bias, Block, For, Mode, Stmt, Store, accessed, copy, map_exprs, visit, when,
};
use crate::lower::storage::Storages;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

const MOST_PROMOTED_BYTES: usize = 2048;
const LONGEST_RECURRENCE: usize = 4;

pub fn promote(exprs: &mut Exprs, storages: &mut Storages, block: Block) -> Block {
    Promoter { exprs, storages, temporaries: FxHashSet::default() }.block(block)
}

struct Promoter<'a> {
    exprs: &'a mut Exprs,
    storages: &'a mut Storages,
    temporaries: FxHashSet<Memory>,
}

impl Promoter<'_> {
    fn block(&mut self, block: Block) -> Block {
        let mut result = Vec::with_capacity(block.len());
        for mut stmt in block {
            let (mut before, mut after, mut runs) = (Vec::new(), Vec::new(), Vec::new());
            if let Stmt::For(each @ For { mode: Mode::Serial, .. }) = &mut stmt {
                let nest = perfect_nest(self.exprs, each);
                let counters = nest.iter().map(|level| level.counter).collect();
                runs = nest.iter().map(|level| self.exprs.lt(level.start, level.end)).collect();
                for places in self.accumulators(&nest[nest.len() - 1].body, counters) {
                    self.keep_in_copies(each, &places, &mut before, &mut after);
                }
                self.carry_recurrences(each, &mut before);
                self.merge_updates(each);
                after.extend(frees(&before));
            }
            for inner in stmt.blocks_mut() {
                *inner = deeper(|| self.block(std::mem::take(inner)));
            }
            if before.is_empty() {
                result.push(stmt);
            } else {
                let (runs, all) = (self.exprs.all(runs), [before, vec![stmt], after].concat());
                result.extend(when(self.exprs, runs, Bias::Interior, all));
            }
        }
        result
    }

    /// Where one iteration updates a place several times, it stores only the last value.
    fn merge_updates(&mut self, each: &mut For) {
        let mut targets = targets(&each.body);
        targets.sort();
        let mut repeated: Vec<Expr> =
            targets.chunk_by(Expr::eq).filter(|same| same.len() > 1).map(|same| same[0]).collect();
        if repeated.is_empty() || has_loops(&each.body) {
            return;
        }
        let separate = self.accumulators(&each.body, Vec::new()).concat();
        repeated.retain(|place| separate.contains(place));
        let (mut before, mut after) = (Vec::new(), Vec::new());
        self.keep_in_copies(each, &repeated, &mut before, &mut after);
        after.extend(frees(&before));
        each.body = [before, std::mem::take(&mut each.body), after].concat();
    }

    /// For each memory that `body` stores to only in places that do not overlap, and that do not move
    /// with the `bound` variables, those places.
    fn accumulators(&mut self, body: &[Stmt], mut bound: Vec<Var>) -> Vec<Vec<Expr>> {
        let exprs = &mut *self.exprs;
        let (mut stored, mut excluded) =
            (BTreeMap::<Memory, Vec<Expr>>::new(), self.temporaries.clone());

        let mut is_plain = true;
        visit(body, &mut |stmt| match stmt {
            Stmt::Assign { stores, contended: false } => {
                stores.iter().for_each(|store| _ = stored.entry(store.memory(exprs)).or_default())
            }
            // A place that is used only in a loop that may be empty, or under a condition, may not exist.
            Stmt::For(inner) if inner.mode != Mode::Parallel => {
                bound.push(inner.counter);
                let runs = exprs.lt(inner.start, inner.end);
                if !exprs.proves(runs) {
                    excluded.extend(memories(exprs, stmt));
                }
            }
            Stmt::If { .. } => excluded.extend(memories(exprs, stmt)),
            Stmt::Allocate { memory, .. } => _ = excluded.insert(*memory),
            Stmt::Produce { .. } | Stmt::Free(_) | Stmt::Prefetch(_) => {}
            _ => is_plain = false,
        });
        stored.retain(|memory, _| is_plain && !excluded.contains(memory));
        visit(body, &mut |stmt| {
            if let Stmt::Assign { stores, .. } = stmt {
                let moves =
                    |e| !exprs.is_pure(e) || bound.iter().any(|&var| exprs.mentions(e, var));
                let is_unfit = |store: &&Store| {
                    exprs.as_bool(store.mask) != Some(true)
                        || moves(exprs[store.target].operands[0])
                };
                stores
                    .iter()
                    .filter(is_unfit)
                    .for_each(|store| _ = stored.remove(&store.memory(exprs)));
            }
        });
        if stored.is_empty() {
            return Vec::new();
        }
        for access in accesses(exprs, body) {
            accessed(&exprs[access].op)
                .and_then(|memory| stored.get_mut(&memory))
                .into_iter()
                .for_each(|places| places.push(access));
        }
        stored.into_values().filter(|places| are_separate(exprs, places)).collect()
    }

    /// Makes the loop's body use a copy of each place, which is loaded before and stored after.
    fn keep_in_copies(
        &mut self,
        each: &mut For,
        places: &[Expr],
        before: &mut Block,
        after: &mut Block,
    ) {
        let copies: Vec<Expr> =
            places.iter().map(|&place| self.temporary(place, place, before)).collect();
        let (pairs, targets) = (places.iter().copied().zip(copies), targets(&each.body));
        self.replace(each, pairs.clone().collect());
        // A place that is only loaded may hold elements that another thread stores.
        let stored = pairs.filter(|(place, _)| targets.contains(place));
        after.extend(stored.map(|(place, kept)| copy(self.exprs, place, kept)));
    }

    fn replace(&mut self, each: &mut For, mut done: ExprMap<Expr>) {
        let mut replace = |exprs: &mut Exprs, e| exprs.rewrite(e, &mut done, &mut |_, e| e);
        each.body = map_exprs(self.exprs, std::mem::take(&mut each.body), &mut replace);
    }

    /// A new place like this one, which starts with a value.
    fn temporary(&mut self, like: Expr, value: Expr, before: &mut Block) -> Expr {
        let (ty, zero) = (self.exprs.ty(like), self.exprs.index(0));
        let memory =
            self.storages.add_temporary(accessed(&self.exprs[like].op).expect("it is a place"));
        self.temporaries.insert(memory);
        let place = self.exprs.make(Op::Load(memory), ty, &[zero]);
        before.push(Stmt::Allocate { memory, elements: self.exprs.index(ty.lanes.into()) });
        before.push(copy(self.exprs, place, value));
        place
    }

    /// In a loop of one assignment, a load of what an earlier iteration stored takes it from a register.
    fn carry_recurrences(&mut self, each: &mut For, before: &mut Block) {
        let [Stmt::Assign { stores, contended: false }] = each.body.as_slice() else { return };
        let (stores, loads) = (stores.clone(), accesses(self.exprs, &each.body));
        let (mut replacements, mut carries) = (ExprMap::default(), Vec::new());
        for store in &stores {
            let exprs = &mut *self.exprs;
            let (memory, index) = (store.memory(exprs), exprs[store.target].operands[0]);
            let is_alone = stores.iter().filter(|other| other.memory(exprs) == memory).count() == 1;
            let next = advance(exprs, index, each.counter, 1);
            let step = exprs.sub(next, index);
            // Nothing may overwrite a carried element, so each iteration must store somewhere new.
            let is_distinct = exprs.is_pure(index)
                && exprs
                    .as_int(step)
                    .is_some_and(|step| step.abs() >= exprs.ty(store.target).lanes.into());
            if !(is_alone
                && is_distinct
                && store.combine.is_none()
                && exprs.as_bool(store.mask) == Some(true))
            {
                continue;
            }
            let mut newer = store.value;
            for age in 1..=LONGEST_RECURRENCE as i64 {
                let older = advance(self.exprs, store.target, each.counter, -age);
                if !loads.contains(&older) {
                    break;
                }
                let first = self.exprs.substitute(older, each.counter, each.start);
                let carried = self.temporary(older, first, before);
                replacements.insert(older, carried);
                carries.push(Store { target: carried, value: newer, ..*store });
                newer = carried;
            }
        }
        if let Some(Stmt::Assign { stores, .. }) =
            each.body.first_mut().filter(|_| !carries.is_empty())
        {
            stores.extend(carries);
            self.replace(each, replacements);
        }
    }
}

/// A loop, and those that alone make up its body and whose bounds are known before it.
fn perfect_nest<'a>(exprs: &Exprs, outermost: &'a For) -> Vec<&'a For> {
    let mut nest = vec![outermost];
    while let [Stmt::For(inner)] = nest[nest.len() - 1].body.as_slice()
        && inner.mode != Mode::Parallel
        && [inner.start, inner.end].iter().all(|&end| {
            exprs.is_pure(end) && nest.iter().all(|outer| !exprs.mentions(end, outer.counter))
        })
    {
        nest.push(inner);
    }
    nest
}

fn targets(block: &[Stmt]) -> Vec<Expr> {
    let mut targets = Vec::new();
    visit(block, &mut |stmt| {
        if let Stmt::Assign { stores, .. } = stmt {
            targets.extend(stores.iter().map(|store| store.target));
        }
    });
    targets
}

fn memories(exprs: &Exprs, stmt: &Stmt) -> impl Iterator<Item = Memory> {
    accesses(exprs, std::slice::from_ref(stmt)).into_iter().flat_map(|e| accessed(&exprs[e].op))
}

/// Whether these are plain accesses, a constant apart, no two of which share an element.
fn are_separate(exprs: &Exprs, places: &[Expr]) -> bool {
    let span = |&place: &Expr| {
        let (Op::Load(_), &[index]) = (&exprs[place].op, &*exprs[place].operands) else {
            return None;
        };
        let distance = exprs.difference(index, exprs[places[0]].operands[0]);
        distance
            .terms
            .is_empty()
            .then(|| (distance.constant, distance.constant + i64::from(exprs.ty(place).lanes)))
    };
    let Some(mut spans) = places.iter().map(span).collect::<Option<Vec<_>>>() else { return false };
    spans.sort();
    let bytes: usize =
        places.iter().map(|&place| exprs.ty(place).lanes() * exprs.ty(place).bytes()).sum();
    bytes <= MOST_PROMOTED_BYTES && spans.windows(2).all(|pair| pair[0].1 <= pair[1].0)
}

fn frees(block: &[Stmt]) -> impl Iterator<Item = Stmt> {
    block.iter().filter_map(|stmt| match *stmt {
        Stmt::Allocate { memory, .. } => Some(Stmt::Free(memory)),
        _ => None,
    })
}
