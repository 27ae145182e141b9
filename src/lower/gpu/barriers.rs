//! Puts a barrier wherever a section may use what another thread wrote, or overwrite what it uses.

use super::grid::is_loop;
use super::{Uses, handle};
use crate::ir::kernel::KernelOp;
use crate::ir::program::Service;
use crate::ir::{Exprs, Memory, deeper};
use crate::lower::stmt::{Block, Mode, Stmt};
use std::collections::BTreeSet;

/// Also unwraps the sections.
pub fn place_barriers(exprs: &mut Exprs, private: &BTreeSet<Memory>, body: Block) -> Block {
    let written = Uses::of(exprs, &body).written;
    let arguments = written.difference(private).map(|&memory| handle(exprs, memory)).collect();
    let service = Service::Kernel(KernelOp::Barrier);
    let barrier = Stmt::Service { result: None, service, arguments };
    Fencer { exprs, private, barrier }.block(body, &mut Uses::default())
}

struct Fencer<'a> {
    exprs: &'a Exprs,
    private: &'a BTreeSet<Memory>,
    barrier: Stmt,
}

impl Fencer<'_> {
    /// `pending` is what threads may have done since the last barrier.
    fn block(&self, block: Block, pending: &mut Uses) -> Block {
        let mut result = Vec::new();
        for mut stmt in block {
            let uses = Uses::of(self.exprs, std::slice::from_ref(&stmt));
            result.extend(self.fence(pending, &uses));
            if is_loop(&stmt, Mode::Thread) {
                pending.extend(uses);
                result.append(stmt.blocks_mut()[0]);
                continue;
            }
            let (head, repeats) = (Uses::of_head(self.exprs, &stmt), matches!(stmt, Stmt::For(_)));
            for inner in stmt.blocks_mut() {
                let mut left = head.clone();
                *inner = deeper(|| self.block(std::mem::take(inner), &mut left));
                if repeats {
                    inner.extend(self.fence(&mut left, &uses));
                }
                pending.extend(left);
            }
            pending.extend(head);
            result.extend(self.lift_barriers(stmt));
        }
        result
    }

    /// Cuts a branch at its barriers, since PoCL 7.1 can loop for ever on one that is conditional.
    fn lift_barriers(&self, mut stmt: Stmt) -> Block {
        let can_repeat = match stmt {
            Stmt::If { condition, .. } => self.exprs.is_pure(condition),
            _ => matches!(stmt, Stmt::Produce { .. }),
        };
        let binds = |block: &&Block| block.iter().any(|stmt| stmt.binding().is_some());
        if !can_repeat || stmt.blocks().iter().any(binds) {
            return vec![stmt];
        }
        let is_barrier = |stmt: &Stmt| {
            matches!(stmt, Stmt::Service { service: Service::Kernel(KernelOp::Barrier), .. })
        };
        let mut arms: Vec<Block> = stmt.blocks_mut().into_iter().map(std::mem::take).collect();
        let mut result = Vec::new();
        loop {
            let mut piece = stmt.clone();
            for (part, arm) in piece.blocks_mut().into_iter().zip(&mut arms) {
                let end = arm.iter().position(is_barrier).unwrap_or(arm.len());
                part.extend(arm.drain(..end));
            }
            result.push(piece);
            let barriers = arms.iter_mut().filter(|arm| !arm.is_empty()).map(|arm| arm.remove(0));
            let Some(barrier) = barriers.last() else { return result };
            result.push(barrier);
        }
    }

    fn fence(&self, pending: &mut Uses, next: &Uses) -> Option<Stmt> {
        let clash = |a: &Uses, b: &Uses| {
            a.written.intersection(&b.touched).any(|memory| !self.private.contains(memory))
        };
        (clash(pending, next) || clash(next, pending)).then(|| {
            *pending = Uses::default();
            self.barrier.clone()
        })
    }
}
