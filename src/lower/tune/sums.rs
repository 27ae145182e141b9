//! Rebuilds long sums in the form that takes fewest operations.
//!
//! Terms with one coefficient share a multiplication, products are chained so that each fuses with
//! its addition, and the rest are added pairwise. A sum over a box is taken column by column, since
//! neighbouring lanes can share a column. This runs on a definition before any loop exists,
//! so every copy of it rounds alike. Shared parts, and strict operations, stay whole.

use crate::ir::{Expr, ExprMap, Exprs, Op, Prim, Source, Substitution, Var, deeper};
use indexmap::IndexMap;

/// Shorter sums are left as their authors wrote them.
const FEWEST_TERMS: usize = 4;
const BOX_TERMS: std::ops::RangeInclusive<usize> = 6..=256;
/// A chain of fused products is kept this short, since each waits for the last.
const LONGEST_CHAIN: usize = 6;

/// The earlier values of the Func that `targets` are elements of are added last. `across` is the
/// variable that lanes are likely to run along.
pub fn regroup(
    exprs: &mut Exprs,
    (own, targets): (Source, &[Expr]),
    values: &mut [&mut Expr],
    may_round: bool,
    across: Option<Var>,
) {
    let mut uses = ExprMap::<usize>::default();
    values.iter().for_each(|value| *uses.entry(**value).or_default() += 1);
    exprs.walk(values.iter().map(|value| **value), |_, node| {
        node.operands.iter().for_each(|&operand| *uses.entry(operand).or_default() += 1);
        true
    });
    let step = Substitution::new(across.map(|var| {
        let here = exprs.var(var);
        (var, exprs.offset(here, 1))
    }));
    let mut regrouper =
        Regrouper { exprs, own, targets, may_round, step, uses, done: ExprMap::default() };
    values.iter_mut().for_each(|value| **value = regrouper.expr(**value));
}

struct Regrouper<'a> {
    exprs: &'a mut Exprs,
    own: Source,
    targets: &'a [Expr],
    may_round: bool,
    /// Moves a value one lane on.
    step: Substitution,
    uses: ExprMap<usize>,
    done: ExprMap<Expr>,
}

/// A value, and whether it is subtracted.
type Signed = (Expr, bool);

impl Regrouper<'_> {
    fn expr(&mut self, e: Expr) -> Expr {
        let ty = self.exprs.ty(e);
        // Coordinates must stay exactly what their bounds are found for.
        if ty.is_index() || self.exprs.has_effects(e) || self.exprs[e].operands.is_empty() {
            return e;
        }
        if let Some(&done) = self.done.get(&e) {
            return done;
        }
        let is_free = if ty.is_float() { self.may_round && ty.bits > 16 } else { !ty.is_bool() };
        let terms = if is_free { self.terms(e) } else { Vec::new() };
        let is_recurrent =
            |term: &Signed| self.own_factor(term.0).is_some_and(|own| !self.targets.contains(&own));
        let is_recurrence = ty.is_float() && terms.len() > 1 && terms.iter().any(is_recurrent);
        let has_own = terms.iter().any(|term| self.own_factor(term.0).is_some());
        let result = if let Some(columns) = (!has_own).then(|| self.columns(&terms)).flatten() {
            let mut sum = |column| (deeper(|| self.rebuild(column)), false);
            let sums = columns.into_iter().map(&mut sum).collect();
            self.pairwise(sums).expect("there are columns").0
        } else if terms.len() >= FEWEST_TERMS || is_recurrence {
            deeper(|| self.rebuild(terms))
        } else {
            let operands: Vec<Expr> = deeper(|| {
                self.exprs[e]
                    .operands
                    .clone()
                    .into_iter()
                    .map(|operand| self.expr(operand))
                    .collect()
            });
            self.exprs.with_operands(e, &operands)
        };
        self.done.insert(e, result);
        result
    }

    /// The terms in groups, each one lane on from the last, and then any others.
    fn columns(&mut self, terms: &[Signed]) -> Option<Vec<Vec<Signed>>> {
        if !BOX_TERMS.contains(&terms.len()) {
            return None;
        }
        let mut next = |&(term, negated): &Signed| (self.step.apply(self.exprs, term), negated);
        let later: Vec<Signed> = terms.iter().map(&mut next).collect();
        let (mut others, mut rows) = (terms.to_vec(), Vec::new());
        for &first in terms.iter().filter(|term| !later.contains(term)) {
            let (mut row, mut wanted) = (Vec::new(), first);
            while let Some(position) = others.iter().position(|&term| term == wanted) {
                row.push(others.remove(position));
                wanted = next(&wanted);
            }
            rows.push(row);
        }
        let width = rows.iter().map(Vec::len).max()?;
        let (rows, shorter): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.len() == width);
        others.extend(shorter.concat());
        let columns = (0..width).map(|i| rows.iter().map(|row| row[i]).collect());
        let others = Some(others).filter(|others| !others.is_empty());
        (width >= 3 && rows.len() >= 2).then(|| columns.chain(others).collect())
    }

    /// The element of the Func itself that a term is, or is a multiple of.
    fn own_factor(&self, term: Expr) -> Option<Expr> {
        let factors = self.exprs.as_prim(term, Prim::Mul).unwrap_or([term; 2]);
        let is_own =
            |&e: &Expr| matches!(self.exprs[e].op, Op::Read(source, _) if source == self.own);
        factors.into_iter().find(is_own)
    }

    fn terms(&self, sum: Expr) -> Vec<Signed> {
        let (mut pending, mut terms) = (vec![(sum, false)], Vec::new());
        while let Some((e, negated)) = pending.pop() {
            match (&self.exprs[e].op, &*self.exprs[e].operands) {
                (&Op::Prim(prim @ (Prim::Add | Prim::Sub)), &[a, b])
                    if e == sum || self.uses[&e] == 1 =>
                {
                    pending.extend([(b, negated != (prim == Prim::Sub)), (a, negated)]);
                }
                _ => terms.push((e, negated)),
            }
        }
        terms
    }

    fn rebuild(&mut self, terms: Vec<Signed>) -> Expr {
        let (mut plain, mut invariant, mut last) = (Vec::new(), Vec::new(), Vec::new());
        let mut by_factor = IndexMap::<Expr, Vec<Signed>>::new();
        let mut products = Vec::new();
        for (term, negated) in terms {
            let factors = self.exprs.as_prim(term, Prim::Mul).filter(|_| self.uses[&term] == 1);
            match factors {
                _ if let Some(own) = self.own_factor(term) => {
                    last.push((self.targets.contains(&own), (self.expr(term), negated)))
                }
                _ if self.exprs.is_uniform(term) => invariant.push((self.expr(term), negated)),
                Some([a, b] | [b, a]) if self.exprs.is_uniform(b) => {
                    let a = self.expr(a);
                    by_factor.entry(b).or_default().push((a, negated));
                }
                Some(_) => products.push((self.expr(term), negated)),
                None => plain.push((self.expr(term), negated)),
            }
        }
        for (factor, terms) in by_factor {
            products.extend(
                self.pairwise(terms).map(|(sum, negated)| (self.exprs.mul(sum, factor), negated)),
            );
        }
        plain.extend(self.pairwise(invariant));
        let mut start = self.pairwise(plain);
        let mut chains = Vec::new();

        let count = products.len().div_ceil(LONGEST_CHAIN).clamp(1, 4);
        for chain in products.chunks(products.len().div_ceil(count).max(1)) {
            chains.extend(
                start.take().into_iter().chain(chain.iter().copied()).reduce(|a, b| self.add(a, b)),
            );
        }
        chains.extend(start);
        let others = self.pairwise(chains);
        // The most recent value of a recurrence is written first, and must wait least. The element
        // that is being replaced is older than any other.
        last.sort_by_key(|&(is_target, _)| is_target);
        let total = others
            .into_iter()
            .chain(last.into_iter().rev().map(|entry| entry.1))
            .reduce(|a, b| self.add(a, b));
        match total.expect("there are terms") {
            (sum, false) => sum,
            (sum, true) => {
                let zero = self.exprs.number(self.exprs.ty(sum), 0);
                self.exprs.sub(zero, sum)
            }
        }
    }

    fn pairwise(&mut self, mut terms: Vec<Signed>) -> Option<Signed> {
        while terms.len() > 1 {
            terms = terms
                .chunks(2)
                .map(|pair| pair.get(1).map_or(pair[0], |&second| self.add(pair[0], second)))
                .collect();
        }
        terms.pop()
    }

    fn add(&mut self, (a, a_negated): Signed, (b, b_negated): Signed) -> Signed {
        match (a_negated, b_negated) {
            (false, true) => (self.exprs.sub(a, b), false),
            (true, false) => (self.exprs.sub(b, a), false),
            _ => (self.exprs.add(a, b), a_negated),
        }
    }
}
