//! Symbolic bounds on an expression while some variables range over spans.
//!
//! Arithmetic on indices is exact, so its bounds can be trusted with addresses. A bound that rests
//! on floats, on a promise, or on an i32 not overflowing is marked as untrusted: it still says what
//! to compute, but an access that depends on it gets clamped.

mod operations;
mod wide;

use super::expand;
use super::lift::{COORDINATES, INTERMEDIATES};
use super::slope::Slopes;
use super::stmt::Span;
use crate::ir::{Expr, ExprMap, Exprs, Node, Op, Prim, Range, Substitution, Type, Var, deeper};
use operations::{combine, extremum};

/// Constant bounds wider than this say nothing useful about a coordinate.
const MEANINGFUL: Range = Range::around_zero(30);

/// Each term that is taken apart multiplies the cases.
const MOST_TERMS_BY_CASES: usize = 4;

/// Bounds on a value: indices for an integer, and otherwise of the value's own type.
/// For a bool, `min` says that it certainly holds and `max` that it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub min: Option<Expr>,
    pub max: Option<Expr>,
    pub trusted: bool,
}

impl Interval {
    pub const ANY: Interval = Interval { min: None, max: None, trusted: true };

    pub fn point(e: Expr) -> Interval {
        Span { min: e, max: e }.into()
    }

    pub fn span(self) -> Option<Span> {
        Some(Span { min: self.min?, max: self.max? })
    }

    fn as_point(self) -> Option<Expr> {
        self.min.filter(|_| self.min == self.max)
    }

    fn flipped(self) -> Interval {
        Interval { min: self.max, max: self.min, ..self }
    }

    fn map(self, mut f: impl FnMut(Expr) -> Expr) -> Interval {
        Interval { min: self.min.map(&mut f), max: self.max.map(f), ..self }
    }

    /// Combines matching ends, where both are known.
    fn zip(self, other: Interval, mut f: impl FnMut(Expr, Expr) -> Expr) -> Interval {
        let mut end = |a: Option<Expr>, b: Option<Expr>| Some(f(a?, b?));
        Interval { min: end(self.min, other.min), max: end(self.max, other.max), trusted: true }
    }
}

impl From<Span> for Interval {
    fn from(span: Span) -> Interval {
        Interval { min: Some(span.min), max: Some(span.max), trusted: true }
    }
}

/// Finds intervals over one set of variables. Whatever is read from memory varies too.
pub struct Bounds {
    points: Substitution,
    varying: Vec<(Var, Interval)>,
    done: ExprMap<Interval>,
}

impl Bounds {
    /// No interval may mention a variable of the scope.
    pub fn new(scope: impl IntoIterator<Item = (Var, Interval)>) -> Bounds {
        let (points, varying): (Vec<_>, _) =
            scope.into_iter().partition(|(_, i)| i.as_point().is_some());
        let points =
            Substitution::new(points.into_iter().filter_map(|(var, i)| Some((var, i.min?))));
        Bounds { points, varying, done: ExprMap::default() }
    }

    pub fn of(&mut self, exprs: &mut Exprs, e: Expr) -> Interval {
        let e = self.points.apply(exprs, e);
        self.bound(exprs, e)
    }

    /// Bounds on everything in an interval.
    pub fn widen(&mut self, exprs: &mut Exprs, interval: Interval) -> Interval {
        let [min, max] = [interval.min, interval.max]
            .map(|end| end.map_or(Interval::ANY, |e| self.of(exprs, e)));
        Interval {
            min: min.min,
            max: max.max,
            trusted: interval.trusted && min.trusted && max.trusted,
        }
    }

    fn varies(&self, exprs: &Exprs, e: Expr) -> bool {
        !exprs.is_pure(e) || self.varying.iter().any(|&(var, _)| exprs.mentions(e, var))
    }

    fn bound(&mut self, exprs: &mut Exprs, e: Expr) -> Interval {
        let ty = exprs.ty(e);
        let is_number = ty.is_integer() && !ty.is_bool();
        if !self.varies(exprs, e) && exprs[e].op != Op::Undef {
            let point = Interval { trusted: !ty.is_float(), ..Interval::point(e) };
            let found = if is_number && !ty.is_index() { wide::as_index(exprs, e) } else { point };
            // Only the file says that a host's function gives the same each time.
            return Interval { trusted: found.trusted && !exprs.calls_host(e), ..found };
        }
        if let Some(&interval) = self.done.get(&e) {
            return interval;
        }
        let mut interval = deeper(|| self.derive(exprs, e));
        let overflows = |end: Option<Expr>| end.is_some_and(|end| exprs.may_overflow(end));
        if ty == Type::I64 && overflows(interval.min) | overflows(interval.max) {
            interval.trusted = false;
        } else if is_number {
            interval = with_constant_range(exprs, e, interval);
        } else if ty.is_bool() {
            interval.min = interval.min.or_else(|| Some(exprs.bool(false)));
            interval.max = interval.max.or_else(|| Some(exprs.bool(true)));
        }
        self.done.insert(e, interval);
        interval
    }

    fn derive(&mut self, exprs: &mut Exprs, e: Expr) -> Interval {
        let node = exprs[e].clone();
        match node.op {
            Op::Var(var) => {
                return self
                    .varying
                    .iter()
                    .find(|entry| entry.0 == var)
                    .map_or(Interval::ANY, |e| e.1);
            }
            Op::Intrinsic(_) => {
                let expansion = expand::intrinsic(exprs, e);
                return self.bound(exprs, expansion);
            }
            Op::Sum { .. } if let Some(interval) = self.monotonic(exprs, e) => return interval,
            Op::Sum { .. } if let Some(interval) = self.by_cases(exprs, e) => return interval,
            Op::Read(..) | Op::Element(_) | Op::Load(_) | Op::Extern { .. } | Op::Print => {
                return Interval::ANY;
            }
            Op::Prim(Prim::Eq | Prim::Lt | Prim::Le) if exprs.ty(node.operands[0]).is_float() => {
                return Interval::ANY;
            }
            Op::Div | Op::Prim(Prim::Shr | Prim::Sub)
                if !COORDINATES.contains(exprs.range(node.operands[0]))
                    && wide::is_cut_short(exprs, e, |part| self.varies(exprs, part)) =>
            {
                return Interval::ANY;
            }
            _ => {}
        }
        let mut operands: Vec<Interval> =
            node.operands.iter().map(|&operand| self.bound(exprs, operand)).collect();
        if node.op == Op::Prim(Prim::Mul) && node.ty.is_index() {
            keep_factors_in_range(exprs, &node, &mut operands);
        }
        let mut interval = combine(exprs, &node, &operands);
        if node.op == Op::Prim(Prim::Cast) && exprs.ty(node.operands[0]) == Type::I64 {
            let range = exprs.range(node.operands[0]);
            interval = interval.map(|end| wide::narrowed(exprs, end, range, node.ty));
        }
        let may_wrap = node.ty.is_integer() && !node.ty.range().contains(exprs.exact_range(&node));
        // Wide signed types are assumed not to overflow. What wraps past an unsigned one only falls.
        let stays_above =
            node.ty.is_signed() || interval.min.is_some_and(|min| exprs.range(min).min >= 0);
        if may_wrap && !(node.ty.bits >= 32 && stays_above && !node.ty.is_index()) {
            return Interval::ANY;
        }
        let stays_below = node.op == Op::Prim(Prim::Cast)
            && (exprs.ty(node.operands[0]).is_float()
                || node.ty.range().max >= exprs.range(node.operands[0]).max);
        if may_wrap && !node.ty.is_signed() && !stays_below {
            interval.min = None;
        }
        let is_exact = !may_wrap && !node.ty.is_float() && node.op != Op::Promise;
        interval.trusted = is_exact && operands.iter().all(|operand| operand.trusted);
        interval
    }

    /// Adding up the bounds of terms that move against each other, as in `x + min(7, n - x)`, loses
    /// much. If the sum as a whole moves one way, its bounds are its values at the ends.
    fn monotonic(&mut self, exprs: &mut Exprs, sum: Expr) -> Option<Interval> {
        let mut mentioned = self.varying.iter().filter(|&&(var, _)| exprs.mentions(sum, var));
        let (&(var, ends), None) = (mentioned.next()?, mentioned.next()) else { return None };
        let mut terms = exprs.linear(sum).terms;
        terms.retain(|term| exprs.mentions(term.0, var));
        if terms.len() < 2 || exprs.contains(sum, |node| node.op == Op::Within) {
            return None;
        }
        let slope = Slopes::new(var).of(exprs, sum);
        let ends =
            if slope.min >= 0 { ends } else { (slope.max <= 0).then_some(ends.flipped())? };
        let interval = ends.map(|end| exprs.substitute(sum, var, end));
        let overflows =
            [interval.min, interval.max].into_iter().flatten().any(|e| exprs.may_overflow(e));
        (!overflows).then_some(interval)
    }

    /// Bounds `a + min(b, c)` as `min(a + b, a + c)`, and likewise a max, if something then cancels.
    fn by_cases(&mut self, exprs: &mut Exprs, sum: Expr) -> Option<Interval> {
        let whole = exprs.linear(sum);
        let mut varying = whole.terms.clone();
        varying.retain(|term| self.varies(exprs, term.0));
        if !(2..=MOST_TERMS_BY_CASES).contains(&varying.len()) || exprs.may_overflow(sum) {
            return None;
        }
        let (atom, coefficient, prim) = varying.iter().rev().find_map(|&(atom, coefficient)| {
            let Op::Prim(prim @ (Prim::Min | Prim::Max)) = exprs[atom].op else { return None };
            let cancels = |(inner, c): (Expr, i64)| {
                varying.contains(&(inner, c.wrapping_mul(coefficient).wrapping_neg()))
            };
            let mut terms = exprs[atom].operands.iter().flat_map(|&e| exprs.linear(e).terms);
            let is_min = (prim == Prim::Min) == (coefficient > 0);
            terms.any(cancels).then_some((
                atom,
                coefficient,
                if is_min { Prim::Min } else { Prim::Max },
            ))
        })?;
        let mut cases = Vec::new();
        for operand in exprs[atom].operands.clone() {
            if !INTERMEDIATES.contains(exprs.range(operand).scaled(coefficient)) {
                return None;
            }
            let mut case = whole.clone();
            case.add_term(atom, -coefficient);
            case.add_scaled(&exprs.linear(operand), coefficient);
            let case = Some(exprs.sum(&case)).filter(|&case| !exprs.may_overflow(case))?;
            cases.push(self.bound(exprs, case));
        }
        Some(Interval {
            trusted: cases.iter().all(|case| case.trusted),
            ..extremum(exprs, prim, &cases)
        })
    }
}

/// Falls back on the range of `e` itself wherever that is as tight, since it is always trusted.
fn with_constant_range(exprs: &mut Exprs, e: Expr, found: Interval) -> Interval {
    let range = exprs.range(e);
    let mut end = |found: Option<Expr>, constant: i128, sign: i128| {
        let any = exprs.ty(e).range();
        let keeps = !MEANINGFUL.includes(constant) && constant != any.min && constant != any.max;
        let tighter =
            |&end: &Expr| keeps || (exprs.range(end) * Range::point(sign)).min < constant * sign;
        match found.filter(|&end| !exprs.may_overflow(end)).filter(tighter) {
            // The end of an empty loop can lie far outside any value, which would overflow later.
            Some(end)
                if !INTERMEDIATES.contains(exprs.range(end)) && INTERMEDIATES.contains(range) =>
            {
                let [min, max] = [range.min, range.max].map(|limit| exprs.index(limit as i64));
                (Some(exprs.clamp(end, min, max)), false)
            }
            Some(end) => (Some(end), false),
            None => (MEANINGFUL.includes(constant).then(|| exprs.index(constant as i64)), true),
        }
    };
    let ((min, plain_min), (max, plain_max)) =
        (end(found.min, range.min, -1), end(found.max, range.max, 1));
    Interval { min, max, trusted: found.trusted || (plain_min && plain_max) }
}

/// The end of an empty loop can lie so far outside any value that a product of it would overflow.
fn keep_factors_in_range(exprs: &mut Exprs, product: &Node, factors: &mut [Interval]) {
    let range = |factor: Interval| {
        let ends = [factor.min, factor.max].into_iter().flatten();
        ends.fold(Range::point(0), |range, end| range.union(exprs.range(end)))
    };
    if Range::around_zero(62).contains(range(factors[0]) * range(factors[1])) {
        return;
    }
    for (factor, &operand) in factors.iter_mut().zip(&product.operands) {
        let Range { min, max } = exprs.range(operand);
        let [min, max] = [min, max].map(|limit| exprs.index(limit as i64));
        *factor = factor.map(|end| exprs.clamp(end, min, max));
    }
}
