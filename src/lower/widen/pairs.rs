//! Sums i32 products of 16-bit values two at a time, as x86's `pmaddwd` does.

use super::{Widened, Widener};
use crate::ir::{Expr, Prim, Type};

/// The 16-bit lanes of a register that its interleaving instructions stay within.
const SEGMENT: usize = 8;

impl Widener<'_> {
    /// A sum that holds two or more such products.
    pub(super) fn sum_in_pairs(&mut self, sum: Expr) -> Option<Widened<Expr>> {
        if self.exprs.ty(sum) != Type::I32
            || !self.target.is_x86_cpu()
            || !self.width.is_multiple_of(SEGMENT)
        {
            return None;
        }
        let (mut pending, mut products, mut others) = (vec![sum], Vec::new(), Vec::new());
        while let Some(term) = pending.pop() {
            match (self.exprs.as_prim::<2>(term, Prim::Add), self.short_factors(term)) {
                (Some(terms), _)
                    if self.varies(term) && products.len() + others.len() + pending.len() < 64 =>
                {
                    pending.extend(terms)
                }
                (_, Some(factors)) => products.push(factors),
                _ => others.push(term),
            }
        }
        (products.len() >= 2).then(|| self.add_pairs(&products, &others))
    }

    /// The factors of an i32 product as i16, if they fit and that takes no work.
    fn short_factors(&mut self, product: Expr) -> Option<[Expr; 2]> {
        let [a, b] = self.exprs.as_prim(product, Prim::Mul).filter(|_| self.varies(product))?;
        let is_short = |factor: Expr| {
            let is_widened = self
                .exprs
                .as_prim(factor, Prim::Cast)
                .is_some_and(|[from]| self.exprs.ty(from).bits <= 16);
            Type::I16.range().contains(self.exprs.range(factor))
                && (is_widened || !self.varies(factor))
        };
        let varying_first = if self.varies(a) { [a, b] } else { [b, a] };
        (is_short(a) && is_short(b))
            .then(|| varying_first.map(|factor| self.exprs.cast(Type::I16, factor)))
    }

    fn add_pairs(&mut self, products: &[[Expr; 2]], others: &[Expr]) -> Widened<Expr> {
        // The lanes stay in the order that interleaving leaves them until all the pairs are added.
        let (width, register) = (self.width, self.target.vector_bytes() / 2);
        let mut order: Vec<usize> = (0..width).collect();
        order.sort_by_key(|&lane| (lane / register, lane % SEGMENT / (SEGMENT / 2), lane));

        let (nothing, mut total) =
            (self.exprs.int(Type::I16, 0), self.exprs.int(Type::I32.with_lanes(width), 0));
        for pair in products.chunks(2) {
            let mut sides = [total; 2];
            for (i, side) in sides.iter_mut().enumerate() {
                let sources = [
                    self.vector(pair[0][i])?,
                    self.vector(pair.get(1).map_or(nothing, |second| second[i]))?,
                ];
                let interleaved = self
                    .exprs
                    .shuffle(&sources, order.iter().flat_map(|&lane| [lane, lane + width]));
                *side = self.exprs.cast(Type::I32, interleaved);
            }
            let products = self.exprs.mul(sides[0], sides[1]);
            let sums = self.reduce(Prim::Add, products, width);
            total = self.exprs.add(total, sums);
        }
        let mut places: Vec<usize> = (0..width).collect();
        places.sort_by_key(|&place| order[place]);
        let total = self.exprs.shuffle(&[total], places);
        others.iter().try_fold(total, |total, &term| {
            self.vector(term).map(|term| self.exprs.add(total, term))
        })
    }
}
