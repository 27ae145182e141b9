//! Combines runs of adjacent lanes, by shuffles that suit any operation.

use super::builder::{Builder, Val};
use super::parts::{Parts, whole_type};
use crate::ir::{Kind, Prim, Type};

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

    /// Whether every lane of a part is true.
    pub fn all(&self, mask: Val<'c>) -> Val<'c> {
        let full = u64::MAX >> (64 - mask.ty.lanes());
        self.apply_int(Prim::Eq, self.mask_bits(mask), full as i64)
    }

    fn any(&self, mask: Val<'c>) -> Val<'c> {
        self.apply(Prim::Lt, self.int(Type::U64, 0), self.mask_bits(mask))
    }

    /// A part of bools as the low bits of a u64.
    pub fn mask_bits(&self, mask: Val<'c>) -> Val<'c> {
        let bits = Type::new(Kind::UInt, mask.ty.lanes() as u8);
        self.cast(self.reinterpret(mask, bits), Type::U64)
    }
}
