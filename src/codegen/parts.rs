//! Divides vectors into parts that LLVM handles well.
//!
//! When a vector that is wider than a register has a lane count that is not a power of two, LLVM
//! takes it from one block to the next lane by lane. So such a vector is never made: 56 lanes are
//! held as parts of 32, 16 and 8. The parts depend on the lane count alone, so those of the operands
//! of any lane-wise operation match.

use super::builder::{Builder, Val};
use crate::ir::{Prim, Type};
use smallvec::SmallVec;
use std::ops::Range;

/// A vector's parts in order, or a scalar.
pub type Parts<'c> = SmallVec<[Val<'c>; 1]>;

/// The type of the vector that has these parts.
pub fn whole_type(parts: &[Val]) -> Type {
    parts[0].ty.with_lanes(parts.iter().map(|part| part.ty.lanes()).sum())
}

impl<'c> Builder<'_, 'c> {
    /// The lanes of each part. None has more than a register has bytes.
    pub fn spans(&self, ty: Type) -> impl Iterator<Item = Range<usize>> + use<> {
        let (most, mut end) = (self.target().vector_bytes(), 0);
        std::iter::from_fn(move || {
            let (start, left) = (end, ty.lanes() - end);
            end += if left < 8 { left } else { most.min(1 << left.ilog2()) };
            (left > 0).then_some(start..end)
        })
    }

    /// Makes each part of a value, from its position, its type and its first lane.
    pub fn parts(
        &self,
        ty: Type,
        mut make: impl FnMut(usize, Type, usize) -> Val<'c>,
    ) -> Parts<'c> {
        let spans = self.spans(ty).enumerate();
        spans.map(|(part, span)| make(part, ty.with_lanes(span.len()), span.start)).collect()
    }

    pub fn apply_parts(&self, prim: Prim, a: &[Val<'c>], b: &[Val<'c>]) -> Parts<'c> {
        a.iter().zip(b).map(|(&a, &b)| self.apply(prim, a, b)).collect()
    }

    /// Casts each lane to this element type.
    pub fn cast_parts(&self, parts: &[Val<'c>], element: Type) -> Parts<'c> {
        parts.iter().map(|&part| self.cast(part, element.with_lanes(part.ty.lanes()))).collect()
    }

    /// The same bits in lanes of any size.
    pub fn reinterpret_parts(&self, source: &[Val<'c>], to: Type) -> Parts<'c> {
        let (from_bits, to_bits) = (usize::from(source[0].ty.bits), usize::from(to.bits));
        self.parts(to, |_, ty, first| {
            let bits = first * to_bits..(first + ty.lanes()) * to_bits;
            let covering = self.slice(source, bits.start / from_bits..bits.end.div_ceil(from_bits));
            let lanes = covering.ty.lanes() * from_bits / to_bits;
            let skipped = bits.start % from_bits / to_bits;
            let covering = self.reinterpret(covering, to.with_lanes(lanes));
            self.slice(&[covering], skipped..skipped + ty.lanes())
        })
    }
}
