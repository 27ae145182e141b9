//! Widens stores, and merges neighbouring ones that interleave.

use super::access::{MOST_COLD_RUNS, runs};
use super::index::Position;
use super::{LaneVar, Scalar, Widened, Widener};
use crate::ir::{Expr, Memory, Op, Prim, Type};
use crate::lower::stmt::{Bias, Block, Stmt, Store, accessed};
use crate::lower::tune::scan;
use crate::lower::unroll::MOST_LANES;
use indexmap::IndexMap;

/// A widened statement.
pub enum Step {
    Plain(Stmt),
    /// An assignment that is still in lanes, so that it can be merged with the next.
    Assign {
        scatters: Vec<Scatter>,
        contended: bool,
    },
}

/// A store of each lane to its own position.
pub struct Scatter {
    memory: Memory,
    positions: Vec<Position>,
    /// Together they hold a lane for each position.
    values: Vec<Expr>,
    mask: Option<Expr>,
    combine: Option<Prim>,
}

impl Widener<'_> {
    pub(super) fn assign(&mut self, stores: &[Store], contended: bool) -> Widened<Step> {
        if let ([store], false) = (stores, contended)
            && let Some(scatter) = self.running_sum(store)?
        {
            return Ok(Step::Assign { scatters: vec![scatter], contended });
        }
        let scatters =
            stores.iter().map(|store| self.scatter(store, contended)).collect::<Widened<_>>()?;
        Ok(Step::Assign { scatters, contended })
    }

    fn scatter(&mut self, store: &Store, contended: bool) -> Widened<Scatter> {
        let (memory, index) = (store.memory(self.exprs), self.exprs[store.target].operands[0]);
        let mut mask = self.mask;
        if self.exprs.as_bool(store.mask) != Some(true) {
            let own = self.vector(store.mask)?;
            mask = Some(mask.map_or(own, |mask| self.exprs.and(mask, own)));
        }
        let values = vec![self.vector(store.value)?];
        if self.exprs.has_effects(index) || (contended && store.combine.is_none()) {
            return Err(Scalar);
        }
        let mut scatter = Scatter {
            memory,
            positions: self.positions(index)?,
            values,
            mask,
            combine: store.combine,
        };

        let sharing = self.scope.lanes.len() - self.scope.private.get(&memory).unwrap_or(&0);
        let reducing = self.scope.lanes[..sharing].iter().filter(|lane| lane.reduces);
        let reducing: Vec<_> = reducing.map(|lane| lane.var).collect();
        if !reducing.is_empty() {
            // Which lanes meet must be known now.
            let moves = reducing.iter().any(|&var| self.exprs.mentions(index, var));
            let (Some(prim), false) = (store.combine, moves && !scatter.has_one_base()) else {
                return Err(Scalar);
            };
            self.combine_lanes(&mut scatter, prim)?;
        }
        // Which of the lanes that meet comes last would depend on the mask.
        if scatter.mask.is_some() && runs(&scatter.positions, 0).len() < scatter.positions.len() {
            return Err(Scalar);
        }
        let is_rare = scatter.mask.is_some() || self.scope.is_cold;
        if is_rare
            && runs(&scatter.positions, scatter.gap()).len() > MOST_COLD_RUNS
            && (scatter.mask.is_some() || !scatter.has_one_base())
        {
            return Err(Scalar);
        }
        Ok(scatter)
    }

    /// Each lane takes the last of the block before its own, in blocks of one, two, four and so on.
    fn running_sum(&mut self, store: &Store) -> Widened<Option<Scatter>> {
        let (&[lane @ LaneVar { reduces: true, .. }], None) = (&self.scope.lanes[..], self.mask)
        else {
            return Ok(None);
        };
        let Some(increment) = scan::increment(self.exprs, store, lane.var) else { return Ok(None) };
        let (mut sums, width) = (self.vector(increment)?, self.width);
        let zero = self.exprs.int(self.exprs.ty(store.value), 0);
        for block in (0..).map(|level| 1 << level).take_while(|&block| block < width) {
            let pick =
                |lane: usize| if lane & block == 0 { width } else { lane / block * block - 1 };
            let earlier = self.exprs.shuffle(&[sums, zero], (0..width).map(pick));
            sums = self.exprs.add(sums, earlier);
        }
        let first = self.in_lane(store.target, 0);
        let carried = scan::before(self.exprs, first);
        let carried = self.exprs.broadcast(carried, width);
        Ok(Some(Scatter {
            memory: store.memory(self.exprs),
            positions: self.positions(self.exprs[store.target].operands[0])?,
            values: vec![self.exprs.add(sums, carried)],
            mask: None,
            combine: None,
        }))
    }

    /// Reduces the lanes that go to one position to a single lane.
    fn combine_lanes(&mut self, scatter: &mut Scatter, prim: Prim) -> Widened<()> {
        let mut groups = IndexMap::<Position, Vec<usize>>::new();
        scatter
            .positions
            .iter()
            .enumerate()
            .for_each(|(lane, &position)| groups.entry(position).or_default().push(lane));
        let size = groups.values().map(Vec::len).max().unwrap_or(1);
        if size * groups.len() > 2 * MOST_LANES {
            return Err(Scalar);
        }
        let order = || {
            groups
                .values()
                .flat_map(|lanes| (0..size).map(|i| lanes.get(i).copied().unwrap_or(self.width)))
        };
        let order: Vec<usize> = order().collect();
        let mut value = scatter.values[0];
        let neutral = self.identity(prim, self.exprs.ty(value).element());
        if let Some(mask) = scatter.mask {
            let (neutrals, never) =
                (self.exprs.broadcast(neutral, self.width), self.exprs.bool(false));
            value = self.exprs.select(mask, value, neutrals);
            let grouped = self.exprs.shuffle(&[mask, never], order.iter().copied());
            scatter.mask = Some(self.reduce(Prim::Or, grouped, groups.len()));
        }
        let grouped = self.exprs.shuffle(&[value, neutral], order);
        scatter.values = vec![self.reduce(prim, grouped, groups.len())];
        scatter.positions = groups.into_keys().collect();
        Ok(())
    }

    fn identity(&mut self, prim: Prim, ty: Type) -> Expr {
        match prim {
            Prim::Min | Prim::Max if ty.is_float() => self
                .exprs
                .float(ty, if prim == Prim::Min { f64::INFINITY } else { f64::NEG_INFINITY }),
            Prim::Min => self.exprs.int(ty, ty.range().max),
            Prim::Max => self.exprs.int(ty, ty.range().min),
            Prim::And => self.exprs.int(ty, -1),
            _ => self.exprs.number(ty, (prim == Prim::Mul).into()),
        }
    }

    /// Turns steps into statements.
    pub(super) fn finish(&mut self, steps: Vec<Step>) -> Block {
        let mut merged: Vec<Step> = Vec::with_capacity(steps.len());
        for mut step in steps {
            if let (
                Some(Step::Assign { scatters: earlier, contended: false }),
                Step::Assign { scatters: later, contended: false },
            ) = (merged.last_mut(), &step)
                && self.interleaves(earlier, later)
            {
                for (earlier, later) in earlier.iter_mut().zip(later) {
                    earlier.positions.extend(&later.positions);
                    earlier.values.extend(&later.values);
                }
                continue;
            }
            // Neighbours that rely on the same sizes can share their work.
            if let (
                Some(Step::Plain(Stmt::If { condition, bias: Bias::Likely, then, otherwise })),
                Step::Plain(Stmt::If {
                    condition: same,
                    bias: Bias::Likely,
                    then: more,
                    otherwise: rest,
                }),
            ) = (merged.last_mut(), &mut step)
                && condition == same
                && self.exprs.is_pure(*condition)
            {
                then.append(more);
                otherwise.append(rest);
                continue;
            }
            merged.push(step);
        }
        let finish = |step| match step {
            Step::Plain(stmt) => stmt,
            Step::Assign { scatters, contended } => {
                let stores = scatters
                    .iter()
                    .flat_map(|scatter| self.dense_stores(scatter, contended))
                    .collect();
                Stmt::Assign { stores, contended }
            }
        };
        merged.into_iter().map(finish).collect()
    }

    /// Whether one assignment can do the work of both, and has gaps that the later may fill.
    fn interleaves(&self, earlier: &[Scatter], later: &[Scatter]) -> bool {
        let is_simple = |s: &Scatter| s.mask.is_none() && s.combine.is_none() && s.has_one_base();
        let stores_to = |memory| earlier.iter().filter(|s| Some(s.memory) == memory).count();
        let reads_back =
            |&value: &Expr| self.exprs.contains(value, |node| stores_to(accessed(&node.op)) > 0);
        let fills = |(earlier, later): (&Scatter, &Scatter)| {
            (earlier.memory, earlier.positions[0].base) == (later.memory, later.positions[0].base)
                && is_simple(earlier)
                && is_simple(later)
                && stores_to(Some(earlier.memory)) == 1
                && earlier.positions.len() + later.positions.len() <= 4 * MOST_LANES
                && runs(&earlier.positions, 1).len() > 1
                && !later.values.iter().chain([&later.positions[0].base]).any(reads_back)
        };
        earlier.len() == later.len() && earlier.iter().zip(later).all(fills)
    }

    /// One store for each run. Where lanes meet, the last wins.
    fn dense_stores(&mut self, scatter: &Scatter, contended: bool) -> Vec<Store> {
        let store = |run: super::access::Run| {
            let lanes =
                run.users.iter().map(|users| users.last().copied().unwrap_or(run.users[0][0]));
            let value = self.exprs.shuffle(&scatter.values, lanes);
            let index = self.exprs.offset(run.start.base, run.start.offset);
            let target = self.exprs.make(Op::Load(scatter.memory), self.exprs.ty(value), &[index]);
            let mask = match scatter.mask {
                Some(mask) => self.element_mask(&run, mask, run.users.len()),
                None => self.exprs.bool(true),
            };
            Store { target, value, mask, combine: scatter.combine }
        };
        // Atomic instructions take one element each.
        runs(&scatter.positions, if contended { 0 } else { scatter.gap() })
            .into_iter()
            .map(store)
            .collect()
    }
}

impl Scatter {
    fn has_one_base(&self) -> bool {
        self.positions.iter().all(|position| position.base == self.positions[0].base)
    }

    /// A store that is masked anyway can skip elements.
    fn gap(&self) -> i64 {
        if self.mask.is_some() { 4 } else { 1 }
    }
}
