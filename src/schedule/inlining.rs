//! Decides which Funcs are stored, and in what order of dimensions, from the outputs back.
//!
//! A Func is substituted if computing it at each use costs less than computing it once, storing it
//! and loading it. Its reads then become reads of its consumers, so its own producers see more uses.

use super::freedom::Pin;
use super::model::{Read, Stage, is_channel};
use super::plan::{Plan, PlannedStage, Site, StageId, Use};
use super::work::{Pattern, TRANSPOSE};
use crate::ir::{FuncId, Source};
use std::collections::BTreeSet;

/// The most instructions for one point of a stage that substitution may lead to, and the most when
/// storing a Func instead might refuse some calls.
const LARGEST_STAGE: f64 = 400.0;
const LARGEST_PINNED_STAGE: f64 = 20_000.0;
/// One that turns blocks in registers has a copy for each row of them.
const LARGEST_TRANSPOSED_STAGE: f64 = 16.0;
/// For each vector of a stored Func: a loop of its own, and a trip through the caches.
const PASS: f64 = 10.0;
/// Further uses by one stage are not counted.
const MOST_USES: usize = 256;
/// A reduction is computed at each use if it is read this many times less often than it has points.
const SPARSE: f64 = 8.0;
/// How many rows of a register block are expected to share each load.
const BLOCK_ROWS: f64 = 6.0;

impl Plan<'_> {
    pub(super) fn choose_inlining(&mut self) {
        for id in self.model.pipeline.func_ids().rev() {
            let node = &self.model[id];
            if self[id].uses.is_empty() && (node.region.is_none() || node.freedom.pin != Pin::Root)
            {
                continue;
            }
            match (self.is_inlined(id), node.stages.len()) {
                (true, 1) => self.substitute(id),
                (true, _) => self.realize(id, Site::Inline),
                (false, _) => self.realize(id, Site::Root),
            }
        }
    }

    fn is_inlined(&self, id: FuncId) -> bool {
        let (node, uses) = (&self.model[id], &self[id].uses);
        let growth: f64 = node.stages.iter().map(size).sum::<f64>() - 1.0;
        let size_after = |by: StageId| {
            self[by].size + growth * uses.iter().filter(|other| other.by == by).count() as f64
        };
        let fits = |limit| growth <= 0.0 || uses.iter().all(|each| size_after(each.by) <= limit);
        let is_transposed = |each: &Use| self.transposed_axis(each.by).is_some();
        match node.freedom.pin {
            Pin::Root => false,
            Pin::Inline => true,
            Pin::PreferablyInline => fits(LARGEST_PINNED_STAGE),
            _ if self.lessons.stored.contains(&self.model.pipeline[id].name) => false,
            _ if self.model.points(id) > SPARSE * self.evaluations(id) => {
                fits(LARGEST_PINNED_STAGE)
            }
            _ if node.stages.len() > 1 || !fits(LARGEST_STAGE) => false,
            _ if uses.iter().any(is_transposed) && !fits(LARGEST_TRANSPOSED_STAGE) => false,
            _ => (self.choice(id).is_inlined)
                .unwrap_or_else(|| self.cost_if_substituted(id) <= self.cost_if_stored(id)),
        }
    }

    /// How often a read happens in a whole run.
    pub fn count(&self, each: &Use) -> f64 {
        let stage = &self[each.by].stage;
        stage.points() * stage.share_of(&each.read)
    }

    fn evaluations(&self, id: FuncId) -> f64 {
        self[id].uses.iter().map(|each| self.count(each)).sum()
    }

    fn cost_if_substituted(&self, id: FuncId) -> f64 {
        let (model, stage) = (self.model, &self.model[id].stages[0]);
        let mut seen: Vec<Use> = Vec::new();
        let cost = |each: &Use| {
            let (consumer, lanes) = (&self[each.by].stage, self[each.by].lanes);
            let mut cost = match lanes.along {
                Some(along) if !each.read.moves_with(along) => {
                    stage.arithmetic.instructions / model.machine.lanes(model[id].bytes)
                }
                along => stage.arithmetic.cost(model.machine, along.is_some()),
            };
            cost *= self.count(each) * self.cases(id, each);
            for read in self.reads_through(id, each) {
                let new = Use { by: each.by, read };
                let earlier = match new.read.source {
                    Source::Func(producer) => &self[producer].uses[..],
                    _ => &[],
                };
                if !(new.read.is_even() && (seen.contains(&new) || earlier.contains(&new))) {
                    let count = consumer.points() * consumer.share_of(&new.read);
                    cost += count * model.read_cost(&new.read, lanes.along);
                    seen.push(new);
                }
            }
            // A stored Func is packed panel by panel. What it copies would be fetched on each sweep.
            let bytes = model.points(id) * model[id].bytes;
            cost + (self.sweeps(each) - 1.0) * bytes * model.machine.byte_cost(4.0 * bytes)
        };
        self[id].uses.iter().map(cost).sum()
    }

    fn cost_if_stored(&self, id: FuncId) -> f64 {
        let (model, node) = (self.model, &self.model[id]);
        let (stage, lanes) = (&node.stages[0], model.machine.lanes(node.bytes));
        let along = model.lanes(id, stage, None).along;
        let cases: f64 = node.periods.iter().product();
        let mut each_point = model.cost_along(id, stage, along) / cases
            + PASS * model.machine.weights.storing / lanes;
        if self.preferred_layout(id).1 != node.natural_dim {
            each_point += TRANSPOSE / lanes;
        }
        if model.machine.is_gpu || self.lessons.unfused.contains(&model.pipeline[id].name) {
            let traffic = model.machine.shared_byte_cost(model.points(id) * node.bytes);
            let readers = BTreeSet::from_iter(self[id].uses.iter().map(|each| each.by)).len();
            each_point += (1 + readers) as f64 * node.bytes * traffic;
        }
        let load = |each: &Use| {
            self.count(each) * model.best_read_cost(&each.read, self[each.by].lanes.along)
        };
        model.points(id) * each_point + self[id].uses.iter().map(load).sum::<f64>()
    }

    /// How many times a contraction runs through all of what a use reads: once for each block of
    /// the rows that share it.
    pub fn sweeps(&self, each: &Use) -> f64 {
        let PlannedStage { stage, lanes, .. } = &self[each.by];
        let is_panel = lanes.along.is_some_and(|along| each.read.moves_with(along))
            && stage.axes.iter().any(|axis| axis.accumulates && each.read.moves_with(axis.var));
        let sharing = stage.axes.iter().filter(|axis| {
            is_panel && axis.dim.is_some() && !axis.is_channel() && !each.read.moves_with(axis.var)
        });
        (sharing.map(|axis| axis.span.extent()).product::<f64>() / BLOCK_ROWS).max(1.0)
    }

    /// How many channels a use would have to compute, for not knowing which one it wants.
    fn cases(&self, id: FuncId, each: &Use) -> f64 {
        let (stage, consumer) = (&self.model[id].stages[0], &self[each.by].stage);
        let is_unknown =
            |dim: usize| each.read.at[dim].vars().any(|var| !consumer.axis(var).is_channel());
        let channels = stage
            .axes
            .iter()
            .filter(|axis| axis.is_channel() && stage.computes_with.contains(&axis.var));
        channels
            .filter(|axis| axis.dim.is_some_and(is_unknown))
            .map(|axis| axis.span.extent())
            .product()
    }

    /// What a use would read if the Func were substituted.
    fn reads_through(&self, id: FuncId, each: &Use) -> Vec<Read> {
        let vars = &self.model.pipeline[id].vars;
        let through = |read: &Read| Read {
            at: read.at.iter().map(|form| form.at(vars, &each.read.at)).collect(),
            ..*read
        };
        self.model[id].stages[0].reads.iter().map(through).collect()
    }

    fn substitute(&mut self, id: FuncId) {
        let stage = &self.model[id].stages[0];
        for each in std::mem::take(&mut self[id].uses) {
            let cases = self.cases(id, &each);
            let consumer = &mut self[each.by];
            consumer
                .stage
                .arithmetic
                .add(stage.arithmetic, cases * consumer.stage.share_of(&each.read));
            consumer.size += cases * size(stage) - 1.0;
            self.reads_through(id, &each).into_iter().for_each(|read| self.add_read(each.by, read));
        }
    }

    fn realize(&mut self, id: FuncId, site: Site) {
        for Use { by, read } in self[id].uses.clone() {
            self[by].stage.reads.push(read);
        }
        let (interleaved_dim, dense_dim) = self.preferred_layout(id);
        let planned = &mut self[id];
        (planned.site, planned.interleaved_dim, planned.dense_dim) =
            (site, interleaved_dim, dense_dim);
        for (index, stage) in self.model[id].stages.iter().enumerate() {
            let mut lanes = self.model.lanes(id, stage, interleaved_dim);
            lanes.along.take_if(|_| site == Site::Inline);
            self[id].stages.push(PlannedStage {
                stage: Stage { reads: Vec::new(), ..stage.clone() },
                lanes,
                size: size(stage),
                block: Default::default(),
                tile: None,
            });
            let by = StageId { func: id, index };
            stage.reads.iter().for_each(|read| self.add_read(by, read.clone()));
        }
    }

    fn add_read(&mut self, by: StageId, read: Read) {
        let is_new = |earlier: Vec<&Read>| {
            earlier.len() < MOST_USES && !(read.is_even() && earlier.contains(&&read))
        };
        if let Source::Func(producer) = read.source {
            let earlier = self[producer].uses.iter().filter(|each| each.by == by);
            if is_new(earlier.map(|each| &each.read).collect()) {
                self[producer].uses.push(Use { by, read });
            }
        } else if is_new(self[by].stage.reads.iter().collect()) {
            self[by].stage.reads.push(read);
        }
    }

    /// The interleaved and the dense dimension that suit the most frequent use.
    fn preferred_layout(&self, id: FuncId) -> (Option<usize>, Option<usize>) {
        let (node, source) = (&self.model[id], Source::Func(id));
        if self.model.pipeline[id].is_output() {
            return (self.model.interleaved_dim(source), self.model.dense_dim(source));
        }
        let busiest = self[id].uses.iter().max_by(|a, b| self.count(a).total_cmp(&self.count(b)));
        let (Some(Use { by, read }), Some(region)) = (busiest, &node.region) else {
            return (None, node.natural_dim);
        };
        let dim_along = |var| match Pattern::of(&read.at, var?, None) {
            Pattern::Across(dim) if !node.freedom.is_exposed && !self.model.machine.is_gpu => {
                Some(dim)
            }
            _ => None,
        };
        let lanes = self[*by].lanes;
        let dense =
            dim_along(lanes.along).filter(|&d| !is_channel(region[d]) && node.stages.len() == 1);
        (dim_along(lanes.inner).filter(|&dim| is_channel(region[dim])), dense.or(node.natural_dim))
    }
}

fn size(stage: &Stage) -> f64 {
    stage.arithmetic.instructions + stage.reads.len() as f64
}
