//! Decides where each memory of a kernel lives.
//!
//! What a thread allocates is private. What a block allocates is shared, unless no two threads use
//! the same element: then each keeps its own in registers. What fits neither gets a slice of device
//! memory for each thread or block.

use super::grid::{Grid, is_loop};
use super::{Uses, request, slot};
use crate::ir::kernel::{Array, DeviceOp, Space};
use crate::ir::{Expr, ExprMap, Exprs, Kind, Memory, Op, Range, Type, Var};
use crate::lower::stmt::{Block, Mode, Stmt, map_exprs, map_stmts, visit};
use crate::lower::storage::{Backing, Storages};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

/// The shared memory that OpenCL guarantees, and that desktop Vulkan drivers have.
const SHARED_BYTES: usize = 32 << 10;
/// The most private memory of a thread, and of a block: a driver for CPUs keeps all that on a stack.
const PRIVATE_BYTES: [usize; 2] = [8 << 10, 512 << 10];
const MOST_REGISTERS: usize = 256;

pub struct Placement {
    pub homes: Vec<Home>,
    /// What the host does round the launch.
    pub before: Block,
    pub after: Block,
}

pub struct Home {
    /// As the host knows it.
    pub original: Memory,
    /// As the kernel knows it.
    pub memory: Memory,
    pub array: Array,
    handle: Var,
    /// For device memory, where the element at the mins lies.
    origin: Option<Var>,
}

/// How an index changes.
enum Relocation {
    Shift(Expr),
    /// Only its constant counts, and is replaced by its position in this list.
    Register(Vec<i64>),
}

impl Placement {
    /// Also points each access at its new home, and drops the allocations.
    pub fn new(
        exprs: &mut Exprs,
        storages: &mut Storages,
        grid: &Grid,
        sizes: &BTreeMap<Memory, Expr>,
        flipped: &BTreeSet<Memory>,
        body: Block,
    ) -> (Placement, Block) {
        let (uses, of_threads) = (Uses::of(exprs, &body), allocated_by_threads(&body));
        let mut placement = Placement { homes: Vec::new(), before: Vec::new(), after: Vec::new() };
        let mut moves = FxHashMap::default();
        let mut shared_room = SHARED_BYTES;
        let mut private_room = PRIVATE_BYTES[0].min(PRIVATE_BYTES[1] / grid.threads_per_block());
        for &original in &uses.touched {
            let (name, ty) = (storages[original].name.clone(), storages[original].ty);
            let take = |room: &mut usize, elements: usize| {
                *room = room.checked_sub(elements.checked_mul(ty.bytes())?)?;
                Some(elements)
            };
            let size = sizes.get(&original).copied();
            let elements = size.and_then(|size| usize::try_from(exprs.as_int(size)?).ok());
            let is_own = of_threads.contains(&original) || grid.threads_per_block() == 1;
            let registers = (size.is_some() && !is_own)
                .then(|| registers(exprs, grid, original, &body))
                .flatten()
                .filter(|list| take(&mut private_room, list.len()).is_some());
            let space = match (&registers, elements) {
                (Some(list), _) => Some(Space::Private(list.len())),
                (_, Some(count)) if is_own => take(&mut private_room, count).map(Space::Private),
                (_, Some(count)) => take(&mut shared_room, count).map(Space::Shared),
                _ => None,
            };

            let origin = space.is_none().then(|| {
                let range = Range::new(0, i32::MAX.into());
                exprs.local_in(format!("{name}.origin"), Type::INDEX, range)
            });
            let shift = match (origin, size) {
                (Some(_), Some(size)) => placement.slice(exprs, grid, original, ty, size, is_own),
                (Some(origin), _) if flipped.contains(&original) => exprs.var(origin),
                _ => exprs.index(0),
            };
            let space =
                space.unwrap_or(Space::Device { written: uses.written.contains(&original) });
            let handle = exprs.local(name, Type::HANDLE);
            let memory = storages.add_beside(original, ty, Backing::Argument(handle));
            let array = Array { element: in_memory(ty), space };
            placement.homes.push(Home { original, memory, array, handle, origin });
            let relocation = registers.map_or(Relocation::Shift(shift), Relocation::Register);
            moves.insert(original, (memory, relocation));
        }
        (placement, relocate(exprs, &moves, body))
    }

    /// Declares device memory with a part for each thread or block, and gives where its own starts.
    fn slice(
        &mut self,
        exprs: &mut Exprs,
        grid: &Grid,
        memory: Memory,
        ty: Type,
        size: Expr,
        per_thread: bool,
    ) -> Expr {
        let threads = grid.thread.iter().zip(grid.threads.map(|count| exprs.index(count.into())));
        let dimensions = threads.filter(|_| per_thread).chain(grid.block.iter().zip(grid.blocks));
        let name = slot(exprs, memory);
        let mut arguments = vec![name, exprs.index(0), exprs.index(ty.bytes() as i64), size];
        let (mut start, mut stride) = (exprs.index(0), size);
        // The runtime refuses a product this large, so the clamp only keeps the ranges small.
        let (zero, most) = (exprs.index(0), exprs.index(1 << 31));
        for (&var, count) in dimensions {
            let position = exprs.var(var);
            let [position, count] = [position, count].map(|e| exprs.clamp(e, zero, most));
            let offset = exprs.mul(position, stride);
            start = exprs.add(start, offset);
            start = exprs.min(start, most);
            stride = exprs.mul(stride, count);
            stride = exprs.min(stride, most);
            arguments.push(count);
        }
        self.before.push(request(DeviceOp::Declare, arguments));
        self.after.push(request(DeviceOp::Release, vec![name]));
        start
    }

    pub fn arrays(&self) -> Vec<Array> {
        self.homes.iter().map(|home| home.array).collect()
    }

    pub fn handles(&self) -> Vec<Var> {
        self.homes.iter().map(|home| home.handle).collect()
    }

    pub fn origins(&self) -> Vec<Var> {
        self.homes.iter().filter_map(|home| home.origin).collect()
    }

    /// What no other thread of the block uses.
    pub fn private(&self, grid: &Grid) -> BTreeSet<Memory> {
        let is_private = |home: &&Home| {
            grid.threads_per_block() == 1 || matches!(home.array.space, Space::Private(_))
        };
        self.homes.iter().filter(is_private).map(|home| home.memory).collect()
    }

    /// What the launch supplies, and whether the kernel writes it.
    pub fn buffers(&self) -> impl Iterator<Item = (Memory, bool)> {
        self.homes.iter().filter_map(|home| match home.array.space {
            Space::Device { written } => Some((home.original, written)),
            _ => None,
        })
    }
}

fn in_memory(ty: Type) -> Type {
    if ty.is_float() && ty.bits > 16 { ty } else { Type::new(Kind::UInt, ty.bits.max(8)) }
}

fn allocated_by_threads(body: &[Stmt]) -> FxHashSet<Memory> {
    let mut found = FxHashSet::default();
    visit(body, &mut |section| {
        if is_loop(section, Mode::Thread) {
            visit(section.blocks()[0], &mut |stmt| {
                if let Stmt::Allocate { memory, .. } = stmt {
                    found.insert(*memory);
                }
            });
        }
    });
    found
}

/// The constants in the indices of a memory, if they all add the same function of the thread's
/// coordinates, and no two threads then meet.
fn registers(exprs: &mut Exprs, grid: &Grid, memory: Memory, body: &[Stmt]) -> Option<Vec<i64>> {
    let mut roots = Vec::new();
    visit(body, &mut |stmt| roots.extend(stmt.exprs().into_iter().copied()));
    let mut indices = Vec::new();
    exprs.walk(roots, |e, node| {
        indices.extend((node.op == Op::Load(memory)).then(|| exprs.linear(node.operands[0])));
        exprs.reads_memory(e)
    });
    let terms = &indices.first()?.terms;
    let constants = BTreeSet::from_iter(indices.iter().map(|index| index.constant));
    if constants.len() > MOST_REGISTERS || indices.iter().any(|index| index.terms != *terms) {
        return None;
    }
    let mut steps = [0; 3];
    for &(atom, coefficient) in terms {
        steps[grid.thread.iter().position(|&var| exprs.as_var(atom) == Some(var))?] = coefficient;
    }
    let mut reached: Vec<i128> = constants.iter().map(|&constant| constant.into()).collect();
    for (step, count) in steps.into_iter().zip(grid.threads) {
        let along = |start| (0..count).map(move |i| start + i128::from(i) * i128::from(step));
        reached = reached.into_iter().flat_map(along).collect();
    }
    (FxHashSet::from_iter(&reached).len() == reached.len()).then(|| Vec::from_iter(constants))
}

fn relocate(
    exprs: &mut Exprs,
    moves: &FxHashMap<Memory, (Memory, Relocation)>,
    body: Block,
) -> Block {
    let mut rule = |exprs: &mut Exprs, e: Expr| {
        let Op::Load(original) = exprs[e].op else { return e };
        let ((memory, relocation), index) = (&moves[&original], exprs[e].operands[0]);
        let index = match relocation {
            Relocation::Shift(by) => exprs.add(index, *by),
            Relocation::Register(constants) => {
                let position = constants.binary_search(&exprs.linear(index).constant);
                exprs.index(position.expect("every access is listed") as i64)
            }
        };
        exprs.make(Op::Load(*memory), exprs.ty(e), &[index])
    };
    let body = map_stmts(body, &mut |stmt| match stmt {
        Stmt::Allocate { .. } => Vec::new(),
        other => vec![other],
    });
    let mut done = ExprMap::default();
    map_exprs(exprs, body, &mut |exprs, e| exprs.rewrite(e, &mut done, &mut rule))
}
