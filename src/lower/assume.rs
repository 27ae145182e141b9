//! Simplifies expressions with what a condition says.

use super::stmt::{Block, Stmt, branch, map_exprs, map_stmts};
use crate::ir::{Expr, ExprMap, Exprs, Op, Prim};

/// Rewrites expressions that are evaluated only where some conditions hold.
#[derive(Clone, Default)]
pub struct Assumptions {
    known: ExprMap<Expr>,
    done: ExprMap<Expr>,
}

impl Assumptions {
    /// Assumes a condition that does not depend on memory.
    pub fn add(&mut self, exprs: &mut Exprs, condition: Expr) {
        for conjunct in exprs.conjuncts(condition) {
            let (truth, falsehood, opposite) =
                (exprs.bool(true), exprs.bool(false), exprs.not(conjunct));
            self.equate(conjunct, truth);
            self.equate(opposite, falsehood);
            if let Some([a, b]) = exprs.as_prim(conjunct, Prim::Eq)
                && let Some(value) = exprs.as_int(b)
            {
                self.add_equality(exprs, a, value);
            }
        }
    }

    fn add_equality(&mut self, exprs: &mut Exprs, e: Expr, value: i128) {
        let constant = exprs.int(exprs.ty(e), value);
        self.equate(e, constant);
        if let Some([inner]) = exprs.as_prim(e, Prim::Cast)
            && exprs.ty(inner).is_integer()
            && exprs.ty(e).range().contains(exprs.range(inner))
            && exprs.range(inner).includes(value)
        {
            self.add_equality(exprs, inner, value);
        }
    }

    /// Assumes that `e` has this value.
    pub fn equate(&mut self, e: Expr, value: Expr) {
        self.known.insert(e, value);
        self.done.clear();
    }

    pub fn apply(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        if let Some(&known) = self.known.get(&e).or(self.done.get(&e)) {
            return known;
        }
        // Folded floats can round differently, and a coordinate must stay what its bounds were found for.
        let rounds = |[from]: [Expr; 1]| {
            exprs.ty(from).is_float() && exprs.ty(e).is_integer() && exprs.is_pure(e)
        };
        if self.known.is_empty() || exprs.as_prim(e, Prim::Cast).is_some_and(rounds) {
            return e;
        }
        let rebuilt = exprs.map_operands(e, |exprs, operand| self.apply(exprs, operand));
        let result = self.known.get(&rebuilt).copied().unwrap_or(rebuilt);
        self.done.insert(e, result);
        result
    }
}

/// Simplifies each branch on the arguments with its condition, which is how a specialization on a
/// stride or an extent reaches addresses and loop bounds. Also drops the wrappers that only bounds
/// inference needed.
pub fn specialize(exprs: &mut Exprs, block: Block) -> Block {
    let mut done = ExprMap::default();
    let mut unwrap = |exprs: &mut Exprs, e: Expr| match exprs[e].op {
        Op::Within | Op::Promise | Op::Memoize => exprs[e].operands[0],
        _ => e,
    };
    let block = map_exprs(exprs, block, &mut |exprs, e| exprs.rewrite(e, &mut done, &mut unwrap));
    map_stmts(block, &mut |stmt| match stmt {
        Stmt::If { condition, bias, then, otherwise }
            if exprs.is_uniform(condition) && !then.is_empty() =>
        {
            let opposite = exprs.not(condition);
            let (then, otherwise) =
                (assuming(exprs, condition, then), assuming(exprs, opposite, otherwise));
            branch(exprs, condition, bias, then, otherwise)
        }
        other => vec![other],
    })
}

fn assuming(exprs: &mut Exprs, condition: Expr, block: Block) -> Block {
    let mut assumptions = Assumptions::default();
    assumptions.add(exprs, condition);
    map_exprs(exprs, block, &mut |exprs, e| assumptions.apply(exprs, e))
}
