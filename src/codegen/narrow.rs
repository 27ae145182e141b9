//! Finds that a wide integer was made from narrow ones, and gets those back.
//!
//! LLVM selects instructions one block at a time. Once lowering has hoisted `u32(gain)` out of a
//! loop, LLVM cannot see that `u32(pixel) * u32(gain)` is a 16-bit multiply. So the widening is
//! repeated where it is used.

use super::function::Translator;
use super::parts::Parts;
use crate::ir::program::{Inst, Value};
use crate::ir::{Kind, Prim, Range, Type};

/// How many casts and shuffles to look through.
const DEPTH: usize = 4;

impl<'c> Translator<'_, 'c> {
    /// The values that an integer may have, by its constants and the types it was widened from.
    pub fn range(&self, value: Value) -> Range {
        self.range_within(value, DEPTH)
    }

    fn range_within(&self, value: Value, depth: usize) -> Range {
        let ty = self.function.ty(value);
        if let Some(Inst::Constant { bits, .. }) = self.definition(value) {
            let points = bits.iter().map(|&bits| Range::point(ty.wrap(bits.into())));
            return points.reduce(Range::union).unwrap_or(ty.range());
        }
        let sources = if depth > 0 { self.sources(value) } else { &[] };
        let ranges = sources.iter().map(|&source| self.range_within(source, depth - 1));
        ranges
            .reduce(Range::union)
            .filter(|&range| ty.range().contains(range))
            .unwrap_or(ty.range())
    }

    /// The integers that a widening cast or a small shuffle takes its lanes from.
    fn sources(&self, value: Value) -> &[Value] {
        match self.definition(value) {
            Some(Inst::Shuffle { sources, .. }) if sources.len() <= 4 => sources,
            Some(Inst::Compute { prim: Prim::Cast, operands, .. }) => {
                let (from, to) = (self.function.ty(operands[0]), self.function.ty(value));
                if from.is_integer() && from.bits <= to.bits { operands } else { &[] }
            }
            _ => &[],
        }
    }

    /// What an integer is a chain of exact casts of.
    pub fn unwidened(&self, mut value: Value) -> Value {
        while let Some(Inst::Compute { prim: Prim::Cast, .. }) = self.definition(value)
            && let &[source] = self.sources(value)
            && self.function.ty(value).range().contains(self.range(source))
        {
            value = source;
        }
        value
    }

    /// An integer cast to this element type, without going by way of a wider one if possible.
    pub fn narrowed(&self, value: Value, element: Type) -> Parts<'c> {
        self.narrowed_within(value, element, DEPTH)
    }

    fn narrowed_within(&self, value: Value, element: Type, depth: usize) -> Parts<'c> {
        let wider = self.function.ty(value).bits > element.bits;
        let sources = if depth > 0 && wider { self.sources(value) } else { &[] };
        let narrow = |&source: &Value| self.narrowed_within(source, element, depth - 1);
        match self.definition(value) {
            _ if sources.is_empty() => self.builder.cast_parts(self.parts(value), element),
            Some(Inst::Shuffle { lanes, .. }) => {
                let sources: Vec<_> = sources.iter().flat_map(narrow).collect();
                self.builder.shuffle(&sources, lanes.iter().map(|&lane| lane as usize))
            }
            _ => narrow(&sources[0]),
        }
    }

    /// An operand of a multiplication, visibly widened if it fits in half of its type.
    pub fn factor(&self, value: Value) -> Parts<'c> {
        let ty = self.function.ty(value);
        let halves = [Kind::UInt, Kind::Int].map(|kind| Type::new(kind, ty.bits / 2));
        if ty.is_vector()
            && ty.is_integer()
            && ty.bits >= 16
            && self.is_from_earlier_block(value)
            && let Some(half) =
                halves.into_iter().find(|half| half.range().contains(self.range(value)))
        {
            return self.builder.cast_parts(&self.narrowed(value, half), ty);
        }
        self.parts(value).into()
    }
}
