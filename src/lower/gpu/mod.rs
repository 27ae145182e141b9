//! Moves the loops over GPU blocks into kernels, and leaves the host to launch them.
//!
//! It runs on flattened storage, so every access is already inside its memory. A kernel makes the
//! same accesses as its loops would, which is why it is as safe as they are.
//!
//! ```text
//! blocks xo in 0..n:                          launch 0 on n blocks
//!   allocate f[34]                            kernel 0, 34 threads:
//!   threads x in 0..34: f[x] = ..               f[thread] = ..
//!   threads xi in 0..32: out[..] = f[xi + 2]    barrier
//!                                               if thread < 32: out[..] = f[thread + 2]
//! ```

mod arrays;
mod atomics;
mod barriers;
mod capture;
mod copies;
mod grid;
mod kernel;
mod rehearse;

use super::arguments::{Arguments, Buffer};
use super::stage::Realized;
use super::stmt::{Block, For, Mode, Stmt, accessed, visit};
use super::storage::Storages;
use super::{listing, place};
use crate::ir::kernel::{DeviceOp, Kernel};
use crate::ir::program::Service;
use crate::ir::{Expr, Exprs, FuncId, Memory, Op, Partition, Pipeline, Type, deeper};
use crate::{Error, Result, Target};
use kernel::Outlined;
use std::collections::BTreeSet;

/// The kernels of a pipeline, in the order in which launches number them.
#[derive(Default)]
pub struct Kernels(Vec<Outlined>);

/// Changes nothing unless the target has a GPU.
pub fn offload(
    exprs: &mut Exprs,
    (pipeline, funcs, target): (&Pipeline, &[Realized], &Target),
    storages: &mut Storages,
    arguments: &mut Arguments,
    [queries, body]: [&mut Block; 2],
) -> Result<Kernels> {
    if target.gpu.is_none() {
        return Ok(Kernels::default());
    }
    let (kernels, on_device) = Default::default();
    let may_be_flipped =
        |buffer: &Buffer| buffer.assumed.iter().any(|dim| exprs.range(dim.stride).min < 0);
    let flipped = arguments.buffers.iter().filter(|(_, buffer)| may_be_flipped(buffer));
    let flipped = flipped.map(|(&memory, _)| memory).collect();
    let mut offloader =
        Offloader { exprs, pipeline, target, storages, flipped, kernels, on_device };
    *body = offloader.block(std::mem::take(body), pipeline.outputs[0])?;
    let Offloader { kernels, on_device, .. } = offloader;
    copies::place_copies(exprs, funcs, storages, arguments, on_device, [queries, body]);
    Ok(Kernels(kernels))
}

struct Offloader<'a> {
    exprs: &'a mut Exprs,
    pipeline: &'a Pipeline,
    target: &'a Target,
    storages: &'a mut Storages,
    /// The arguments that may have a negative stride, and so start before the element at their mins.
    flipped: BTreeSet<Memory>,
    kernels: Vec<Outlined>,
    /// The memory of the host's that kernels use.
    on_device: BTreeSet<Memory>,
}

impl Offloader<'_> {
    fn block(&mut self, block: Block, producing: FuncId) -> Result<Block> {
        let mut result = Vec::with_capacity(block.len());
        for mut stmt in block {
            if let Stmt::For(For { mode: Mode::Block, .. }) = stmt {
                let name = &self.pipeline[producing].name;
                result.extend(self.launch(name, vec![stmt]).map_err(|Refusal(cause)| {
                    Error::Invalid(format!("Func {name} cannot run on a GPU: {cause}"))
                })?);
                continue;
            }
            let producing = if let Stmt::Produce { func, .. } = stmt { func } else { producing };
            let earlier = self.kernels.len();
            for inner in stmt.blocks_mut() {
                *inner = deeper(|| self.block(std::mem::take(inner), producing))?;
            }
            // One thread feeds the device, which has the parallelism. It also runs any threads of no block.
            if let Stmt::For(each) = &mut stmt
                && (self.kernels.len() > earlier || each.mode == Mode::Thread)
            {
                (each.mode, each.partition, each.independent) =
                    (Mode::Serial, Partition::Never, false);
            }
            result.push(stmt);
        }
        Ok(result)
    }
}

impl Kernels {
    pub fn place(
        &self,
        exprs: &mut Exprs,
        pipeline: &Pipeline,
        storages: &Storages,
    ) -> Vec<Kernel> {
        let place = |Outlined { name, parameters, body, threads, arrays }: &Outlined| Kernel {
            function: place::kernel(exprs, pipeline, storages, name, parameters, body),
            threads: *threads,
            arrays: arrays.clone(),
        };
        self.0.iter().map(place).collect()
    }

    pub fn listing(&self, exprs: &Exprs, pipeline: &Pipeline, storages: &Storages) -> String {
        let list = |(index, kernel): (usize, &Outlined)| {
            let names = kernel.parameters[6..].iter().map(|&var| exprs.name(var));
            let arrays = names.zip(&kernel.arrays).map(|(name, array)| {
                format!("  array {name}: {} {:?}\n", array.element, array.space)
            });
            let body = listing::listing(exprs, pipeline, storages, &kernel.body);
            let lines: String =
                arrays.chain(body.lines().map(|line| format!("  {line}\n"))).collect();
            format!("kernel {index} of {}, {:?} threads:\n{lines}", kernel.name, kernel.threads)
        };
        self.0.iter().enumerate().map(list).collect()
    }
}

/// The statement that hands compiled kernels to the runtime.
pub fn load(exprs: &mut Exprs, kernels: &[Kernel], target: &Target) -> Result<Option<Stmt>> {
    let Some(api) = target.gpu.filter(|_| !kernels.is_empty()) else { return Ok(None) };
    let code = crate::gpu::compile(kernels, target)?;
    Ok(Some(request(DeviceOp::Load(code.into()), vec![exprs.index(api as i64)])))
}

/// Why a loop nest cannot be a kernel.
struct Refusal(String);

fn request(op: DeviceOp, arguments: Vec<Expr>) -> Stmt {
    Stmt::Service { result: None, service: Service::Device(op), arguments }
}

fn slot(exprs: &mut Exprs, memory: Memory) -> Expr {
    exprs.index(memory.index() as i64)
}

/// The handle to a memory's first element. A service that is given it counts as a write.
fn handle(exprs: &mut Exprs, memory: Memory) -> Expr {
    let zero = exprs.index(0);
    exprs.make(Op::Address(memory), Type::HANDLE, &[zero])
}

fn contains(stmt: &Stmt, test: impl Fn(&Stmt) -> bool) -> bool {
    let mut found = false;
    visit(std::slice::from_ref(stmt), &mut |stmt| found |= test(stmt));
    found
}

/// The memory that some statements use.
#[derive(Clone, Default)]
struct Uses {
    /// Read or written.
    touched: BTreeSet<Memory>,
    written: BTreeSet<Memory>,
}

impl Uses {
    fn of(exprs: &Exprs, block: &[Stmt]) -> Uses {
        let mut uses = Uses::default();
        visit(block, &mut |stmt| uses.extend(Uses::of_head(exprs, stmt)));
        uses
    }

    /// What a statement uses outside its blocks. Whoever is given a handle may write through it.
    fn of_head(exprs: &Exprs, stmt: &Stmt) -> Uses {
        let mut uses = Uses::default();
        exprs.walk(stmt.exprs().into_iter().copied(), |_, node| {
            uses.touched.extend(accessed(&node.op));
            if let Op::Address(memory) = node.op {
                uses.touched.insert(memory);
                uses.written.insert(memory);
            }
            true
        });
        if let Stmt::Assign { stores, .. } = stmt {
            uses.written.extend(stores.iter().map(|store| store.memory(exprs)));
        }
        uses
    }

    fn extend(&mut self, other: Uses) {
        self.touched.extend(other.touched);
        self.written.extend(other.written);
    }
}
