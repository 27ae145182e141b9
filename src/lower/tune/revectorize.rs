//! Chooses how many lanes to run at once, where the schedule's choice does not suit the target.

use super::{accesses, has_loops, operations};
use crate::Target;
use crate::ir::{Expr, Exprs, Op, Substitution, Var};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Block, For, Mode, Stmt, map_exprs, map_stmts, visit};
use crate::lower::storage::Storages;
use crate::lower::unroll::MOST_LANES;

/// Stores that lie up to this many elements apart still fill vectors once they are interleaved.
const WIDEST_INTERLEAVE: i128 = 4;
/// The most registers that one value of a loop should take.
const REGISTERS_A_VALUE: usize = 4;
/// About as many addresses as there are scalar registers for.
const GATHER_LANES: usize = 8;

/// How many iterations of a serial loop to run as the lanes of one vector. One leaves it as it is.
pub fn jam_factor(exprs: &mut Exprs, storages: &Storages, target: &Target, each: &For) -> usize {
    let (mut is_fit, mut lanes) = (each.independent && each.mode == Mode::Serial, 1);
    let (mut private, mut targets) = (Vec::new(), Vec::new());
    visit(&each.body, &mut |stmt| {
        is_fit &= !stmt.exprs().into_iter().any(|&e| exprs.has_effects(e));
        match stmt {
            Stmt::For(inner @ For { mode: Mode::Vector { .. }, .. }) => {
                lanes = lanes.max(width(exprs, inner))
            }
            Stmt::For(inner) => {
                is_fit &= inner.mode == Mode::Unrolled
                    || (inner.mode == Mode::Serial && !inner.independent)
            }
            &Stmt::Allocate { memory, elements }
                if storages
                    .stack_bytes(exprs, memory, elements)
                    .is_some_and(|bytes| bytes <= 128) =>
            {
                private.push(memory);
            }
            Stmt::Assign { stores, contended: false } => {
                targets.extend(
                    stores
                        .iter()
                        .filter(|store| !private.contains(&store.memory(exprs)))
                        .map(|store| store.target),
                );
            }
            Stmt::If { .. } | Stmt::Produce { .. } | Stmt::Free(_) => {}
            _ => is_fit = false,
        }
    });
    let mut slopes = Slopes::new(each.counter);
    let is_dense = |&target: &Expr| {
        let step = slopes.of(exprs, exprs[target].operands[0]).magnitude();
        step > 0 && step <= lanes as i128 * WIDEST_INTERLEAVE
    };
    // Each lane's copy of an array would be interleaved with the lanes that it holds already.
    if !is_fit || !targets.iter().all(is_dense) || (lanes > 1 && !private.is_empty()) {
        return 1;
    }
    let accesses = accesses(exprs, &each.body);
    let sizes: Vec<usize> = accesses.iter().map(|&access| exprs.ty(access).bytes()).collect();
    let (Some(&least), Some(&most)) = (sizes.iter().min(), sizes.iter().max()) else { return 1 };
    let mut natural = target.vector_bytes() / least.max(most.max(4) / REGISTERS_A_VALUE);
    if accesses.iter().any(|&access| exprs.reads_memory(exprs[access].operands[0])) {
        natural = natural.min(GATHER_LANES.max(target.vector_bytes() / 4));
    } else if lanes > 1 && !has_loops(&each.body) {
        // A second register shares the cost of counting and addressing, while the body is light.
        let registers = match operations(exprs, &each.body) {
            ..=8 => REGISTERS_A_VALUE,
            9..=64 => 2,
            _ => 1,
        };
        natural = natural.max(registers * target.vector_bytes() / most);
    }
    let iterations = exprs.sub(each.end, each.start);
    let factor = (natural.min(MOST_LANES) / lanes)
        .min(exprs.upper_bound(iterations).clamp(1, natural as i128) as usize)
        .max(1);
    if factor * lanes >= 4 { 1 << factor.ilog2() } else { 1 }
}

/// The lanes of a vectorized loop and of those inside it.
fn width(exprs: &Exprs, each: &For) -> usize {
    let mut inner = 1;
    visit(&each.body, &mut |stmt| {
        if let Stmt::For(nested @ For { mode: Mode::Vector { .. }, .. }) = stmt {
            inner = inner.max(width(exprs, nested));
        }
    });
    inner * exprs.as_int(each.end).unwrap_or(1) as usize
}

/// Runs `groups * factor` iterations from `start`, each group as an inner loop of this mode.
pub fn in_groups(
    exprs: &mut Exprs,
    counter: Var,
    start: Expr,
    groups: Expr,
    factor: usize,
    mode: Mode,
    body: Block,
) -> For {
    let (zero, lanes, name) =
        (exprs.index(0), exprs.index(factor as i64), exprs.name(counter).to_owned());
    let (group, lane) = (exprs.counter(&name, 0, groups), exprs.counter(name + ".lane", 0, lanes));
    let (first, rest) = (exprs.var(group), exprs.var(lane));
    let first = exprs.affine(first, factor as i64, 0);
    let first = exprs.add(start, first);
    let mut substitution = Substitution::new([(counter, exprs.add(first, rest))]);
    let body = map_exprs(exprs, body, &mut |exprs, e| substitution.apply(exprs, e));
    let vector = For::new(lane, zero, lanes, mode, body);
    For::new(group, zero, groups, Mode::Serial, vec![Stmt::For(vector)])
}

/// A vectorized loop as a serial one over narrower vectors, if its values would not fit in registers.
/// That is so sooner when it gathers, since each lane then needs an address.
pub fn in_chunks(exprs: &mut Exprs, target: &Target, each: &For) -> Option<For> {
    let lanes = exprs.as_int(each.end)? as usize;
    let [Stmt::Assign { stores, .. }] = each.body.as_slice() else { return None };
    let (mut operations, mut gathers, mut widest) = (0, 0, 1);
    exprs.walk(stores.iter().map(|store| store.value), |e, node| {
        let varies = exprs.mentions(e, each.counter);
        if varies && !node.ty.is_index() {
            (operations, widest) = (operations + 1, widest.max(node.ty.bytes()));
            gathers +=
                usize::from(matches!(node.op, Op::Load(_)) && exprs.reads_memory(node.operands[0]));
        }
        varies
    });
    let stored = stores.iter().map(|store| exprs.ty(store.value).bytes()).min()?;
    let registers = match (gathers, operations) {
        (1.., _) => 1,
        (_, 24..) => REGISTERS_A_VALUE / 2,
        _ => return None,
    };
    let chunk = (registers * target.vector_bytes() / widest).max(16 / stored).max(if gathers > 0 {
        GATHER_LANES
    } else {
        target.vector_bytes() / stored
    });
    let mut slopes = Slopes::new(each.counter);
    let is_dense = stores
        .iter()
        .all(|store| slopes.of(exprs, exprs[store.target].operands[0]).as_point() == Some(1));
    (is_dense && each.independent && chunk < lanes && lanes.is_multiple_of(chunk)).then(|| {
        let groups = exprs.index((lanes / chunk) as i64);
        in_groups(exprs, each.counter, each.start, groups, chunk, each.mode, each.body.clone())
    })
}

/// Makes one vector of several that are unrolled side by side, for a target that pays for each
/// instruction whatever its width.
pub fn join_unrolled(exprs: &mut Exprs, target: &Target, block: Block) -> Block {
    if !target.is_portable() {
        return block;
    }
    map_stmts(block, &mut |mut stmt| {
        if let Stmt::For(outer @ For { mode: Mode::Unrolled, independent: true, .. }) = &mut stmt
            && let [Stmt::For(inner @ For { mode: Mode::Vector { .. }, .. })] = &outer.body[..]
            && let [Stmt::Assign { stores, contended: false }] = &inner.body[..]
            && !inner.body[0].exprs().into_iter().any(|&e| exprs.has_effects(e))
            && let Some((parts, lanes)) = exprs.as_int(outer.end).zip(exprs.as_int(inner.end))
            && inner.independent
            && stores.iter().all(|store| {
                let step = Slopes::new(outer.counter).of(exprs, exprs[store.target].operands[0]);
                let bytes = parts * lanes * exprs.ty(store.value).bytes() as i128;
                step.as_point() == Some(lanes) && bytes <= target.vector_bytes() as i128
            })
        {
            outer.mode = Mode::Vector { reduces: false };
        }
        vec![stmt]
    })
}
