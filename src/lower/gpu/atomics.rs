//! Rewrites the atomic updates for which a GPU has no instruction, since a kernel cannot take a lock.

use super::Refusal;
use super::arrays::Placement;
use crate::ir::kernel::{KernelOp, Space};
use crate::ir::program::Service;
use crate::ir::{ExprMap, Exprs, Kind, Op, Prim, Type};
use crate::lower::stmt::{Bias, Block, Stmt, Store, try_map_stmts, when};
use crate::{GpuApi, Target};

pub fn rewrite(
    exprs: &mut Exprs,
    placement: &mut Placement,
    target: &Target,
    body: Block,
) -> Result<Block, Refusal> {
    try_map_stmts(body, &mut |stmt| {
        let Stmt::Assign { stores, contended: true } = stmt else { return Ok(vec![stmt]) };
        let mut block = Vec::new();
        for store in &stores {
            let (memory, ty) = (store.memory(exprs), exprs.ty(store.value));
            let home = placement.homes.iter_mut().find(|home| home.memory == memory);
            let array = &mut home.expect("every memory has a home").array;
            let has_instruction = match store.combine {
                Some(Prim::Add) => ty.is_integer() || target.gpu == Some(GpuApi::Cuda),
                Some(Prim::Min | Prim::Max | Prim::And | Prim::Or | Prim::Xor) => ty.is_integer(),
                _ => false,
            };
            if store.combine.is_none() && stores.len() > 1 {
                return Err(Refusal("its atomic update of a tuple needs a lock".into()));
            } else if let Space::Private(_) = array.space {
                block.push(Stmt::Assign { stores: vec![store.clone()], contended: false });
            } else if ty.bits < 32 {
                return Err(Refusal(format!(
                    "it updates {ty} atomically, which needs 32 or 64 bits"
                )));
            } else if has_instruction {
                block.push(Stmt::Assign { stores: vec![store.clone()], contended: true });
            } else {
                array.element = ty.with_kind(Kind::UInt);
                block.extend(swap_until_unchanged(exprs, store));
            }
        }
        Ok(block)
    })
}

fn swap_until_unchanged(exprs: &mut Exprs, store: &Store) -> Block {
    let (ty, index) = (exprs.ty(store.value), exprs[store.target].operands[0]);
    let place = exprs.make(Op::Address(store.memory(exprs)), Type::HANDLE, &[index]);
    let watched = exprs.local("watched", ty.with_kind(Kind::UInt));
    let old = exprs.var(watched);
    let old = exprs.reinterpret(ty, old);
    let new = match store.combine {
        Some(prim) => exprs.prim(prim, &[old, store.value]),
        None => {
            let mut done = ExprMap::from_iter([(store.target, old)]);
            exprs.rewrite(store.value, &mut done, &mut |_, e| e)
        }
    };
    let new = exprs.reinterpret(ty.with_kind(Kind::UInt), new);
    let step =
        |result, op, arguments| Stmt::Service { result, service: Service::Kernel(op), arguments };
    let steps = vec![
        step(Some(watched), KernelOp::Watch, vec![place]),
        step(None, KernelOp::Swap, vec![place, new]),
    ];
    when(exprs, store.mask, Bias::Unknown, steps)
}
