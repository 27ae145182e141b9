//! Describes a coordinate by numbers: how fast it moves with each variable, and how far it strays.
//!
//! `clamp(2 * x + r - 1, 0, 99)` has slope 2 in `x` and 1 in `r`, offset -1, and limits 0 and 99.
//! These are estimates. They steer the schedule, and no result rests on them.

use crate::ir::{Expr, ExprMap, Intrinsic, Op, Pipeline, Prim, Source, Type, Var, deeper};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Stands for no bound, and keeps the products of many estimates finite.
const FARTHEST: f64 = (1 << 30) as f64;

/// The numbers from `min` to `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub min: f64,
    pub max: f64,
    /// Whether the ends are known, and not guessed.
    pub is_exact: bool,
}

/// `Σ slope * variable + offset`, held within limits.
#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    /// Sorted by variable.
    pub slopes: SmallVec<[(Var, f64); 2]>,
    pub offset: Span,
    pub limits: Span,
    /// The variables that it follows unevenly, as it does through data or floats. Sorted.
    pub jitter: SmallVec<[Var; 2]>,
}

/// Finds the forms of a pipeline's expressions.
pub struct Forms<'a> {
    pipeline: &'a Pipeline,
    parameters: &'a FxHashMap<Var, Span>,
    known: ExprMap<Form>,
    positional: ExprMap<bool>,
}

impl Span {
    const ANY: Span = Span { min: -FARTHEST, max: FARTHEST, is_exact: true };

    pub fn exact(value: f64) -> Span {
        Span { min: value, max: value, is_exact: true }
    }

    pub fn guess(value: f64) -> Span {
        Span { is_exact: false, ..Span::exact(value) }
    }

    /// From the middle of one span, as many numbers as the middle of another says.
    pub fn with_extent(min: Span, extent: Span) -> Span {
        let is_exact = min.is_exact && extent.is_exact;
        Span { min: min.middle(), max: min.middle() + extent.middle().max(1.0) - 1.0, is_exact }
    }

    fn of_type(ty: Type) -> Span {
        if !ty.is_integer() {
            return Span { min: 0.0, max: 1.0, is_exact: false };
        }
        Span::ANY.between([ty.range().min, ty.range().max].map(|end| end as f64), Span::ANY)
    }

    pub fn extent(self) -> f64 {
        (self.max.floor() - self.min.ceil() + 1.0).max(1.0)
    }

    fn middle(self) -> f64 {
        (self.min + self.max) / 2.0
    }

    fn as_point(self) -> Option<f64> {
        (self.min == self.max).then_some(self.min)
    }

    /// At most `extent` numbers from the middle.
    pub fn part(self, extent: f64) -> Span {
        if extent >= self.extent() {
            return self;
        }
        let min = self.min + ((self.extent() / extent - 1.0) / 2.0).floor() * extent;
        Span { min, max: min + extent - 1.0, is_exact: false }
    }

    pub fn hull(self, other: Span) -> Span {
        self.between([self.min, self.max, other.min, other.max], other)
    }

    /// The span of a function that is monotonic in each argument.
    fn combine(self, other: Span, f: impl Fn(f64, f64) -> f64) -> Span {
        let ends = [self.min, self.max].map(|a| [f(a, other.min), f(a, other.max)]);
        self.between(ends.into_iter().flatten(), other)
    }

    /// The span of some values that were worked out from this and another.
    fn between(self, values: impl IntoIterator<Item = f64>, other: Span) -> Span {
        let (mut min, mut max) = (FARTHEST, -FARTHEST);
        for value in values.into_iter().filter(|value| !value.is_nan()) {
            (min, max) = (min.min(value), max.max(value));
        }
        let (min, max) = (min.max(-FARTHEST), max.max(min).min(FARTHEST));
        Span { min, max, is_exact: self.is_exact && other.is_exact }
    }

    fn plus(self, other: Span) -> Span {
        let end = |a: f64, b: f64| if a.abs() == FARTHEST { a } else { a + b };
        self.combine(other, |a, b| if b.abs() == FARTHEST { b } else { end(a, b) })
    }

    fn times(self, factor: f64) -> Span {
        self.combine(
            self,
            |a, _| if a.abs() == FARTHEST { a * factor.signum() } else { a * factor },
        )
    }

    pub fn clip(self, limits: Span) -> Span {
        let clipped = [self.min, self.max].map(|end| end.max(limits.min).min(limits.max));
        self.between(clipped, if clipped == [self.min, self.max] { self } else { limits })
    }

    pub fn is_bounded(self) -> bool {
        self.min > -FARTHEST && self.max < FARTHEST
    }
}

impl Form {
    pub fn var(var: Var) -> Form {
        Form { slopes: [(var, 1.0)].into_iter().collect(), ..Form::within(Span::exact(0.0)) }
    }

    fn within(offset: Span) -> Form {
        Form { slopes: SmallVec::new(), offset, limits: Span::ANY, jitter: SmallVec::new() }
    }

    pub fn slope(&self, var: Var) -> f64 {
        self.slopes.iter().find(|(other, _)| *other == var).map_or(0.0, |&(_, slope)| slope)
    }

    pub fn moves_with(&self, var: Var) -> bool {
        self.slope(var) != 0.0 || self.jitter.contains(&var)
    }

    /// Whether each step of `var` is one step of this.
    pub fn follows(&self, var: Var) -> bool {
        self.slope(var) == 1.0 && !self.jitter.contains(&var)
    }

    pub fn is_clamped(&self) -> bool {
        !self.slopes.is_empty() && (self.limits.min > -FARTHEST || self.limits.max < FARTHEST)
    }

    /// All the values that it can take.
    pub fn range(&self) -> Span {
        self.over(|_| Span::ANY)
    }

    /// The values that it takes while each variable ranges over its span.
    pub fn over(&self, span_of: impl Fn(Var) -> Span) -> Span {
        let terms = self.slopes.iter().map(|&(var, slope)| span_of(var).times(slope));
        terms.fold(self.offset, Span::plus).clip(self.limits)
    }

    /// This form, with `values` for `vars`.
    pub fn at(&self, vars: &[Var], values: &[Form]) -> Form {
        let value_of = |var| vars.iter().position(|&other| other == var).map(|d| &values[d]);
        let terms = self.slopes.iter().filter_map(|&(var, by)| Some(value_of(var)?.times(by)));
        let mut form = terms.fold(Form::within(self.offset), |sum, term| sum.plus(&term));
        form.limits = form.limits.clip(self.limits);
        for value in self.jitter.iter().filter_map(|&var| value_of(var)) {
            form.add_jitter(value.vars());
        }
        form
    }

    pub fn vars(&self) -> impl Iterator<Item = Var> {
        self.slopes.iter().map(|&(var, _)| var).chain(self.jitter.iter().copied())
    }

    fn add_jitter(&mut self, vars: impl IntoIterator<Item = Var>) {
        self.jitter.extend(vars);
        self.jitter.sort();
        self.jitter.dedup();
    }

    fn as_point(&self) -> Option<f64> {
        self.offset.as_point().filter(|_| self.slopes.is_empty())
    }

    fn plus(&self, other: &Form) -> Form {
        let mut sum = self.clone();
        for &(var, slope) in &other.slopes {
            match sum.slopes.binary_search_by_key(&var, |&(var, _)| var) {
                Ok(at) => sum.slopes[at].1 += slope,
                Err(at) => sum.slopes.insert(at, (var, slope)),
            }
        }
        sum.slopes.retain(|(_, slope)| *slope != 0.0);
        sum.offset = self.offset.plus(other.offset);
        sum.limits =
            if sum.slopes.is_empty() { Span::ANY } else { self.range().plus(other.range()) };
        sum.limits.is_exact |= !sum.limits.is_bounded();
        sum.add_jitter(other.jitter.iter().copied());
        sum
    }

    fn times(&self, factor: f64) -> Form {
        let slopes = self.slopes.iter().map(|&(var, slope)| (var, slope * factor));
        Form {
            slopes: slopes.filter(|(_, slope)| slope.is_normal()).collect(),
            offset: self.offset.times(factor),
            limits: self.limits.times(factor),
            jitter: self.jitter.clone(),
        }
    }

    /// Rounded down to an integer.
    fn floored(mut self) -> Form {
        if self.slopes.is_empty() {
            self.offset = self.offset.combine(self.offset, |a, _| a.floor());
        } else {
            self.offset.min -= 0.999;
        }
        self
    }
}

impl<'a> Forms<'a> {
    pub fn new(pipeline: &'a Pipeline, parameters: &'a FxHashMap<Var, Span>) -> Forms<'a> {
        Forms { pipeline, parameters, known: ExprMap::default(), positional: ExprMap::default() }
    }

    pub fn of(&mut self, e: Expr) -> Form {
        if let Some(form) = self.known.get(&e) {
            return form.clone();
        }
        let exprs = &self.pipeline.exprs;
        let form = deeper(|| self.derive(e)).unwrap_or_else(|| {
            let mut form = Form::within(Span::of_type(exprs.ty(e)));
            if exprs.locals(e).is_empty() {
                form.offset = Span::guess(super::sizes::typical_value(exprs.ty(e)));
            }
            form.add_jitter(exprs.locals(e).iter().copied());
            form
        });
        self.known.insert(e, form.clone());
        form
    }

    /// The span that an expression of the arguments is expected to lie in.
    pub fn span(&mut self, e: Expr) -> Span {
        self.of(e).range()
    }

    /// Whether the bounds of a value depend on where it is evaluated, once Funcs are substituted.
    pub fn is_positional(&mut self, e: Expr) -> bool {
        if let Some(&known) = self.positional.get(&e) {
            return known;
        }
        let (pipeline, node) = (self.pipeline, &self.pipeline.exprs[e]);
        let parts = match node.op {
            Op::Var(_) => return !pipeline.exprs.locals(e).is_empty(),
            Op::Read(Source::Func(func), index) => match &*pipeline[func].stages {
                [only] => only.values.get(index..=index).unwrap_or_default(),
                _ => &[],
            },
            Op::Read(..) | Op::Mod => &[],
            Op::Prim(Prim::Select) | Op::Intrinsic(Intrinsic::Mux) => &node.operands[1..],
            _ => &node.operands,
        };
        let found = deeper(|| parts.iter().any(|&part| self.is_positional(part)));
        self.positional.insert(e, found);
        found
    }

    fn derive(&mut self, e: Expr) -> Option<Form> {
        let exprs = &self.pipeline.exprs;
        let node = &exprs[e];
        let operands: SmallVec<[Form; 3]> = node.operands.iter().map(|&o| self.of(o)).collect();
        let uneven = |span| {
            let mut form = Form::within(span);
            form.add_jitter(exprs.locals(e).iter().copied());
            form
        };
        let scaled = |form: &Form, by: &Form, factor: &dyn Fn(f64) -> f64| {
            let mut product = form.times(factor(by.as_point()?));
            product.offset.is_exact &= by.offset.is_exact;
            product.add_jitter(form.vars().filter(|_| !by.offset.is_exact));
            Some(product)
        };
        let rounded = |form: Form| if node.ty.is_integer() { form.floored() } else { form };
        let corners = |f: fn(f64, f64) -> f64| {
            Some(uneven(operands[0].range().combine(operands[1].range(), f)))
        };
        use Prim::*;
        match (&node.op, operands.as_slice()) {
            (Op::Int(_), _) => Some(Form::within(Span::exact(exprs.as_int(e)? as f64))),
            (Op::Float(_), _) => Some(Form::within(Span::exact(exprs.as_float(e)?))),
            (&Op::Var(var), _) if !exprs.locals(e).is_empty() => Some(Form::var(var)),
            (Op::Var(var), _) => self.parameters.get(var).map(|&span| Form::within(span)),
            (Op::Likely | Op::LikelyIfInnermost | Op::Memoize, [a, ..]) => Some(a.clone()),
            (Op::Then | Op::Require, [_, a, ..]) => Some(a.clone()),
            (Op::Promise, [a, min, max]) => Some(limited(a, min.range().hull(max.range()))),
            (Op::Prim(Add) | Op::Strict(Add), [a, b]) => Some(a.plus(b)),
            (Op::Prim(Sub) | Op::Strict(Sub), [a, b]) => Some(a.plus(&b.times(-1.0))),
            (Op::Prim(Mul) | Op::Strict(Mul), [a, b]) => (scaled(a, b, &|by| by))
                .or_else(|| scaled(b, a, &|by| by))
                .or_else(|| corners(|a, b| a * b)),
            (Op::Div | Op::Prim(Quot) | Op::Strict(Quot), [a, b]) => {
                scaled(a, b, &|by| if by == 0.0 { 0.0 } else { 1.0 / by }).map(rounded)
            }
            (Op::Intrinsic(Intrinsic::ShiftLeft), [a, b]) => scaled(a, b, &f64::exp2),
            (Op::Intrinsic(Intrinsic::ShiftRight), [a, b]) => {
                scaled(a, b, &|by| (-by).exp2()).map(rounded)
            }
            (Op::Mod, [_, b]) => {
                Some(uneven(b.range().combine(b.range(), |b, _| b - 1.0).hull(ZERO)))
            }
            (Op::Prim(And), [_, b]) if b.range().min >= 0.0 => Some(uneven(b.range().hull(ZERO))),
            (&Op::Prim(prim @ (Min | Max)), [a, b]) => {
                let (moving, limit) = if b.slopes.is_empty() { (a, b) } else { (b, a) };
                if moving.slopes.is_empty() {
                    return corners(if prim == Min { f64::min } else { f64::max });
                }
                let Span { min, max, is_exact } = limit.range();
                let (min, max) = if prim == Min { (-FARTHEST, max) } else { (min, FARTHEST) };
                Some(limited(moving, Span { min, max, is_exact }))
            }
            (Op::Prim(Select) | Op::IfElse, [_, a, b]) => {
                // Of a boundary condition, the arm for the interior.
                let is_even = |form: &&Form| !form.slopes.is_empty() && form.jitter.is_empty();
                let even = [b, a].into_iter().find(is_even).cloned();
                even.or_else(|| Some(uneven(a.range().hull(b.range()))))
            }
            (Op::Prim(Floor | Ceil | Round | Trunc), [a]) => Some(a.clone()),
            (Op::Prim(Cast) | Op::Intrinsic(Intrinsic::SaturatingCast), [a]) => {
                let mut form = a.clone();
                if node.ty.is_integer() && exprs.ty(node.operands[0]).is_float() {
                    form.add_jitter(a.vars());
                    form = form.floored();
                }
                Some(if node.ty.is_integer() {
                    limited(&form, Span::of_type(node.ty))
                } else {
                    form
                })
            }
            (&Op::Read(Source::Func(func), index), at) => {
                let func = &self.pipeline[func];
                let ([definition], None) = (&*func.stages, &func.external) else { return None };
                Some(self.of(definition.values[index]).at(&func.vars, at))
            }
            _ => None,
        }
    }
}

const ZERO: Span = Span { min: 0.0, max: 0.0, is_exact: true };

fn limited(form: &Form, limits: Span) -> Form {
    let mut form = form.clone();
    if form.slopes.is_empty() {
        form.offset = form.offset.clip(limits);
    } else {
        form.limits = form.limits.clip(limits);
    }
    form
}
