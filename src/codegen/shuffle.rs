//! Divides vectors into parts, and moves lanes between them.
//!
//! When a vector that is wider than a register has a lane count that is not a power of two, LLVM
//! takes it from one block to the next lane by lane. So such a vector is never made: 56 lanes are
//! held as parts of 32, 16 and 8. The parts depend on the lane count alone, so those of the operands
//! of any lane-wise operation match.

use super::builder::{Builder, Built, Val};
use crate::ir::{Kind, Type};
use inkwell::types::VectorType;
use inkwell::values::VectorValue;
use smallvec::SmallVec;
use std::ops::Range;

/// A vector's parts in order, or a scalar.
pub type Parts<'c> = SmallVec<[Val<'c>; 1]>;

/// One lane of a part.
#[derive(Clone, Copy, PartialEq)]
struct Lane<'c> {
    of: Val<'c>,
    index: usize,
}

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

    /// Picks from the concatenated lanes of the sources, which may have any widths.
    pub fn shuffle(&self, sources: &[Val<'c>], lanes: impl Iterator<Item = usize>) -> Parts<'c> {
        let all: Vec<_> = sources.iter().flat_map(|&source| lanes_of(source)).collect();
        let picked: Vec<_> = lanes.map(|lane| all[lane]).collect();
        let ty = sources[0].ty.with_lanes(picked.len());
        self.spans(ty).map(|span| self.assemble(&picked[span])).collect()
    }

    /// Some of the concatenated lanes of the sources, as one LLVM value. Lanes past their end
    /// repeat the last.
    pub fn slice(&self, sources: &[Val<'c>], lanes: Range<usize>) -> Val<'c> {
        let all: Vec<_> = sources.iter().flat_map(|&source| lanes_of(source)).collect();
        self.assemble(&lanes.map(|lane| all[lane.min(all.len() - 1)]).collect::<Vec<_>>())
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

    /// One value that holds these lanes. Each register of it is put together from whole registers,
    /// two at a time.
    fn assemble(&self, lanes: &[Lane<'c>]) -> Val<'c> {
        let first = lanes[0];
        if lanes.len() == 1 {
            return self.extract(first);
        }
        let follows = |step: usize| {
            (0..)
                .zip(lanes)
                .all(|(at, lane)| *lane == Lane { index: first.index + at * step, ..first })
        };
        if follows(0) || follows(1) {
            return self.merge_lanes(&self.gather_scalars(lanes));
        }
        let register = self.target().vector_bytes() / first.of.ty.bytes();
        if lanes.len() > register {
            let (low, high) = lanes.split_at(lanes.len().next_power_of_two() / 2);
            return self.concatenate(self.assemble(low), self.assemble(high));
        }
        let lanes = self.gather_scalars(lanes);
        let widest = lanes.iter().map(|lane| lane.of.ty.lanes()).fold(lanes.len(), usize::max);
        let (registers, windows) = windows(&lanes, widest.next_power_of_two().min(register));
        if windows.len() > 2 && lanes.len() == register && self.shuffles_by_halves(first.of.ty) {
            return self.merge_lanes(&self.line_up_halves(&lanes));
        }
        let width = widest.next_power_of_two().min(register);
        let windows: Vec<_> = windows.iter().map(|&start| self.window(start, width)).collect();
        let moved = |&(window, index): &(usize, usize)| Lane { of: windows[window], index };
        self.merge_lanes(&registers.iter().map(moved).collect::<Vec<_>>())
    }

    /// Whether the only cheap shuffles of this element stay within each half of a register.
    fn shuffles_by_halves(&self, ty: Type) -> bool {
        self.target().vector_bytes() == 32 && !ty.is_bool() && std::env::var("NOHALF").is_err()
    }

    /// The same lanes, in registers where each lies in the half that the result needs it in.
    fn line_up_halves(&self, lanes: &[Lane<'c>]) -> Vec<Lane<'c>> {
        let half = lanes.len() / 2;
        let ((low, low_windows), (high, high_windows)) =
            (windows(&lanes[..half], half), windows(&lanes[half..], half));
        let nth = |windows: &[Lane<'c>], n: usize| self.window(windows[n % windows.len()], half);
        let registers: Vec<_> = (0..low_windows.len().max(high_windows.len()))
            .map(|n| self.concatenate(nth(&low_windows, n), nth(&high_windows, n)))
            .collect();
        let places = low.into_iter().chain(high.into_iter().map(|(n, index)| (n, half + index)));
        places.map(|(n, index)| Lane { of: registers[n], index }).collect()
    }

    /// The same lanes, with those that are scalars put in one vector, each where it first occurs.
    fn gather_scalars(&self, lanes: &[Lane<'c>]) -> Vec<Lane<'c>> {
        let ty = lanes[0].of.ty.with_lanes(lanes.len());
        let first_use = |lane: &Lane| lanes.iter().position(|other| other == lane).unwrap_or(0);
        let mut vector = self.llvm_type(ty).into_vector_type().get_poison();
        for (at, lane) in lanes.iter().enumerate() {
            if !lane.of.ty.is_vector() && first_use(lane) == at {
                let at = self.context.i32_type().const_int(at as u64, false);
                vector = self.llvm.build_insert_element(vector, lane.of.raw, at, "").built();
            }
        }
        let gathered = |lane: &Lane<'c>| Lane { of: Val::new(vector, ty), index: first_use(lane) };
        lanes
            .iter()
            .map(|lane| if lane.of.ty.is_vector() { *lane } else { gathered(lane) })
            .collect()
    }

    /// Picks from vectors that all have one type.
    fn merge_lanes(&self, lanes: &[Lane<'c>]) -> Val<'c> {
        let mut inputs: Vec<Val> = Vec::new();
        for lane in lanes {
            if !inputs.contains(&lane.of) {
                inputs.push(lane.of);
            }
        }
        self.merge_inputs(lanes, &inputs)
    }

    /// Puts in place those of the lanes that come from these inputs.
    fn merge_inputs(&self, lanes: &[Lane<'c>], inputs: &[Val<'c>]) -> Val<'c> {
        let source = |lane: &Lane<'c>| inputs.iter().position(|&input| input == lane.of);
        if inputs.len() <= 2 {
            let width = inputs[0].ty.lanes();
            let mask = lanes.iter().map(|lane| Some(source(lane)? * width + lane.index));
            return self.permute(inputs[0], inputs.get(1).copied(), mask);
        }
        let (left, right) = inputs.split_at(inputs.len().div_ceil(2));
        let side = |lane| Some(usize::from(source(lane)? >= left.len()));
        let mask = (0..).zip(lanes).map(|(at, lane)| Some(side(lane)? * lanes.len() + at));
        self.permute(self.merge_inputs(lanes, left), Some(self.merge_inputs(lanes, right)), mask)
    }

    /// The high vector is not the wider one.
    fn concatenate(&self, low: Val<'c>, high: Val<'c>) -> Val<'c> {
        let (width, lanes) = (low.ty.lanes(), low.ty.lanes() + high.ty.lanes());
        let high = self.window(Lane { of: high, index: 0 }, width);
        self.permute(low, Some(high), (0..lanes).map(Some))
    }

    /// Consecutive lanes, which are poison past the end of their vector.
    fn window(&self, start: Lane<'c>, width: usize) -> Val<'c> {
        if !start.of.ty.is_vector() {
            return self.assemble(&vec![start; width]);
        }
        let mask = (start.index..).take(width).map(|at| (at < start.of.ty.lanes()).then_some(at));
        self.permute(start.of, None, mask)
    }

    /// LLVM's `shufflevector`. Lanes that the mask leaves out are poison, and must not be used.
    fn permute(
        &self,
        a: Val<'c>,
        b: Option<Val<'c>>,
        mask: impl Iterator<Item = Option<usize>>,
    ) -> Val<'c> {
        let mask: Vec<_> = mask.collect();
        let unmoved = (0..).zip(&mask).all(|(at, lane)| lane.is_none_or(|lane| lane == at));
        if unmoved && mask.len() == a.ty.lanes() {
            return a;
        }
        let index = self.context.i32_type();
        let entry = |lane: &Option<usize>| {
            lane.map_or_else(|| index.get_poison(), |lane| index.const_int(lane as u64, false))
        };
        let entries = VectorType::const_vector(&mask.iter().map(entry).collect::<Vec<_>>());
        let first = a.raw.into_vector_value();
        let second: VectorValue =
            b.map_or_else(|| first.get_type().get_poison(), |b| b.raw.into_vector_value());
        let result = self.llvm.build_shuffle_vector(first, second, entries, "").built();
        Val::new(result, a.ty.with_lanes(mask.len()))
    }

    fn extract(&self, lane: Lane<'c>) -> Val<'c> {
        if !lane.of.ty.is_vector() {
            return lane.of;
        }
        let index = self.context.i32_type().const_int(lane.index as u64, false);
        let element = self.llvm.build_extract_element(lane.of.raw.into_vector_value(), index, "");
        Val::new(element.built(), lane.of.ty.element())
    }

    /// A part of bools as the low bits of a u64.
    pub fn mask_bits(&self, mask: Val<'c>) -> Val<'c> {
        let bits = Type::new(Kind::UInt, mask.ty.lanes() as u8);
        self.cast(self.reinterpret(mask, bits), Type::U64)
    }
}

fn lanes_of(of: Val<'_>) -> impl Iterator<Item = Lane<'_>> {
    (0..of.ty.lanes()).map(move |index| Lane { of, index })
}

/// Cuts the lanes' vectors into windows of this width. Gives each lane's window and place in it,
/// and the first lane of each window that is used.
fn windows<'c>(lanes: &[Lane<'c>], width: usize) -> (Vec<(usize, usize)>, Vec<Lane<'c>>) {
    let mut starts = Vec::new();
    let mut place = |lane: &Lane<'c>| {
        let start = Lane { index: lane.index - lane.index % width, ..*lane };
        let window = starts.iter().position(|&known| known == start).unwrap_or_else(|| {
            starts.push(start);
            starts.len() - 1
        });
        (window, lane.index % width)
    };
    (lanes.iter().map(&mut place).collect(), starts)
}
