//! Recognizes a running sum of integers, whose steps can be lanes although each needs the last.

use crate::ir::{Expr, Exprs, Prim, Var};
use crate::lower::assignment::without;
use crate::lower::slope::Slopes;
use crate::lower::stmt::{For, Mode, Stmt, Store, accessed};

/// What a store adds to the element before its own, if it moves up by one as the counter does.
/// Of its memory, that reads only what is being replaced.
pub fn increment(exprs: &mut Exprs, store: &Store, counter: Var) -> Option<Expr> {
    let (ty, index) = (exprs.ty(store.value), exprs[store.target].operands[0]);
    let is_plain = store.combine.is_none() && exprs.as_bool(store.mask) == Some(true);
    let is_dense = Slopes::new(counter).of(exprs, index).as_point() == Some(1);
    if !(is_plain && is_dense && ty.is_integer() && (8..=32).contains(&ty.bits)) {
        return None;
    }
    let previous = before(exprs, store.target);
    let increment = without(exprs, store.value, previous, Prim::Add)??;
    let mut is_independent = !exprs.has_effects(increment);
    exprs.walk([increment], |e, node| {
        is_independent &= e == store.target || accessed(&node.op) != Some(store.memory(exprs));
        exprs.reads_memory(e)
    });
    is_independent.then_some(increment)
}

/// The element before this one.
pub fn before(exprs: &mut Exprs, element: Expr) -> Expr {
    let index = exprs.offset(exprs[element].operands[0], -1);
    exprs.with_operands(element, &[index])
}

/// The bytes of an element, if a loop does nothing but running sums: one, or those of unrolled rows.
pub fn element_bytes(exprs: &mut Exprs, each: &For) -> Option<usize> {
    let mut body = &each.body[..];
    while let [Stmt::For(rows @ For { mode: Mode::Unrolled, independent: true, .. })] = body {
        body = &rows.body;
    }
    let (Mode::Serial, [Stmt::Assign { stores, contended: false }]) = (each.mode, body) else {
        return None;
    };
    let [store] = &stores[..] else { return None };
    increment(exprs, store, each.counter).map(|_| exprs.ty(store.value).bytes())
}
