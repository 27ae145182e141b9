//! Takes out of a histogram's loop the work that need not wait for earlier iterations.
//!
//! ```text
//! for r in 0..n: count[i32(gain * in[r])] += 1
//! ```
//! finds 256 bins at a time in a loop that can be vectorized, and then counts them in turn.

use super::accesses_under;
use crate::ir::{Expr, ExprMap, Exprs, Memory, Op, Prim, Substitution, Type, Var};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Block, For, Mode, Stmt, Store, accessed, map_exprs, map_stmts};
use crate::lower::storage::{Backing, Storages};

const CHUNK: i64 = 256;
/// Less arithmetic than this costs no more than storing and loading its result.
const FEWEST_OPERATIONS: usize = 3;
const FEWEST_LANES: i128 = 4;
const MOST_VALUES: usize = 8;

pub fn fission(exprs: &mut Exprs, storages: &mut Storages, block: Block) -> Block {
    map_stmts(block, &mut |stmt| match stmt {
        Stmt::For(each) if let Some((histogram, values)) = early_values(exprs, &each) => {
            divide(exprs, storages, each, histogram, &values)
        }
        other => vec![other],
    })
}

/// The memory that a loop scatters to, and the values that it could find ahead.
fn early_values(exprs: &mut Exprs, each: &For) -> Option<(Memory, Vec<Expr>)> {
    let iterations = exprs.sub(each.end, each.start);
    let is_unrolled = each.mode == Mode::Unrolled && exprs.range(iterations).max <= CHUNK.into();
    if each.independent
        || !(each.mode == Mode::Serial || is_unrolled)
        || exprs.upper_bound(iterations) < FEWEST_LANES
    {
        return None;
    }
    let (mut inner, mut body) = (Vec::new(), &each.body[..]);
    let stores = loop {
        match body {
            [Stmt::Assign { stores, .. }] => break stores,
            [Stmt::For(small @ For { mode: Mode::Vector { .. } | Mode::Unrolled, .. })]
                if exprs.as_int(small.end).is_some_and(|extent| extent > 0) =>
            {
                inner.push(small.counter);
                body = &small.body;
            }
            _ => return None,
        }
    };
    let roots = || stores.iter().flat_map(|store| [store.target, store.value, store.mask]);
    if exprs.is_pure(exprs[stores[0].target].operands[0]) || roots().any(|e| exprs.has_effects(e)) {
        return None;
    }
    let stored: Vec<Memory> = stores.iter().map(|store| store.memory(exprs)).collect();
    let (mut values, mut operations) = (Vec::new(), 0);
    exprs.walk(roots(), |e, node| {
        let is_data = exprs.mentions(e, each.counter) && exprs.reads_memory(e);
        let is_storable = match node.op {
            _ if !node.ty.is_index() => true,
            Op::Sum { .. } | Op::Prim(Prim::Cast) => false,
            _ => Type::I32.range().contains(exprs.range(e)),
        };
        let is_early = is_data
            && is_storable
            && !node.ty.is_bool()
            && !inner.iter().any(|&var| exprs.mentions(e, var))
            && is_regular(exprs, e, each.counter, &stored);
        values.extend((is_early && accessed(&node.op).is_none()).then_some(e));
        is_data && !is_early && node.op != Op::IfElse
    });
    exprs.walk(values.iter().copied(), |e, node| {
        let is_work = accessed(&node.op).is_none() && exprs.mentions(e, each.counter);
        let is_free = node.op == Op::Prim(Prim::Cast) && exprs.ty(node.operands[0]).is_integer();
        operations += usize::from(is_work && !(is_free && node.ty.is_integer()));
        is_work
    });
    (operations >= FEWEST_OPERATIONS && values.len() <= MOST_VALUES).then_some((stored[0], values))
}

/// Whether a value loads only neighbouring elements as the counter advances, and none that is stored.
fn is_regular(exprs: &Exprs, value: Expr, counter: Var, stored: &[Memory]) -> bool {
    let mut slopes = Slopes::new(counter);
    accesses_under(exprs, [value]).into_iter().all(|load| {
        accessed(&exprs[load].op).is_some_and(|memory| !stored.contains(&memory))
            && slopes.of(exprs, exprs[load].operands[0]).magnitude() <= 4
    })
}

fn divide(
    exprs: &mut Exprs,
    storages: &mut Storages,
    each: For,
    histogram: Memory,
    values: &[Expr],
) -> Block {
    let (zero, name) = (exprs.index(0), exprs.name(each.counter).to_owned());
    let iterations = exprs.sub(each.end, each.start);
    let is_short = exprs.upper_bound(iterations) <= CHUNK.into();
    let size = exprs.upper_bound(iterations).min(CHUNK.into()) as i64;
    let (rounded, elements) = (exprs.offset(iterations, size - 1), exprs.index(size));
    let chunks = exprs.div(rounded, elements);
    let chunk = exprs.counter("chunk", 0, chunks);
    let done = if is_short { zero } else { exprs.var(chunk) };
    let done = exprs.affine(done, size, 0);
    let left = exprs.sub(iterations, done);
    let (first, count) = (exprs.add(each.start, done), exprs.min(left, elements));

    let narrow = |&e: &Expr| if exprs.ty(e).is_index() { exprs.cast(Type::I32, e) } else { e };
    let kept: Vec<Expr> = values.iter().map(narrow).collect();
    let arrays: Vec<Memory> = (kept.iter())
        .map(|&value| storages.add_beside(histogram, exprs.ty(value), Backing::Scratch))
        .collect();
    let pass = |exprs: &mut Exprs| {
        let counter = exprs.counter(&name, 0, count);
        let position = exprs.var(counter);
        let place = |(&array, &value)| exprs.make(Op::Load(array), exprs.ty(value), &[position]);
        let places: Vec<Expr> = arrays.iter().zip(&kept).map(place).collect();
        (counter, places, Substitution::new([(each.counter, exprs.add(first, position))]))
    };

    let ((counter, places, mut moved), mask) = (pass(exprs), exprs.bool(true));
    let store =
        |(target, &value)| Store { target, value: moved.apply(exprs, value), mask, combine: None };
    let stores = places.into_iter().zip(&kept).map(store).collect();
    let mode =
        if each.mode == Mode::Unrolled { Mode::Vector { reduces: false } } else { Mode::Serial };
    let body = vec![Stmt::Assign { stores, contended: false }];
    let ahead = For { counter, start: zero, end: count, mode, independent: true, body, ..each };

    let (counter, places, mut moved) = pass(exprs);
    let mut found: ExprMap<Expr> =
        values.iter().zip(places).map(|(&e, place)| (e, exprs.cast(exprs.ty(e), place))).collect();
    let body = map_exprs(exprs, each.body, &mut |exprs, e| {
        let e = exprs.rewrite(e, &mut found, &mut |_, e| e);
        moved.apply(exprs, e)
    });
    let in_turn = For { counter, start: zero, end: count, body, ..each };

    let mut block: Block =
        arrays.iter().map(|&memory| Stmt::Allocate { memory, elements }).collect();
    block.extend([Stmt::For(ahead), Stmt::For(in_turn)]);
    block.extend(arrays.into_iter().map(Stmt::Free));
    if is_short {
        block
    } else {
        vec![Stmt::For(For::new(chunk, zero, chunks, Mode::Serial, block))]
    }
}
