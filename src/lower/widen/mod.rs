//! Turns vectorized loops into operations on vectors.
//!
//! Until here all code is scalar. The counters of the vectorized loops round a statement become its
//! lanes, innermost fastest. A value that mentions none stays scalar. A condition that varies becomes a
//! mask. A loop whose body has no vector form runs serially instead, which is always right.

mod access;
mod index;
mod lookup;
mod pairs;
mod shifts;
mod store;
mod value;

use super::stmt::{Bias, Block, For, Mode, Span, Stmt, accessed, map_exprs, visit};
use super::storage::Storages;
use super::tune::{accesses, revectorize};
use super::unroll::MOST_LANES;
use crate::Target;
use crate::ir::{
    Expr, ExprMap, Exprs, Memory, Op, Prim, Substitution, Var, deeper, program::Service,
};
use rustc_hash::FxHashMap;
use shifts::Shift;
use store::Step;

/// `spans` says between which positions the elements of each buffer lie.
pub fn widen(
    exprs: &mut Exprs,
    storages: &Storages,
    target: &Target,
    spans: FxHashMap<Memory, Span>,
    block: Block,
) -> Block {
    let mut sizes = Sizes { spans, assumed: Vec::new() };
    let mut widener = Widener::new(exprs, storages, target, &mut sizes, Scope::default());
    widener.block(&block).expect("scalar code needs no vector form")
}

/// The statement at hand has no vector form.
#[derive(Debug)]
struct Scalar;

type Widened<T> = Result<T, Scalar>;

/// A gather is much cheaper where its offsets fit 32 bits.
struct Sizes {
    spans: FxHashMap<Memory, Span>,
    /// The conditions on them that the vector code made so far relies on.
    assumed: Vec<Expr>,
}

/// What encloses a statement.
#[derive(Clone, Default)]
struct Scope {
    /// Innermost first.
    lanes: Vec<LaneVar>,
    /// The conditions that vary by lane, as scalar expressions.
    conditions: Vec<Expr>,
    /// Memory of which each lane has its own copy, and how many of the counters that is true of.
    private: FxHashMap<Memory, usize>,
    /// The counter of the innermost loop that remains one.
    counter: Option<Var>,
    /// Whether the code runs so rarely that its size matters more than its speed.
    is_cold: bool,
}

#[derive(Clone, Copy)]
struct LaneVar {
    var: Var,
    extent: usize,
    reduces: bool,
}

struct Widener<'a> {
    exprs: &'a mut Exprs,
    storages: &'a Storages,
    target: &'a Target,
    sizes: &'a mut Sizes,
    scope: Scope,
    /// The number of lanes.
    width: usize,
    /// The lanes in which the scope's conditions hold, unless there are none.
    mask: Option<Expr>,
    values: ExprMap<Expr>,
    /// The scalar loads of the assignment at hand.
    loads: Vec<Expr>,
    /// Its values that are shifts of one another, and the lanes by which the last of each kind overhangs.
    shifts: ExprMap<Shift>,
    tails: ExprMap<Expr>,
    /// For each lane, what gives the counters their values in it. Made on first use.
    in_lane: Vec<Substitution>,
}

impl<'a> Widener<'a> {
    fn new(
        exprs: &'a mut Exprs,
        storages: &'a Storages,
        target: &'a Target,
        sizes: &'a mut Sizes,
        scope: Scope,
    ) -> Self {
        let width = scope.lanes.iter().map(|lane| lane.extent).product();
        Widener {
            exprs,
            storages,
            target,
            sizes,
            scope,
            width,
            mask: None,
            values: ExprMap::default(),
            loads: Vec::new(),
            shifts: ExprMap::default(),
            tails: ExprMap::default(),
            in_lane: Vec::new(),
        }
    }

    /// Widens statements in a scope that differs from this one.
    fn inside(&mut self, block: &[Stmt], change: impl FnOnce(&mut Scope)) -> Widened<Vec<Step>> {
        let mut scope = self.scope.clone();
        change(&mut scope);
        let mut inner = Widener::new(self.exprs, self.storages, self.target, self.sizes, scope);
        if inner.width > MOST_LANES {
            return Err(Scalar);
        }
        for condition in inner.scope.conditions.clone() {
            let holds = inner.vector(condition)?;
            inner.mask = Some(inner.mask.map_or(holds, |mask| inner.exprs.and(mask, holds)));
            inner.values.clear();
        }
        deeper(|| inner.steps(block))
    }

    fn block(&mut self, block: &[Stmt]) -> Widened<Block> {
        let steps = deeper(|| self.steps(block))?;
        Ok(self.finish(steps))
    }

    fn cold_block(&mut self, block: &[Stmt]) -> Widened<Block> {
        let steps = self.inside(block, |scope| scope.is_cold = true)?;
        Ok(self.finish(steps))
    }

    fn steps(&mut self, block: &[Stmt]) -> Widened<Vec<Step>> {
        let mut steps = Vec::with_capacity(block.len());
        for (position, stmt) in block.iter().enumerate() {
            match stmt {
                Stmt::For(each) => steps.extend(self.each(each)?),
                Stmt::If { condition, bias, then, otherwise } => {
                    steps.extend(self.branch(*condition, *bias, then, otherwise)?)
                }
                Stmt::Produce { func, body } => {
                    steps.push(Step::Plain(Stmt::Produce { func: *func, body: self.block(body)? }))
                }
                _ if self.width == 1 => {
                    if let Stmt::Allocate { memory, elements } = *stmt {
                        let zero = self.exprs.index(0);
                        let span = Span::with_extent(self.exprs, zero, elements);
                        self.sizes.spans.insert(memory, span);
                    }
                    steps.push(Step::Plain(stmt.clone()));
                }
                Stmt::Assign { stores, contended } => {
                    self.loads = accesses(self.exprs, std::slice::from_ref(stmt));
                    self.shifts = self.find_shifts(stores.iter().map(|store| store.value));
                    let step = self.assign(stores, *contended);
                    // A load may take its neighbour along, which another statement has no right to.
                    self.loads.clear();
                    self.shifts.clear();
                    self.tails.clear();
                    self.values.clear();
                    steps.push(step?);
                }
                &Stmt::Allocate { memory, elements: per_lane } if !self.varies(per_lane) => {
                    let elements = self.exprs.affine(per_lane, self.width as i64, 0);
                    if self.exprs.may_overflow(elements) {
                        return Err(Scalar);
                    }
                    steps.push(Step::Plain(Stmt::Allocate { memory, elements }));
                    // Unrolled copies allocate the same memory again, and are already rewritten,
                    // but only for the lanes that the first had.
                    match self.scope.private.get(&memory) {
                        Some(&lanes) if lanes == self.scope.lanes.len() => continue,
                        Some(_) => return Err(Scalar),
                        None => {}
                    }
                    let rest = self.make_private(memory, per_lane, &block[position + 1..]);
                    steps.extend(self.inside(&rest, |scope| {
                        _ = scope.private.insert(memory, scope.lanes.len())
                    })?);
                    break;
                }
                Stmt::Free(_) => steps.push(Step::Plain(stmt.clone())),
                &Stmt::Prefetch(element) => {
                    steps.push(Step::Plain(Stmt::Prefetch(self.in_lane(element, 0))))
                }
                Stmt::Service {
                    result: None,
                    service: service @ Service::Trace { .. },
                    arguments,
                } if self.mask.is_none() => {
                    let mut widened = vec![arguments[0]];
                    for &argument in &arguments[1..] {
                        widened.push(self.vector(argument)?);
                    }
                    let mut service = service.clone();
                    if let Service::Trace { ty, .. } = &mut service {
                        *ty = ty.with_lanes(self.width);
                    }
                    steps.push(Step::Plain(Stmt::Service {
                        result: None,
                        service,
                        arguments: widened,
                    }));
                }
                _ => return Err(Scalar),
            }
        }
        Ok(steps)
    }

    fn each(&mut self, each: &For) -> Widened<Vec<Step>> {
        if self.width == 1
            && matches!(each.mode, Mode::Vector { .. })
            && let Some(chunks) = revectorize::in_chunks(self.exprs, self.target, each)
        {
            return self.each(&chunks);
        }
        if let (Mode::Vector { reduces }, Some(extent)) = (each.mode, self.exprs.as_int(each.end)) {
            let lane = LaneVar { var: each.counter, extent: extent as usize, reduces };
            let (body, required) =
                without_requirements(self.exprs, &each.body).filter(|_| self.width == 1).unzip();
            let widened = self
                .inside(body.as_ref().unwrap_or(&each.body), |scope| scope.lanes.insert(0, lane));
            let holds = required.map(|condition| self.in_all_lanes(condition, lane)).transpose();
            let mut assumed =
                if self.width == 1 { std::mem::take(&mut self.sizes.assumed) } else { Vec::new() };
            let widened = holds.and_then(|holds| {
                assumed.extend(holds);
                widened
            });
            match widened {
                Ok(steps) if assumed.is_empty() => return Ok(steps),
                Ok(steps) => {
                    let serial = Stmt::For(For { mode: Mode::Serial, ..each.clone() });
                    let (condition, then, otherwise) =
                        (self.exprs.all(assumed), self.finish(steps), self.cold_block(&[serial])?);
                    return Ok(vec![Step::Plain(Stmt::If {
                        condition,
                        bias: Bias::Likely,
                        then,
                        otherwise,
                    })]);
                }
                Err(Scalar) => {}
            }
        }
        if self.varies(each.start)
            || self.varies(each.end)
            || (self.width > 1 && each.mode == Mode::Parallel)
        {
            return Err(Scalar);
        }
        let outer = self.scope.counter.replace(each.counter);
        let body = match each.mode {
            Mode::Edge => self.cold_block(&each.body),
            _ => self.block(&each.body),
        };
        self.scope.counter = outer;
        let body = body?;
        let mode = if let Mode::Vector { .. } = each.mode { Mode::Serial } else { each.mode };
        Ok(vec![Step::Plain(Stmt::For(For { mode, body, ..*each }))])
    }

    /// Whether a condition holds for every value of a counter.
    fn in_all_lanes(&mut self, condition: Expr, lane: LaneVar) -> Widened<Expr> {
        // It is evaluated before the sizes that gathers rely on are checked, as cold code is.
        let scope = Scope { lanes: vec![lane], is_cold: true, ..Scope::default() };
        let mut inner = Widener::new(self.exprs, self.storages, self.target, self.sizes, scope);
        let holds = inner.vector(condition)?;
        Ok(inner.reduce(Prim::And, holds, 1))
    }

    fn branch(
        &mut self,
        condition: Expr,
        bias: Bias,
        then: &[Stmt],
        otherwise: &[Stmt],
    ) -> Widened<Vec<Step>> {
        if !self.varies(condition) {
            let otherwise = if bias == Bias::Likely {
                self.cold_block(otherwise)?
            } else {
                self.block(otherwise)?
            };
            return Ok(vec![Step::Plain(Stmt::If {
                condition,
                bias,
                then: self.block(then)?,
                otherwise,
            })]);
        }
        // A mask is evaluated again by each statement under it, so none but the last may change it.
        let is_stable = self.exprs.is_pure(condition)
            || matches!((then, otherwise), ([Stmt::Assign { .. }], []));
        if !is_stable {
            return Err(Scalar);
        }
        let mut steps = Vec::new();
        for (taken, block) in [(condition, then), (self.exprs.not(condition), otherwise)] {
            if block.is_empty() {
                continue;
            }
            // What does not vary is evaluated unmasked, which is safe only if some lane asks for it.
            let mask = self.vector(taken)?;
            let mask = self.mask.map_or(mask, |outer| self.exprs.and(outer, mask));
            let condition = self.reduce(Prim::Or, mask, 1);
            let masked = self.inside(block, |scope| scope.conditions.push(taken))?;
            steps.push(Step::Plain(Stmt::If {
                condition,
                bias: Bias::Unknown,
                then: self.finish(masked),
                otherwise: Vec::new(),
            }));
        }
        Ok(steps)
    }

    /// Gives each lane a copy of the memory. The copies are interleaved, unless the block has lanes
    /// of its own, which are then the ones that lie side by side.
    fn make_private(&mut self, memory: Memory, elements: Expr, block: &[Stmt]) -> Block {
        let (mut has_lanes, mut has_one_size) = (false, true);
        visit(block, &mut |stmt| match *stmt {
            Stmt::For(For { mode: Mode::Vector { .. }, .. }) => has_lanes = true,
            // An unrolled copy may need another size.
            Stmt::Allocate { memory: other, elements: size } if other == memory => {
                has_one_size &= size == elements
            }
            _ => {}
        });
        let (element_step, lane_step) =
            match self.exprs.as_i64(elements).filter(|_| has_lanes && has_one_size) {
                Some(elements) => (1, elements),
                None => (self.width as i64, 1),
            };
        let mut lane = self.exprs.index(0);
        for LaneVar { var, extent, .. } in self.scope.lanes.iter().rev() {
            let (outer, count) = (self.exprs.affine(lane, *extent as i64, 0), self.exprs.var(*var));
            lane = self.exprs.add(outer, count);
        }
        let (lane, mut done) = (self.exprs.affine(lane, lane_step, 0), ExprMap::default());
        let mut spread = |exprs: &mut Exprs, e: Expr| {
            if accessed(&exprs[e].op) != Some(memory) && exprs[e].op != Op::Address(memory) {
                return e;
            }
            let first = exprs.affine(exprs[e].operands[0], element_step, 0);
            let index = exprs.add(first, lane);
            exprs.with_operands(e, &[index])
        };
        map_exprs(self.exprs, block.to_vec(), &mut |exprs, e| {
            exprs.rewrite(e, &mut done, &mut spread)
        })
    }

    /// The positions of a memory's first and last elements, unless each lane has its own.
    fn span_of(&self, memory: Memory) -> Option<Span> {
        self.sizes.spans.get(&memory).copied().filter(|_| !self.scope.private.contains_key(&memory))
    }

    /// Makes the vector code rely on a condition, where cold code need not be made for the other case.
    fn assume(&mut self, condition: Expr) -> Option<()> {
        if self.scope.is_cold || self.exprs.as_bool(condition) == Some(false) {
            return None;
        }
        if !self.sizes.assumed.contains(&condition) && self.exprs.as_bool(condition).is_none() {
            self.sizes.assumed.push(condition);
        }
        Some(())
    }

    fn is_lane(&self, var: Var) -> bool {
        self.scope.lanes.iter().any(|lane| lane.var == var)
    }

    fn varies(&self, e: Expr) -> bool {
        self.exprs.locals(e).iter().any(|&var| self.is_lane(var))
    }

    /// The value of each counter in one lane.
    fn counters_in(&self, mut lane: usize) -> impl Iterator<Item = (Var, i64)> {
        self.scope.lanes.iter().map(move |counter| {
            let value = lane % counter.extent;
            lane /= counter.extent;
            (counter.var, value as i64)
        })
    }

    /// The scalar expression for one lane.
    fn in_lane(&mut self, e: Expr, lane: usize) -> Expr {
        for next in self.in_lane.len()..=lane {
            let counters: Vec<_> = self.counters_in(next).collect();
            self.in_lane.push(Substitution::new(
                counters.into_iter().map(|(var, value)| (var, self.exprs.index(value))),
            ));
        }
        self.in_lane[lane].apply(self.exprs, e)
    }

    /// Combines runs of adjacent lanes, leaving `lanes` of them.
    fn reduce(&mut self, prim: Prim, vector: Expr, lanes: usize) -> Expr {
        let ty = self.exprs.ty(vector);
        if ty.lanes() == lanes {
            vector
        } else {
            self.exprs.make(Op::Reduce(prim), ty.with_lanes(lanes), &[vector])
        }
    }
}

/// An assignment less its `require`s, and the condition that they all hold. Only if that fails must
/// the lanes run one by one, to find the first at fault.
fn without_requirements(exprs: &mut Exprs, body: &[Stmt]) -> Option<(Block, Expr)> {
    let [assignment @ Stmt::Assign { .. }] = body else { return None };
    assignment.exprs().into_iter().find(|&&e| exprs.has_effects(e))?;
    let (mut conditions, mut done) = (Vec::new(), ExprMap::default());
    let mut unwrap = |exprs: &mut Exprs, e: Expr| match (&exprs[e].op, &*exprs[e].operands) {
        (Op::Require, &[condition, value, ..]) => {
            conditions.push(condition);
            value
        }
        _ => e,
    };
    let body =
        map_exprs(exprs, body.to_vec(), &mut |exprs, e| exprs.rewrite(e, &mut done, &mut unwrap));
    Some((body, exprs.all(conditions)))
}
