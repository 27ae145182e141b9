//! Combines runs of adjacent lanes, by shuffles that suit any operation.

use super::builder::{Builder, Val};
use super::shuffle::{Parts, whole_type};
use crate::ir::{Prim, Type};

impl<'c> Builder<'_, 'c> {
    /// Reduces a vector to this many lanes.
    pub fn reduce(&self, prim: Prim, source: &[Val<'c>], lanes: usize) -> Parts<'c> {
        let ty = whole_type(source);
        let run = ty.lanes() / lanes;
        if run == 1 {
            return source.into();
        }
        if ty.is_bool() && lanes == 1 && matches!(prim, Prim::And | Prim::Or) {
            let test =
                |&part: &Val<'c>| if prim == Prim::And { self.all(part) } else { self.any(part) };
            let tests = source.iter().map(test);
            return tests.reduce(|a, b| self.apply(prim, a, b)).into_iter().collect();
        }
        let half = run / 2;
        // With one run, its two halves are cheaper to separate than its even and odd lanes.
        let (step, gap) = if lanes == 1 { (1, half) } else { (2, 1) };
        let firsts = (0..lanes * half).map(|lane| lane / half * run + lane % half * step);
        let seconds = self.shuffle(source, firsts.clone().map(|lane| lane + gap));
        let pairs = self.apply_parts(prim, &self.shuffle(source, firsts), &seconds);
        let reduced = self.reduce(prim, &pairs, lanes);
        if run.is_multiple_of(2) {
            return reduced;
        }
        let leftovers = self.shuffle(source, (1..=lanes).map(|lane| lane * run - 1));
        self.apply_parts(prim, &reduced, &leftovers)
    }

    pub fn apply_parts(&self, prim: Prim, a: &[Val<'c>], b: &[Val<'c>]) -> Parts<'c> {
        a.iter().zip(b).map(|(&a, &b)| self.apply(prim, a, b)).collect()
    }

    /// Casts each lane to this element type.
    pub fn cast_parts(&self, parts: &[Val<'c>], element: Type) -> Parts<'c> {
        parts.iter().map(|&part| self.cast(part, element.with_lanes(part.ty.lanes()))).collect()
    }

    /// Whether every lane of a part is true.
    pub fn all(&self, mask: Val<'c>) -> Val<'c> {
        let full = u64::MAX >> (64 - mask.ty.lanes());
        self.apply_int(Prim::Eq, self.mask_bits(mask), full as i64)
    }

    fn any(&self, mask: Val<'c>) -> Val<'c> {
        self.apply(Prim::Lt, self.int(Type::U64, 0), self.mask_bits(mask))
    }
}
