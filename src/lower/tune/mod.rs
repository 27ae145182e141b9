//! Passes that only make code faster. Each keeps the results, and touches no element that the loop
//! nest did not touch already.

pub mod lookahead;
pub mod narrow;
pub mod promote;
pub mod reblock;
pub mod revectorize;
pub mod stream;
pub mod sums;

use super::stmt::{Stmt, accessed, visit};
use crate::ir::{Expr, Exprs, Var};

pub fn off(name: &str) -> bool {
    std::env::var("OFF").is_ok_and(|v| v.contains(name))
} // TEMP

/// The distinct loads and store targets in some statements.
fn accesses(exprs: &Exprs, block: &[Stmt]) -> Vec<Expr> {
    let (mut roots, mut found) = (Vec::new(), Vec::new());
    visit(block, &mut |stmt| roots.extend(stmt.exprs().into_iter().copied()));
    exprs.walk(roots, |e, node| {
        found.extend(accessed(&node.op).map(|_| e));
        exprs.reads_memory(e)
    });
    found
}

fn has_loops(block: &[Stmt]) -> bool {
    let mut found = false;
    visit(block, &mut |stmt| found |= matches!(stmt, Stmt::For(_)));
    found
}

/// How an index changes when a counter advances by `steps`.
fn advance(exprs: &mut Exprs, index: Expr, counter: Var, steps: i64) -> Expr {
    let count = exprs.var(counter);
    let later = exprs.offset(count, steps);
    exprs.substitute(index, counter, later)
}
