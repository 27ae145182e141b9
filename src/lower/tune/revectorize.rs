//! Chooses how many lanes to run at once, where the schedule's choice does not suit the target.

use super::{accesses, is_gather, only_assignment, operations};
use crate::Target;
use crate::ir::{Expr, Exprs, Op, Prim, Substitution, Var};
use crate::lower::slope::Slopes;
use crate::lower::stmt::{Block, For, Mode, Stmt, Store, map_exprs, map_stmts};

/// Stores that lie up to this many elements apart still fill vectors once they are interleaved.
pub const WIDEST_INTERLEAVE: i128 = 4;
/// The most registers that one value of a loop should take.
pub const REGISTERS_A_VALUE: usize = 4;
/// The longest side of a block that is turned in registers, and the most operations on each element.
const LARGEST_TRANSPOSE: i128 = 16;
const LIGHT_TRANSPOSE: usize = 12;
/// About as many addresses as there are scalar registers for.
pub const GATHER_LANES: usize = 8;

/// Runs a loop as `groups` inner loops of `size` iterations and this mode. No group starts after
/// iteration `last`, if there is one.
pub fn in_groups(
    exprs: &mut Exprs,
    each: For,
    (groups, size): (Expr, usize),
    last: Option<Expr>,
    mode: Mode,
) -> For {
    let (zero, lanes) = (exprs.index(0), exprs.index(size as i64));
    let name = exprs.name(each.counter).to_owned();
    let (group, lane) = (exprs.counter(&name, 0, groups), exprs.counter(name + ".lane", 0, lanes));
    let (first, rest) = (exprs.var(group), exprs.var(lane));
    let first = exprs.affine(first, size as i64, 0);
    let first = last.map_or(first, |last| exprs.tight(Prim::Min, &[first, last]));
    let first = exprs.add(each.start, first);
    let mut substitution = Substitution::new([(each.counter, exprs.add(first, rest))]);
    let body = map_exprs(exprs, each.body, &mut |exprs, e| substitution.apply(exprs, e));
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
            gathers += usize::from(
                matches!(node.op, Op::Load(_))
                    && is_gather(exprs, target, e, |var| var == each.counter),
            );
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
        in_groups(exprs, each.clone(), (groups, chunk), None, each.mode)
    })
}

/// Makes vectorized loops of the unrolled ones that are better off so.
pub fn join_unrolled(exprs: &mut Exprs, target: &Target, block: Block) -> Block {
    map_stmts(block, &mut |mut stmt| {
        if let Stmt::For(outer @ For { mode: Mode::Unrolled, independent: true, .. }) = &mut stmt
            && let [Stmt::For(inner)] = &outer.body[..]
            && exprs.as_int(outer.end).is_some_and(|rows| (4..=LARGEST_TRANSPOSE).contains(&rows))
            && is_transpose(exprs, outer.counter, inner)
        {
            outer.mode = inner.mode;
        }
        if let Stmt::For(outer @ For { independent: true, .. }) = &mut stmt
            && let [Stmt::For(inner @ For { independent: true, .. })] = &mut outer.body[..]
            && let Some(assignment @ Stmt::Assign { stores, contended: false }) =
                only_assignment(&inner.body)
            && !assignment.exprs().into_iter().any(|&e| exprs.has_effects(e))
            && let Some(sizes) = exprs.as_int(outer.end).zip(exprs.as_int(inner.end))
        {
            let (first, second) = ((outer.counter, sizes.0), (inner.counter, sizes.1));
            let is_guarded = matches!(inner.body[..], [Stmt::If { .. }]);
            match (outer.mode, inner.mode) {
                (Mode::Unrolled, mode @ Mode::Vector { .. })
                    if are_side_by_side(exprs, target, &inner.body, stores, [first, second]) =>
                {
                    outer.mode = mode
                }
                _ if is_guarded => {}
                (Mode::Unrolled, mode @ Mode::Vector { .. })
                    if are_channels(exprs, stores, first, inner.counter) =>
                {
                    outer.mode = mode;
                    std::mem::swap(&mut outer.counter, &mut inner.counter);
                    std::mem::swap(&mut outer.end, &mut inner.end);
                }
                (mode @ Mode::Vector { .. }, Mode::Unrolled)
                    if are_channels(exprs, stores, second, outer.counter) =>
                {
                    inner.mode = mode
                }
                _ => {}
            }
        }
        vec![stmt]
    })
}

/// Whether a vectorized loop does no more than store rows that it loads as columns, and another
/// counter moves across those.
pub fn is_transpose(exprs: &Exprs, across: Var, vector: &For) -> bool {
    let [Stmt::Assign { stores, contended: false }] = &vector.body[..] else { return false };
    let (mut along, mut across) = (Slopes::new(vector.counter), Slopes::new(across));
    let mut steps = |access: Expr| {
        [&mut along, &mut across]
            .map(|slopes| slopes.of(exprs, exprs[access].operands[0]).magnitude())
    };
    let lanes = exprs.as_int(vector.end).unwrap_or(0);
    let mut accesses = accesses(exprs, &vector.body).into_iter();
    vector.mode == Mode::Vector { reduces: false }
        && vector.independent
        && (4..=LARGEST_TRANSPOSE).contains(&lanes)
        && stores.iter().all(|store| steps(store.target)[0] == 1 && !exprs.has_effects(store.value))
        && operations(exprs, &vector.body) <= LIGHT_TRANSPOSE
        && accesses.any(|access| matches!(steps(access), [along, 1] if along >= lanes))
}

/// Whether unrolled vectors, each narrower than a register, continue one another in every access.
fn are_side_by_side(
    exprs: &Exprs,
    target: &Target,
    body: &[Stmt],
    stores: &[Store],
    [(part, parts), (lane, lanes)]: [(Var, i128); 2],
) -> bool {
    let (mut by_part, mut by_lane) = (Slopes::new(part), Slopes::new(lane));
    let continues = |access: Expr| {
        let index = exprs[access].operands[0];
        let step = by_lane.of(exprs, index);
        step.magnitude() <= WIDEST_INTERLEAVE
            && by_part.of(exprs, index) == step.scaled(lanes as i64)
    };
    let registers = if target.is_portable() { 1 } else { REGISTERS_A_VALUE };
    let fits = |store: &Store| {
        let bytes = lanes as usize * exprs.ty(store.value).bytes();
        bytes < target.vector_bytes() && parts as usize * bytes <= registers * target.vector_bytes()
    };
    // The virtual machine pays for each instruction whatever its width, so there only stores must.
    let accesses = match target.is_portable() {
        true => stores.iter().map(|store| store.target).collect(),
        false => accesses(exprs, body),
    };
    stores.iter().all(fits) && accesses.into_iter().all(continues)
}

/// Whether a loop treats alike the channels of pixels that it both loads and stores interleaved, so
/// that they need never be taken apart.
fn are_channels(
    exprs: &Exprs,
    stores: &[Store],
    (channel, count): (Var, i128),
    pixel: Var,
) -> bool {
    let (mut by_channel, mut by_pixel) = (Slopes::new(channel), Slopes::new(pixel));
    let mut is_interleaved = |access: Expr| {
        let index = exprs[access].operands[0];
        by_channel.of(exprs, index).as_point() == Some(1)
            && by_pixel.of(exprs, index).as_point() == Some(count)
    };
    let (mut loads, mut is_alike) = (0, (2..=WIDEST_INTERLEAVE).contains(&count));
    exprs.walk(stores.iter().flat_map(|store| [store.value, store.mask]), |e, node| {
        let is_load = matches!(node.op, Op::Load(_));
        if exprs.mentions(e, channel) {
            loads += usize::from(is_load);
            is_alike &= if is_load { is_interleaved(e) } else { !node.ty.is_index() };
        }
        !is_load && exprs.mentions(e, channel)
    });
    is_alike && loads > 0 && stores.iter().all(|store| is_interleaved(store.target))
}
