//! Decides which Funcs are computed inside which stage's tiles, and how large those are.
//!
//! From the outputs back, each stage that is still at the root tries a few dozen tiles. For each, it
//! takes in every producer that costs less there than at the root: the work that tiles repeat at
//! their edges is weighed against the cache that the data then fits in. The best tile wins.

use super::choices::Depth;
use super::costs::{Costs, LAUNCH, UNROLLED_ROWS, narrowed, span_in};
use super::form::Span;
use super::freedom::Pin;
use super::model::{Axis, extend, points};
use super::nest::{Nest, Tile};
use super::plan::{Plan, Site, StageId, Use};
use super::sizes::MOST_CHANNELS;
use crate::ir::{FuncId, Source, Var};
use std::collections::{BTreeMap, BTreeSet};

const WHOLE: f64 = f64::INFINITY;
pub const WIDTHS: [f64; 8] = [WHOLE, 1024.0, 512.0, 256.0, 128.0, 64.0, 32.0, 1.0];
pub const HEIGHTS: [f64; 8] = [1.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, WHOLE];
/// By what factor the code and the streams of unrolled rows slow them.
const UNROLLING: f64 = 1.12;
/// A Func that is computed a tile at a time waits for memory while no other has work to overlap.
const WHOLE_TILE: f64 = 1.15;
/// This bounds the search, and what lowering has to reason about at once.
const MOST_MEMBERS: usize = 32;

/// The slots that it takes to start a task.
const TASK: f64 = 200.0;
/// The slots lost before the prefetcher follows a new run of addresses in memory.
const NEW_STREAM: f64 = 1500.0;
/// The rows of a tile lie close enough together to be one run, if they are at most this far apart.
const SHORT_ROW: f64 = 128.0;

/// A stage at the root, and the Funcs that it has taken in for one choice of tile.
struct Group<'a> {
    plan: &'a Plan<'a>,
    host: StageId,
    tile: Tile,
    nest: Nest,
    members: BTreeMap<FuncId, Member>,
    /// The bytes that the members keep for one row, and for one tile.
    working_set: [f64; 2],
}

#[derive(Clone)]
struct Member {
    site: Site,
    depth: Depth,
    /// What it computes for one row, and for one tile.
    regions: [Vec<Span>; 2],
    /// How many times it computes the first of those, or the second if it is not in a row.
    repeats: f64,
    /// How far the first moves from one row to the next, in each dimension.
    advance: Vec<f64>,
    work: f64,
    /// The bytes that it keeps, and all that are stored and loaded.
    kept: f64,
    traffic: f64,
}

impl Plan<'_> {
    pub(super) fn choose_groups(&mut self) {
        let costs = Costs::new(self);
        for id in self.model.pipeline.func_ids().rev() {
            if self[id].site != Site::Root || !self.has_free_loops(id) {
                continue;
            }
            for host in self.stages_of(id) {
                let groups =
                    self.tiles(host).into_iter().map(|t| Group::grow(self, &costs, host, t));
                let scored = groups.map(|group| (group.score(&costs), group.tile, group.members));
                let Some((_, tile, members)) = scored.min_by(|a, b| a.0.total_cmp(&b.0)) else {
                    continue;
                };
                let work =
                    costs.of_stage(self, host) + members.values().map(|m| m.work).sum::<f64>();
                self[host].tile = Some(Tile { is_parallel: work > 5.0 * LAUNCH, ..tile });
                for (func, member) in members {
                    self[func].site = member.site;
                    if let Some(down) =
                        self.unrolled_axis(func, member.site, &member.regions[0], tile)
                    {
                        self[StageId { func, index: 0 }].block.unroll(down, tile.rows);
                    }
                    self.fit_vectors(func, &member.regions[(member.depth == Depth::Tile) as usize]);
                }
            }
        }
    }

    fn tiles(&self, host: StageId) -> Vec<Tile> {
        let (choice, (across, down)) = (self.choice(host.func), self.plane(host));
        let sizes = |axis: Option<&Axis>, chosen: Option<f64>, all: &[f64]| {
            let Some(axis) = axis else { return vec![WHOLE] };
            let mut sizes = chosen.map_or(all.to_vec(), |size| vec![size]);
            // A line has no rows to share out.
            sizes.extend(
                (chosen.is_none() && down.is_none())
                    .then_some([4096.0, 16384.0])
                    .into_iter()
                    .flatten(),
            );
            sizes.retain(|&size| size < axis.span.extent() || size == WHOLE || chosen.is_some());
            sizes
        };
        let is_single = down.is_some_and(|down| self[host].block.covers(down.var) == 1.0);
        let is_pure = self[host.func].stages.len() == 1;
        let all_rows = match choice.rows {
            _ if !is_single || !is_pure => vec![1.0],
            Some(rows) => vec![rows],
            None => vec![1.0, UNROLLED_ROWS],
        };
        let heights = sizes(down, choice.height, &HEIGHTS);
        let is_short = |axis: &Axis| !axis.is_channel() && axis.span.extent() <= MOST_CHANNELS;
        let has_short_axes = self[host].stage.axes.iter().any(is_short);
        let mut tiles = Vec::new();
        for width in sizes(across, choice.width, &WIDTHS) {
            let shapes =
                all_rows.iter().flat_map(|&rows| heights.iter().map(move |&it| (it, rows)));
            for (height, rows) in shapes.filter(|&(height, rows)| rows <= height) {
                let tile = Tile { width, height, rows, spans_short_axes: false, is_parallel: true };
                tiles.push(tile);
                tiles.extend(has_short_axes.then_some(Tile { spans_short_axes: true, ..tile }));
            }
        }
        tiles
    }

    /// Vectors that are wider than the region would all need masks.
    fn fit_vectors(&mut self, func: FuncId, region: &[Span]) {
        for id in self.stages_of(func) {
            let Some(&axis) = self[id].stage.axes.iter().find(|axis| self.can_narrow(id, axis))
            else {
                continue;
            };
            for (_, count, _) in self[id].block.0.iter_mut().filter(|step| step.0 == axis.var) {
                *count = narrowed(*count, span_in(&axis, region).extent());
            }
        }
    }

    /// The axis along which a Func makes as many rows as its host unrolls. It unrolls them too.
    fn unrolled_axis(&self, func: FuncId, site: Site, region: &[Span], tile: Tile) -> Option<Var> {
        let id = StageId { func, index: 0 };
        let is_in_row = matches!(site, Site::Row { .. }) && self[func].stages.len() == 1;
        let down = self.plane(id).1.filter(|_| is_in_row && tile.rows > 1.0)?;
        (region[down.dim?].extent() == tile.rows && self[id].block.covers(down.var) == 1.0)
            .then_some(down.var)
    }
}

impl<'a> Group<'a> {
    fn grow(plan: &'a Plan, costs: &Costs, host: StageId, tile: Tile) -> Group<'a> {
        let nest = plan.nest(host, Some(tile));
        let members = BTreeMap::new();
        let mut group = Group { plan, host, tile, nest, members, working_set: [0.0; 2] };
        let producers = |id: StageId| {
            let sources = plan[id].stage.reads.iter().map(|read| read.source);
            sources.filter_map(
                |source| if let Source::Func(func) = source { Some(func) } else { None },
            )
        };
        let mut pending: BTreeSet<FuncId> = producers(host).collect();
        while let Some(func) = pending.pop_last() {
            let Some(member) = group.place(costs, func) else { continue };
            group.working_set[(member.depth == Depth::Tile) as usize] += member.kept;
            group.members.insert(func, member);
            pending.extend(plan.stages_of(func).flat_map(producers));
        }
        group
    }

    /// The best site for a Func in this group, unless it is better off outside.
    fn place(&self, costs: &Costs, func: FuncId) -> Option<Member> {
        let (plan, host) = (self.plan, self.host);
        let is_leader = plan.lessons.leaders.contains(&plan.model.pipeline[func].name);
        if plan.model[func].freedom.pin == Pin::Root || is_leader || !plan.has_free_loops(func) {
            return None;
        }
        let (innermost, regions) = self.needs(func)?;
        if let site @ Site::Block(consumer) = plan[func].site {
            let (depth, whole) = (innermost, plan.model[func].region.as_ref()?);
            let (repeats, region) = match self.members.get(&consumer.func) {
                Some(consumer) => (consumer.repeats, &regions[(depth == Depth::Tile) as usize]),
                None => (1.0, whole),
            };
            let work = repeats * costs.of_region(plan, func, region);
            let advance = self.advance(func);
            return Some(Member {
                site,
                depth,
                regions,
                repeats,
                advance,
                work,
                kept: 0.0,
                traffic: 0.0,
            });
        }
        let mut options = Vec::new();
        if innermost == Depth::Row {
            let row = |slides| self.member(costs, func, Site::Row { host, slides }, &regions);
            options.extend(row(false).into_iter().chain(row(true)));
        }
        options.extend(self.member(costs, func, Site::Tile(host), &regions));
        options.retain(|_| self.members.len() < MOST_MEMBERS);
        let chosen = plan.choice(func).depth;
        options.retain(|member| chosen.is_none_or(|depth| depth.max(innermost) == member.depth));
        let price = |member: &Member| self.price(member, member.kept);
        let best = options.into_iter().min_by(|a, b| price(a).total_cmp(&price(b)))?;
        (chosen.is_some() || price(&best) < costs.at_root(plan, func)).then_some(best)
    }

    /// If all a Func's uses are in the group: the depth that encloses them, and what a row and a
    /// tile read of it.
    fn needs(&self, func: FuncId) -> Option<(Depth, [Vec<Span>; 2])> {
        let (plan, whole) = (self.plan, self.plan.model[func].region.as_ref()?);
        let (mut depth, mut regions) = (Depth::Row, [None, None]);
        let last = self.nest.steps.len();
        let positions =
            [self.nest.row.or(self.nest.tile), self.nest.tile].map(|p| p.unwrap_or(last));
        for each in &plan[func].uses {
            let consumer =
                if each.by == self.host { None } else { Some(self.members.get(&each.by.func)?) };
            depth = depth.max(consumer.map_or(Depth::Row, |consumer| consumer.depth));
            for (level, region) in regions.iter_mut().enumerate() {
                let span_of = |axis: &Axis| match consumer {
                    Some(consumer) => span_in(axis, &consumer.regions[level]),
                    None => axis.span.part(self.nest.covers(axis, positions[level])),
                };
                extend(region, plan[each.by].stage.reach(&each.read, span_of));
            }
        }
        // Earlier stages may need all of a dimension that an update does not leave pure.
        let widen = |mut region: Vec<Span>| {
            (0..whole.len()).filter(|&d| !self.is_pure(func, d)).for_each(|d| region[d] = whole[d]);
            region
        };
        let [row, tile] = regions.map(|region| region.map(widen));
        Some((depth, [row?, tile?]))
    }

    fn advance(&self, func: FuncId) -> Vec<f64> {
        let (plan, Nest { steps, row, .. }) = (self.plan, &self.nest);
        let of_axis = |by: StageId, axis: &Axis| match self.members.get(&by.func) {
            Some(consumer) => {
                axis.dim.filter(|_| axis.is_pure).map_or(0.0, |d| consumer.advance[d])
            }
            None => row
                .filter(|&row| steps[row].var == axis.var)
                .map_or(0.0, |row| self.nest.covers(axis, row)),
        };
        let of_use = |Use { by, read }: &Use, dim: usize| {
            let axes = plan[*by].stage.axes.iter();
            axes.map(|axis| read.at[dim].slope(axis.var).abs() * of_axis(*by, axis)).sum()
        };
        let farthest =
            |dim| plan[func].uses.iter().map(|each| of_use(each, dim)).fold(0.0, f64::max);
        (0..plan.model.pipeline[func].vars.len()).map(farthest).collect()
    }

    fn is_pure(&self, func: FuncId, dim: usize) -> bool {
        let stages = &self.plan[func].stages;
        stages.iter().all(|each| each.stage.axis_of(dim).is_some_and(|axis| axis.is_pure))
    }

    /// A Func at a site, if the host has such a loop.
    fn member(
        &self,
        costs: &Costs,
        func: FuncId,
        site: Site,
        needs: &[Vec<Span>; 2],
    ) -> Option<Member> {
        let (plan, axes) = (self.plan, &self.plan[self.host].stage.axes);
        let (level, position) = match site {
            Site::Row { .. } => (0, self.nest.row?),
            _ => (1, self.nest.tile?),
        };
        let times = self.nest.iterations(axes, position);
        let (mut computed, bytes) = (needs[level].clone(), plan.model[func].bytes);
        let (mut repeats, advance) = (times, self.advance(func));
        if let Site::Row { slides: true, .. } = site {
            let dim = self.sliding_dim(func, needs)?;
            let tiles = self.nest.iterations(axes, self.nest.tile?);
            computed[dim] = computed[dim].part(advance[dim].round().max(1.0));
            repeats = tiles * needs[1][dim].extent() / computed[dim].extent();
        }
        let unrolled = plan.unrolled_axis(func, site, &computed, self.tile);
        let saved = unrolled.map_or(0.0, |_| points(&computed) * costs.saved(func, self.tile));
        Some(Member {
            site,
            depth: [Depth::Row, Depth::Tile][level],
            repeats,
            advance,
            work: repeats * (costs.of_region(plan, func, &computed) - saved),
            kept: points(&needs[level]) * bytes,
            traffic: (repeats * points(&computed)
                + plan.model.points(func) * (costs.passes(func) - 1.0))
                * bytes,
            regions: [if level == 0 { computed } else { needs[0].clone() }, needs[1].clone()],
        })
    }

    /// The one dimension in which a Func's region moves from row to row.
    fn sliding_dim(&self, func: FuncId, [row, tile]: &[Vec<Span>; 2]) -> Option<usize> {
        let mut moving = (0..row.len()).filter(|&d| row[d].extent() < tile[d].extent());
        let (dim, None) = (moving.next()?, moving.next()) else { return None };
        let is_even = self.plan[func].uses.iter().all(|each| each.read.at[dim].jitter.is_empty());
        let is_plain =
            self.plan[func].dense_dim != Some(dim) && self.plan.model[func].periods[dim] == 1.0;
        (is_even && is_plain && self.is_pure(func, dim) && row[dim].extent() > 1.0).then_some(dim)
    }

    /// The cost of a member, if the working set grows by `extra`.
    fn price(&self, member: &Member, extra: f64) -> f64 {
        let [row, tile] = self.working_set;
        let (working_set, slowness) = if member.depth == Depth::Tile {
            (row + tile, WHOLE_TILE.powf(self.plan.model.machine.weights.whole_tiles))
        } else {
            (row, 1.0)
        };
        member.work * slowness
            + member.traffic * self.plan.model.machine.byte_cost(working_set + extra)
    }

    /// The cost of the group, less what its members would cost outside it.
    fn score(&self, costs: &Costs) -> f64 {
        let (plan, stage) = (self.plan, &self.plan[self.host].stage);
        let tasks = self.nest.tile.map_or(1.0, |tile| self.nest.iterations(&stage.axes, tile));
        let mut inside = costs.of_stage(plan, self.host) + tasks * TASK;
        inside -= stage.points() * costs.saved(self.host.func, self.tile);
        // A block of long sums takes time enough to hide the wait.
        let sums_first = |(&func, member): (&FuncId, &Member)| {
            member.site == Site::Block(self.host)
                && member.work > NEW_STREAM / 64.0 * plan.model.points(func)
        };
        let is_narrow =
            |axis: &&Axis| self.tile.width < axis.span.extent() && axis.span.extent() > SHORT_ROW;
        if let Some(across) = plan.plane(self.host).0.filter(is_narrow)
            && !self.members.iter().any(sums_first)
        {
            let pure = stage.axes.iter().filter(|axis| !axis.accumulates);
            let stored: f64 = pure.map(|axis| axis.span.extent()).product();
            inside += stored / self.nest.covers(across, self.nest.tile.unwrap_or(0)) * NEW_STREAM;
        }
        inside += self.members.values().map(|member| self.price(member, 0.0)).sum::<f64>();
        inside *= if self.tile.rows > 1.0 {
            UNROLLING.powf(plan.model.machine.weights.unrolling)
        } else {
            1.0
        };
        let outside = self.members.iter().map(|(&func, member)| match member.site {
            Site::Block(_) => {
                costs.of_region(plan, func, plan.model[func].region.as_deref().unwrap_or_default())
            }
            _ => costs.at_root(plan, func),
        });
        inside * plan.model.machine.imbalance(tasks) - outside.sum::<f64>()
    }
}
