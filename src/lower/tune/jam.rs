//! Runs several iterations of a serial loop as the lanes of one vector.
//!
//! That vectorizes a scalar loop, shares the counting in a light one, and gives a reduction inside
//! it several accumulators, whose latencies then overlap. It also makes blocks of a transpose, and
//! vectors of a running sum.

use super::revectorize::{
    GATHER_LANES, REGISTERS_A_VALUE, WIDEST_INTERLEAVE, in_groups, is_transpose,
};
use super::{accesses, has_loops, is_gather, operations, scan};
use crate::Target;
use crate::ir::{Expr, Exprs, Memory, Op, deeper};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{For, Mode, Stmt, Store, accessed, visit};
use crate::lower::storage::Storages;
use crate::lower::unroll::MOST_LANES;

/// An array that each iteration allocates may be this large, since each lane gets a copy.
const LARGEST_PRIVATE_BYTES: usize = 128;

/// Lowering works on each lane of each operation. This matters only for the widest of vectors.
const MOST_WIDENED_OPERATIONS: usize = 1 << 15;
/// Several registers share the wait for the sum before them, but each leftover step is scalar.
const SCANNED_REGISTERS: usize = 4;
const MOST_SCANNED_LANES: usize = 32;
/// The processor itself overlaps one reduction of this many steps with the next.
const MOST_OVERLAPPED_STEPS: i128 = 16;

#[derive(Clone, Copy)]
pub struct Jam {
    pub factor: usize,
    /// Whether the last group may repeat some iterations, so that none is left over.
    may_overlap: bool,
    /// Whether each lane needs the result of the one before.
    is_scan: bool,
}

impl Jam {
    pub fn of(exprs: &mut Exprs, storages: &Storages, target: &Target, each: &For) -> Option<Jam> {
        let iterations = exprs.sub(each.end, each.start);
        let most = exprs.upper_bound(iterations).clamp(1, MOST_LANES as i128) as usize;
        if let Some(bytes) = scan::element_bytes(exprs, each).filter(|_| !each.independent) {
            let factor =
                (SCANNED_REGISTERS * target.vector_bytes() / bytes).min(MOST_SCANNED_LANES);
            return (factor <= most).then_some(Jam { factor, may_overlap: false, is_scan: true });
        }
        let Body { lanes, stores, has_rows, transposes } = Body::of(exprs, storages, each)?;
        let mut slopes = Slopes::new(each.counter);
        let is_dense = |store: &Store| {
            let step = slopes.of(exprs, exprs[store.target].operands[0]).magnitude();
            step > 0 && step <= lanes as i128 * WIDEST_INTERLEAVE
        };
        // Rows that would not be dense themselves are better run several vectors at a time.
        let is_narrow = |store: &Store| {
            let step = Slopes::new(each.counter).of(exprs, exprs[store.target].operands[0]);
            step.max == lanes as i128
                && lanes * exprs.ty(store.value).bytes() < target.vector_bytes()
        };
        let natural = match () {
            _ if transposes => lanes * lanes,
            _ if !stores.iter().all(is_dense) => return None,
            _ if has_rows && lanes > 1 && !stores.iter().all(is_narrow) => return None,
            _ => natural_lanes(exprs, target, each, lanes)?,
        };
        let affordable = MOST_WIDENED_OPERATIONS / operations(exprs, &each.body).max(1);
        let mut factor =
            1 << (natural.min(affordable).min(MOST_LANES) / lanes).clamp(1, most).ilog2();
        let may_overlap = is_repeatable(exprs, each, &stores);
        if let Some(count) = exprs.as_int(iterations).filter(|&n| may_overlap && lanes > 1 && n > 0)
        {
            while (count as usize).next_multiple_of(factor) * 4 > count as usize * 5 {
                factor /= 2;
            }
        }
        (factor > 1 && factor * lanes >= 4).then_some(Jam { factor, may_overlap, is_scan: false })
    }

    /// The loop in groups, and the iteration at which they stop.
    pub fn apply(self, exprs: &mut Exprs, each: For) -> (For, Expr) {
        let (count, factor) = (exprs.sub(each.end, each.start), exprs.index(self.factor as i64));
        let mut groups = exprs.div(count, factor);
        let (mut covered, mut last) = (exprs.affine(groups, self.factor as i64, 0), None);
        if self.may_overlap && covered != count {
            let (is_enough, zero) = (exprs.le(factor, count), exprs.index(0));
            let rounded = exprs.offset(count, self.factor as i64 - 1);
            let rounded = exprs.div(rounded, factor);
            [groups, covered] = [rounded, count].map(|n| exprs.select(is_enough, n, zero));
            last = Some(exprs.sub(count, factor));
        }
        let end = exprs.add(each.start, covered);
        (
            in_groups(
                exprs,
                each,
                (groups, self.factor),
                last,
                Mode::Vector { reduces: self.is_scan },
            ),
            end,
        )
    }
}

/// What matters of a loop whose iterations could be lanes.
#[derive(Default)]
struct Body {
    /// Those that it has already.
    lanes: usize,
    /// Those to memory that outlives an iteration.
    stores: Vec<Store>,
    /// Whether it has serial loops that are no reductions.
    has_rows: bool,
    /// Whether it would then turn blocks in registers, where now it loads lane by lane.
    transposes: bool,
}

impl Body {
    fn of(exprs: &Exprs, storages: &Storages, each: &For) -> Option<Body> {
        let mut is_fit = each.independent && each.mode == Mode::Serial;
        let lanes = nested_product(&each.body, &|inner| match inner.mode {
            Mode::Vector { .. } => exprs.as_int(inner.end).unwrap_or(1),
            _ => 1,
        });
        let lanes = lanes.min(MOST_LANES as i128) as usize;
        let (mut body, mut private) = (Body { lanes, ..Body::default() }, Vec::new());
        visit(&each.body, &mut |stmt| {
            is_fit &= !stmt.exprs().into_iter().any(|&e| exprs.has_effects(e));
            match stmt {
                Stmt::For(inner @ For { mode: Mode::Vector { .. }, .. }) => {
                    body.transposes |= is_transpose(exprs, each.counter, inner);
                }
                Stmt::For(inner) => {
                    body.has_rows |= inner.mode == Mode::Serial && inner.independent;
                    let moves = [inner.start, inner.end].map(|e| exprs.mentions(e, each.counter));
                    is_fit &=
                        matches!(inner.mode, Mode::Unrolled | Mode::Serial) && moves == [false; 2]
                }
                &Stmt::Allocate { memory, elements } => {
                    let bytes = storages.stack_bytes(exprs, memory, elements);
                    is_fit &= bytes.is_some_and(|bytes| bytes <= LARGEST_PRIVATE_BYTES);
                    private.push(memory);
                }
                Stmt::Assign { stores, contended: false } => {
                    let lasts = |store: &&Store| !private.contains(&store.memory(exprs));
                    body.stores.extend(stores.iter().filter(lasts).cloned());
                }
                Stmt::If { .. } | Stmt::Produce { .. } | Stmt::Free(_) => {}
                _ => is_fit = false,
            }
        });
        is_fit.then_some(body)
    }
}

/// The most that the extents of nested loops among these statements multiply to.
fn nested_product(block: &[Stmt], extent: &impl Fn(&For) -> i128) -> i128 {
    let products = block.iter().map(|stmt| {
        let own = if let Stmt::For(each) = stmt { extent(each) } else { 1 };
        let inner = stmt.blocks().into_iter().map(|inner| deeper(|| nested_product(inner, extent)));
        own.saturating_mul(inner.max().unwrap_or(1))
    });
    products.fold(1, i128::max)
}

/// How many lanes suit a loop that has this many.
fn natural_lanes(exprs: &Exprs, target: &Target, each: &For, lanes: usize) -> Option<usize> {
    let accesses = accesses(exprs, &each.body);
    let sizes = || accesses.iter().map(|&access| exprs.ty(access).bytes());
    let (least, most) = sizes().min().zip(sizes().max())?;
    let natural = target.vector_bytes() / least.max(most.max(4) / REGISTERS_A_VALUE);
    let mut counters = vec![each.counter];
    visit(&each.body, &mut |stmt| {
        if let Stmt::For(inner @ For { mode: Mode::Vector { .. }, .. }) = stmt {
            counters.push(inner.counter);
        }
    });
    if accesses.iter().any(|&access| is_gather(exprs, target, access, |v| counters.contains(&v))) {
        return Some(natural.min(GATHER_LANES.max(target.vector_bytes() / 4)));
    }
    // Putting short vectors from different rows in one register costs more than it saves.
    let mut slopes = Slopes::new(each.counter);
    let is_apart = |&access: &Expr| {
        let index = exprs[access].operands[0];
        exprs.is_pure(index)
            && lanes * exprs.ty(access).bytes() < target.vector_bytes()
            && slopes.of(exprs, index).magnitude() > lanes as i128 * WIDEST_INTERLEAVE
    };
    let fills = lanes == 1 || target.is_portable() || !accesses.iter().any(is_apart);
    if !fills && !has_loops(&each.body) {
        return None;
    }
    let natural = if fills { natural } else { lanes };
    let registers = match operations(exprs, &each.body) {
        _ if lanes == 1 => 0,
        operations if has_loops(&each.body) => {
            let is_slow = accesses.iter().any(|&access| exprs.ty(access).is_float());
            let spare = target.vector_registers() / 16;
            let wanted = spare * if is_slow && operations <= 32 * spare { 4 } else { 2 };
            let steps = nested_product(&each.body, &|inner| match inner.mode {
                Mode::Serial => exprs.range(inner.end).max,
                _ => 1,
            });
            let is_long = steps > MOST_OVERLAPPED_STEPS;
            let each_has = wanted / accumulators(exprs, &each.body, false).max(1);
            if is_long { each_has.min(REGISTERS_A_VALUE) } else { 0 }
        }
        ..=8 => REGISTERS_A_VALUE,
        9..=64 => 2,
        _ => 1,
    };
    Some(natural.max(registers * target.vector_bytes() / most))
}

/// The most values that one step of a reduction among these statements updates.
fn accumulators(exprs: &Exprs, block: &[Stmt], is_in_reduction: bool) -> usize {
    let counts = block.iter().map(|stmt| match stmt {
        Stmt::Assign { stores, .. } if is_in_reduction => stores.len(),
        Stmt::For(each) => {
            let is_reduction = each.mode == Mode::Serial;
            let is_repeated = each.mode == Mode::Unrolled && each.independent && is_in_reduction;
            let copies = exprs.as_int(each.end).filter(|_| is_repeated).unwrap_or(1) as usize;
            copies.saturating_mul(accumulators(exprs, &each.body, is_in_reduction || is_reduction))
        }
        _ => {
            let inner = stmt.blocks().into_iter();
            inner.map(|block| accumulators(exprs, block, is_in_reduction)).max().unwrap_or(0)
        }
    });
    counts.max().unwrap_or(0)
}

/// Whether an iteration can run twice, and its accesses are as regular wherever a group starts.
pub(super) fn is_repeatable(exprs: &Exprs, each: &For, stores: &[Store]) -> bool {
    let stored: Vec<Memory> = stores.iter().map(|store| store.memory(exprs)).collect();
    let mut roots = Vec::new();
    visit(&each.body, &mut |stmt| match stmt {
        Stmt::Assign { stores, .. } => {
            roots.extend(stores.iter().flat_map(|s| [exprs[s.target].operands[0], s.value, s.mask]))
        }
        _ => roots.extend(stmt.exprs().into_iter().copied()),
    });
    let mut is_repeatable = stores.iter().all(|store| store.combine.is_none());
    exprs.walk(roots, |_, node| {
        let has_phase = matches!(node.op, Op::Div | Op::Mod)
            && node.ty.is_index()
            && exprs.mentions(node.operands[0], each.counter);
        is_repeatable &=
            !has_phase && !accessed(&node.op).is_some_and(|memory| stored.contains(&memory));
        is_repeatable
    });
    is_repeatable
}
