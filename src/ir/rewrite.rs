//! Walking and rewriting expressions. Shared parts are visited once.

use super::{Expr, Exprs, Node, Operands, Var, budget, deeper};
use rustc_hash::{FxHashMap, FxHashSet};

pub type ExprMap<T> = FxHashMap<Expr, T>;
pub type ExprSet = FxHashSet<Expr>;

impl Exprs {
    /// The same operation on other operands.
    pub fn with_operands(&mut self, e: Expr, operands: &[Expr]) -> Expr {
        if *self[e].operands == *operands {
            return e;
        }
        self.make(self[e].op.clone(), self.ty(e), operands)
    }

    /// Rebuilds `e` with each operand replaced by what `f` gives for it.
    pub fn map_operands(&mut self, e: Expr, mut f: impl FnMut(&mut Exprs, Expr) -> Expr) -> Expr {
        let mut operands: Operands = self[e].operands.clone();
        budget::spend(1 + operands.len());
        deeper(|| operands.iter_mut().for_each(|operand| *operand = f(self, *operand)));
        self.with_operands(e, &operands)
    }

    /// Rewrites from the leaves up: `rule` sees each node once its operands are rewritten.
    /// An entry already in `done` replaces its whole expression.
    pub fn rewrite(
        &mut self,
        e: Expr,
        done: &mut ExprMap<Expr>,
        rule: &mut impl FnMut(&mut Exprs, Expr) -> Expr,
    ) -> Expr {
        if let Some(&result) = done.get(&e) {
            return result;
        }
        let rebuilt = self.map_operands(e, |exprs, operand| exprs.rewrite(operand, done, rule));
        let result = rule(self, rebuilt);
        done.insert(e, result);
        result
    }

    /// Visits the nodes under `roots`, parents first, entering those for which `visit` says so.
    pub fn walk(
        &self,
        roots: impl IntoIterator<Item = Expr>,
        mut visit: impl FnMut(Expr, &Node) -> bool,
    ) {
        let mut pending: Vec<Expr> = roots.into_iter().collect();
        pending.reverse();
        let mut seen = ExprSet::default();
        while let Some(e) = pending.pop() {
            budget::spend(1);
            if seen.insert(e) && visit(e, &self[e]) {
                pending.extend(self[e].operands.iter().rev());
            }
        }
    }

    /// Whether any node under `root` passes the test.
    pub fn contains(&self, root: Expr, mut test: impl FnMut(&Node) -> bool) -> bool {
        let mut found = false;
        self.walk([root], |_, node| {
            found = found || test(node);
            !found
        });
        found
    }

    /// `e` with one local replaced.
    pub fn substitute(&mut self, e: Expr, local: Var, value: Expr) -> Expr {
        Substitution::new([(local, value)]).apply(self, e)
    }
}

/// Replaces local variables, all at once, in any number of expressions.
#[derive(Default)]
pub struct Substitution {
    values: FxHashMap<Var, Expr>,
    done: ExprMap<Expr>,
}

impl Substitution {
    pub fn new(values: impl IntoIterator<Item = (Var, Expr)>) -> Substitution {
        Substitution { values: values.into_iter().collect(), done: ExprMap::default() }
    }

    pub fn apply(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        if !exprs.locals(e).iter().any(|local| self.values.contains_key(local)) {
            return e;
        }
        if let Some(var) = exprs.as_var(e) {
            return self.values[&var];
        }
        if let Some(&result) = self.done.get(&e) {
            return result;
        }
        let result = exprs.map_operands(e, |exprs, operand| self.apply(exprs, operand));
        self.done.insert(e, result);
        result
    }
}
