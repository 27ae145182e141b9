//! Random places to compute and store each Func, among those that enclose all its uses.

use super::algorithm::{Algorithm, DIMENSIONS, Node};
use super::loops::{self, Limits};
use crate::support::{Dice, Func};
use hlpipe::ir::{Alignment, FuncId, LoopKind, MemoryType};

/// Halide's codes for a `bound`, a `bound_storage` or a fold factor that does not fit.
const BOUND_TOO_SMALL: [i32; 2] = [-2, -45];
const BAD_FOLD: [i32; 2] = [-25, -26];

/// A loop that a level can name.
#[derive(Clone)]
struct Site {
    func: FuncId,
    name: String,
    is_vector: bool,
    /// Storage outside it cannot serve what is computed inside it.
    is_concurrent: bool,
    /// An async consumer runs this loop on a thread of its own, so nothing may be computed here.
    is_async: bool,
    /// For blocks and then threads, whether it is such a loop in some use, and in every use.
    gpu: [[bool; 2]; 2],
}

/// The loops round some point, outermost first. A level is how many of them it is inside.
type Nest = Vec<Site>;

/// Schedules every Func, consumers first. Gives the codes of the checks that may rightly fail.
pub fn schedule(algorithm: &Algorithm, has_gpu: bool, dice: &mut Dice) -> Vec<i32> {
    let mut scheduler = Scheduler {
        algorithm,
        has_gpu,
        uses: vec![None; algorithm.nodes.len()],
        excuses: Vec::new(),
    };
    for group in algorithm.nodes.chunk_by(|_, next| next.is_twin).rev() {
        let dice = &mut dice.named(group[0].func.to_string());
        match dice.maybe(70).filter(|_| group.len() == 2) {
            Some(mut dice) => scheduler.place_together(group, &mut dice),
            None => group.iter().for_each(|node| scheduler.place(node, &mut dice.fork())),
        }
    }
    scheduler.excuses
}

struct Scheduler<'a, 'b> {
    algorithm: &'b Algorithm<'a>,
    has_gpu: bool,
    /// For each Func, the loops that all its uses so far are inside.
    uses: Vec<Option<Nest>>,
    excuses: Vec<i32>,
}

impl<'a> Scheduler<'a, '_> {
    fn place(&mut self, node: &Node<'a>, dice: &mut Dice) {
        let mut nest = self.sites(node);
        let Some(mut dice) = dice.maybe(if node.is_output { 95 } else { 80 }) else {
            // Only an output has a place without being given one. Any other Func is inline.
            for stage in &node.stages {
                self.note_uses(&stage.definition, &nest, node.is_output);
            }
            return;
        };
        nest.truncate(compute_level(&nest, &mut dice.fork()));
        self.place_at(node, &nest, false, &mut dice.fork(), &mut dice);
    }

    /// Gives two Funcs the same level and pure loops, and shares some of those.
    fn place_together(&mut self, pair: &[Node<'a>], dice: &mut Dice) {
        let mut nest = common(self.sites(&pair[0]), &self.sites(&pair[1]));
        nest.truncate(compute_level(&nest, &mut dice.fork()));
        let loop_dice = dice.fork();
        for node in pair {
            self.place_at(node, &nest, true, &mut loop_dice.clone(), &mut dice.fork());
        }
        let [leader, follower] = [0, 1].map(|i| sites_of(&pair[i].func));
        let is_alike = |(a, b): &(&Site, &Site)| {
            a.name == b.name
                && !a.is_vector
                && !b.is_vector
                && (a.is_concurrent, a.gpu) == (b.is_concurrent, b.gpu)
        };
        let shared = leader.iter().zip(&follower).take_while(is_alike).skip(1);
        if let Some((site, _)) = dice.pick_by(shared, |pair| &pair.0.name) {
            let alignment =
                dice.pick(&[Alignment::None, Alignment::None, Alignment::Start, Alignment::End]);
            pair[1].func.compute_with(&pair[0].func, &site.name, alignment);
            // All the follower's loops, even its outermost, now lie inside those that are shared.
            let mut outwards = leader.iter().rev().skip_while(|inner| inner.name != site.name);
            let is_concurrent = outwards.any(|outer| outer.is_concurrent);
            let sites = self.uses.iter_mut().flatten().flatten();
            for own in sites.filter(|own| own.func == pair[1].func.id) {
                own.is_concurrent |= is_concurrent;
            }
        }
    }

    fn sites(&self, node: &Node) -> Nest {
        self.uses[node.func.id.index()].clone().filter(|_| !node.is_output).unwrap_or_default()
    }

    fn place_at(
        &mut self,
        node: &Node<'a>,
        nest: &Nest,
        is_shared: bool,
        loop_dice: &mut Dice,
        dice: &mut Dice,
    ) {
        let nest = &mut nest.clone();
        let in_vector = nest.iter().any(|site| site.is_vector);
        if !node.is_output {
            self.set_levels(&node.func, nest, !in_vector && !is_shared, &mut dice.fork());
            self.lay_out(&node.func, nest.is_empty(), &mut dice.fork());
        }
        // Twins are limited alike, so that they draw the same loops.
        let is_output = node.is_output || is_shared && nest.is_empty();
        for (i, stage) in node.stages.iter().enumerate() {
            let limits = Limits {
                is_update: i > 0,
                is_output,
                is_shared,
                has_gpu: self.has_gpu,
                gpu: self.gpu_room(nest),
            };
            let definitions = match loop_dice.maybe(85).filter(|_| !in_vector) {
                Some(mut dice) => loops::schedule(self.algorithm, stage, limits, &mut dice),
                None => vec![stage.definition.clone()],
            };
            definitions.iter().for_each(|definition| self.note_uses(definition, nest, true));
        }
    }

    /// How many loops over blocks, and over threads, may be added inside a nest.
    fn gpu_room(&self, nest: &Nest) -> [usize; 2] {
        let count =
            |kind: usize, how: usize| nest.iter().filter(|site| site.gpu[kind][how]).count();
        match (count(0, 0), count(0, 1)) {
            _ if !self.has_gpu => [0, 0],
            (0, _) => [3, 3],
            (_, 0) => [0, 0],
            _ => [0, 3usize.saturating_sub(count(1, 0))],
        }
    }

    fn set_levels(
        &mut self,
        func: &Func<'a>,
        nest: &mut Nest,
        can_be_async: bool,
        dice: &mut Dice,
    ) {
        let consumer = |site: &Site| &self.algorithm.nodes[site.func.index()].func;
        let outermost = nest.iter().rposition(|site| site.is_concurrent).map_or(0, |i| i + 1);
        let mut further_out = |level: usize, percent| {
            dice.maybe(percent)
                .map_or(level, |mut dice| dice.int(outermost as i32..=level as i32) as usize)
        };
        let store = further_out(nest.len(), 60);
        let hoist = further_out(store, 25);
        match nest.last() {
            Some(site) => func.compute_at(consumer(site), &site.name),
            None => func.compute_root(),
        };
        match nest[..store].last() {
            _ if store == nest.len() => func,
            Some(site) => func.store_at(consumer(site), &site.name),
            None => func.store_root(),
        };
        match nest[..hoist].last() {
            _ if hoist == store => func,
            Some(site) => func.hoist_storage(consumer(site), &site.name),
            None => func.hoist_storage_root(),
        };
        if let Some(mut dice) = dice.maybe(8).filter(|_| can_be_async) {
            func.asynchronous();
            nest[hoist..].iter_mut().for_each(|site| site.is_async = true);
            if dice.chance(60) && hoist < store {
                func.ring_buffer(dice.int(2..=3));
            }
        }
        if let Some(mut dice) = dice.maybe(15).filter(|_| store < nest.len())
            && let Some(name) = dice.pick_by(dimensions(func), |&name| name)
        {
            func.fold_storage(name, dice.pick(&[4, 7, 8, 16, 32]));
            self.excuses.extend(BAD_FOLD);
        }
    }

    fn lay_out(&mut self, func: &Func<'a>, is_root: bool, dice: &mut Dice) {
        let mut names = dimensions(func);
        if let Some(mut dice) = dice.maybe(15).filter(|_| names.len() > 1) {
            dice.shuffle(&mut names);
            func.reorder_storage(&names);
        }
        if let Some(mut dice) = dice.maybe(15) {
            func.store_in(dice.pick(&[MemoryType::Heap, MemoryType::Heap, MemoryType::Stack]));
        }
        let Some(mut dice) = dice.maybe(25) else { return };
        let Some(name) = dice.pick_by(names, |&name| name) else { return };
        let modulus = dice.pick(&[2, 3, 4, 8]);
        let directive = dice.int(0..=if is_root { 6 } else { 4 });
        match directive {
            0 => func.align_storage(name, modulus),
            1 | 2 => func.align_bounds(name, modulus, dice.int(0..=modulus - 1)),
            3 => func.align_extent(name, modulus),
            4 => func.bound_storage(name, 64),
            5 => func.bound_extent(name, 48),
            _ => func.bound(name, -17, 64),
        };
        if directive > 3 {
            self.excuses.extend(BOUND_TOO_SMALL);
        }
    }

    /// Notes that a definition, which is computed in `nest`, reads its callees.
    fn note_uses(&mut self, definition: &Func, nest: &Nest, has_loops: bool) {
        let own = if has_loops { sites_of(definition) } else { Vec::new() };
        let nest = [nest.clone(), own].concat();
        for callee in definition.callees() {
            let uses = &mut self.uses[callee.index()];
            *uses = Some(common(uses.take().unwrap_or_else(|| nest.clone()), &nest));
        }
    }
}

fn dimensions(func: &Func) -> Vec<&'static str> {
    DIMENSIONS[..func.func().vars.len()].to_vec()
}

fn sites_of(definition: &Func) -> Nest {
    let site = |(name, l): (String, hlpipe::ir::Loop)| Site {
        func: definition.id,
        name,
        is_vector: l.kind == LoopKind::Vectorized,
        is_concurrent: !matches!(l.kind, LoopKind::Serial | LoopKind::Unrolled),
        gpu: [LoopKind::GpuBlock, LoopKind::GpuThread].map(|kind| [l.kind == kind; 2]),
        is_async: false,
    };
    definition.loops().into_iter().rev().map(site).collect()
}

/// The outer loops that two nests have in common.
fn common(a: Nest, b: &Nest) -> Nest {
    let alike = a.into_iter().zip(b).take_while(|(a, b)| a.func == b.func && a.name == b.name);
    let merge = |(a, b): (Site, &Site)| Site {
        is_vector: a.is_vector || b.is_vector,
        is_concurrent: a.is_concurrent || b.is_concurrent,
        is_async: a.is_async || b.is_async,
        gpu: [0, 1].map(|i| [a.gpu[i][0] || b.gpu[i][0], a.gpu[i][1] && b.gpu[i][1]]),
        ..a
    };
    alike.map(merge).collect()
}

/// The root or some loop, which is seldom a vector loop or inside one.
fn compute_level(nest: &Nest, dice: &mut Dice) -> usize {
    let Some(mut dice) = dice.maybe(80) else { return 0 };
    let enters_vectors = dice.chance(10);
    let reachable =
        nest.iter().enumerate().take_while(|(_, site)| enters_vectors || !site.is_vector);
    let chosen = dice.pick_by(reachable.filter(|(_, site)| !site.is_async), |(i, site)| {
        (&site.name, nest[..*i].iter().filter(|outer| outer.name == site.name).count())
    });
    chosen.map_or(0, |(i, _)| i + 1)
}
