//! What a stage does at one point, once all its loops are open.

use super::level::Site;
use super::nest::Nest;
use super::splits::Traversal;
use super::stmt::{Bias, Block, Stmt, Store, when};
use crate::Result;
use crate::ir::{
    Expr, ExprMap, ExternArgument, Level, Loop, LoopKind, LoopRole, Op, Source, deeper,
};

impl<'a> Nest<'a> {
    /// Realizes the Funcs that are computed at each use, and then does the stage's work.
    pub(super) fn innermost(&mut self, member: &Traversal<'a>, depth: usize) -> Result<Block> {
        let stage = member.stage;
        let buffers =
            self.funcs[stage.func.index()].extern_arguments.iter().filter_map(|argument| {
                match argument {
                    ExternArgument::Buffer(source) => Some(*source),
                    ExternArgument::Value(_) => None,
                }
            });
        let mut funcs = Vec::new();
        for source in stage.reads.iter().map(|read| read.source).chain(buffers) {
            match source {
                Source::Func(func) if self.is_computed(func) => {}
                Source::Func(func) if self.pipeline[func].schedule.compute == Level::Inline => {
                    funcs.push(func)
                }
                _ => {}
            }
        }
        funcs.sort();
        funcs.dedup();
        self.realize(
            &funcs,
            Site { members: vec![member.clone()], depth, position: None },
            |nest, members| {
                if nest.pipeline[stage.func].external.is_some() {
                    nest.call_extern(&members[0], depth)
                } else {
                    nest.assign(&members[0])
                }
            },
        )
    }

    fn assign(&mut self, member: &Traversal) -> Result<Block> {
        let stage = member.stage;
        let mut binder = Binder::default();
        for (axis, &value) in stage.domain.iter().zip(&member.point) {
            binder.done.insert(self.exprs.var(axis.var), value);
        }
        let mut conditions = stage.conditions.clone();
        conditions.retain(|&condition| !self.exprs.is_pure(condition));
        let condition = self.exprs.all(conditions);
        let condition = self.bind(&mut binder, condition)?;
        let mut stores = stage.stores.clone();
        for Store { target, value, mask, .. } in &mut stores {
            for e in [target, value, mask] {
                *e = self.bind(&mut binder, *e)?;
            }
        }
        let is_shared = |l: &Loop| {
            l.role == LoopRole::Reduction
                && (matches!(l.kind, LoopKind::Parallel | LoopKind::GpuBlock)
                    || self.has_gpu && matches!(l.kind, LoopKind::GpuThread | LoopKind::GpuLane))
        };
        let contended = stage.schedule.atomic && stage.schedule.loops.iter().any(is_shared);
        let mut block = binder.setup;
        block.extend(self.trace_loads(&[condition]));
        let assignment = if stores.is_empty() {
            Vec::new()
        } else {
            self.traced_assignment(stage.func, stores, contended)
        };
        block.extend(when(self.exprs, condition, Bias::Unknown, assignment));
        Ok(if binder.exposes {
            vec![Stmt::Produce { func: stage.func, body: block }]
        } else {
            block
        })
    }

    /// Points the reads in an expression at the storage that is visible here.
    pub fn bind(&mut self, binder: &mut Binder, e: Expr) -> Result<Expr> {
        if let Some(&bound) = binder.done.get(&e) {
            return Ok(bound);
        }
        let node = self.exprs[e].clone();
        let operands = deeper(|| {
            node.operands
                .iter()
                .map(|&operand| self.bind(binder, operand))
                .collect::<Result<Vec<_>>>()
        })?;
        let bound = match node.op {
            Op::Read(source, value) => {
                let memory = self.storages[self.storage_of(source)?].memories[value];
                self.exprs.make(Op::Element(memory), node.ty, &operands)
            }
            Op::Descriptor(source, value) => {
                binder.exposes = true;
                self.input_descriptor(source, value, &mut binder.setup)?
            }
            _ => self.exprs.with_operands(e, &operands),
        };
        binder.done.insert(e, bound);
        Ok(bound)
    }
}

/// The state of [`Nest::bind`].
#[derive(Default)]
pub struct Binder {
    done: ExprMap<Expr>,
    /// Statements that must run first.
    pub setup: Block,
    /// Whether they expose memory, which must then stay allocated until the expressions are evaluated.
    exposes: bool,
}
