//! Encodes a module.

use super::{MAGIC, ROLES, VERSION, parameter, piece};
use crate::bytecode::module::{Function, Import, Instruction, Module, Operand};
use crate::bytecode::opcodes::Encoding;
use crate::ir::program::{Parameter, Piece, Service, type_code};
use crate::ir::{Dimension, Type};
use crate::runtime::TraceKind;

pub fn write(module: &Module) -> Vec<u8> {
    let mut file = Writer([&MAGIC[..], &VERSION.to_le_bytes()].concat());
    file.list(&module.parameters, |file, parameter| {
        file.bytes(parameter.name.as_bytes());
        file.choice(&ROLES, parameter.role);
        file.ty(parameter.ty);
        file.size(parameter.alignment);
        file.size(parameter.rank);
        for d in 0..parameter.rank {
            let Dimension { min, extent, stride } =
                parameter.fixed.get(d).copied().unwrap_or_default();
            [min, extent, stride].into_iter().for_each(|part| file.optional(part.map(i64::from)));
        }
        file.optional(parameter.default.map(|value| value.bits() as i64));
    });
    file.list(&module.data, |file, data| file.bytes(data));
    file.list(&module.imports, Writer::import);
    file.list(&module.functions, Writer::function);
    let checksum = crc32fast::hash(&file.0);
    file.0.extend(checksum.to_le_bytes());
    file.0
}

struct Writer(Vec<u8>);

impl Writer {
    fn import(&mut self, import: &Import) {
        self.byte(import.kind() as u8);
        match import {
            Import::Extern(function) => {
                self.bytes(function.name.as_bytes());
                self.list(&function.parameters, Writer::extern_parameter);
                self.ty(function.result);
            }
            Import::Math(function) => self.byte(*function as u8),
            Import::Service(Service::Print(pieces) | Service::Report(pieces)) => {
                self.list(pieces, Writer::piece);
            }
            Import::Service(Service::Trace { name, event, ty, value_index, tag }) => {
                self.bytes(name.as_bytes());
                self.choice(&TraceKind::ALL, *event);
                self.ty(*ty);
                self.size(*value_index);
                self.bytes(tag.as_bytes());
            }
            Import::Service(Service::Recall { slot }) => self.size(*slot),
            Import::Service(Service::Remember { slot, evictable }) => {
                self.size(*slot);
                self.byte((*evictable).into());
            }
            Import::Service(Service::DebugToFile { path }) => self.bytes(path.as_bytes()),
            Import::Service(_) => {}
        }
    }

    fn extern_parameter(&mut self, kind: &Parameter) {
        match kind {
            Parameter::Scalar(ty) => {
                self.byte(parameter::SCALAR);
                self.ty(*ty);
            }
            Parameter::Text => self.byte(parameter::TEXT),
            Parameter::Input => self.byte(parameter::INPUT),
            Parameter::Output => self.byte(parameter::OUTPUT),
        }
    }

    fn piece(&mut self, piece: &Piece) {
        match piece {
            Piece::Text(text) => {
                self.byte(piece::TEXT);
                self.bytes(text.as_bytes());
            }
            Piece::Value(ty) => {
                self.byte(piece::VALUE);
                self.ty(*ty);
            }
            Piece::TypeName => self.byte(piece::TYPE_NAME),
        }
    }

    fn function(&mut self, function: &Function) {
        self.bytes(function.name.as_bytes());
        self.size(function.parameters);
        self.list(&function.slots, |file, ty| {
            file.byte(ty.element as u8);
            file.size(ty.lanes());
        });
        self.list(&function.locals, |file, &bytes| file.size(bytes));
        self.list(&function.code, |file, instruction| file.instruction(function, instruction));
    }

    fn instruction(&mut self, function: &Function, instruction: &Instruction) {
        self.byte(instruction.opcode as u8);
        for operand in instruction.operands() {
            match operand {
                (_, Operand::Slot(slot)) => self.size(slot),
                (_, Operand::Slots(slots)) => self.list(slots, |file, &slot| file.size(slot)),
                (b'i', Operand::Number(number)) => self.signed(number),
                (_, Operand::Number(number)) => self.size(number as usize),
                (b'c', Operand::Numbers(lanes)) => {
                    let ty = function.slots[instruction.result.expect("a constant has a slot")];
                    self.byte(
                        if lanes.len() == 1 { Encoding::Splat } else { Encoding::Dense } as u8
                    );
                    for lane in lanes {
                        self.0.extend(&lane.to_le_bytes()[..ty.element.bytes()]);
                    }
                }
                (_, Operand::Numbers(numbers)) => self.list(numbers, |file, &n| file.signed(n)),
            }
        }
    }

    fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Writer, &T)) {
        self.size(items.len());
        items.iter().for_each(|item| write(self, item));
    }

    fn optional(&mut self, number: Option<i64>) {
        self.list(number.as_slice(), |file, &number| file.signed(number));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.size(bytes.len());
        self.0.extend(bytes);
    }

    fn choice<T: PartialEq>(&mut self, all: &[T], chosen: T) {
        self.byte(all.iter().position(|each| *each == chosen).expect("the list is whole") as u8);
    }

    fn ty(&mut self, ty: Type) {
        self.0.extend(type_code(ty).to_le_bytes());
    }

    fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    fn size(&mut self, size: usize) {
        leb128::write::unsigned(&mut self.0, size as u64).expect("a vector accepts any bytes");
    }

    fn signed(&mut self, number: i64) {
        leb128::write::signed(&mut self.0, number).expect("a vector accepts any bytes");
    }
}
