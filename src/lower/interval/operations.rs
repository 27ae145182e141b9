//! Interval arithmetic, one operation at a time.

use super::Interval;
use crate::ir::{Expr, Exprs, Math, Node, Op, Prim, Type};
use crate::lower::stmt::Span;

/// The interval of one operation, from those of its operands.
pub fn combine(exprs: &mut Exprs, node: &Node, operands: &[Interval]) -> Interval {
    use Prim::*;
    let from = node.operands.first().map_or(node.ty, |&first| exprs.ty(first));
    let op = match node.op {
        Op::Strict(prim) => &Op::Prim(prim),
        ref op => op,
    };
    match (op, operands) {
        (Op::Sum { coefficients, constant }, _) => {
            let constant = Interval::point(exprs.index(*constant));
            operands.iter().zip(coefficients.iter()).fold(constant, |sum, (term, &c)| {
                let term =
                    if c < 0 { term.flipped() } else { *term }.map(|end| exprs.affine(end, c, 0));
                sum.zip(term, |a, b| exprs.add(a, b))
            })
        }
        (Op::Likely | Op::Memoize, &[value, ..]) | (Op::Then | Op::Require, &[_, value, ..]) => {
            value
        }
        (Op::Within | Op::Promise, &[value, min, max]) => Interval {
            min: either(exprs, Max, [value.min, min.min]),
            max: either(exprs, Min, [value.max, max.max]),
            trusted: true,
        },
        (Op::Prim(Select) | Op::IfElse, &[condition, a, b]) => select(exprs, condition, a, b),
        (Op::Prim(Cast), &[a]) => cast(exprs, node.ty, from, a),
        (Op::Prim(Eq | Lt | Le), _) if from.is_bool() || from.kind == crate::ir::Kind::Handle => {
            Interval::ANY
        }
        (Op::Prim(prim @ (Lt | Le)), &[a, b]) => {
            a.flipped().zip(b, |a, b| exprs.make(Op::Prim(*prim), node.ty, &[a, b]))
        }
        (Op::Prim(Eq), &[a, b]) => {
            let (below, above) = (
                a.flipped().zip(b, |a, b| exprs.le(a, b)),
                b.flipped().zip(a, |b, a| exprs.le(b, a)),
            );
            below.zip(above, |a, b| exprs.and(a, b))
        }
        (Op::Prim(prim @ (And | Or)), &[a, b]) if from.is_bool() => {
            a.zip(b, |a, b| exprs.prim(*prim, &[a, b]))
        }
        (Op::Prim(Not), &[a]) if from.is_bool() => a.flipped().map(|end| exprs.not(end)),
        _ if from.is_bool() => Interval::ANY,
        (Op::Prim(prim @ (Min | Max)), _) => extremum(exprs, *prim, operands),
        (Op::Prim(Add), &[a, b]) => a.zip(b, |a, b| exprs.add(a, b)),
        (Op::Prim(Sub), &[a, b]) => a.zip(b.flipped(), |a, b| exprs.sub(a, b)),
        (Op::Prim(Mul), &[a, b]) if a.as_point().is_some() => product(exprs, b, a, Exprs::mul),
        (Op::Prim(Mul), &[a, b]) => product(exprs, a, b, Exprs::mul),
        (Op::Prim(Quot), _) if from.is_integer() => Interval::ANY,
        (Op::Div | Op::Prim(Quot), &[a, b]) => quotient(exprs, a, b),
        (Op::Mod, &[a, b]) => remainder(exprs, a, b),
        (Op::Prim(prim @ (Shl | Shr)), &[a, count]) => {
            let count = count
                .as_point()
                .and_then(|count| exprs.as_i64(count))
                .filter(|count| (0..32).contains(count));
            let Some(power) = count.map(|count| Interval::point(exprs.index(1 << count))) else {
                return Interval::ANY;
            };
            product(exprs, a, power, if *prim == Shl { Exprs::mul } else { Exprs::div })
        }
        (Op::Prim(Abs), &[a]) => {
            let zero = exprs.number(if from.is_float() { from } else { Type::INDEX }, 0);
            let negated = a.flipped().map(|end| exprs.sub(zero, end));
            let min = either(exprs, Max, [Some(zero), a.min, negated.min]);
            Interval { min, max: every(exprs, Max, [a.max, negated.max]), trusted: true }
        }
        (Op::Prim(Floor | Ceil | Trunc | Round | Sqrt) | Op::Math(Math::Exp | Math::Log), &[a]) => {
            a.map(|end| exprs.make(op.clone(), node.ty, &[end]))
        }
        _ => Interval::ANY,
    }
}

pub fn extremum(exprs: &mut Exprs, prim: Prim, operands: &[Interval]) -> Interval {
    let (mins, maxes) = (operands.iter().map(|i| i.min), operands.iter().map(|i| i.max));
    let (min, max) = match prim {
        Prim::Min => (every(exprs, prim, mins), either(exprs, prim, maxes)),
        _ => (either(exprs, prim, mins), every(exprs, prim, maxes)),
    };
    Interval { min, max, trusted: true }
}

/// The min or max of the ends that are known. A uniform one is kept even where it is redundant,
/// since the others may loosen when their variables range in turn.
fn either(
    exprs: &mut Exprs,
    prim: Prim,
    ends: impl IntoIterator<Item = Option<Expr>>,
) -> Option<Expr> {
    let ends: Vec<Expr> = ends.into_iter().flatten().collect();
    let tightest = every(exprs, prim, ends.iter().copied().map(Some))?;
    if exprs.is_uniform(tightest) || !exprs.ty(tightest).is_index() {
        return Some(tightest);
    }
    let uniform: Vec<Expr> = ends.into_iter().filter(|&end| exprs.is_uniform(end)).collect();
    Some(uniform.into_iter().fold(tightest, |kept, end| exprs.prim(prim, &[kept, end])))
}

/// The min or max of ends that must all be known.
fn every(
    exprs: &mut Exprs,
    prim: Prim,
    ends: impl IntoIterator<Item = Option<Expr>>,
) -> Option<Expr> {
    let ends: Vec<Expr> = ends.into_iter().collect::<Option<_>>()?;
    if exprs.ty(*ends.first()?).is_index() {
        return Some(exprs.tight(prim, &ends));
    }
    ends.into_iter().reduce(|a, b| exprs.prim(prim, &[a, b]))
}

fn select(exprs: &mut Exprs, condition: Interval, a: Interval, b: Interval) -> Interval {
    let Some(Span { min: certain, max: possible }) = condition.span() else { return Interval::ANY };
    let mut end = |prim, a: Option<Expr>, b: Option<Expr>| {
        let hull = every(exprs, prim, [a, b])?;
        let otherwise = if certain == possible { b? } else { exprs.select(possible, hull, b?) };
        Some(exprs.select(certain, a?, otherwise))
    };
    Interval { min: end(Prim::Min, a.min, b.min), max: end(Prim::Max, a.max, b.max), trusted: true }
}

fn cast(exprs: &mut Exprs, to: Type, from: Type, a: Interval) -> Interval {
    if to.is_bool() || from.is_bool() {
        Interval::ANY
    } else if to.is_float() {
        a.map(|end| exprs.cast(to, end))
    } else if from.is_float() {
        let (whole, most) =
            if to == Type::I64 { (to, 2f64.powi(62)) } else { (Type::I32, i32::MAX.into()) };
        let (min, max) = (exprs.float(Type::F64, -most - 1.0), exprs.float(Type::F64, most));
        a.map(|end| {
            let end = exprs.cast(Type::F64, end);
            let end = exprs.clamp(end, min, max);
            let end = exprs.cast(whole, end);
            exprs.cast(Type::INDEX, end)
        })
    } else {
        a
    }
}

/// Whether a value is certainly at least zero, and whether it is certainly at most zero.
fn signs(exprs: &Exprs, e: Expr) -> (bool, bool) {
    match exprs.as_float(e) {
        Some(value) => (value >= 0.0, value <= 0.0),
        None if exprs.ty(e).is_float() => (false, false),
        None => (exprs.range(e).min >= 0, exprs.range(e).max <= 0),
    }
}

/// Bounds an operation that, like a product, is monotonic in each operand and flips with `b`'s sign.
fn product(
    exprs: &mut Exprs,
    a: Interval,
    b: Interval,
    op: fn(&mut Exprs, Expr, Expr) -> Expr,
) -> Interval {
    if let Some(factor) = b.as_point() {
        match signs(exprs, factor) {
            (true, _) => return a.map(|end| op(exprs, end, factor)),
            (_, true) => return a.flipped().map(|end| op(exprs, end, factor)),
            _ => {}
        }
    }
    let mut corners = Vec::new();
    for (x, y) in [(a.min, b.min), (a.min, b.max), (a.max, b.min), (a.max, b.max)] {
        corners.push(x.zip(y).map(|(x, y)| op(exprs, x, y)));
    }
    Interval {
        min: every(exprs, Prim::Min, corners.clone()),
        max: every(exprs, Prim::Max, corners),
        trusted: true,
    }
}

fn quotient(exprs: &mut Exprs, a: Interval, b: Interval) -> Interval {
    let (Some(numerator), Some(divisor)) = (a.span(), b.span()) else {
        return if b.as_point().is_some() {
            product(exprs, a, b, Exprs::div)
        } else {
            shrunk(exprs, a)
        };
    };
    let corners = product(exprs, a, b, Exprs::div);
    if divisor.min == divisor.max {
        return corners;
    }
    let zero = exprs.number(exprs.ty(divisor.min), 0);
    let (positive, negative) = (exprs.lt(zero, divisor.min), exprs.lt(divisor.max, zero));
    let one_sign = exprs.or(positive, negative);
    if exprs.ty(numerator.min).is_float() {
        return if exprs.as_bool(one_sign) == Some(false) { Interval::ANY } else { corners };
    }
    let anyhow = shrunk(exprs, a);
    select(exprs, Interval::point(one_sign), corners, anyhow)
}

/// Integer division by anything never increases a magnitude.
fn shrunk(exprs: &mut Exprs, a: Interval) -> Interval {
    match magnitude(exprs, a).filter(|&max| exprs.ty(max).is_index()) {
        Some(max) => Span { min: exprs.affine(max, -1, 0), max }.into(),
        None => Interval::ANY,
    }
}

fn magnitude(exprs: &mut Exprs, a: Interval) -> Option<Expr> {
    let zero = exprs.number(exprs.ty(a.min?), 0);
    let negated = exprs.sub(zero, a.min?);
    every(exprs, Prim::Max, [a.max, Some(negated)])
}

fn remainder(exprs: &mut Exprs, a: Interval, b: Interval) -> Interval {
    let Some(ty) =
        [a.min, a.max, b.min, b.max].into_iter().flatten().next().map(|end| exprs.ty(end))
    else {
        return Interval::ANY;
    };
    let zero = exprs.number(ty, 0);
    if ty.is_float() {
        let min = every(exprs, Prim::Min, [b.min, Some(zero)]);
        return Interval { min, max: every(exprs, Prim::Max, [b.max, Some(zero)]), trusted: true };
    }
    let below_divisor = magnitude(exprs, b).map(|divisor| exprs.offset(divisor, -1));
    let below_divisor = every(exprs, Prim::Max, [below_divisor, Some(zero)]);
    let numerator = a.max.filter(|_| a.min.is_some_and(|min| exprs.range(min).min >= 0));
    Interval {
        min: Some(zero),
        max: either(exprs, Prim::Min, [below_divisor, numerator]),
        trusted: true,
    }
}
