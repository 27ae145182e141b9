//! Finds products of narrow integers that need not be widened.

use super::Translator;
use crate::bytecode::module::Slot;
use crate::bytecode::opcodes::Opcode;
use crate::ir::program::{Inst, Value};
use crate::ir::{Prim, Type};

impl<'a> Translator<'a> {
    /// The cast of `(a * b) >> 16` to a 16-bit type, if that is what the value is.
    pub(super) fn high_product(&mut self, ty: Type, value: Value) -> Option<Slot> {
        let &[product, count] = self.operands_of(value, Prim::Shr)? else { return None };
        if !ty.is_integer() || ty.bits != 16 || self.as_constant(count) != Some(16) {
            return None;
        }
        let forms = [(Type::U16, Opcode::MulHighUnsigned), (Type::I16, Opcode::MulHigh)];
        forms.into_iter().find_map(|(narrow, opcode)| {
            let factors = self.factors(product, [narrow; 2])?;
            Some(self.emit(opcode, ty, &factors, &[]))
        })
    }

    /// The sum of each four lanes, if the value is a product of bytes.
    pub(super) fn dot(&mut self, product: Value) -> Option<Slot> {
        let ty = self.source.ty(product);
        let forms = [
            ([Type::I8, Type::I8], Opcode::Dot, 0),
            ([Type::U8, Type::U8], Opcode::DotUnsigned, 0),
            ([Type::U8, Type::I8], Opcode::DotMixed, 0),
            ([Type::I8, Type::U8], Opcode::DotMixed, 1),
        ];
        forms.into_iter().find_map(|(narrow, opcode, first)| {
            let factors = self.factors(product, narrow)?;
            let inputs = [factors[first], factors[1 - first]];
            Some(self.emit(opcode, ty.with_lanes(ty.lanes() / 4), &inputs, &[]))
        })
    }

    /// The factors of a 32-bit product of integers, if they fit in these types.
    fn factors(&mut self, product: Value, narrow: [Type; 2]) -> Option<[Slot; 2]> {
        let ty = self.source.ty(product);
        let factors =
            self.operands_of(product, Prim::Mul).filter(|_| ty.is_integer() && ty.bits == 32)?;
        Some([self.narrowed(factors[0], narrow[0])?, self.narrowed(factors[1], narrow[1])?])
    }

    fn narrowed(&mut self, value: Value, narrow: Type) -> Option<Slot> {
        let narrow = narrow.with_lanes(self.source.ty(value).lanes());
        if let Some(bits) = self.as_constant(value) {
            let number = bits as i32;
            return (narrow.wrap(number.into()) == number.into())
                .then(|| self.constant(narrow, [bits]));
        }
        let source = self.operands_of(value, Prim::Cast)?[0];
        (self.source.ty(source) == narrow).then(|| self.slot(source))
    }

    pub(super) fn operands_of(&self, value: Value, wanted: Prim) -> Option<&'a [Value]> {
        match self.definitions[value.index()]? {
            Inst::Compute { prim, operands, .. } if *prim == wanted => Some(operands),
            _ => None,
        }
    }
}
