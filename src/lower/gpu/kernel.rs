//! Makes one kernel, and the statements that launch it.

use super::arrays::Placement;
use super::grid::Grid;
use super::{Offloader, Refusal, atomics, barriers, capture, rehearse, request, slot};
use crate::ir::kernel::{Array, DeviceOp};
use crate::ir::program::Service;
use crate::ir::{Exprs, Op, Var};
use crate::lower::expand::Expander;
use crate::lower::stmt::{Block, Mode, Stmt, map_exprs, try_map_stmts};
use crate::lower::unroll::unroll;

/// A longer vector loop inside a thread stays a loop.
const MOST_UNROLLED_LANES: i128 = 16;

/// A [`Kernel`](crate::ir::kernel::Kernel) whose values are not placed yet.
pub struct Outlined {
    pub name: String,
    pub parameters: Vec<Var>,
    pub body: Block,
    pub threads: [u32; 3],
    pub arrays: Vec<Array>,
}

impl Offloader<'_> {
    pub(super) fn launch(&mut self, name: &str, body: Block) -> Result<Block, Refusal> {
        let (exprs, storages) = (&mut *self.exprs, &mut *self.storages);
        let body = try_map_stmts(body, &mut |stmt| admit(exprs, stmt))?;
        let body = unroll(exprs, body);
        let (rehearsal, body) = rehearse::rehearse(exprs, storages, body)?;
        let (grid, body) = Grid::new(exprs, body);
        let (mut placement, body) =
            Placement::new(exprs, storages, &grid, &rehearsal.sizes, &self.flipped, body);
        let body = atomics::rewrite(exprs, &mut placement, self.target, body)?;
        let body = barriers::place_barriers(exprs, &placement.private(&grid), body);

        let coordinates = [grid.block, grid.thread].concat();
        let mut parameters = [coordinates, placement.handles(), placement.origins()].concat();
        let (captured, body) = capture::capture(exprs, &parameters, body);
        parameters.extend(captured.values());
        let mut expander = Expander::for_kernels(self.target);
        let body = map_exprs(exprs, body, &mut |exprs, e| expander.apply(exprs, e));

        let mut arguments = vec![exprs.index(self.kernels.len() as i64)];
        arguments.extend(grid.blocks);
        arguments.extend(grid.threads.map(|count| exprs.index(count.into())));
        arguments.push(exprs.index(placement.buffers().count() as i64));
        for (memory, written) in placement.buffers() {
            arguments.extend([slot(exprs, memory), exprs.bool(written)]);
            self.on_device.insert(memory);
        }
        arguments.extend(captured.keys());
        let (threads, arrays) = (grid.threads, placement.arrays());
        self.kernels.push(Outlined { name: name.into(), parameters, body, threads, arrays });
        let launch = vec![request(DeviceOp::Launch, arguments)];
        Ok([rehearsal.block, placement.before, launch, placement.after].concat())
    }
}

/// What a statement becomes in a kernel.
fn admit(exprs: &mut Exprs, mut stmt: Stmt) -> Result<Block, Refusal> {
    let refuse = |what: &str| Err(Refusal(format!("{what} needs the host")));
    let mut effect = None;
    exprs.walk(stmt.exprs().into_iter().copied(), |e, node| {
        match &node.op {
            Op::Print => effect = Some("`print`".into()),
            Op::Require => effect = Some("`require`".into()),
            Op::Extern { name, .. } if !exprs.is_uniform(e) => {
                effect = Some(format!("the extern function `{name}`"));
            }
            _ => {}
        }
        true
    });
    if let Some(what) = effect {
        return refuse(&what);
    }
    match &mut stmt {
        Stmt::For(each) => {
            each.mode = match each.mode {
                Mode::Vector { .. } if exprs.upper_bound(each.end) <= MOST_UNROLLED_LANES => {
                    Mode::Unrolled
                }
                Mode::Block | Mode::Thread | Mode::Unrolled => each.mode,
                _ => Mode::Serial,
            }
        }
        Stmt::Prefetch(_) | Stmt::Free(_) => return Ok(Vec::new()),
        Stmt::Service { service: Service::Report(_), .. } => {}
        Stmt::Service { service: Service::Trace { .. }, .. } => return refuse("tracing"),
        Stmt::Service { service: Service::Recall { .. }, .. } => return refuse("`memoize`"),
        Stmt::Service { .. } | Stmt::Describe { .. } | Stmt::GetField { .. } => {
            return refuse("an extern stage or `debug_to_file` inside its blocks");
        }
        _ => {}
    }
    Ok(vec![stmt])
}
