//! Small random changes to a schedule, for the tuner to try.

use super::choices::{Choices, Depth, Weights};
use super::groups::{HEIGHTS, WIDTHS};
use super::plan::{Plan, Site};
use crate::Target;
use crate::ir::{Definition, Expr, FuncId, FuncSchedule, Level, LoopKind, Pipeline, Split, Type};
use crate::lower::Facts;
use fastrand::Rng;

const VECTORS: [f64; 4] = [0.5, 1.0, 2.0, 4.0];
const WEIGHTS: [f64; 6] = [0.0, 0.25, 0.5, 1.0, 2.0, 4.0];
const ROWS: [f64; 7] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0];

/// A scheduled pipeline, and what is needed to make others like it.
#[derive(Clone)]
pub struct Candidate {
    pub pipeline: Pipeline,
    /// `None` if the schedule descends from the file's.
    recipe: Option<(Choices, Vec<Knob>)>,
}

/// What a plan decided for one Func, and so what else could be tried.
#[derive(Clone)]
pub struct Knob {
    name: String,
    /// How likely it is to matter.
    weight: f64,
    site: Site,
    has_updates: bool,
}

/// What automatic candidates are made from.
pub struct Subject<'a> {
    pub pipeline: &'a Pipeline,
    pub facts: Facts,
    pub target: &'a Target,
}

impl Plan<'_> {
    pub(super) fn knobs(&self) -> Vec<Knob> {
        let knob = |id| {
            let (func, stages) = (&self.model.pipeline[id], &self.model[id].stages);
            let own = stages.iter().map(|s| s.points() * s.arithmetic.instructions).sum::<f64>();
            let whole = self[id].stages.iter().map(|s| s.stage.points() * s.size).sum::<f64>();
            let weight =
                own.max(whole).sqrt() * if self[id].site == Site::Root { 3.0 } else { 1.0 };
            Knob {
                name: func.name.clone(),
                weight,
                site: self[id].site,
                has_updates: stages.len() > 1,
            }
        };
        self.model.pipeline.func_ids().map(knob).collect()
    }
}

impl Candidate {
    pub fn of_file(pipeline: Pipeline) -> Candidate {
        Candidate { pipeline, recipe: None }
    }

    pub fn automatic(subject: &Subject, choices: Choices) -> Candidate {
        let (pipeline, knobs) =
            super::automatic(subject.pipeline, &subject.facts, subject.target, &choices);
        Candidate { pipeline, recipe: Some((choices, knobs)) }
    }

    pub fn is_automatic(&self) -> bool {
        self.recipe.is_some()
    }

    /// A neighbour. It may be the same schedule, and one from the file's may not be legal.
    pub fn vary(&self, subject: &Subject, rng: &mut Rng) -> Candidate {
        let Some((choices, knobs)) = &self.recipe else {
            let vary = if rng.usize(0..4) == 0 { vary_level } else { vary_factors };
            return Candidate::of_file(vary(self.pipeline.clone(), rng));
        };
        let mut choices = choices.clone();
        for _ in 0..rng.usize(1..=2) {
            match rng.usize(0..4) {
                0 => vary_weight(&mut choices.weights, rng),
                _ => vary_choice(&mut choices, knobs, rng),
            }
        }
        Candidate::automatic(subject, choices)
    }
}

/// This can change many decisions that gain only together.
fn vary_weight(weights: &mut Weights, rng: &mut Rng) {
    let Weights { loops, memory, storing, whole_tiles, unrolling } = weights;
    if let Some(weight) = rng.choice([loops, memory, storing, whole_tiles, unrolling]) {
        *weight = rng.choice(WEIGHTS).unwrap_or(1.0);
    }
}

fn vary_choice(choices: &mut Choices, knobs: &[Knob], rng: &mut Rng) {
    let mut left = rng.f64() * knobs.iter().map(|knob| knob.weight).sum::<f64>();
    let is_drawn = |knob: &&Knob| {
        left -= knob.weight;
        left <= 0.0
    };
    let Some(knob) = knobs.iter().find(is_drawn) else { return };
    let choice = choices.funcs.entry(knob.name.clone()).or_default();
    match (knob.site, rng.usize(0..6)) {
        (Site::Inline, _) => choice.is_inlined = Some(false),
        (Site::Root, 0) => choice.width = rng.choice(WIDTHS),
        (Site::Root, 1) => choice.height = rng.choice(HEIGHTS),
        (Site::Root, 2) => choice.rows = rng.choice(ROWS),
        (_, 0..=2) if knob.has_updates => choice.rows = rng.choice(ROWS),
        (_, 3) => choice.vectors = rng.choice(VECTORS),
        (_, 0 | 4) if !knob.has_updates => choice.is_inlined = Some(true),
        (_, 1) => vary_alike(choices, knobs, knob, rng),
        _ => choice.depth = rng.choice([Depth::Row, Depth::Tile, Depth::Root]),
    }
}

/// Changes the vectors of all the Funcs at one site, since a long chain gains little from one.
fn vary_alike(choices: &mut Choices, knobs: &[Knob], like: &Knob, rng: &mut Rng) {
    let vectors = rng.choice(VECTORS);
    for knob in knobs.iter().filter(|knob| knob.site == like.site) {
        choices.funcs.entry(knob.name.clone()).or_default().vectors = vectors;
    }
}

/// Changes one constant split factor, or all that have its value.
fn vary_factors(mut pipeline: Pipeline, rng: &mut Rng) -> Pipeline {
    let Pipeline { exprs, funcs, .. } = &mut pipeline;
    let mut factors = Vec::new();
    funcs.iter_mut().flat_map(|func| &mut func.stages).for_each(|s| find_factors(s, &mut factors));
    factors.retain(|factor| exprs.as_i64(**factor).is_some());
    let Some(chosen) = rng.choice(0..factors.len()) else { return pipeline };
    let old = *factors[chosen];
    let size = exprs.as_i64(old).unwrap_or(1);
    let sizes = [size / 4, size / 2, size / 2, size * 2 / 3, size * 2];
    let size = rng.choice(sizes).unwrap_or(size).clamp(1, i32::MAX.into());
    let (new, is_everywhere) = (exprs.int(Type::I32, size), rng.bool());
    for (index, factor) in factors.into_iter().enumerate() {
        if index == chosen || (is_everywhere && *factor == old) {
            *factor = new;
        }
    }
    pipeline
}

/// Moves a Func that is computed in a loop of another one loop in or out.
fn vary_level(mut pipeline: Pipeline, rng: &mut Rng) -> Pipeline {
    let step = if rng.bool() { 1 } else { -1 };
    let moved = |id: FuncId| {
        let FuncSchedule { compute: Level::At { func, loops, .. }, storage, .. } =
            &pipeline[id].schedule
        else {
            return None;
        };
        let neighbour = pipeline[*func].stages.iter().find_map(|stage| {
            let (_outermost, own) = stage.schedule.loops.split_last()?;
            let position = own.iter().position(|each| loops.contains(&each.id))?;
            own.get(position.checked_add_signed(step)?)
        })?;
        // A fold is as long as one level needs.
        let is_free =
            neighbour.kind != LoopKind::Vectorized && storage.iter().all(|dim| dim.fold.is_none());
        let (var, loops) = (pipeline.exprs.name(neighbour.var).into(), vec![neighbour.id]);
        is_free.then_some((id, Level::At { func: *func, var, loops }))
    };
    let moves: Vec<_> = pipeline.func_ids().filter_map(moved).collect();
    let Some((id, new)) = rng.choice(moves) else { return pipeline };
    let FuncSchedule { compute, store, hoist, .. } = &mut pipeline.funcs[id.index()].schedule;
    let old = compute.clone();
    [compute, store, hoist]
        .into_iter()
        .filter(|level| **level == old)
        .for_each(|level| *level = new.clone());
    pipeline
}

fn find_factors<'a>(definition: &'a mut Definition, found: &mut Vec<&'a mut Expr>) {
    for split in &mut definition.schedule.splits {
        if let Split::Split { factor, .. } = split {
            found.push(factor);
        }
    }
    for special in definition.specializations.iter_mut().flat_map(|s| &mut s.outcome) {
        find_factors(special, found);
    }
}
