//! Sums narrow products two at a time, as x86's `pmaddwd` does for 16 bits and `pmaddubsw` for bytes.

use super::{Widened, Widener};
use crate::ir::{Expr, Kind, Prim, Type, lanes_by};

/// The bytes of a register that its interleaving instructions stay within.
const SEGMENT_BYTES: usize = 16;
const MOST_TERMS: usize = 64;
/// Two products of bytes with weights up to this cannot saturate.
const HEAVIEST_WEIGHT: i128 = 64;

/// The terms of a sum.
#[derive(Default)]
struct Terms {
    /// Pairs of factors, half as wide as the sum. The first varies.
    products: Vec<[Expr; 2]>,
    others: Vec<Expr>,
}

impl Widener<'_> {
    /// A sum that holds enough such products to gain from it.
    pub(super) fn sum_in_pairs(&mut self, sum: Expr) -> Option<Widened<Expr>> {
        let ty = self.exprs.ty(sum);
        if !self.target.is_x86_cpu() || !self.width.is_multiple_of(2 * SEGMENT_BYTES / ty.bytes()) {
            return None;
        }
        let terms = match ty {
            Type::I32 => self.word_products(sum),
            Type::I16 | Type::U16 if self.target.features.sse41 => self.weighted_bytes(sum)?,
            _ => return None,
        };
        (terms.products.len() >= 2).then(|| self.add_pairs(ty, &terms))
    }

    fn word_products(&mut self, sum: Expr) -> Terms {
        let (mut pending, mut terms) = (vec![sum], Terms::default());
        while let Some(term) = pending.pop() {
            let count = terms.products.len() + terms.others.len() + pending.len();
            match (self.exprs.as_prim::<2>(term, Prim::Add), self.short_factors(term)) {
                (Some(parts), _) if self.varies(term) && count < MOST_TERMS => {
                    pending.extend(parts)
                }
                (_, Some(factors)) => terms.products.push(factors),
                _ => terms.others.push(term),
            }
        }
        terms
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

    /// A 16-bit sum of bytes with small constant weights, if pairing them saves instructions.
    fn weighted_bytes(&mut self, sum: Expr) -> Option<Terms> {
        let (mut pending, mut terms, mut steps) = (vec![(sum, 1)], Terms::default(), 0);
        while let Some((term, weight)) = pending.pop() {
            let varies = self.varies(term);
            steps += usize::from(varies);
            let exprs = &mut *self.exprs;
            let scaled = exprs
                .as_prim(term, Prim::Mul)
                .and_then(|[a, factor]| Some((a, weight * Type::I16.wrap(exprs.as_int(factor)?))));
            if steps > MOST_TERMS || weight.abs() > HEAVIEST_WEIGHT {
                return None;
            } else if !varies {
                let weight = exprs.int(exprs.ty(term), weight);
                terms.others.push(exprs.mul(term, weight));
            } else if let Some([a, b]) = exprs.as_prim(term, Prim::Add) {
                pending.extend([(a, weight), (b, weight)]);
            } else if let Some([a, b]) = exprs.as_prim(term, Prim::Sub) {
                pending.extend([(a, weight), (b, -weight)]);
            } else if let Some(scaled) = scaled {
                pending.push(scaled);
            } else {
                let [byte] =
                    exprs.as_prim(term, Prim::Cast).filter(|&[e]| exprs.ty(e) == Type::U8)?;
                terms.products.push([byte, exprs.int(Type::I8, weight)]);
            }
        }
        // Each pair is interleaved, multiplied and added.
        let paired = 3 * terms.products.len().div_ceil(2) + terms.others.len();
        (5 * paired <= 4 * steps && self.width >= self.target.vector_bytes()).then_some(terms)
    }

    fn add_pairs(&mut self, ty: Type, terms: &Terms) -> Widened<Expr> {
        // The lanes stay in the order that interleaving leaves them until all the pairs are added.
        let (width, signed) = (self.width, ty.with_kind(Kind::Int));
        let [register, segment] =
            [self.target.vector_bytes(), SEGMENT_BYTES].map(|bytes| 2 * bytes / ty.bytes());
        let order = lanes_by(width, |lane| (lane / register, lane % segment / (segment / 2)));

        let mut total = self.exprs.int(signed.with_lanes(width), 0);
        for pair in terms.products.chunks(2) {
            let mut sides = [total; 2];
            for (i, side) in sides.iter_mut().enumerate() {
                let nothing = self.exprs.int(self.exprs.ty(pair[0][i]), 0);
                let sources = [
                    self.vector(pair[0][i])?,
                    self.vector(pair.get(1).map_or(nothing, |second| second[i]))?,
                ];
                let interleaved = self
                    .exprs
                    .shuffle(&sources, order.iter().flat_map(|&lane| [lane, lane + width]));
                *side = self.exprs.cast(signed, interleaved);
            }
            let products = self.exprs.mul(sides[0], sides[1]);
            let sums = self.reduce(Prim::Add, products, width);
            total = self.exprs.add(total, sums);
        }
        let total = self.exprs.shuffle(&[total], lanes_by(width, |place| order[place]));
        terms.others.iter().try_fold(self.exprs.cast(ty, total), |total, &term| {
            self.vector(term).map(|term| self.exprs.add(total, term))
        })
    }
}
