//! Gives a loop a second body for its interior, where no boundary needs handling.
//!
//! ```text
//! for x in 0..n: out[x] = in[max(x - 1, 0)]
//! ```
//! becomes a loop over `1..n` that reads `in[x - 1]`, and the original body for the rest. A clamp, a
//! likely select or a guard is assumed away if a condition on the counter makes that exact for all
//! lanes. One copy of the original body serves both edges, and is not partitioned further.

use super::interval::{Bounds, Interval};
use super::solve::{Limit, solve};
use super::stmt::{Bias, Block, For, Mode, Stmt, branch, visit, when};
use super::storage::Storages;
use super::tune::revectorize;
use crate::Target;
use crate::ir::{Expr, ExprMap, Exprs, Op, Partition, Prim, Source, Var, deeper};
use rustc_hash::FxHashSet;

pub fn partition(exprs: &mut Exprs, storages: &Storages, target: &Target, block: Block) -> Block {
    let mut result = Vec::with_capacity(block.len());
    for mut stmt in block {
        match stmt {
            Stmt::For(each) if matches!(each.mode, Mode::Serial | Mode::Parallel) => {
                let each = trim(exprs, each);
                result.extend(deeper(|| partition_loop(exprs, storages, target, each)));
            }
            _ => {
                for inner in stmt.blocks_mut() {
                    *inner = deeper(|| partition(exprs, storages, target, std::mem::take(inner)));
                }
                result.push(stmt);
            }
        }
    }
    result
}

/// Turns guards round the whole body of a loop into its bounds.
fn trim(exprs: &mut Exprs, mut each: For) -> For {
    if let [Stmt::If { condition, bias, then, otherwise }] = each.body.as_mut_slice()
        && otherwise.is_empty()
    {
        let conditions = exprs.conjuncts(*condition);
        let (start, end, rest) = narrow(exprs, each.counter, [each.start, each.end], conditions);
        let rest = exprs.all(rest);
        each = For { start, end, body: when(exprs, rest, *bias, std::mem::take(then)), ..each };
    }
    each
}

/// The part of a range in which conditions hold, and the conditions that this does not settle.
fn narrow(
    exprs: &mut Exprs,
    counter: Var,
    [mut start, mut end]: [Expr; 2],
    mut conditions: Vec<Expr>,
) -> (Expr, Expr, Vec<Expr>) {
    conditions.retain(|&condition| {
        let Some(limits) = solve(exprs, condition, counter) else { return true };
        for limit in limits {
            match limit {
                Limit::AtLeast(first) => start = exprs.tight(Prim::Max, &[start, first]),
                Limit::AtMost(last) => {
                    let past = exprs.offset(last, 1);
                    end = exprs.tight(Prim::Min, &[end, past]);
                }
            }
        }
        false
    });
    (start, end, conditions)
}

fn partition_loop(exprs: &mut Exprs, storages: &Storages, target: &Target, mut each: For) -> Block {
    let factor = revectorize::jam_factor(exprs, storages, target, &each);
    let interior = (each.partition != Partition::Never)
        .then(|| Interior::find(exprs, storages, &each, factor > 1));
    let Some((body, conditions)) = interior.flatten() else {
        each.body = partition(exprs, storages, target, each.body);
        return vec![Stmt::For(each)];
    };
    let body = partition(exprs, storages, target, body);
    let (start, end, rest) =
        narrow(exprs, each.counter, [each.start, each.end], conditions.clone());
    if each.mode == Mode::Parallel
        || rest.iter().any(|&condition| exprs.mentions(condition, each.counter))
    {
        let condition = exprs.all(conditions);
        each.body = branch(exprs, condition, Bias::Likely, body, each.body);
        return vec![Stmt::For(each)];
    }

    let start = if start == each.start { start } else { exprs.min(start, each.end) };
    let (rest, end) = (exprs.all(rest), exprs.max(end, start));
    let mut end = exprs.select(rest, end, start);
    let mut interior = For::new(each.counter, start, end, Mode::Serial, body);
    if factor > 1 {
        let (iterations, lanes) = (exprs.sub(end, start), exprs.index(factor as i64));
        let groups = exprs.div(iterations, lanes);
        let covered = exprs.affine(groups, factor as i64, 0);
        end = exprs.add(start, covered);
        interior = revectorize::in_groups(
            exprs,
            each.counter,
            start,
            groups,
            factor,
            Mode::Vector { reduces: false },
            interior.body,
        );
    }
    let interior = Stmt::For(interior);
    if (start, end) == (each.start, each.end) {
        return vec![interior];
    }
    let edge = |start, end| Stmt::For(For::new(each.counter, start, end, Mode::Edge, each.body));
    if start == each.start {
        return vec![interior, edge(end, each.end)];
    }
    if end == each.end {
        return vec![edge(each.start, start), interior];
    }
    let (zero, two) = (exprs.index(0), exprs.index(2));
    let side = exprs.counter("side", 0, two);
    let is_second = exprs.var(side);
    let is_first = exprs.le(is_second, zero);
    let mut body = vec![edge(
        exprs.select(is_first, each.start, end),
        exprs.select(is_first, start, each.end),
    )];
    body.extend(when(exprs, is_first, Bias::Unknown, vec![interior]));
    vec![Stmt::For(For::new(side, zero, two, Mode::Serial, body))]
}

/// Simplifies one loop's body for its interior, and collects the conditions that this rests on.
struct Interior<'a> {
    storages: &'a Storages,
    counter: Var,
    /// Over the counters of the vectorized and unrolled loops inside.
    bounds: Bounds,
    lanes: FxHashSet<Var>,
    unrolled: FxHashSet<Var>,
    /// The other variables that are bound inside.
    inner: FxHashSet<Var>,
    /// Whether even a saving on scalars is worth a second body.
    is_eager: bool,
    conditions: Vec<Expr>,
    is_worthwhile: bool,
}

impl Interior<'_> {
    /// The simplified body and its conditions, if they are worth having or `is_wanted` anyway.
    fn find(
        exprs: &mut Exprs,
        storages: &Storages,
        each: &For,
        is_wanted: bool,
    ) -> Option<(Block, Vec<Expr>)> {
        let (mut lanes, mut unrolled, mut inner) =
            <(FxHashSet<Var>, FxHashSet<Var>, FxHashSet<Var>)>::default();
        let mut scope = Vec::new();
        visit(&each.body, &mut |stmt| match stmt {
            Stmt::For(fixed @ For { mode: Mode::Vector { .. } | Mode::Unrolled, .. }) => {
                if fixed.mode == Mode::Unrolled { &mut unrolled } else { &mut lanes }
                    .insert(fixed.counter);
                scope.push((fixed.counter, Interval::from(fixed.span(exprs))));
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
        scope.retain(|(_, interval)| interval.min != interval.max);
        let is_eager = each.partition == Partition::Always
            || (inner.is_empty() && widest < 4 && each.mode == Mode::Serial);
        let (bounds, conditions) = (Bounds::new(scope), Vec::new());
        let mut interior = Interior {
            storages,
            counter: each.counter,
            bounds,
            lanes,
            unrolled,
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
                            exprs.locals(guard).iter().any(|var| self.unrolled.contains(var));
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
        if !exprs.locals(e).iter().any(|var| self.moves(*var) || self.unrolled.contains(var)) {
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
            rest.retain(|&conjunct| !self.assume(exprs, conjunct, false));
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
        if !matters && !locals.contains(&self.counter) {
            return false;
        }
        let Interval { min: Some(everywhere), trusted: true, .. } =
            self.bounds.of(exprs, condition)
        else {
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
