//! Symbolic bounds on an expression while some variables range over spans.
//!
//! Arithmetic on indices is exact, so its bounds can be trusted with addresses. A bound that rests
//! on floats, on a promise, or on an i32 not overflowing is marked as untrusted: it still says what
//! to compute, but an access that depends on it gets clamped.

use super::expand;
use super::lift::{COORDINATES, INTERMEDIATES, tame};
use super::slope::Slopes;
use super::stmt::Span;
use crate::ir::{
    Expr, ExprMap, Exprs, Math, Node, Op, Prim, Range, Substitution, Type, Var, deeper,
};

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
            let found = if is_number && !ty.is_index() { as_index(exprs, e) } else { point };
            // Only the file says that a host's function gives the same each time.
            return Interval { trusted: found.trusted && !exprs.calls_host(e), ..found };
        }
        if let Some(&interval) = self.done.get(&e) {
            return interval;
        }
        let mut interval = deeper(|| self.derive(exprs, e));
        if is_number {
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
            // These could bring a value that `as_index` cut short back among the coordinates.
            Op::Div | Op::Prim(Prim::Shr)
                if !COORDINATES.contains(exprs.range(node.operands[0]))
                    && !node.ty.is_index()
                    && exprs.contains(e, is_wide_scalar) =>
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

/// An integer as an index. One that is too wide for that is no valid coordinate anyway.
fn as_index(exprs: &mut Exprs, e: Expr) -> Interval {
    let range = exprs.range(e);
    if range.min > COORDINATES.max {
        return Interval { min: Some(exprs.index(COORDINATES.max as i64)), ..Interval::ANY };
    } else if range.max < COORDINATES.min {
        return Interval { max: Some(exprs.index(COORDINATES.min as i64)), ..Interval::ANY };
    }
    let index = exprs.cast(Type::INDEX, e);
    let tamed = tame(exprs, index, COORDINATES);
    Interval { trusted: COORDINATES.contains(range), ..Interval::point(tamed) }
}

fn is_wide_scalar(node: &Node) -> bool {
    matches!(node.op, Op::Var(_)) && [Type::I64, Type::U64].contains(&node.ty)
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

/// The interval of one operation, from those of its operands.
fn combine(exprs: &mut Exprs, node: &Node, operands: &[Interval]) -> Interval {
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

fn extremum(exprs: &mut Exprs, prim: Prim, operands: &[Interval]) -> Interval {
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
        let (min, max) =
            (exprs.float(Type::F64, i32::MIN.into()), exprs.float(Type::F64, i32::MAX.into()));
        a.map(|end| {
            let end = exprs.cast(Type::F64, end);
            let end = exprs.clamp(end, min, max);
            let end = exprs.cast(Type::I32, end);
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
