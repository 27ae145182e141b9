//! Memory and control flow. Each loop and branch names its merge block, as Vulkan demands.

use super::{Built, Val, Writer};
use crate::gpu::translate::{Emitter, Place};
use crate::ir::kernel::Space;
use crate::ir::{Prim, Type};
use rspirv::spirv::{Capability, LoopControl, MemorySemantics, Op, Scope, SelectionControl, Word};

impl Emitter for Writer {
    type Value = Val;

    /// A driver for CPUs, as OpenCL's often are, vectorizes only what is indexed in 64 bits.
    fn index_type(&self) -> Type {
        if self.is_vulkan { Type::I32 } else { Type::I64 }
    }

    fn coordinates(&mut self) -> [Val; 6] {
        std::array::from_fn(|index| self.coordinate(index))
    }

    fn word(&mut self, index: usize) -> Val {
        self.kernel.words[index]
    }

    fn constant(&mut self, ty: Type, bits: u64) -> Val {
        self.bits(ty, bits)
    }

    fn compute(&mut self, prim: Prim, ty: Type, operands: &[Val]) -> Val {
        self.prim(prim, ty, operands)
    }

    fn load(&mut self, place: Place<Val>) -> Val {
        let pointer = self.pointer_to(place);
        self.op(Op::Load, self.kernel.arrays[place.array].0.element, &[pointer])
    }

    fn store(&mut self, place: Place<Val>, value: Val) {
        let pointer = self.pointer_to(place);
        self.builder.store(pointer, value.id, None, []).built();
    }

    fn compare_and_swap(&mut self, place: Place<Val>, [old, new]: [Val; 2]) -> Val {
        let [pointer, scope, relaxed] = self.atomically(place, old.ty);
        self.op(
            Op::AtomicCompareExchange,
            old.ty,
            &[pointer, scope, relaxed, relaxed, new.id, old.id],
        )
    }

    fn atomic(&mut self, prim: Prim, place: Place<Val>, value: Val) {
        let op = match (prim, value.ty.is_signed()) {
            (Prim::Add, _) => Op::AtomicIAdd,
            (Prim::Min, true) => Op::AtomicSMin,
            (Prim::Min, false) => Op::AtomicUMin,
            (Prim::Max, true) => Op::AtomicSMax,
            (Prim::Max, false) => Op::AtomicUMax,
            (Prim::And, _) => Op::AtomicAnd,
            (Prim::Or, _) => Op::AtomicOr,
            (Prim::Xor, _) => Op::AtomicXor,
            _ => unreachable!("{prim:?} is not atomic"),
        };
        let [pointer, scope, relaxed] = self.atomically(place, value.ty);
        self.op(op, value.ty, &[pointer, scope, relaxed, value.id]);
    }

    fn barrier(&mut self) {
        let semantics = match self.is_vulkan {
            true => MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::UNIFORM_MEMORY,
            false => {
                MemorySemantics::SEQUENTIALLY_CONSISTENT | MemorySemantics::CROSS_WORKGROUP_MEMORY
            }
        };
        let semantics =
            self.int(Type::U32, (semantics | MemorySemantics::WORKGROUP_MEMORY).bits().into());
        let block = self.int(Type::U32, Scope::Workgroup as i128);
        self.builder.control_barrier(block.id, block.id, semantics.id).built();
    }

    /// PoCL 7.1 puts barriers in a loop that all threads seem to reach together, and miscompiles
    /// barriers that are conditional. So the condition is made to seem to depend on the thread.
    fn before_loop(&mut self, condition: Val) -> Val {
        if self.is_vulkan {
            return condition;
        }
        let thread = self.coordinate(3);
        let zero = self.int(thread.ty, 0);
        let zero = self.hidden(zero);
        let never = self.prim(Prim::And, thread.ty, &[thread, zero]);
        let always = self.with(Prim::Eq, never, 0);
        self.prim(Prim::And, Type::BOOL, &[condition, always])
    }

    fn branch(
        &mut self,
        condition: Val,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Val>,
    ) -> Vec<Val> {
        let [then, otherwise, merge] = [(); 3].map(|()| self.builder.id());
        self.builder.selection_merge(merge, SelectionControl::NONE).built();
        self.builder.branch_conditional(condition.id, then, otherwise, []).built();
        let [(a, from_a), (b, from_b)] = [then, otherwise].map(|label| {
            self.enter(label);
            let values = arm(self, label == then);
            self.builder.branch(merge).built();
            (values, self.label)
        });
        self.enter(merge);
        a.iter()
            .zip(b)
            .map(|(a, b)| self.op(Op::Phi, a.ty, &[a.id, from_a, b.id, from_b]))
            .collect()
    }

    fn repeat(&mut self, first: Val, body: impl FnOnce(&mut Self, Val) -> [Val; 2]) {
        let [header, inside, latch, merge, carried] = [(); 5].map(|()| self.builder.id());
        let before = self.label;
        self.builder.branch(header).built();
        self.enter(header);
        let current = self.op(Op::Phi, first.ty, &[first.id, before, carried, latch]);
        // Left to itself, Mesa unrolls whole nests, and then takes many seconds to compile them.
        let control = if self.is_vulkan { LoopControl::DONT_UNROLL } else { LoopControl::NONE };
        self.builder.loop_merge(merge, latch, control, []).built();
        self.builder.branch(inside).built();
        self.enter(inside);
        let [next, again] = body(self, current);
        self.builder.branch(latch).built();
        self.enter(latch);
        let ty = self.ty(first.ty);
        self.builder.copy_object(ty, Some(carried), next.id).built();
        self.builder.branch_conditional(again.id, header, merge, []).built();
        self.enter(merge);
    }
}

impl Writer {
    /// The pointer, scope and ordering of an atomic. A barrier or the kernel's end orders it.
    fn atomically(&mut self, place: Place<Val>, ty: Type) -> [Word; 3] {
        if ty.bits == 64 {
            self.require(Capability::Int64Atomics);
        }
        let scope = match self.kernel.arrays[place.array].0.space {
            Space::Device { .. } => Scope::Device,
            _ => Scope::Workgroup,
        };
        [self.pointer_to(place), self.int(Type::U32, scope as i128).id, self.int(Type::U32, 0).id]
    }
}
