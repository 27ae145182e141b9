//! Finds the region of each storage that the finished loop nest touches.
//!
//! Memory safety rests on this pass alone. It bounds every access by eliminating the variables round
//! it, innermost first. Scratch memory is allocated to fit the result, buffers are checked against it,
//! and any coordinate whose bounds could not be trusted is listed to be clamped.

use super::interval::{Bounds, Interval};
use super::regions::{Need, unbounded};
use super::stmt::{Block, Span, Stmt};
use super::storage::{StorageId, Storages};
use crate::ir::{Expr, Exprs, FuncId, Linear, Memory, Op, Pipeline, Prim, Var, budget, deeper};
use crate::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A storage, a dimension, and where along it some access is.
pub type Coordinate = (StorageId, usize, Expr);

#[derive(Default)]
pub struct Footprints {
    /// Absent for a storage that is never touched.
    pub regions: FxHashMap<StorageId, Need>,
    /// The coordinates that may stray outside their region.
    pub untrusted: FxHashSet<Coordinate>,
    /// How far below and above a coordinate that depends on data the same statement also accesses.
    /// The region has room for all of these, so that one clamp can serve them.
    pub neighbours: FxHashMap<Coordinate, (i64, i64)>,
}

/// Also marks the last use of each realization with a `Free`.
pub fn measure(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    block: &mut Block,
) -> Result<Footprints> {
    let mut measurer = Measurer {
        exprs,
        pipeline,
        storages,
        producing: pipeline.outputs[0],
        found: Footprints::default(),
    };
    for (storage, touches) in measurer.block(block)? {
        measurer.settle(storage, touches)?;
    }
    Ok(measurer.found)
}

/// Some accesses to one storage, whose bounds differ only by constants.
struct Touch {
    bounds: Vec<Interval>,
    when: Expr,
    coordinates: Vec<Vec<Expr>>,
    by: FuncId,
}

type Touches = BTreeMap<StorageId, Vec<Touch>>;

struct Measurer<'a> {
    exprs: &'a mut Exprs,
    pipeline: &'a Pipeline,
    storages: &'a Storages,
    producing: FuncId,
    found: Footprints,
}

impl Measurer<'_> {
    fn block(&mut self, block: &mut Block) -> Result<Touches> {
        let realized = block.iter().filter_map(|stmt| {
            if let Stmt::Realize(storage) = stmt { Some(*storage) } else { None }
        });
        let mut unseen: FxHashSet<StorageId> = realized.collect();
        let mut later = Touches::new();
        let mut reversed = Vec::with_capacity(block.len());
        for mut stmt in std::mem::take(block).into_iter().rev() {
            if let Some(var) = stmt.binding() {
                self.eliminate(&mut later, var, Interval::ANY);
            }
            if let Stmt::Realize(storage) = stmt
                && let Some(touches) = later.remove(&storage)
            {
                self.settle(storage, touches)?;
            }
            for (storage, touches) in deeper(|| self.stmt(&mut stmt))? {
                if unseen.remove(&storage) {
                    reversed.extend(
                        self.storages[storage].memories.iter().map(|&memory| Stmt::Free(memory)),
                    );
                }
                touches.into_iter().for_each(|touch| self.add(&mut later, storage, touch));
            }
            reversed.push(stmt);
        }
        block.extend(reversed.into_iter().rev());
        Ok(later)
    }

    fn stmt(&mut self, stmt: &mut Stmt) -> Result<Touches> {
        let mut touches = Touches::new();
        match stmt {
            Stmt::For(each) => {
                touches = self.block(&mut each.body)?;
                let span = each.span(self.exprs);
                self.eliminate(&mut touches, each.counter, span.into());
            }
            Stmt::If { condition, then, otherwise, .. } => {
                for (taken, branch) in [(*condition, then), (self.exprs.not(*condition), otherwise)]
                {
                    let mut uniform = self.exprs.conjuncts(taken);
                    uniform.retain(|&conjunct| self.exprs.is_uniform(conjunct));
                    let taken = self.exprs.all(uniform);
                    for (storage, inside) in self.block(branch)? {
                        for touch in inside {
                            let when = self.exprs.and(taken, touch.when);
                            self.add(&mut touches, storage, Touch { when, ..touch });
                        }
                    }
                }
            }
            Stmt::Produce { func, body } => {
                let outer = std::mem::replace(&mut self.producing, *func);
                touches = self.block(body)?;
                self.producing = outer;
            }
            Stmt::Memoize { body, .. } => touches = self.block(body)?,
            Stmt::Expose { memory, region, .. } => {
                let (mins, maxes) = region.iter().map(|span| (span.min, span.max)).unzip();
                let (bounds, when) =
                    (region.iter().map(|&span| span.into()).collect(), self.exprs.bool(true));
                let touch =
                    Touch { bounds, when, coordinates: vec![mins, maxes], by: self.producing };
                touches.insert(self.storages[*memory].storage, vec![touch]);
            }
            Stmt::Prefetch(_) => return Ok(touches),
            _ => {}
        }
        self.accesses(stmt, &mut touches);
        Ok(touches)
    }

    fn accesses(&mut self, stmt: &Stmt, touches: &mut Touches) {
        let mut found: Vec<(Memory, Vec<Expr>)> = Vec::new();
        self.exprs.walk(stmt.exprs().into_iter().copied(), |e, node| {
            if let Op::Element(memory) = node.op {
                found.push((memory, node.operands.to_vec()));
            }
            self.exprs.reads_memory(e)
        });
        self.find_neighbours(&found);
        let mut over_memory = Bounds::new([]);
        for (memory, coordinates) in found {
            let bounds = coordinates
                .iter()
                .map(|&coordinate| over_memory.of(self.exprs, coordinate))
                .collect();
            let touch = Touch {
                bounds,
                when: self.exprs.bool(true),
                coordinates: vec![coordinates],
                by: self.producing,
            };
            self.add(touches, self.storages[memory].storage, touch);
        }
    }

    fn find_neighbours(&mut self, accesses: &[(Memory, Vec<Expr>)]) {
        let mut groups = FxHashMap::<_, Vec<(Expr, i64)>>::default();
        for (memory, coordinates) in accesses {
            for (dim, &coordinate) in
                coordinates.iter().enumerate().filter(|(_, e)| self.exprs.reads_memory(**e))
            {
                let Linear { terms, constant } = self.exprs.linear(coordinate);
                groups
                    .entry((self.storages[*memory].storage, dim, terms))
                    .or_default()
                    .push((coordinate, constant));
            }
        }
        for ((storage, dim, _), group) in groups {
            let (least, most) =
                group.iter().fold((i64::MAX, i64::MIN), |(least, most), &(_, at)| {
                    (least.min(at), most.max(at))
                });
            for &(coordinate, own) in &group {
                let (below, above) = (own - least, most - own);
                let known = self
                    .found
                    .neighbours
                    .entry((storage, dim, coordinate))
                    .or_insert((below, above));
                *known = (known.0.min(below), known.1.min(above));
            }
        }
    }

    fn eliminate(&mut self, touches: &mut Touches, var: Var, values: Interval) {
        let mut bounds = Bounds::new([(var, values)]);
        for (storage, inside) in std::mem::take(touches) {
            for mut touch in inside {
                touch
                    .bounds
                    .iter_mut()
                    .for_each(|interval| *interval = bounds.widen(self.exprs, *interval));
                self.add(touches, storage, touch);
            }
        }
    }

    fn add(&mut self, touches: &mut Touches, storage: StorageId, touch: Touch) {
        let exprs = &mut *self.exprs;
        let touches = touches.entry(storage).or_default();
        budget::spend(touches.len());
        let alike = |a: Option<Expr>, b: Option<Expr>| {
            a.zip(b).is_some_and(|(a, b)| a == b || exprs.difference(a, b).terms.is_empty())
        };
        let is_twin = |other: &Touch| {
            let mut pairs = other.bounds.iter().zip(&touch.bounds);
            other.when == touch.when
                && pairs.all(|(a, b)| {
                    a.trusted == b.trusted && alike(a.min, b.min) && alike(a.max, b.max)
                })
        };
        let Some(twin) = touches.iter().rposition(is_twin) else { return touches.push(touch) };
        for (hull, interval) in touches[twin].bounds.iter_mut().zip(touch.bounds) {
            hull.min = hull.min.zip(interval.min).map(|(a, b)| exprs.min(a, b));
            hull.max = hull.max.zip(interval.max).map(|(a, b)| exprs.max(a, b));
        }
        touches[twin].coordinates.extend(touch.coordinates);
    }

    fn settle(&mut self, storage: StorageId, touches: Vec<Touch>) -> Result<()> {
        let exprs = &mut *self.exprs;
        let name = self.pipeline.name_of(self.storages[storage].source);
        let mut by_condition = BTreeMap::<Expr, Vec<Span>>::new();
        for touch in touches {
            let mut region = Vec::new();
            for (dim, interval) in touch.bounds.iter().enumerate() {
                let mut span = interval
                    .span()
                    .ok_or_else(|| unbounded(&self.pipeline[touch.by].name, name, dim))?;
                if exprs.may_overflow(span.min) || exprs.may_overflow(span.max) {
                    return Err(Error::Limit(format!(
                        "the coordinates of {name} could exceed 64 bits"
                    )));
                }
                if !interval.trusted {
                    // There must be an element to clamp to.
                    let coordinates =
                        touch.coordinates.iter().map(|access| (storage, dim, access[dim]));
                    let spreads = coordinates
                        .clone()
                        .filter_map(|coordinate| self.found.neighbours.get(&coordinate));
                    let least = exprs.offset(
                        span.min,
                        spreads.map(|(below, above)| below + above).max().unwrap_or(0),
                    );
                    span.max = exprs.tight(Prim::Max, &[span.max, least]);
                    self.found.untrusted.extend(coordinates);
                }
                region.push(span);
            }
            let hull = by_condition.entry(touch.when).or_insert(region.clone());
            hull.iter_mut().zip(region).for_each(|(hull, span)| *hull = hull.hull(exprs, span));
        }
        let needs = by_condition.into_iter().map(|(when, region)| Need { region, when });
        self.found
            .regions
            .extend(needs.reduce(|a, b| a.union(exprs, &b)).map(|need| (storage, need)));
        Ok(())
    }
}
