//! Random loops for one stage: splits with every tail, fusion, order, vectors, threads, specializations.

use super::algorithm::{Algorithm, Stage};
use crate::support::{Dice, Func};
use hlpipe::ir::{LoopKind, LoopRole, Partition, Tail};

/// What the place of a stage rules out.
#[derive(Clone, Copy)]
pub struct Limits {
    pub is_update: bool,
    /// An output can grow, but only once: its buffer must cover what is computed for that buffer.
    pub is_output: bool,
    /// Loops that are shared with another Func have no specializations, and never shift.
    pub is_shared: bool,
    pub has_gpu: bool,
    /// The most loops over GPU blocks, and over threads. With no room for blocks, it is inside some.
    pub gpu: [usize; 2],
}

/// Schedules a stage, and gives each of its definitions.
pub fn schedule<'a>(
    algorithm: &Algorithm<'a>,
    stage: &Stage<'a>,
    limits: Limits,
    dice: &mut Dice,
) -> Vec<Func<'a>> {
    let loops = stage.definition.loops();
    let dims = loops[..loops.len() - 1].iter().map(|(name, l)| Dim::whole(name, l.role)).collect();
    // A GPU takes no locks, and has no narrow atomics.
    let suits_gpu = matches!(stage.definition.func().types[..], [ty] if ty.bits >= 32);
    let is_atomic = dice.chance(50) && stage.commutes && (suits_gpu || !limits.has_gpu);
    if is_atomic {
        stage.definition.atomic();
    }
    let (definition, commutes) = (stage.definition.clone(), stage.commutes);
    Nest { algorithm, definition, dims, limits, commutes, is_atomic, blends: false }
        .complete(dice, 2)
}

/// One loop, with what its history allows.
#[derive(Clone)]
struct Dim {
    name: String,
    role: LoopRole,
    extent: Option<i32>,
    /// Neither split nor fused.
    is_whole: bool,
    /// Running past its end would repeat other iterations.
    is_inner: bool,
    /// Two of its iterations may store different values to one place.
    overlaps: bool,
    /// The inner part of a split that masks only loads or only stores cannot be split again.
    is_final: bool,
}

impl Dim {
    fn whole(name: &str, role: LoopRole) -> Dim {
        Dim {
            name: name.into(),
            role,
            extent: None,
            is_whole: true,
            is_inner: false,
            overlaps: false,
            is_final: false,
        }
    }
}

#[derive(Clone)]
struct Nest<'a, 'b> {
    algorithm: &'b Algorithm<'a>,
    definition: Func<'a>,
    /// Innermost first.
    dims: Vec<Dim>,
    limits: Limits,
    commutes: bool,
    is_atomic: bool,
    blends: bool,
}

impl<'a> Nest<'a, '_> {
    fn complete(mut self, dice: &mut Dice, depth: usize) -> Vec<Func<'a>> {
        for mut dice in dice.some(2 * depth, 40) {
            match dice.int(0..=9) {
                0..=6 => self.split(&mut dice),
                7 => self.fuse(&mut dice),
                _ => self.reorder(&mut dice),
            }
        }
        let mut definitions = Vec::new();
        for mut dice in dice.some(depth, 5).into_iter().filter(|_| !self.limits.is_shared) {
            let (small, dim) = (self.algorithm.small, self.algorithm.input.dim(0));
            let condition =
                dice.pick(&[small.lt(2), small.eq(3), (small % 2).eq(0), dim.stride.eq(1)]);
            let special =
                Nest { definition: self.definition.specialize(condition), ..self.clone() };
            definitions.extend(special.complete(&mut dice, depth - 1));
        }
        if let Some(mut dice) = dice.maybe(30) {
            self.tile();
            dice.chance(30).then(|| self.reorder(&mut dice));
        }
        self.choose_kinds(dice);
        definitions.push(self.definition);
        definitions
    }

    fn pick(&self, dice: &mut Dice, suits: impl Fn(&Dim) -> bool) -> Option<usize> {
        dice.pick_by((0..self.dims.len()).filter(|&i| suits(&self.dims[i])), |&i| {
            &self.dims[i].name
        })
    }

    fn split(&mut self, dice: &mut Dice) {
        // The innermost loop gets more than its share, since that is where vectors go.
        let is_innermost = dice.chance(30);
        let Some(i) = self
            .pick(dice, |dim| !dim.is_final && (!is_innermost || dim.name == self.dims[0].name))
        else {
            return;
        };
        let old = self.dims[i].clone();
        let factor =
            dice.maybe(90).map_or(2, |mut dice| dice.pick(&[1, 2, 3, 3, 4, 4, 4, 5, 8, 8, 16, 32]));
        let extent = (!dice.chance(6)).then_some(factor);
        let tails = self.tails(&old, extent);
        let tail = dice.maybe(80).map_or(Tail::GuardWithIf, |mut dice| dice.pick(&tails));
        let blends = matches!(tail, Tail::ShiftInwardsAndBlend | Tail::RoundUpAndBlend);
        self.blends |= blends;

        let part = |suffix, extent| Dim {
            name: format!("{}{suffix}", old.name),
            extent,
            is_whole: false,
            ..old.clone()
        };
        let inner = Dim {
            is_inner: true,
            overlaps: old.overlaps || blends && old.is_inner,
            is_final: matches!(tail, Tail::PredicateLoads | Tail::PredicateStores),
            ..part("i", extent)
        };
        let count = old.extent.zip(extent).map(|(whole, factor)| (whole + factor - 1) / factor);
        let outer = Dim { overlaps: old.overlaps || blends, ..part("o", count) };
        let small = self.algorithm.small;
        let factor = extent.map_or(small + 1, |factor| small.like(factor));
        self.definition.split(&old.name, &outer.name, &inner.name, factor, tail);
        self.dims.splice(i..=i, [inner, outer]);
    }

    /// The tails that are legal for a split.
    fn tails(&self, old: &Dim, factor: Option<i32>) -> Vec<Tail> {
        use Tail::*;
        let Limits { is_update, is_output, is_shared, .. } = self.limits;
        let sizes = old.extent.zip(factor);
        let settles = old.is_whole && factor.is_some_and(|factor| factor.count_ones() == 1);
        let can_round =
            !is_output || settles || sizes.is_some_and(|(whole, factor)| whole % factor == 0);
        let can_shift = !is_shared
            && (!is_output || old.is_whole || sizes.is_some_and(|(whole, factor)| whole >= factor));
        let tails = [
            (RoundUp, can_round && !(is_update && old.is_inner)),
            (ShiftInwards, can_shift && !is_update),
            (ShiftInwards, can_shift && !is_update),
            (PredicateLoads, can_round && old.is_whole),
            (PredicateStores, true),
            (RoundUpAndBlend, can_round && !self.is_atomic),
            (ShiftInwardsAndBlend, can_shift && !self.is_atomic),
        ];
        let legal = tails.into_iter().filter(|tail| tail.1 && old.role == LoopRole::Pure);
        legal.map(|tail| tail.0).chain([GuardWithIf, Predicate]).collect()
    }

    fn fuse(&mut self, dice: &mut Dice) {
        let Some(i) = self.pick(dice, |_| true) else { return };
        let inner = self.dims[i].clone();
        let j = match inner.role {
            LoopRole::Reduction => {
                (i + 1..self.dims.len()).find(|&j| self.dims[j].role == inner.role)
            }
            role => self.pick(dice, |dim| dim.role == role && dim.name != inner.name),
        };
        let Some(j) = j else { return };
        let outer = &self.dims[j];
        let fused = Dim {
            name: format!("{}_{}", inner.name, outer.name),
            role: inner.role,
            extent: inner.extent.zip(outer.extent).map(|(a, b)| a * b),
            is_whole: false,
            is_inner: inner.is_inner || outer.is_inner,
            overlaps: inner.overlaps || outer.overlaps,
            is_final: inner.is_final || outer.is_final,
        };
        self.definition.fuse(&inner.name, &outer.name, &fused.name);
        self.dims[i] = fused;
        self.dims.remove(j);
    }

    fn reorder(&mut self, dice: &mut Dice) {
        let mut order = self.dims.clone();
        dice.shuffle(&mut order);
        self.arrange(order);
    }

    /// Moves the inner parts of splits inside all other loops.
    fn tile(&mut self) {
        let mut order = self.dims.clone();
        order.sort_by_key(|dim| !dim.is_inner);
        self.arrange(order);
    }

    /// Takes this order, but for reduction variables whose own order matters.
    fn arrange(&mut self, mut order: Vec<Dim>) {
        let is_ordered = |dim: &&mut Dim| dim.role == LoopRole::Reduction && !self.commutes;
        let mut before = self.dims.clone();
        order
            .iter_mut()
            .filter(is_ordered)
            .zip(before.iter_mut().filter(is_ordered))
            .for_each(|(new, old)| *new = old.clone());
        if order.iter().zip(&self.dims).any(|(new, old)| new.name != old.name) {
            self.definition.reorder(&order.iter().map(|dim| dim.name.as_str()).collect::<Vec<_>>());
        }
        self.dims = order;
    }

    /// Makes some of the outer loops blocks and threads, and gives their positions.
    fn offload(&self, dice: &mut Dice) -> Vec<usize> {
        let [most_blocks, most_threads] = self.limits.gpu;
        let Some(mut dice) = dice.maybe(85).filter(|_| most_threads > 0 && !self.blends) else {
            return Vec::new();
        };
        let is_free = |&i: &usize| self.dims[i].role != LoopRole::Reduction || self.is_atomic;
        let mut chosen: Vec<usize> = (0..self.dims.len()).rev().filter(is_free).collect();
        chosen.retain(|_| dice.chance(85));
        let blocks = most_blocks.min(dice.int(1..=chosen.len().div_ceil(2).max(1) as i32) as usize);
        chosen.truncate(blocks + most_threads);
        for (depth, &i) in chosen.iter().enumerate() {
            let kind = if depth < blocks { LoopKind::GpuBlock } else { LoopKind::GpuThread };
            self.definition.gpu(kind, &[&self.dims[i].name]);
        }
        chosen
    }

    fn choose_kinds(&self, dice: &mut Dice) {
        let offloaded =
            if self.limits.has_gpu { self.offload(&mut dice.fork()) } else { Vec::new() };
        let is_tuple = self.definition.func().types.len() > 1;
        let (mut lanes, mut copies, mut has_threads) = (1, 1, false);
        for (i, dim) in self.dims.iter().enumerate() {
            if offloaded.contains(&i) {
                has_threads = true;
                continue;
            }
            let is_free = dim.role != LoopRole::Reduction;
            let fits = |used: i32, most: i32| {
                dim.extent.filter(|extent| (2..=most / used).contains(extent))
            };
            let [vectorize, unroll, parallel] =
                [if i == 0 { 65 } else { 25 }, 25, 15].map(|percent| dice.chance(percent));
            let can_vectorize =
                !dim.overlaps && !has_threads && (is_free || self.is_atomic && !is_tuple);
            if let Some(extent) = fits(lanes, 64).filter(|_| vectorize && can_vectorize) {
                self.definition.vectorize(&dim.name);
                lanes *= extent;
            } else if let Some(extent) = fits(copies, 6).filter(|_| unroll) {
                self.definition.unroll(&dim.name);
                copies *= extent;
            } else if parallel && !self.blends && (is_free || self.is_atomic) {
                self.definition.parallel(&dim.name);
                has_threads = true;
            }
            if let Some(mut dice) = dice.maybe(4) {
                match dice.int(0..=1) {
                    0 => self.definition.partition(&dim.name, Partition::Never),
                    _ => self.definition.prefetch(self.algorithm.input.source, &dim.name, 2),
                };
            }
        }
    }
}
