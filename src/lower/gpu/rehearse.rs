//! Has the host do what a kernel cannot: fail, and size its allocations.
//!
//! Checks and sizes depend only on loop counters, so the host can run through them before the
//! launch. It keeps only the loops that they mention, and nearly always there are none.

use super::Refusal;
use crate::ir::program::Service;
use crate::ir::{Expr, Exprs, Memory, Op, Prim, Type, Var, deeper};
use crate::lower::stmt::{Bias, Block, For, Mode, Stmt, Store, branch, visit, when};
use crate::lower::storage::{Backing, Storages};
use std::collections::BTreeMap;

pub struct Rehearsal {
    /// What the host runs first.
    pub block: Block,
    /// The most elements that any allocation of each memory has, once that has run.
    pub sizes: BTreeMap<Memory, Expr>,
}

/// Also gives the kernel without its checks.
pub fn rehearse(
    exprs: &mut Exprs,
    storages: &mut Storages,
    body: Block,
) -> Result<(Rehearsal, Block), Refusal> {
    let mut requests = BTreeMap::<Memory, Vec<Expr>>::new();
    visit(&body, &mut |stmt| {
        if let Stmt::Allocate { memory, elements } = *stmt {
            requests.entry(memory).or_default().push(elements);
        }
    });
    let (zero, one, most) = (exprs.index(0), exprs.index(1), exprs.index(1 << 31));
    let (mut sizes, mut cells, mut before, mut after) =
        (BTreeMap::new(), BTreeMap::new(), Vec::new(), Vec::new());
    for (memory, requests) in requests {
        if requests.iter().all(|&elements| exprs.as_int(elements).is_some()) {
            let largest = requests.into_iter().fold(one, |a, b| exprs.max(a, b));
            sizes.insert(memory, largest);
            continue;
        }
        let cell = storages.add_beside(memory, Type::I64, Backing::Scratch);
        let largest = exprs.make(Op::Load(cell), Type::I64, &[zero]);
        before.extend([
            Stmt::Allocate { memory: cell, elements: one },
            set(exprs, largest, one, None),
        ]);
        let var = exprs.local(format!("{}.size", storages[memory].name), Type::I64);
        after.extend([Stmt::Let { var, value: largest }, Stmt::Free(cell)]);
        let size = exprs.var(var);
        let size = exprs.cast(Type::INDEX, size);
        // The runtime refuses the greatest value, so the clamp hides nothing.
        sizes.insert(memory, exprs.clamp(size, one, most));
        cells.insert(memory, largest);
    }
    let [host, body] = split(exprs, &cells, body);
    let mut is_pure = true;
    visit(&host, &mut |stmt| is_pure &= inputs(stmt).iter().all(|&e| exprs.is_pure(e)));
    if !is_pure {
        return Err(Refusal("a check or an allocation inside its blocks depends on data".into()));
    }
    Ok((Rehearsal { block: [before, host, after].concat(), sizes }, body))
}

/// The host's part of some statements, and the kernel's.
fn split(exprs: &mut Exprs, cells: &BTreeMap<Memory, Expr>, block: Block) -> [Block; 2] {
    // Both are built backwards, so that a binding sees what follows it.
    let inside = |exprs: &mut Exprs, block| deeper(|| split(exprs, cells, block));
    let (mut host, mut kernel) = (Vec::new(), Vec::new());
    for stmt in block.into_iter().rev() {
        let [checks, work] = match stmt {
            Stmt::Fail(_) | Stmt::Service { service: Service::Report(_), .. } => {
                [vec![stmt], vec![]]
            }
            Stmt::Allocate { memory, elements } => {
                let grow = |&cell| set(exprs, cell, elements, Some(Prim::Max));
                [Vec::from_iter(cells.get(&memory).map(grow)), vec![stmt]]
            }
            Stmt::Let { var, .. } if mentions(exprs, &host, var) => {
                [vec![stmt.clone()], vec![stmt]]
            }
            Stmt::Produce { func, body } => {
                let [checks, body] = inside(exprs, body);
                [checks, vec![Stmt::Produce { func, body }]]
            }
            Stmt::If { condition, bias, then, otherwise } => {
                let ([a, b], [c, d]) = (inside(exprs, then), inside(exprs, otherwise));
                [branch(exprs, condition, bias, a, c), branch(exprs, condition, bias, b, d)]
            }
            Stmt::For(mut each) => {
                let checks;
                [checks, each.body] = inside(exprs, each.body);
                let checks = if mentions(exprs, &checks, each.counter) {
                    let For { counter, start, end, .. } = each;
                    vec![Stmt::For(For::new(counter, start, end, Mode::Serial, checks))]
                } else {
                    let runs = exprs.lt(each.start, each.end);
                    when(exprs, runs, Bias::Unknown, checks)
                };
                [checks, vec![Stmt::For(each)]]
            }
            other => [vec![], vec![other]],
        };
        host.extend(checks.into_iter().rev());
        kernel.extend(work.into_iter().rev());
    }
    [host, kernel].map(|block| block.into_iter().rev().collect())
}

fn set(exprs: &mut Exprs, target: Expr, index: Expr, combine: Option<Prim>) -> Stmt {
    let (value, mask) = (exprs.cast(Type::I64, index), exprs.bool(true));
    Stmt::Assign { stores: vec![Store { target, value, mask, combine }], contended: false }
}

/// The expressions of a statement of the host's, but for the cell that it sets.
fn inputs(stmt: &Stmt) -> Vec<Expr> {
    match stmt {
        Stmt::Assign { stores, .. } => stores.iter().map(|store| store.value).collect(),
        _ => stmt.exprs().into_iter().copied().collect(),
    }
}

fn mentions(exprs: &Exprs, block: &[Stmt], var: Var) -> bool {
    let mut found = false;
    visit(block, &mut |stmt| found |= stmt.exprs().iter().any(|&&e| exprs.mentions(e, var)));
    found
}
