//! Translates addresses, accesses and descriptors.

use super::Translator;
use super::arithmetic::opcode_for;
use crate::Result;
use crate::bytecode::module::{Slot, descriptor};
use crate::bytecode::opcodes::Opcode;
use crate::ir::program::{Field, Inst, Value, type_code};
use crate::ir::{Prim, Type};

/// `handle + index * scale + displacement`.
struct Address {
    handle: Slot,
    index: Slot,
    scale: i32,
    displacement: i64,
}

impl Translator<'_> {
    /// Most of these go unused, since each access works out its own address.
    pub(super) fn offset(&mut self, pointer: Value) -> Slot {
        let Address { handle, index, scale, displacement } = self.address(pointer);
        self.emit(Opcode::Address, Type::HANDLE, &[handle, index], &[scale.into(), displacement])
    }

    pub(super) fn load(&mut self, ty: Type, pointer: Value, mask: Option<Value>) -> Slot {
        let opcode = if mask.is_some() { Opcode::LoadMasked } else { Opcode::Load };
        let (inputs, numbers) = self.operands(pointer, mask.as_slice());
        self.emit(opcode, ty, &inputs, &numbers)
    }

    pub(super) fn gather(&mut self, ty: Type, pointer: Value, offsets: Value) -> Slot {
        let (inputs, numbers) = self.operands(pointer, &[offsets]);
        self.emit(Opcode::Gather, ty, &inputs, &numbers)
    }

    pub(super) fn store(&mut self, pointer: Value, value: Value, mask: Option<Value>) {
        let (opcode, (inputs, numbers)) = match mask {
            Some(mask) => (Opcode::StoreMasked, self.operands(pointer, &[value, mask])),
            None => (Opcode::Store, self.operands(pointer, &[value])),
        };
        self.effect(opcode, &inputs, &numbers);
    }

    pub(super) fn atomic(&mut self, prim: Prim, pointer: Value, value: Value) -> Result<()> {
        let operation = opcode_for(prim, self.source.ty(value))?;
        let (inputs, [scale, displacement]) = self.operands(pointer, &[value]);
        self.effect(Opcode::Atomic, &inputs, &[scale, displacement, operation as i64]);
        Ok(())
    }

    pub(super) fn local(&mut self, bytes: usize) -> Slot {
        let ordinal = self.function.locals.len() as i64;
        self.function.locals.push(bytes);
        self.emit(Opcode::Local, Type::HANDLE, &[], &[ordinal])
    }

    pub(super) fn describe(&mut self, element: Type, rank: usize) -> Slot {
        let bytes = descriptor::dimension(rank);
        let (handle, mut words) = (self.local(bytes), vec![0; bytes / 4]);
        words[descriptor::TYPE / 4] = type_code(element).into();
        words[descriptor::RANK / 4] = rank as i64;
        let blank = self.constant(Type::U32.with_lanes(words.len()), words);
        self.effect(Opcode::Store, &[handle, handle, blank], &[0, 0]);
        handle
    }

    pub(super) fn get_field(&mut self, ty: Type, descriptor: Value, field: Field) -> Slot {
        self.emit(Opcode::Load, ty, &[self.slot(descriptor); 2], &[0, position(field)])
    }

    pub(super) fn set_field(&mut self, descriptor: Slot, field: Field, value: Slot) {
        self.effect(Opcode::Store, &[descriptor, descriptor, value], &[0, position(field)]);
    }

    /// The inputs and numbers of an access.
    fn operands(&self, pointer: Value, others: &[Value]) -> (Vec<Slot>, [i64; 2]) {
        let Address { handle, index, scale, displacement } = self.address(pointer);
        ([&[handle, index], &self.all(others)[..]].concat(), [scale.into(), displacement])
    }

    /// Takes in the last of a pointer's offsets: any that are constant, and one that is not.
    fn address(&self, mut pointer: Value) -> Address {
        let (mut indexed, mut displacement) = (None, 0i64);
        while let Some(&Inst::Offset { pointer: base, count, size, .. }) =
            self.definitions[pointer.index()]
        {
            match self.as_constant(count) {
                Some(count) => {
                    displacement = displacement.wrapping_add(count.wrapping_mul(size.into()));
                }
                None if indexed.is_none() => indexed = Some(self.scaled(count, size.into())),
                None => break,
            }
            pointer = base;
        }
        let (index, scale) = indexed.unwrap_or((pointer, 0));
        Address { handle: self.slot(pointer), index: self.slot(index), scale, displacement }
    }

    /// Moves a constant factor from an index to its scale.
    fn scaled(&self, index: Value, scale: i32) -> (Value, i32) {
        if let Some(operands) = self.operands_of(index, Prim::Mul)
            && let Some(factor) = self.as_constant(operands[1]).and_then(|n| n.try_into().ok())
            && let Some(scale) = scale.checked_mul(factor)
        {
            return (operands[0], scale);
        }
        (index, scale)
    }
}

fn position(field: Field) -> i64 {
    (match field {
        Field::Host => descriptor::HOST,
        Field::Device => descriptor::DEVICE,
        Field::Type => descriptor::TYPE,
        Field::Rank => descriptor::RANK,
        Field::Min(d) => descriptor::dimension(d),
        Field::Extent(d) => descriptor::dimension(d) + 4,
        Field::Stride(d) => descriptor::dimension(d) + 8,
    }) as i64
}
