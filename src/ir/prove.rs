//! The bound query: constant limits on an index, seeing through the parts that cancel.
//!
//! It takes a sum apart by cases, one atom at a time, until what is left is a constant:
//! `min(x + 7, hi) - x` is at most `x + 7 - x`. When its budget is spent it answers from the ranges
//! of the atoms, so an answer can be loose but is never wrong.

use super::{Expr, Exprs, Linear, Op, Prim, Range};

/// How many cases one query may look at.
const BUDGET: usize = 64;

impl Exprs {
    /// A constant that the index never exceeds.
    pub fn upper_bound(&mut self, index: Expr) -> i128 {
        if self.may_overflow(index) || self[index].operands.is_empty() {
            return self.range(index).max;
        }
        let mut sum = self.linear(index);
        let constant = std::mem::take(&mut sum.constant);
        let key = self.sum(&sum);
        let bound = self.upper_bounds.get(&key).copied();
        let bound = bound.unwrap_or_else(|| Query { exprs: self, budget: BUDGET }.upper(&sum));
        self.upper_bounds.insert(key, bound);
        bound + i128::from(constant)
    }

    pub fn lower_bound(&mut self, index: Expr) -> i128 {
        let (range, negated) = (self.range(index), self.affine(index, -1, 0));
        if self.range(negated) != -range {
            return range.min;
        }
        -self.upper_bound(negated)
    }

    /// Whether `a <= b` is certain.
    pub fn proves_le(&mut self, a: Expr, b: Expr) -> bool {
        if self[a].op.has_huge_constant() || self[b].op.has_huge_constant() {
            return self.range(a).max <= self.range(b).min;
        }
        let difference = self.sub(a, b);
        let range = self.range(difference);
        range.max <= 0 || (range.min <= 0 && self.upper_bound(difference) <= 0)
    }

    /// Whether a condition is certain to hold.
    pub fn proves(&mut self, condition: Expr) -> bool {
        self.conjuncts(condition).into_iter().all(|conjunct| {
            match self.as_prim(conjunct, Prim::Le) {
                Some([a, b]) if self.ty(a).is_index() => self.proves_le(a, b),
                _ => false,
            }
        })
    }

    /// The min or max of indices, less the operands that the bound query shows to be redundant.
    pub fn tight(&mut self, prim: Prim, operands: &[Expr]) -> Expr {
        let beats = |exprs: &mut Exprs, a, b| match prim {
            Prim::Min => exprs.proves_le(a, b),
            _ => exprs.proves_le(b, a),
        };
        let mut kept: Vec<Expr> = Vec::new();
        for &operand in operands {
            if !kept.iter().any(|&other| beats(self, other, operand)) {
                kept.retain(|&other| !beats(self, operand, other));
                kept.push(operand);
            }
        }
        if let [only] = kept[..] { only } else { self.prim(prim, &kept) }
    }
}

struct Query<'a> {
    exprs: &'a Exprs,
    budget: usize,
}

/// A way to take an atom apart. Those that lose nothing come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// It is its first operand.
    Unwrap,
    /// The sum is the greatest of its cases.
    EveryOperand,
    BothArms,
    /// The sum is at most each of its cases.
    AnyOperand,
    /// `c * (a / c)` lies within `c - 1` of `a`.
    Division,
    /// A counter is at most its last value.
    Counter,
}

impl Query<'_> {
    fn upper(&mut self, sum: &Linear) -> i128 {
        let range = self.exprs.linear_range(sum);
        // Atoms are taken apart from the outside in: one that holds another has the higher id.
        let steps = sum.terms.iter().filter_map(|&(atom, c)| Some((self.step(atom, c)?, atom, c)));
        let next = steps
            .min_by_key(|&(step, atom, _)| (step.min(Step::Division), std::cmp::Reverse(atom)));
        match next {
            // Small enough that no coefficient below can overflow.
            Some((step, atom, c)) if self.budget > 0 && self.is_modest(sum, range) => {
                self.budget -= 1;
                range.max.min(self.take_apart(sum, step, atom, c))
            }
            _ => range.max,
        }
    }

    fn is_modest(&self, sum: &Linear, range: Range) -> bool {
        Range::around_zero(60).contains(range)
            && sum.terms.iter().all(|term| term.1.abs() < 1 << 24)
    }

    fn step(&self, atom: Expr, coefficient: i64) -> Option<Step> {
        let node = &self.exprs[atom];
        match node.op {
            Op::Within | Op::Promise => Some(Step::Unwrap),
            Op::Prim(prim @ (Prim::Min | Prim::Max))
                if (prim == Prim::Max) == (coefficient > 0) =>
            {
                Some(Step::EveryOperand)
            }
            Op::Prim(Prim::Min | Prim::Max) => Some(Step::AnyOperand),
            Op::Prim(Prim::Select) => Some(Step::BothArms),
            Op::Div => self
                .exprs
                .as_i64(node.operands[1])
                .filter(|c| (1..1 << 20).contains(c))
                .map(|_| Step::Division),
            Op::Var(var) if coefficient > 0 => self.exprs.last_value(var).map(|_| Step::Counter),
            _ => None,
        }
    }

    fn take_apart(&mut self, sum: &Linear, step: Step, atom: Expr, coefficient: i64) -> i128 {
        let exprs = self.exprs;
        let operands = &exprs[atom].operands;
        let mut case = |value| self.replace(sum, &[(atom, value)]);
        match step {
            Step::Unwrap => case(operands[0]),
            Step::EveryOperand => {
                operands.iter().map(|&operand| case(operand)).max().unwrap_or(i128::MAX)
            }
            Step::AnyOperand => {
                operands.iter().map(|&operand| case(operand)).min().unwrap_or(i128::MAX)
            }
            Step::Counter => {
                exprs.as_var(atom).and_then(|var| exprs.last_value(var)).map_or(i128::MAX, case)
            }
            Step::BothArms => {
                let arms = |side: usize| -> Vec<_> {
                    let selects = sum
                        .terms
                        .iter()
                        .filter_map(|t| Some((t.0, exprs.as_prim::<3>(t.0, Prim::Select)?)));
                    selects
                        .filter(|(_, s)| s[0] == operands[0])
                        .map(|(atom, s)| (atom, s[side]))
                        .collect()
                };
                self.replace(sum, &arms(1)).max(self.replace(sum, &arms(2)))
            }
            Step::Division => {
                // With a = divisor * atom + r, bound a multiple of the sum in which `a` can cancel.
                let divisor = exprs.range(operands[1]).min as i64;
                let multiple = divisor / num_integer::gcd(divisor, coefficient);
                let factor = coefficient * multiple / divisor;
                let mut rest = sum.clone();
                rest.add_term(atom, -coefficient);
                let slack = i128::from(-factor).max(0) * i128::from(divisor - 1);
                let bound =
                    self.combination(&[(rest, multiple), (exprs.linear(operands[0]), factor)]);
                bound.saturating_add(slack).div_euclid(multiple.into())
            }
        }
    }

    /// Bounds the sum with some of its atoms replaced.
    fn replace(&mut self, sum: &Linear, replacements: &[(Expr, Expr)]) -> i128 {
        let mut rest = sum.clone();
        let mut parts = smallvec::SmallVec::<[_; 2]>::new();
        for &(atom, value) in replacements {
            let position =
                rest.terms.iter().position(|term| term.0 == atom).expect("the sum has the atom");
            let coefficient = rest.terms.remove(position).1;
            parts.push((self.exprs.linear(value), coefficient));
        }
        parts.push((rest, 1));
        self.combination(&parts)
    }

    /// Bounds a weighted sum of sums, or gives up if forming it could overflow.
    fn combination(&mut self, parts: &[(Linear, i64)]) -> i128 {
        let mut total = Linear::default();
        for (part, weight) in parts {
            let largest = part
                .terms
                .iter()
                .map(|term| term.1.unsigned_abs())
                .fold(part.constant.unsigned_abs(), u64::max);
            if largest.saturating_mul(weight.unsigned_abs()) > 1 << 56 {
                return i128::MAX;
            }
            total.add_scaled(part, *weight);
        }
        self.upper(&total)
    }
}
