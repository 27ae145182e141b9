//! The normal form of indices: a sum of atoms with constant coefficients.
//!
//! Whatever can be pulled out of an atom is, so that it can cancel or show its alignment:
//! `(8x + y + 9) / 4` is `2x + (y + 1) / 4 + 2`, and `min(4x + 3, 4y + 7)` is `4 min(x, y + 1) + 3`.

use super::{Expr, Exprs, Op, Operands, Prim, Range, Type};
use num_integer::Integer;
use smallvec::SmallVec;

/// Nested mins or maxes are merged up to this many operands, which keeps long chains linear in size.
const MOST_EXTREMA: usize = 8;

/// An index, taken apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    /// Atoms in ascending order, each with a non-zero coefficient.
    pub terms: SmallVec<[(Expr, i64); 4]>,
    pub constant: i64,
}

impl Linear {
    pub fn constant(constant: i64) -> Linear {
        Linear { terms: SmallVec::new(), constant }
    }

    /// Adds `factor` times `other`.
    pub fn add_scaled(&mut self, other: &Linear, factor: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(atom, coefficient) in &other.terms {
            self.add_term(atom, coefficient.wrapping_mul(factor));
        }
    }

    pub fn add_term(&mut self, atom: Expr, coefficient: i64) {
        match self.terms.binary_search_by_key(&atom, |term| term.0) {
            Ok(i) => {
                self.terms[i].1 = self.terms[i].1.wrapping_add(coefficient);
                if self.terms[i].1 == 0 {
                    self.terms.remove(i);
                }
            }
            Err(i) if coefficient != 0 => self.terms.insert(i, (atom, coefficient)),
            Err(_) => {}
        }
    }

    pub fn scaled(&self, factor: i64) -> Linear {
        let mut product = Linear::default();
        product.add_scaled(self, factor);
        product
    }

    /// Moves out the terms for which `belongs` holds. The constant stays.
    pub fn extract(&mut self, mut belongs: impl FnMut(Expr, i64) -> bool) -> Linear {
        let (terms, rest) = self.terms.iter().copied().partition(|&(atom, c)| belongs(atom, c));
        self.terms = rest;
        Linear { terms, constant: 0 }
    }

    /// The greatest common divisor of `other` and the coefficients.
    fn common_factor(&self, other: i64) -> i64 {
        let gcd = self
            .terms
            .iter()
            .fold(other.unsigned_abs(), |gcd, term| gcd.gcd(&term.1.unsigned_abs()));
        i64::try_from(gcd).unwrap_or(1)
    }

    /// Divides by a common factor of the coefficients, rounding the constant down.
    fn divided(mut self, factor: i64) -> Linear {
        self.terms.iter_mut().for_each(|term| term.1 /= factor);
        self.constant = self.constant.div_euclid(factor);
        self
    }
}

/// Whether constants can be moved in or out of an index with this range, without overflow.
fn has_room(range: Range) -> bool {
    Range::around_zero(62).contains(range)
}

impl Op {
    /// Whether this index has a constant so large that a [`Linear`] made from it could wrap.
    pub(super) fn has_huge_constant(&self) -> bool {
        let is_huge = |value: &i64| value.unsigned_abs() >= 1 << 60;
        match self {
            Op::Int(value) => is_huge(value),
            Op::Sum { coefficients, constant } => {
                coefficients.iter().chain([constant]).any(is_huge)
            }
            _ => false,
        }
    }
}

impl Exprs {
    /// An index constant.
    pub fn index(&mut self, value: i64) -> Expr {
        self.int(Type::INDEX, value)
    }

    pub fn offset(&mut self, index: Expr, by: i64) -> Expr {
        self.affine(index, 1, by)
    }

    /// `index * factor + offset`.
    pub fn affine(&mut self, index: Expr, factor: i64, offset: i64) -> Expr {
        let mut sum = Linear::constant(offset);
        sum.add_scaled(&self.linear(index), factor);
        self.sum(&sum)
    }

    pub fn linear(&self, index: Expr) -> Linear {
        let node = &self[index];
        super::budget::spend(node.operands.len());
        match &node.op {
            Op::Int(value) => Linear::constant(*value),
            Op::Sum { coefficients, constant } => Linear {
                terms: node.operands.iter().copied().zip(coefficients.iter().copied()).collect(),
                constant: *constant,
            },
            _ => Linear { terms: smallvec::smallvec![(index, 1)], constant: 0 },
        }
    }

    /// `a - b`, taken apart.
    pub fn difference(&self, a: Expr, b: Expr) -> Linear {
        let mut difference = self.linear(a);
        difference.add_scaled(&self.linear(b), -1);
        difference
    }

    /// Puts an index back together.
    pub fn sum(&mut self, sum: &Linear) -> Expr {
        match (sum.terms.as_slice(), sum.constant) {
            (&[], constant) => self.index(constant),
            (&[(atom, 1)], 0) => atom,
            (terms, constant) => {
                let atoms: Operands = terms.iter().map(|term| term.0).collect();
                let coefficients = terms.iter().map(|term| term.1).collect();
                self.intern(Op::Sum { coefficients, constant }, Type::INDEX, &atoms)
            }
        }
    }

    pub fn linear_range(&self, sum: &Linear) -> Range {
        let term = |&(atom, coefficient): &(Expr, i64)| self.range(atom).scaled(coefficient);
        sum.terms.iter().map(term).fold(Range::point(sum.constant.into()), |a, b| a + b)
    }

    /// The normal form of an operation on scalar indices, or `None` if it has no special one.
    pub(super) fn normalize_index(&mut self, op: &Op, ty: Type, operands: &[Expr]) -> Option<Expr> {
        if self.ty(*operands.first()?) != Type::INDEX {
            return None;
        }
        let combine = |exprs: &mut Exprs, coefficients: &[i64], constant: i64| {
            let mut sum = Linear::constant(constant);
            for (&operand, &coefficient) in operands.iter().zip(coefficients) {
                sum.add_scaled(&exprs.linear(operand), coefficient);
            }
            exprs.sum(&sum)
        };
        match (op, operands) {
            (Op::Sum { coefficients, constant }, _) => Some(combine(self, coefficients, *constant)),
            (Op::Prim(Prim::Add), _) => Some(combine(self, &[1, 1], 0)),
            (Op::Prim(Prim::Sub), _) => Some(combine(self, &[1, -1], 0)),
            (Op::Prim(Prim::Mul), &[a, b]) => Some(match (self.as_i64(a), self.as_i64(b)) {
                (Some(factor), _) => self.affine(b, factor, 0),
                (_, Some(factor)) => self.affine(a, factor, 0),
                _ => self.intern_unless_constant(op.clone(), ty, &[a.min(b), a.max(b)]),
            }),
            // Sums are exact modulo 2^64, but the rest needs the true values.
            _ if operands.iter().any(|&e| self.may_overflow(e) || !has_room(self.range(e))) => None,
            (Op::Div | Op::Mod, &[a, b]) => {
                Some(self.divide(op, a, self.as_i64(b)?.checked_abs()?, b))
            }
            (Op::Prim(prim @ (Prim::Min | Prim::Max)), _) => Some(self.extremum(*prim, operands)),
            (Op::Prim(prim @ (Prim::Eq | Prim::Lt | Prim::Le)), &[a, b]) => {
                self.compare_indices(*prim, a, b)
            }
            (Op::Within, &[value, min, max]) => {
                let holds = |a, b| self.linear_range(&self.difference(a, b)).max <= 0;
                (holds(min, value) && holds(value, max)).then_some(value)
            }
            _ => None,
        }
    }

    fn divide(&mut self, op: &Op, a: Expr, magnitude: i64, divisor: Expr) -> Expr {
        if magnitude == 0 {
            return divisor;
        }
        let mut rest = self.linear(a);
        let mut quotient =
            rest.extract(|_, coefficient| coefficient % magnitude == 0).divided(magnitude);
        quotient.constant = rest.constant.div_euclid(magnitude);
        rest.constant = rest.constant.rem_euclid(magnitude);

        let range = self.linear_range(&rest);
        let period = range.min.div_euclid(magnitude.into());
        let mut result = if period == range.max.div_euclid(magnitude.into()) {
            rest.constant -= period as i64 * magnitude;
            if *op == Op::Div { Linear::constant(period as i64) } else { rest }
        } else {
            let factor = rest.common_factor(magnitude);
            let low_part = rest.constant % factor;
            let atom = self.division_atom(op, rest.divided(factor), magnitude / factor);
            let part = if *op == Op::Div { atom } else { self.affine(atom, factor, low_part) };
            self.linear(part)
        };
        if *op == Op::Div {
            result.add_scaled(&quotient, 1);
            result = result.scaled(self.range(divisor).min.signum() as i64);
        }
        self.sum(&result)
    }

    fn division_atom(&mut self, op: &Op, numerator: Linear, divisor: i64) -> Expr {
        // (a / c + k) / d is (a + k c) / (c d).
        if let (Op::Div, &[(atom, 1)]) = (op, numerator.terms.as_slice())
            && let Some([a, c]) = self.as_op(atom, &Op::Div)
            && let Some(c) = self.as_i64(c)
            && let Some(product) =
                c.checked_mul(divisor).filter(|product| (1..1 << 40).contains(product))
        {
            let (a, product) = (self.offset(a, numerator.constant * c), self.index(product));
            return self.div(a, product);
        }
        let operands = [self.sum(&numerator), self.index(divisor)];
        self.intern_unless_constant(op.clone(), Type::INDEX, &operands)
    }

    fn extremum(&mut self, prim: Prim, operands: &[Expr]) -> Expr {
        // Whether `a` makes `b` redundant.
        let beats = |exprs: &Exprs, a: &Linear, b: &Linear| {
            let mut difference = a.clone();
            difference.add_scaled(b, -1);
            let range = exprs.linear_range(&difference);
            if prim == Prim::Min { range.max <= 0 } else { range.min >= 0 }
        };
        let mut kept: Vec<Linear> = Vec::new();
        for &operand in operands {
            for candidate in self.candidates(prim, operand) {
                if !kept.iter().any(|other| beats(self, other, &candidate)) {
                    kept.retain(|other| !beats(self, &candidate, other));
                    kept.push(candidate);
                }
            }
        }
        if let [only] = kept.as_slice() {
            return self.sum(only);
        }
        kept.sort_by(|a, b| b.terms.iter().rev().cmp(a.terms.iter().rev()));
        let offset = kept[0].constant;
        kept.iter_mut()
            .for_each(|candidate| candidate.constant = candidate.constant.wrapping_sub(offset));
        let factor =
            kept.iter().fold(0, |gcd: i64, c| c.common_factor(gcd.gcd(&c.constant))).max(1);
        let operands: Operands = kept.into_iter().map(|c| self.sum(&c.divided(factor))).collect();
        let atom = self.intern_unless_constant(Op::Prim(prim), Type::INDEX, &operands);
        self.affine(atom, factor, offset)
    }

    /// Indices whose min or max is `index`.
    fn candidates(&self, prim: Prim, index: Expr) -> SmallVec<[Linear; 2]> {
        let whole = self.linear(index);
        if let &[(atom, factor)] = whole.terms.as_slice()
            && let Op::Prim(inner @ (Prim::Min | Prim::Max)) = self[atom].op
            && (inner == prim) == (factor > 0)
            && self[atom].operands.len() < MOST_EXTREMA
            && (self[atom].operands.iter())
                .all(|&operand| has_room(self.range(operand) * Range::point(factor.into())))
        {
            let distribute = |&operand| {
                let mut candidate = Linear::constant(whole.constant);
                candidate.add_scaled(&self.linear(operand), factor);
                candidate
            };
            return self[atom].operands.iter().map(distribute).collect();
        }
        smallvec::smallvec![whole]
    }

    /// Comparisons become `terms <= constant` or `terms == constant`, in lowest terms.
    fn compare_indices(&mut self, prim: Prim, a: Expr, b: Expr) -> Option<Expr> {
        let mut difference = self.difference(a, b);
        difference.constant = difference.constant.checked_add((prim == Prim::Lt).into())?;
        if !has_room(self.linear_range(&difference)) {
            return None;
        }
        if prim == Prim::Eq && difference.terms.last().is_some_and(|term| term.1 < 0) {
            difference = difference.scaled(-1);
        }
        let factor = difference.common_factor(0).max(1);
        let limit = -std::mem::take(&mut difference.constant);
        if prim == Prim::Eq && (limit % factor != 0 || difference.terms.is_empty()) {
            return Some(self.bool(difference.terms.is_empty() && limit == 0));
        }
        let operands =
            [self.sum(&difference.divided(factor)), self.index(limit.div_euclid(factor))];
        let prim = if prim == Prim::Eq { Prim::Eq } else { Prim::Le };
        Some(self.intern_unless_constant(Op::Prim(prim), Type::BOOL, &operands))
    }
}
