//! Makes an argument of each largest part of a kernel's expressions that the host can evaluate.

use crate::ir::{Expr, ExprMap, Exprs, Op, Var};
use crate::lower::inline::carrier;
use crate::lower::stmt::{Block, Stmt, map_exprs, visit};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

/// Gives each of the host's values with the variable that stands for it.
pub fn capture(exprs: &mut Exprs, parameters: &[Var], body: Block) -> (IndexMap<Expr, Var>, Block) {
    let mut own = FxHashSet::from_iter(parameters.iter().copied());
    visit(&body, &mut |stmt| match stmt {
        Stmt::For(each) => _ = own.insert(each.counter),
        _ => own.extend(stmt.binding()),
    });
    let mut captor = Captor { own, captured: IndexMap::new(), done: ExprMap::default() };
    let body = map_exprs(exprs, body, &mut |exprs, e| captor.expr(exprs, e));
    (captor.captured, body)
}

struct Captor {
    own: FxHashSet<Var>,
    captured: IndexMap<Expr, Var>,
    done: ExprMap<Expr>,
}

impl Captor {
    fn expr(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        if let Some(&known) = self.done.get(&e) {
            return known;
        }
        let stays = !exprs.is_pure(e)
            || matches!(exprs[e].op, Op::Int(_) | Op::Float(_) | Op::Undef | Op::Address(_))
            || exprs.locals(e).iter().any(|var| self.own.contains(var));
        let result = if stays {
            exprs.map_operands(e, |exprs, operand| self.expr(exprs, operand))
        } else if exprs.ty(e).is_index() {
            // Indices that differ by a constant share an argument.
            let constant = exprs.linear(e).constant;
            let rest = exprs.offset(e, constant.wrapping_neg());
            let rest = self.argument(exprs, rest);
            exprs.offset(rest, constant)
        } else {
            let ty = exprs.ty(e);
            let bits = exprs.reinterpret(carrier(ty), e);
            let bits = self.argument(exprs, bits);
            exprs.reinterpret(ty, bits)
        };
        self.done.insert(e, result);
        result
    }

    fn argument(&mut self, exprs: &mut Exprs, value: Expr) -> Expr {
        let name = format!("argument.{}", self.captured.len());
        let declare = || exprs.local_in(name, exprs.ty(value), exprs.range(value));
        let var = *self.captured.entry(value).or_insert_with(declare);
        exprs.var(var)
    }
}
