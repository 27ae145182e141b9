//! Gives a vectorized reduction a dense copy of accumulators that lie apart, as `rfactor` leaves them.
//!
//! The copy is then one vector, which `promote` keeps in a register.

use super::accesses;
use crate::ir::{Expr, ExprMap, Exprs, Op};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{
    Bias, Block, For, Mode, Stmt, accessed, copy, map_exprs, map_stmts, when,
};
use crate::lower::storage::Storages;

pub fn compact(exprs: &mut Exprs, storages: &mut Storages, block: Block) -> Block {
    map_stmts(block, &mut |stmt| match stmt {
        Stmt::For(steps) if let Some((vector, places)) = scattered(exprs, &steps) => {
            in_copies(exprs, storages, steps, &vector, &places)
        }
        other => vec![other],
    })
}

/// The vectorized loop that is the body of a reduction, and the places apart that it updates.
fn scattered(exprs: &Exprs, steps: &For) -> Option<(For, Vec<Expr>)> {
    let [Stmt::For(vector @ For { mode: Mode::Vector { .. }, independent: true, .. })] =
        &steps.body[..]
    else {
        return None;
    };
    let (Mode::Serial, [Stmt::Assign { stores, contended: false }]) =
        (steps.mode, &vector.body[..])
    else {
        return None;
    };
    let all = accesses(exprs, &vector.body);
    let is_scattered = |&place: &Expr| {
        let (index, memory) = (exprs[place].operands[0], accessed(&exprs[place].op));
        exprs.is_pure(index)
            && !exprs.mentions(index, steps.counter)
            && Slopes::new(vector.counter).of(exprs, index).magnitude() > 1
            && all.iter().all(|&other| other == place || accessed(&exprs[other].op) != memory)
    };
    let is_plain = stores
        .iter()
        .all(|store| exprs.as_bool(store.mask) == Some(true) && !exprs.has_effects(store.value));
    let mut places: Vec<Expr> = stores.iter().map(|store| store.target).collect();
    places.dedup();
    (is_plain && exprs.as_int(vector.end).is_some() && places.iter().all(is_scattered))
        .then(|| (vector.clone(), places))
}

fn in_copies(
    exprs: &mut Exprs,
    storages: &mut Storages,
    steps: For,
    vector: &For,
    places: &[Expr],
) -> Block {
    let (mut before, mut after, mut copies) = (Vec::new(), Vec::new(), ExprMap::default());
    let in_lanes = |stmt| Stmt::For(For { body: vec![stmt], ..*vector });
    for &place in places {
        let memory = storages.add_temporary(accessed(&exprs[place].op).expect("it is a place"));
        let lane = exprs.var(vector.counter);
        let dense = exprs.make(Op::Load(memory), exprs.ty(place), &[lane]);
        let allocate = Stmt::Allocate { memory, elements: vector.end };
        before.extend([allocate, in_lanes(copy(exprs, dense, place))]);
        after.extend([in_lanes(copy(exprs, place, dense)), Stmt::Free(memory)]);
        copies.insert(place, dense);
    }
    let runs = exprs.lt(steps.start, steps.end);
    let mut replace = |exprs: &mut Exprs, e| exprs.rewrite(e, &mut copies, &mut |_, e| e);
    let steps = map_exprs(exprs, vec![Stmt::For(steps)], &mut replace);
    when(exprs, runs, Bias::Interior, [before, steps, after].concat())
}
