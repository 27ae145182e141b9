//! Tells the runtime about each buffer that a device may hold, and about each use of it by the host.
//!
//! The runtime knows which copy is the newer, so it moves only what is out of date. Scratch memory
//! that only kernels use has no copy on the host.

use super::{Uses, contains, handle, request, slot};
use crate::ir::kernel::DeviceOp;
use crate::ir::program::Service;
use crate::ir::{Expr, Exprs, Memory, Source, deeper};
use crate::lower::arguments::Arguments;
use crate::lower::stage::{Realized, Stage};
use crate::lower::stmt::{Block, Stmt};
use crate::lower::storage::{Backing, Storages};
use std::collections::BTreeSet;

pub fn place_copies(
    exprs: &mut Exprs,
    funcs: &[Realized],
    storages: &Storages,
    arguments: &mut Arguments,
    mut tracked: BTreeSet<Memory>,
    [queries, body]: [&mut Block; 2],
) {
    let (mut adoptions, mut prologue) = (Vec::new(), Vec::new());
    for (&memory, buffer) in &arguments.buffers {
        let name = slot(exprs, memory);
        // Any argument may arrive on the device, even if no kernel here uses it.
        if let Some(passed) = &buffer.passed {
            tracked.insert(memory);
            adoptions.push(request(DeviceOp::Adopt, vec![name, passed.descriptor]));
        } else if tracked.contains(&memory) {
            let mut length = exprs.index(1);
            for dimension in &buffer.actual {
                let last = exprs.offset(dimension.extent, -1);
                let reach = exprs.mul(last, dimension.stride);
                length = exprs.add(length, reach);
            }
            let host = handle(exprs, memory);
            prologue.push(declare(exprs, storages, memory, host, length));
        }
        if let Source::Func(func) = storages[storages[memory].storage].source
            && let Some(stage) = funcs[func.index()].stages.first()
            && stores_all(exprs, stage, storages[storages[memory].storage].memories.len())
        {
            prologue.push(request(DeviceOp::Discard, vec![name]));
        }
    }

    let on_host = Uses::of(exprs, body).touched;
    let mut copier = Copier { exprs, storages, tracked, on_host };
    // Elements that bounds depend on are read once every descriptor is known to be valid.
    let reads_elements = |stmt: &Stmt| !Uses::of_head(copier.exprs, stmt).touched.is_empty();
    let unpacking = &mut arguments.unpacking;
    let reads =
        unpacking.split_off(unpacking.iter().position(reads_elements).unwrap_or(unpacking.len()));
    unpacking.extend(adoptions);
    unpacking.extend(copier.block(reads));
    *queries = copier.block(std::mem::take(queries));
    let work = copier.block(std::mem::take(body));
    *body = [prologue, work, vec![request(DeviceOp::Finish, Vec::new())]].concat();
}

struct Copier<'a> {
    exprs: &'a mut Exprs,
    storages: &'a Storages,
    /// What may have a copy on the device.
    tracked: BTreeSet<Memory>,
    on_host: BTreeSet<Memory>,
}

impl Copier<'_> {
    fn block(&mut self, block: Block) -> Block {
        let mut result = Vec::with_capacity(block.len());
        for mut stmt in block {
            match stmt {
                Stmt::Allocate { memory, elements } if self.tracked.contains(&memory) => {
                    let mut host = self.exprs.index(0);
                    if self.on_host.contains(&memory) {
                        host = handle(self.exprs, memory);
                        result.push(stmt);
                    }
                    result.push(declare(self.exprs, self.storages, memory, host, elements));
                    result.push(request(DeviceOp::Discard, vec![slot(self.exprs, memory)]));
                }
                Stmt::Free(memory) if self.tracked.contains(&memory) => {
                    result.push(request(DeviceOp::Release, vec![slot(self.exprs, memory)]));
                    result.extend(self.on_host.contains(&memory).then_some(stmt));
                }
                _ if contains(&stmt, is_request) => {
                    self.acquire(Uses::of_head(self.exprs, &stmt), &mut result);
                    for inner in stmt.blocks_mut() {
                        *inner = deeper(|| self.block(std::mem::take(inner)));
                    }
                    result.push(stmt);
                }
                _ => {
                    self.acquire(Uses::of(self.exprs, std::slice::from_ref(&stmt)), &mut result);
                    result.push(stmt);
                }
            }
        }
        result
    }

    fn acquire(&mut self, uses: Uses, block: &mut Block) {
        for &memory in uses.touched.intersection(&self.tracked) {
            let array = &self.storages[memory];
            let is_func = matches!(self.storages[array.storage].source, Source::Func(_));
            if !matches!(array.backing, Backing::Embedded(_)) {
                let writes = self.exprs.bool(is_func && uses.written.contains(&memory));
                let arguments = vec![slot(self.exprs, memory), writes, handle(self.exprs, memory)];
                block.push(request(DeviceOp::Acquire, arguments));
            }
        }
    }
}

fn is_request(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Service { service: Service::Device(_), .. })
}

fn declare(
    exprs: &mut Exprs,
    storages: &Storages,
    memory: Memory,
    host: Expr,
    length: Expr,
) -> Stmt {
    let size = exprs.index(storages[memory].ty.bytes() as i64);
    request(DeviceOp::Declare, vec![slot(exprs, memory), host, size, length])
}

/// Whether a pure definition overwrites all the values at every point.
fn stores_all(exprs: &Exprs, stage: &Stage, values: usize) -> bool {
    let mut special = stage.specializations.iter().flat_map(|(_, outcome)| outcome);
    stage.stores.len() == values
        && stage.stores.iter().all(|store| exprs.as_bool(store.mask) == Some(true))
        && special.all(|stage| deeper(|| stores_all(exprs, stage, values)))
}
