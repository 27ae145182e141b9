//! The disassembler. Names and texts are quoted, so that none can pass for code.

use super::module::{Function, Import, Instruction, Module, Operand, SlotType};
use super::opcodes::{Element, Encoding, FloatPredicate, IntPredicate};
use crate::ir::program::{Parameter, Piece, Service};
use crate::signature::Role;
use std::fmt::{Display, Formatter, Result};

/// The disassembly.
impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        for crate::Parameter { name, role, ty, rank, alignment, default, .. } in &self.parameters {
            let buffer = format_args!("{name:?} {ty}, rank {rank}, aligned to {alignment}");
            match role {
                Role::Scalar => match default {
                    Some(value) => {
                        writeln!(f, "scalar {name:?} {ty}, by default {:#x}", value.bits())
                    }
                    None => writeln!(f, "scalar {name:?} {ty}"),
                },
                Role::Input => writeln!(f, "input {buffer}"),
                Role::Output => writeln!(f, "output {buffer}"),
            }?;
        }
        for (ordinal, data) in self.data.iter().enumerate() {
            writeln!(f, "data {ordinal}: {} bytes", data.len())?;
        }
        for (ordinal, import) in self.imports.iter().enumerate() {
            writeln!(f, "import {ordinal}: {import}")?;
        }
        let mut functions = self.functions.iter().enumerate();
        functions.try_for_each(|(ordinal, function)| write!(f, "\nfunction {ordinal} {function}"))
    }
}

impl Display for Import {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(self.kind().name())?;
        match self {
            Import::Extern(function) => {
                let parameters = list(&function.parameters, |parameter| match parameter {
                    Parameter::Scalar(ty) => ty.to_string(),
                    other => format!("{other:?}").to_lowercase(),
                });
                write!(f, " {:?}({parameters}) -> {}", function.name, function.result)
            }
            Import::Math(function) => write!(f, " {}", function.name()),
            Import::Service(Service::Print(pieces) | Service::Report(pieces)) => {
                pieces.iter().try_for_each(|piece| match piece {
                    Piece::Text(text) => write!(f, " {text:?}"),
                    Piece::Value(ty) => write!(f, " {ty}"),
                    Piece::TypeName => write!(f, " type"),
                })
            }
            Import::Service(Service::Trace { name, event, ty, value_index, tag }) => {
                write!(f, " {event:?} {name:?}.{value_index} {ty} {tag:?}")
            }
            Import::Service(Service::Recall { slot }) => write!(f, " {slot}"),
            Import::Service(Service::Remember { slot, evictable }) => {
                write!(f, " {slot}{}", if *evictable { " evictable" } else { "" })
            }
            Import::Service(Service::DebugToFile { path }) => write!(f, " {path:?}"),
            Import::Service(_) => Ok(()),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let parameters = list(0..self.parameters, |slot| format!("%{slot}: {}", self.slots[slot]));
        writeln!(f, "{:?}({parameters})", self.name)?;
        for (ordinal, bytes) in self.locals.iter().enumerate() {
            writeln!(f, "  local {ordinal}: {bytes} bytes")?;
        }
        for (position, instruction) in self.code.iter().enumerate() {
            write!(f, "{position:6}  ")?;
            if let Some(result) = instruction.result {
                write!(f, "%{result}: {} = ", self.slots[result])?;
            }
            let operands = instruction.operands().filter(|(letter, _)| !b"orR".contains(letter));
            let operands = list(operands, |operand| self.operand(instruction, operand));
            writeln!(f, "{}", format!("{} {operands}", instruction.opcode.name()).trim_end())?;
        }
        Ok(())
    }
}

impl Function {
    fn operand(&self, instruction: &Instruction, operand: (u8, Operand)) -> String {
        let verified = "a module has been verified";
        match operand {
            (_, Operand::Slot(slot)) => format!("%{slot}"),
            (_, Operand::Slots(slots)) => format!("({})", list(slots, |slot| format!("%{slot}"))),
            (b'b', Operand::Number(position)) => format!("@{position}"),
            (b'f', Operand::Number(ordinal)) => format!("function {ordinal}"),
            (b'F', Operand::Number(ordinal)) => format!("import {ordinal}"),
            (b'p', Operand::Number(n)) => {
                IntPredicate::from_number(n).expect(verified).name().into()
            }
            (b'P', Operand::Number(n)) => {
                FloatPredicate::from_number(n).expect(verified).name().into()
            }
            (_, Operand::Number(number)) => number.to_string(),
            (b'c', Operand::Numbers(lanes)) => {
                let element = self.slots[instruction.result.expect(verified)].element;
                let encoding = if lanes.len() == 1 { Encoding::Splat } else { Encoding::Dense };
                format!("{} [{}]", encoding.name(), list(lanes, |&bits| lane(element, bits)))
            }
            (_, Operand::Numbers(numbers)) => format!("[{}]", list(numbers, i64::to_string)),
        }
    }
}

impl Display for SlotType {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(self.element.name())?;
        if self.lanes > 1 { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}

fn lane(element: Element, bits: i64) -> String {
    let unused = 64 - 8 * element.bytes();
    match element {
        Element::F16 => format!("{:?}", half::f16::from_bits(bits as u16)),
        Element::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        Element::F64 => format!("{:?}", f64::from_bits(bits as u64)),
        _ => (bits << unused >> unused).to_string(),
    }
}

fn list<I: IntoIterator>(items: I, text: impl FnMut(I::Item) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}
