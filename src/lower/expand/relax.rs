//! The liberties taken with float arithmetic that is not strict.
//!
//! Each changes only how a result is rounded, or the sign of a zero.

use crate::ir::{Expr, Exprs, Op, Prim, Type};

/// A cheaper form of one node, whose operands are already relaxed.
pub fn relax(exprs: &mut Exprs, e: Expr, has_fma: bool) -> Expr {
    let node = &exprs[e];
    let (true, &[a, b]) = (node.ty.is_float(), &*node.operands) else { return e };
    match node.op {
        Op::Div | Op::Prim(Prim::Quot) => exprs.as_float(b).and_then(|c| scale(exprs, a, 1.0 / c)),
        Op::Prim(Prim::Mul) => exprs.as_float(b).and_then(|c| scale(exprs, a, c)),
        Op::Prim(prim @ (Prim::Add | Prim::Sub)) => {
            shorten_sum(exprs, prim, a, b).or_else(|| contract(exprs, prim, a, b, has_fma))
        }
        _ => None,
    }
    .unwrap_or(e)
}

/// `a * factor` with one multiplication, unless the constant would lose precision.
fn scale(exprs: &mut Exprs, a: Expr, factor: f64) -> Option<Expr> {
    let (base, earlier) = as_scaled(exprs, a).unwrap_or((a, 1.0));
    let (ty, product) = (exprs.ty(a), earlier * factor);
    let is_normal =
        if ty == Type::F32 { (product as f32).is_normal() } else { product.is_normal() };
    let constant = is_normal.then(|| exprs.float(ty, product))?;
    Some(exprs.mul(base, constant))
}

fn as_scaled(exprs: &Exprs, e: Expr) -> Option<(Expr, f64)> {
    let [base, factor] = exprs.as_prim(e, Prim::Mul)?;
    Some((base, exprs.as_float(factor)?))
}

/// Drops a zero, or takes out a common factor.
fn shorten_sum(exprs: &mut Exprs, prim: Prim, a: Expr, b: Expr) -> Option<Expr> {
    if exprs.as_float(b) == Some(0.0) {
        return Some(a);
    }
    if exprs.as_float(a) == Some(0.0) {
        return Some(if prim == Prim::Add { b } else { exprs.prim(Prim::Neg, &[b]) });
    }
    let ((x, factor), (y, other)) = as_scaled(exprs, a).zip(as_scaled(exprs, b))?;
    let sum = (factor == other).then(|| exprs.prim(prim, &[x, y]))?;
    scale(exprs, sum, factor)
}

/// Fuses a product into the sum or difference that uses it.
fn contract(exprs: &mut Exprs, prim: Prim, a: Expr, b: Expr, has_fma: bool) -> Option<Expr> {
    // Fused, `x * y - x * y` would be the product's rounding error instead of zero.
    if !has_fma || a == b {
        return None;
    }
    let signed =
        |exprs: &mut Exprs, e| if prim == Prim::Sub { exprs.prim(Prim::Neg, &[e]) } else { e };
    let operands = match (exprs.as_prim(a, Prim::Mul), exprs.as_prim(b, Prim::Mul)) {
        // The last term of a sum is the one that waits least.
        (_, Some([x, y])) => [x, signed(exprs, y), a],
        (Some([x, y]), _) => [x, y, signed(exprs, b)],
        _ => return None,
    };
    Some(exprs.prim(Prim::Fma, &operands))
}
