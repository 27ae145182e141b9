//! Passes that only make code faster. Each keeps the results, and touches no element that the loop
//! nest did not touch already.

pub mod compact;
pub mod elements;
pub mod fission;
pub mod jam;
pub mod lookahead;
pub mod narrow;
pub mod overlap;
pub mod promote;
pub mod reblock;
pub mod revectorize;
pub mod scan;
pub mod stream;
pub mod sums;

use super::stmt::{For, Mode, Stmt, accessed, visit};
use crate::Target;
use crate::ir::{Expr, Exprs, Range, Type, Var, deeper};

/// A longer table would leave no registers for anything else.
const MOST_WINDOWS: usize = 16;

/// The distinct loads and store targets in some statements.
pub fn accesses(exprs: &Exprs, block: &[Stmt]) -> Vec<Expr> {
    let mut roots = Vec::new();
    visit(block, &mut |stmt| roots.extend(stmt.exprs().into_iter().copied()));
    accesses_under(exprs, roots)
}

fn accesses_under(exprs: &Exprs, roots: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
    let mut found = Vec::new();
    exprs.walk(roots, |e, node| {
        found.extend(accessed(&node.op).map(|_| e));
        exprs.reads_memory(e)
    });
    found
}

/// Whether memory or floats decide how an index changes with the variables that move, so that it
/// follows no pattern.
pub fn is_irregular(exprs: &Exprs, index: Expr, moves: impl Fn(Var) -> bool) -> bool {
    let mut found = false;
    exprs.walk([index], |e, node| {
        let is_relevant = !found && exprs.locals(e).iter().any(|&var| moves(var));
        found |= is_relevant && (accessed(&node.op).is_some() || node.ty.is_float());
        is_relevant
    });
    found
}

/// How many elements of a table to permute at once, if for this many lanes that beats a load for each.
pub fn table_window(target: &Target, ty: Type, offsets: Range, lanes: usize) -> Option<usize> {
    let entries = usize::try_from(offsets.max - offsets.min + 1).ok().filter(|_| !ty.is_bool())?;
    let (most, register) = (target.permuted_lanes(ty.bytes())?, target.vector_bytes() / ty.bytes());
    let window = if entries <= register { most.min(register) } else { most };
    let windows = entries.div_ceil(window);
    (windows <= MOST_WINDOWS && 2 * windows * lanes.div_ceil(register) <= lanes).then_some(window)
}

/// Whether an access needs an address for each lane, when these variables are lanes.
fn is_gather(exprs: &Exprs, target: &Target, access: Expr, moves: impl Fn(Var) -> bool) -> bool {
    let (ty, index) = (exprs.ty(access), exprs[access].operands[0]);
    let is_table = || {
        let varies = |atom, _| exprs.locals(atom).iter().any(|&var| moves(var));
        let offsets = exprs.linear_range(&exprs.linear(index).extract(varies));
        table_window(target, ty, offsets, target.vector_bytes() / ty.bytes()).is_some()
    };
    is_irregular(exprs, index, &moves) && !is_table()
}

/// Roughly how many instructions some statements take, once their unrolled loops are written out.
pub fn operations(exprs: &Exprs, block: &[Stmt]) -> usize {
    let cost = |stmt: &Stmt| {
        let mut own = 0;
        exprs.walk(stmt.exprs().into_iter().copied(), |e, node| {
            let is_work = !node.ty.is_index() && !exprs.is_uniform(e);
            own += usize::from(is_work);
            is_work || exprs.reads_memory(e)
        });
        let copies = match stmt {
            Stmt::For(each) if each.mode == Mode::Unrolled => {
                exprs.as_int(each.end).unwrap_or(1) as usize
            }
            _ => 1,
        };
        own + copies.saturating_mul(deeper(|| {
            stmt.blocks().into_iter().map(|inner| operations(exprs, inner)).sum()
        }))
    };
    block.iter().map(cost).fold(0, usize::saturating_add)
}

/// Whether some statements hold a loop that will remain one.
pub fn has_loops(block: &[Stmt]) -> bool {
    let mut found = false;
    visit(block, &mut |stmt| {
        found |=
            matches!(stmt, Stmt::For(For { mode: Mode::Serial | Mode::Edge | Mode::Parallel, .. }))
    });
    found
}

/// The statement in a block, or under its one guard.
fn only_assignment(block: &[Stmt]) -> Option<&Stmt> {
    match block {
        [Stmt::If { then, otherwise, .. }] if otherwise.is_empty() => only_assignment(then),
        [assignment @ Stmt::Assign { .. }] => Some(assignment),
        _ => None,
    }
}

/// How an index changes when a counter advances by `steps`.
fn advance(exprs: &mut Exprs, index: Expr, counter: Var, steps: i64) -> Expr {
    let count = exprs.var(counter);
    let later = exprs.offset(count, steps);
    exprs.substitute(index, counter, later)
}
