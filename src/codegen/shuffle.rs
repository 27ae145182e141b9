//! Moves lanes between vectors.
//!
//! LLVM lowers a shuffle of one or two registers well, and a wider one poorly. So each register of a
//! result is put together here, from whole registers, two at a time. Where a step can be an
//! instruction that neighbouring results also need, it is: an interleave or a transpose then becomes
//! the usual network of zips.

use super::builder::{Builder, Built, Val};
use super::parts::Parts;
use crate::ir::{Prim, Type};
use indexmap::IndexSet;
use inkwell::types::VectorType;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ops::Range;

/// The bytes of a register that the cheapest shuffles stay within.
const SEGMENT_BYTES: usize = 16;

/// One lane of a part.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lane<'c> {
    of: Val<'c>,
    index: usize,
}

/// A shuffle of two registers that every vector unit has. It takes half of each segment of each.
#[derive(Clone, Copy)]
enum Weave {
    /// Alternates the lanes of the low (0) or high (1) halves.
    Zip(usize),
    /// The even (0) or odd (1) lanes of one, and then those of the other.
    Unzip(usize),
}

impl Weave {
    const ALL: [Weave; 4] = [Weave::Zip(0), Weave::Zip(1), Weave::Unzip(0), Weave::Unzip(1)];

    /// Which input a lane of the result comes from, and which lane of it.
    fn source(self, lane: usize, segment: usize) -> (usize, usize) {
        let (start, at, half) = (lane - lane % segment, lane % segment, segment / 2);
        match self {
            Weave::Zip(which) => (at % 2, start + which * half + at / 2),
            Weave::Unzip(which) => (at / half, start + at % half * 2 + which),
        }
    }

    /// The nth pair to weave, such that repeating the weave leaves lanes in the inputs' order.
    fn pair(self, n: usize, pairs: usize) -> [usize; 2] {
        match self {
            Weave::Zip(_) => [n, n + pairs],
            Weave::Unzip(_) => [2 * n, 2 * n + 1],
        }
    }
}

impl<'c> Builder<'_, 'c> {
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

    /// One value that holds these lanes.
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
        let runs = || lanes.chunk_by(|a, b| *b == Lane { index: a.index + 1, ..*a }).count();
        if first.of.ty.is_bool() && self.has_avx512() && runs() > 2 {
            return self.assemble_mask(lanes);
        }
        let register = self.target().vector_bytes() / first.of.ty.bytes();
        if lanes.len() > register {
            let (low, high) = lanes.split_at(lanes.len().next_power_of_two() / 2);
            return self.concatenate(self.assemble(low), self.assemble(high));
        }
        let lanes = self.gather_scalars(lanes);
        let widest = lanes.iter().map(|lane| lane.of.ty.lanes()).fold(lanes.len(), usize::max);
        let width = widest.next_power_of_two().min(register);
        let (places, starts) = windows(&lanes, width);
        let registers: Vec<_> = starts.iter().map(|&start| self.window(start, width)).collect();
        let moved: Vec<_> =
            places.iter().map(|&(n, index)| Lane { of: registers[n], index }).collect();

        // AVX2 moves lanes between the two segments of a register only in pieces of 32 bits or more.
        let crosses_dearly = self.target().vector_bytes() == 2 * SEGMENT_BYTES
            && lanes.len() == register
            && registers.len() > if first.of.ty.bits < 32 { 2 } else { 3 };
        let zips =
            || registers.len() <= register / 2 && self.weave(&moved, &Weave::ALL[..2]).is_some();
        if crosses_dearly && !first.of.ty.is_bool() && !zips() {
            return self.merge_lanes(&self.line_up_halves(&lanes));
        }
        self.merge_lanes(&moved)
    }

    /// Moves bools as bytes, since LLVM may move them between mask registers one bit at a time.
    fn assemble_mask(&self, lanes: &[Lane<'c>]) -> Val<'c> {
        let widen = |mask: Val<'c>| {
            let [set, clear] = [-1, 0].map(|n| self.int(Type::I8.with_lanes(mask.ty.lanes()), n));
            (mask, self.opaque(self.compute(Prim::Select, set.ty, &[mask, set, clear])))
        };
        let bytes: FxHashMap<_, _> = inputs(lanes).into_iter().map(widen).collect();
        let lanes: Vec<_> =
            lanes.iter().map(|lane| Lane { of: bytes[&lane.of], ..*lane }).collect();
        let moved = self.assemble(&lanes);
        self.apply_int(Prim::Lt, moved, 0)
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
        match self.weave(lanes, &Weave::ALL) {
            Some(woven) => self.merge_lanes(&woven),
            None => self.merge_inputs(lanes, &inputs(lanes)),
        }
    }

    /// The same lanes in half as many vectors, if a weave of each pair keeps them all.
    fn weave(&self, lanes: &[Lane<'c>], weaves: &[Weave]) -> Option<Vec<Lane<'c>>> {
        let (inputs, ty) = (inputs(lanes), lanes[0].of.ty);
        let (pairs, segment) = (inputs.len() / 2, SEGMENT_BYTES / ty.bytes());
        if pairs < 2 || inputs.len() % 2 == 1 || ty.lanes() < segment || ty.is_bool() {
            return None;
        }
        weaves.iter().find_map(|&weave| {
            let pairs: Vec<_> =
                (0..pairs).map(|n| weave.pair(n, pairs).map(|n| inputs[n])).collect();
            let mask: Vec<_> = (0..ty.lanes()).map(|lane| weave.source(lane, segment)).collect();
            let place = |lane: &Lane<'c>| {
                let pair = pairs.iter().position(|pair| pair.contains(&lane.of))?;
                let source = (usize::from(pairs[pair][1] == lane.of), lane.index);
                Some((pair, mask.iter().position(|&kept| kept == source)?))
            };
            let places: Vec<_> = lanes.iter().map(place).collect::<Option<_>>()?;
            let mask = mask.iter().map(|(input, lane)| Some(input * ty.lanes() + lane));
            let woven: Vec<_> =
                pairs.iter().map(|&[a, b]| self.permute(a, Some(b), mask.clone())).collect();
            Some(places.into_iter().map(|(pair, index)| Lane { of: woven[pair], index }).collect())
        })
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
        let second = b.map_or_else(|| first.get_type().get_poison(), |b| b.raw.into_vector_value());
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
}

fn lanes_of(of: Val<'_>) -> impl Iterator<Item = Lane<'_>> {
    (0..of.ty.lanes()).map(move |index| Lane { of, index })
}

/// Cuts the lanes' vectors into windows of this width. Gives each lane's window and place in it,
/// and the first lane of each window that is used.
fn windows<'c>(lanes: &[Lane<'c>], width: usize) -> (Vec<(usize, usize)>, Vec<Lane<'c>>) {
    let mut starts = IndexSet::<_, FxBuildHasher>::default();
    let place = |lane: &Lane<'c>| {
        let start = Lane { index: lane.index - lane.index % width, ..*lane };
        (starts.insert_full(start).0, lane.index % width)
    };
    (lanes.iter().map(place).collect(), starts.into_iter().collect())
}

/// The vectors that the lanes belong to, in the order of their first use.
fn inputs<'c>(lanes: &[Lane<'c>]) -> Vec<Val<'c>> {
    let inputs: IndexSet<_, FxBuildHasher> = lanes.iter().map(|lane| lane.of).collect();
    inputs.into_iter().collect()
}
