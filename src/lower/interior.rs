//! Finds the interior of a loop: its body without boundary handling, and when that is exact.

use super::interval::{Bounds, Interval};
use super::stmt::{Bias, Block, For, Mode, Stmt, bound_in, branch, visit};
use super::storage::Storages;
use crate::ir::{Expr, ExprMap, Exprs, Op, Partition, Prim, Source, Var, deeper};
use rustc_hash::{FxHashMap, FxHashSet};

const SHORT_REDUCTION: i128 = 8;
const MOST_TESTED_COPIES: i64 = 16;

/// Simplifies one loop's body for its interior, and collects the conditions that this rests on.
pub struct Interior<'a> {
    storages: &'a Storages,
    counter: Var,
    /// Over the counters of the vectorized loops, and of the unrolled ones and reductions inside.
    bounds: Bounds,
    lanes: FxHashSet<Var>,
    /// Each with its extent.
    unrolled: FxHashMap<Var, i64>,
    /// The counters of reductions that may be long.
    reductions: FxHashSet<Var>,
    /// The other variables that are bound inside.
    inner: FxHashSet<Var>,
    /// Whether even a saving on scalars is worth a second body.
    is_eager: bool,
    conditions: Vec<Expr>,
    is_worthwhile: bool,
}

impl Interior<'_> {
    /// The simplified body and its conditions, if they are worth having or `is_wanted` anyway.
    pub fn find(
        exprs: &mut Exprs,
        storages: &Storages,
        outer_lanes: &[(Var, Interval)],
        each: &For,
        is_wanted: bool,
    ) -> Option<(Block, Vec<Expr>)> {
        let [mut lanes, mut reductions, mut inner] = <[FxHashSet<Var>; 3]>::default();
        let mut unrolled = FxHashMap::default();
        lanes.extend(outer_lanes.iter().map(|lane| lane.0));
        let (mut scope, mut bound) = (outer_lanes.to_vec(), bound_in(&each.body));
        bound.extend(lanes.iter().chain([&each.counter]));
        let is_fixed = |exprs: &Exprs, end| {
            exprs.is_pure(end) && !exprs.locals(end).iter().any(|var| bound.contains(var))
        };
        visit(&each.body, &mut |stmt| match stmt {
            Stmt::For(fixed @ For { mode: Mode::Vector { .. } | Mode::Unrolled, .. }) => {
                if fixed.mode == Mode::Unrolled {
                    unrolled.insert(fixed.counter, exprs.as_i64(fixed.end).unwrap_or(i64::MAX));
                } else {
                    lanes.insert(fixed.counter);
                }
                scope.push((fixed.counter, Interval::from(fixed.span(exprs))));
            }
            Stmt::For(taps)
                if is_reduction(taps)
                    && is_fixed(exprs, taps.start)
                    && is_fixed(exprs, taps.end) =>
            {
                reductions
                    .extend((exprs.range(taps.end).max > SHORT_REDUCTION).then_some(taps.counter));
                scope.push((taps.counter, Interval::from(taps.span(exprs))))
            }
            Stmt::For(other) => _ = inner.insert(other.counter),
            _ => inner.extend(stmt.binding()),
        });
        let is_lane = |(var, _): &&(Var, Interval)| lanes.contains(var);
        let widest = scope
            .iter()
            .filter(is_lane)
            .filter_map(|(_, lanes)| exprs.as_int(lanes.max?))
            .max()
            .map_or(1, |last| last + 1);
        let is_eager = each.partition == Partition::Always
            || (inner.is_empty() && widest < 4 && each.mode == Mode::Serial);
        let (bounds, conditions) = (Bounds::new(scope), Vec::new());
        let mut interior = Interior {
            storages,
            counter: each.counter,
            bounds,
            lanes,
            unrolled,
            reductions,
            inner,
            is_eager,
            conditions,
            is_worthwhile: is_wanted,
        };
        let body = interior.block(exprs, each.body.clone(), &mut ExprMap::default());
        interior.is_worthwhile.then_some((body, interior.conditions))
    }

    fn block(&mut self, exprs: &mut Exprs, block: Block, done: &mut ExprMap<Expr>) -> Block {
        let mut small = Vec::new();
        let mut result = Vec::with_capacity(block.len());
        for mut stmt in block {
            match stmt {
                Stmt::Allocate { memory, elements }
                    if self.storages.stack_bytes(exprs, memory, elements).is_some() =>
                {
                    small.push(self.storages[self.storages[memory].storage].source);
                }
                // A Func that may live in registers is simplified with its consumer. Any other has loops of its own to partition.
                Stmt::Produce { func, .. } if !small.contains(&Source::Func(func)) => {
                    result.push(stmt);
                    continue;
                }
                _ => {}
            }
            stmt.exprs_mut().into_iter().for_each(|e| *e = self.expr(exprs, *e, done));
            for inner in stmt.blocks_mut() {
                *inner = deeper(|| self.block(exprs, std::mem::take(inner), done));
            }
            match stmt {
                Stmt::If { condition, bias: Bias::Interior, then, otherwise } => {
                    let mut rest = exprs.conjuncts(condition);
                    rest.retain(|&guard| {
                        let splits_block =
                            exprs.locals(guard).iter().any(|var| self.unrolled.contains_key(var));
                        !self.assume(exprs, guard, splits_block)
                    });
                    let rest = exprs.all(rest);
                    result.extend(branch(exprs, rest, Bias::Interior, then, otherwise));
                }
                other => result.push(other),
            }
        }
        result
    }

    fn expr(&mut self, exprs: &mut Exprs, e: Expr, done: &mut ExprMap<Expr>) -> Expr {
        if !exprs.locals(e).iter().any(|var| self.moves(*var) || self.unrolled.contains_key(var)) {
            return e;
        }
        if let Some(&simplified) = done.get(&e) {
            return simplified;
        }
        // The unlikely arm of a select says nothing about the interior.
        let simplified = if let Some([condition, a, b]) = exprs.as_prim(e, Prim::Select)
            && let Some([likely]) = exprs.as_op(condition, &Op::Likely)
        {
            let likely = self.expr(exprs, likely, done);
            let mut rest = exprs.conjuncts(likely);
            // The innermost loop is rid of a choice between vectors even if it is the same in each iteration.
            let matters =
                self.inner.is_empty() && exprs.locals(a).iter().any(|var| self.lanes.contains(var));
            rest.retain(|&conjunct| !self.assume(exprs, conjunct, matters));
            let (rest, a) = (exprs.all(rest), deeper(|| self.expr(exprs, a, done)));
            let rest = exprs.likely(rest);
            exprs.select(rest, a, b)
        } else {
            let rebuilt = exprs.map_operands(e, |exprs, operand| self.expr(exprs, operand, done));
            self.unclamp(exprs, rebuilt)
        };
        done.insert(e, simplified);
        simplified
    }

    fn unclamp(&mut self, exprs: &mut Exprs, e: Expr) -> Expr {
        let mut sum = if exprs.ty(e).is_index() { exprs.linear(e) } else { return e };
        for (atom, coefficient) in sum.terms.clone() {
            if let Some(clamp) = Clamp::of(exprs, atom, |var| self.moves(var))
                && self.assume(exprs, clamp.is_free, false)
            {
                sum.add_term(atom, -coefficient);
                sum.add_scaled(&exprs.linear(clamp.moving), coefficient);
            }
        }
        exprs.sum(&sum)
    }

    fn moves(&self, var: Var) -> bool {
        var == self.counter || self.lanes.contains(&var)
    }

    /// Makes a condition part of what the interior is, if that can be done and may help.
    fn assume(&mut self, exprs: &mut Exprs, condition: Expr, matters: bool) -> bool {
        let locals = exprs.locals(condition);
        let matters = matters || locals.iter().any(|var| self.lanes.contains(var));
        if !exprs.is_pure(condition) || locals.iter().any(|var| self.inner.contains(var)) {
            return false;
        }
        // What only a long reduction decides is left to its own loop.
        let is_reduced = locals.iter().any(|var| self.reductions.contains(var));
        if (is_reduced || !matters) && !locals.contains(&self.counter) {
            return false;
        }
        // Each unrolled copy would test this at each step.
        let matters =
            matters || is_reduced && locals.iter().any(|var| self.unrolled.contains_key(var));
        let everywhere = self.everywhere(exprs, condition);
        let Some(everywhere) = everywhere.or_else(|| self.in_each_copy(exprs, condition)) else {
            return false;
        };
        if exprs.as_bool(everywhere) == Some(false) {
            return false;
        }
        for conjunct in exprs.conjuncts(everywhere) {
            if !self.conditions.contains(&conjunct) {
                self.conditions.push(conjunct);
            }
        }
        self.is_worthwhile |= matters || self.is_eager;
        true
    }

    /// What makes a condition hold throughout an iteration.
    fn everywhere(&mut self, exprs: &mut Exprs, condition: Expr) -> Option<Expr> {
        let found = self.bounds.of(exprs, condition);
        found.min.filter(|_| found.trusted)
    }

    /// The same, taking the values of an unrolled counter one by one. That sees through floats.
    fn in_each_copy(&mut self, exprs: &mut Exprs, condition: Expr) -> Option<Expr> {
        let mut counters = exprs.locals(condition).iter();
        let (&counter, &copies) = counters.find_map(|var| self.unrolled.get_key_value(var))?;
        let mut all = Some(exprs.bool(true)).filter(|_| copies <= MOST_TESTED_COPIES)?;
        for copy in 0..copies {
            let copy = exprs.index(copy);
            let own = exprs.substitute(condition, counter, copy);
            let own = self.everywhere(exprs, own)?;
            all = exprs.and(all, own);
        }
        Some(all)
    }
}

/// Whether a loop does nothing but update some elements in turn.
fn is_reduction(each: &For) -> bool {
    let mut only_assigns = true;
    visit(&each.body, &mut |stmt| {
        only_assigns &= match stmt {
            Stmt::For(inner) => {
                !inner.independent || !matches!(inner.mode, Mode::Serial | Mode::Parallel)
            }
            _ => matches!(stmt, Stmt::Assign { .. } | Stmt::If { .. }),
        }
    });
    each.mode == Mode::Serial && !each.independent && only_assigns
}

/// A min or max of one index that moves and others that do not.
pub struct Clamp {
    pub moving: Expr,
    pub limit: Expr,
    /// Whether the result is the moving one.
    pub is_free: Expr,
}

impl Clamp {
    pub fn of(exprs: &mut Exprs, e: Expr, moves: impl Fn(Var) -> bool) -> Option<Clamp> {
        let Op::Prim(prim @ (Prim::Min | Prim::Max)) = exprs[e].op else { return None };
        let is_moving = |&operand: &Expr| exprs.locals(operand).iter().any(|&var| moves(var));
        let (moving, fixed): (Vec<Expr>, Vec<Expr>) =
            exprs[e].operands.iter().copied().partition(is_moving);
        let (&[moving], true) =
            (moving.as_slice(), exprs.ty(e).is_index() && !exprs.may_overflow(e))
        else {
            return None;
        };
        let limit = if let [only] = fixed[..] { only } else { exprs.prim(prim, &fixed) };
        let is_free =
            if prim == Prim::Min { exprs.le(moving, limit) } else { exprs.le(limit, moving) };
        Some(Clamp { moving, limit, is_free })
    }
}
