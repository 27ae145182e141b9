//! Solves linear conditions for one variable.

use super::lift::INTERMEDIATES;
use crate::ir::{Expr, Exprs, Linear, Op, Prim, Var};

/// One end of the values that a variable may take.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    AtLeast(Expr),
    AtMost(Expr),
}

/// Limits on `var` that hold exactly where the condition does, if it compares linear indices.
pub fn solve(exprs: &mut Exprs, condition: Expr, var: Var) -> Option<Vec<Limit>> {
    let condition = exprs.as_op(condition, &Op::Likely).map_or(condition, |[inner]| inner);
    let (Op::Prim(prim @ (Prim::Le | Prim::Eq)), &[a, b]) =
        (exprs[condition].op.clone(), &*exprs[condition].operands)
    else {
        return None;
    };
    if !exprs.ty(a).is_index()
        || !exprs.is_pure(condition)
        || exprs.may_overflow(a)
        || exprs.may_overflow(b)
    {
        return None;
    }
    let mut limits = at_most_zero(exprs, exprs.difference(a, b), var)?;
    if prim == Prim::Eq {
        limits.extend(at_most_zero(exprs, exprs.difference(b, a), var)?);
    }
    Some(limits)
}

fn at_most_zero(exprs: &mut Exprs, mut sum: Linear, var: Var) -> Option<Vec<Limit>> {
    let &[(atom, coefficient)] = sum.extract(|atom, _| exprs.mentions(atom, var)).terms.as_slice()
    else {
        return None;
    };
    // coefficient * atom <= -sum
    let (room, magnitude) = (exprs.sum(&sum.scaled(-1)), exprs.index(coefficient.abs()));
    if exprs.may_overflow(room) || !INTERMEDIATES.includes(coefficient.into()) {
        return None;
    }
    let quotient = exprs.div(room, magnitude);
    if exprs.as_var(atom).is_some() {
        let limit = if coefficient > 0 {
            Limit::AtMost(quotient)
        } else {
            Limit::AtLeast(exprs.affine(quotient, -1, 0))
        };
        return Some(vec![limit]);
    }
    // With s the coefficient's sign, s * (a / c) <= q is a <= q c + c - 1, or -a <= q c.
    let [numerator, divisor] = exprs.as_op(atom, &Op::Div)?;
    let divisor = exprs.as_i64(divisor).filter(|divisor| (1..=1 << 10).contains(divisor))?;
    let mut inner = exprs.linear(numerator).scaled(coefficient.signum());
    inner.add_scaled(&exprs.linear(quotient), -divisor);
    inner.constant -= if coefficient > 0 { divisor - 1 } else { 0 };
    at_most_zero(exprs, inner, var)
}
