//! Finds what the contents of a memoized Func depend on.

use super::nest::{Nest, Open};
use super::regions::Plan;
use super::stage::{AxisExtent, Stage};
use super::stmt::{Block, Stmt};
use super::storage::StorageId;
use crate::ir::{Expr, ExternArgument, FuncId, Op, Source, Type};
use crate::{Error, Result};
use std::collections::BTreeSet;

impl Nest<'_> {
    /// The production of a Func, behind a lookup in the cache if its schedule asks for one.
    pub(super) fn memoized(
        &mut self,
        func: FuncId,
        storage: StorageId,
        plan: &Plan,
        body: Block,
    ) -> Result<Block> {
        if !self.pipeline[func].schedule.memoized || self.pipeline[func].is_output() {
            return Ok(body);
        }
        let mut key = self.dependencies(func)?;
        key.extend(plan.region().iter().flat_map(|span| [span.min, span.max]).chain([plan.when]));
        let eviction_key =
            self.funcs[func.index()].eviction_key.map(|key| match self.exprs.ty(key) {
                Type::HANDLE => self.exprs.reinterpret(Type::U64, key),
                _ => self.exprs.cast(Type::U64, key),
            });
        Ok(vec![Stmt::Memoize { storage, key, eviction_key, body }])
    }

    /// The parameters and tags that decide the values of a Func and of all that it reads.
    fn dependencies(&mut self, memoized: FuncId) -> Result<Vec<Expr>> {
        let mut key = BTreeSet::new();
        let mut pending = BTreeSet::from([Source::Func(memoized)]);
        let may_stray =
            self.open.iter().any(|open| matches!(open, Open::Loop { may_stray: true, .. }));
        while let Some(source) = pending.pop_last() {
            let func = match source {
                Source::Func(func) => func,
                Source::Embedded(_) => continue,
                Source::Input(input) => {
                    let (func, input) = (&self.pipeline[memoized].name, &self.pipeline[input].name);
                    return Err(Error::Invalid(format!(
                        "Func {func} is memoized, but reads the buffer {input}, which no key can stand for: use memoize_tag"
                    )));
                }
            };
            // In a tail, what is read may not all have been computed.
            if let Some(visible) = self.visible.get(&func).filter(|_| may_stray) {
                key.extend(visible.region.iter().flat_map(|span| [span.min, span.max]));
            }
            let realized = &self.funcs[func.index()];
            let mut roots = Vec::new();
            realized.stages.iter().for_each(|stage| gather_roots(stage, &mut roots));
            for argument in &realized.extern_arguments {
                match *argument {
                    ExternArgument::Value(value) => roots.push(value),
                    ExternArgument::Buffer(input) => _ = pending.insert(input),
                }
            }
            while !roots.is_empty() {
                self.exprs.walk(std::mem::take(&mut roots), |e, node| {
                    match node.op {
                        Op::Memoize => {
                            roots.extend(&node.operands[node.operands.len().min(2) - 1..])
                        }
                        Op::Var(_) if self.exprs.is_uniform(e) => _ = key.insert(e),
                        Op::Read(read, _) | Op::Descriptor(read, _) if read != source => {
                            _ = pending.insert(read)
                        }
                        _ => {}
                    }
                    node.op != Op::Memoize
                });
            }
        }
        Ok(key.into_iter().collect())
    }
}

fn gather_roots(stage: &Stage, roots: &mut Vec<Expr>) {
    roots.extend(stage.stores.iter().flat_map(|store| [store.target, store.value, store.mask]));
    roots.extend(&stage.conditions);
    for axis in &stage.domain {
        if let AxisExtent::Reduction(span) = axis.extent {
            roots.extend([span.min, span.max]);
        }
    }
    for (condition, outcome) in &stage.specializations {
        roots.push(*condition);
        outcome.iter().for_each(|special| crate::ir::deeper(|| gather_roots(special, roots)));
    }
}
