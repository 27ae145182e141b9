//! Translates operations on values. Signs move from types to opcodes, and a bool is an i8 of 0 or 1.

use super::Translator;
use crate::bytecode::module::{Slot, SlotType};
use crate::bytecode::opcodes::{FloatPredicate, IntPredicate, MathFunction, Opcode};
use crate::ir::program::Value;
use crate::ir::{Math, Prim, Type};
use crate::{Error, Result};
use std::iter::repeat_n;

impl Translator<'_> {
    pub(super) fn compute(&mut self, prim: Prim, ty: Type, operands: &[Value]) -> Result<Slot> {
        let (mut inputs, from) = (self.all(operands), self.source.ty(operands[0]));
        Ok(match prim {
            Prim::Cast => {
                self.high_product(ty, operands[0]).unwrap_or_else(|| self.cast(inputs[0], from, ty))
            }
            Prim::Reinterpret if SlotType::of(from) == SlotType::of(ty) => inputs[0],
            Prim::Reinterpret => self.emit(Opcode::Move, ty, &inputs, &[]),
            Prim::Eq | Prim::Lt | Prim::Le => {
                let (opcode, predicate) = comparison(prim, from);
                self.emit(opcode, ty, &inputs, &[predicate])
            }
            Prim::Select => {
                if from.lanes != ty.lanes {
                    let mask = Type::BOOL.with_lanes(ty.lanes());
                    inputs[0] = self.shuffle(mask, &inputs[..1], repeat_n(0, ty.lanes()));
                }
                self.emit(Opcode::Select, ty, &inputs, &[])
            }
            Prim::Not => {
                inputs.push(self.constant(ty, [-1]));
                self.emit(Opcode::Xor, ty, &inputs, &[])
            }
            Prim::Shl | Prim::Shr => match self.as_constant(operands[1]) {
                Some(count) if !ty.is_bool() => {
                    let opcode = match prim {
                        Prim::Shl => Opcode::ShlBy,
                        _ if ty.is_signed() => Opcode::ShrBy,
                        _ => Opcode::ShrByUnsigned,
                    };
                    self.emit(opcode, ty, &inputs[..1], &[count & i64::from(ty.bits - 1)])
                }
                _ => {
                    inputs[1] = self.cast(inputs[1], self.source.ty(operands[1]), ty);
                    self.apply(prim, ty, &inputs)?
                }
            },
            _ => self.apply(prim, ty, &inputs)?,
        })
    }

    /// A prim whose operands have its own type.
    fn apply(&mut self, prim: Prim, ty: Type, inputs: &[Slot]) -> Result<Slot> {
        let result = self.emit(opcode_for(prim, ty)?, ty, inputs, &[]);
        let is_logic = matches!(prim, Prim::And | Prim::Or | Prim::Xor | Prim::Min | Prim::Max);
        Ok(if ty.is_bool() && !is_logic { self.low_bit(ty, result) } else { result })
    }

    fn cast(&mut self, value: Slot, from: Type, to: Type) -> Slot {
        let opcode = match (from.is_float(), to.is_float()) {
            (true, true) => Opcode::ResizeFloat,
            (true, false) if to.is_signed() || to.is_bool() => Opcode::ToSigned,
            (true, false) => Opcode::ToUnsigned,
            (false, true) if from.is_signed() => Opcode::FromSigned,
            (false, true) => Opcode::FromUnsigned,
            (false, false) if from.is_signed() => Opcode::ResizeSigned,
            (false, false) => Opcode::ResizeUnsigned,
        };
        let is_same = SlotType::of(from) == SlotType::of(to);
        let result = if is_same { value } else { self.emit(opcode, to, &[value], &[]) };
        if to.is_bool() && !from.is_bool() { self.low_bit(to, result) } else { result }
    }

    fn low_bit(&mut self, ty: Type, value: Slot) -> Slot {
        let one = self.constant(ty, [1]);
        self.emit(Opcode::And, ty, &[value, one], &[])
    }

    pub(super) fn shuffle(
        &mut self,
        ty: Type,
        sources: &[Slot],
        lanes: impl Iterator<Item = usize>,
    ) -> Slot {
        match *sources {
            [only] if self.function.slots[only].lanes == 1 => {
                self.emit(Opcode::Splat, ty, sources, &[])
            }
            _ => {
                let lanes: Vec<i64> = lanes.map(|lane| lane as i64).collect();
                self.emit(Opcode::Shuffle, ty, sources, &lanes)
            }
        }
    }

    /// Divides the length of the runs by one prime at a time.
    pub(super) fn reduce(&mut self, prim: Prim, ty: Type, source: Value) -> Result<Slot> {
        let (mut value, mut run) = (self.slot(source), self.source.ty(source).lanes() / ty.lanes());
        if prim == Prim::Add
            && run % 4 == 0
            && let Some(sums) = self.dot(source)
        {
            (value, run) = (sums, run / 4);
        }
        while let Some(factor) = (2..=run).find(|factor| run % factor == 0) {
            run /= factor;
            let (whole, part) = (value, ty.with_lanes(run * ty.lanes()));
            let phase = |first| (0..part.lanes()).map(move |lane| lane * factor + first);
            value = self.shuffle(part, &[whole], phase(0));
            for first in 1..factor {
                let next = self.shuffle(part, &[whole], phase(first));
                value = self.apply(prim, part, &[value, next])?;
            }
        }
        Ok(value)
    }
}

pub fn opcode_for(prim: Prim, ty: Type) -> Result<Opcode> {
    let by_sign =
        |signed, unsigned| if ty.is_signed() || ty.is_float() { signed } else { unsigned };
    Ok(match prim {
        Prim::Add => Opcode::Add,
        Prim::Sub => Opcode::Sub,
        Prim::Mul => Opcode::Mul,
        Prim::Quot => by_sign(Opcode::Div, Opcode::DivUnsigned),
        Prim::Rem => by_sign(Opcode::Rem, Opcode::RemUnsigned),
        Prim::Min => by_sign(Opcode::Min, Opcode::MinUnsigned),
        Prim::Max => by_sign(Opcode::Max, Opcode::MaxUnsigned),
        Prim::And => Opcode::And,
        Prim::Or => Opcode::Or,
        Prim::Xor => Opcode::Xor,
        Prim::Shl => Opcode::Shl,
        Prim::Shr => by_sign(Opcode::Shr, Opcode::ShrUnsigned),
        Prim::SaturatingAdd => by_sign(Opcode::AddSat, Opcode::AddSatUnsigned),
        Prim::SaturatingSub => by_sign(Opcode::SubSat, Opcode::SubSatUnsigned),
        Prim::Popcount => Opcode::Popcount,
        Prim::LeadingZeros => Opcode::LeadingZeros,
        Prim::TrailingZeros => Opcode::TrailingZeros,
        Prim::Abs => Opcode::Abs,
        Prim::Neg => Opcode::Neg,
        Prim::Fma => Opcode::Fma,
        Prim::Sqrt => Opcode::Sqrt,
        Prim::Floor => Opcode::Floor,
        Prim::Ceil => Opcode::Ceil,
        Prim::Trunc => Opcode::Trunc,
        Prim::Round => Opcode::Round,
        _ => return Err(Error::Unsupported(format!("{prim:?} of {ty} in bytecode"))),
    })
}

fn comparison(prim: Prim, ty: Type) -> (Opcode, i64) {
    let (float, signed, unsigned) = match prim {
        Prim::Eq => (FloatPredicate::Oeq, IntPredicate::Eq, IntPredicate::Eq),
        Prim::Lt => (FloatPredicate::Olt, IntPredicate::Slt, IntPredicate::Ult),
        _ => (FloatPredicate::Ole, IntPredicate::Sle, IntPredicate::Ule),
    };
    match ty.is_float() {
        true => (Opcode::CompareFloats, float as i64),
        false => (Opcode::CompareInts, if ty.is_signed() { signed } else { unsigned } as i64),
    }
}

pub fn math_function(function: Math) -> Result<MathFunction> {
    macro_rules! same_names {
        ($($name:ident)*) => {
            match function {
                $(Math::$name => Ok(MathFunction::$name),)*
                _ => Err(Error::Unsupported(format!("{function:?} in bytecode"))),
            }
        };
    }
    same_names!(Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh Exp Log Pow)
}
