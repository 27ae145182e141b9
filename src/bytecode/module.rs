//! What a bytecode file holds, as data.

use super::opcodes::{Element, ImportKind, MathFunction, Opcode};
use crate::ir::program::{self, Service, type_code};
use crate::ir::{Kind, Type};
use crate::signature::Parameter;
use smallvec::SmallVec;
use std::sync::Arc;

/// A pipeline as portable bytecode. Every module has been verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub(super) parameters: Vec<Parameter>,
    pub(super) data: Vec<Arc<[u8]>>,
    pub(super) imports: Vec<Import>,
    /// Callees come before their callers, and the last is the entry point.
    pub(super) functions: Vec<Function>,
}

/// Something that the host or the runtime does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Import {
    Extern(program::Import),
    Math(MathFunction),
    /// Never `Allocate` or `Free`, which are opcodes.
    Service(Service),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    /// How many of the first slots receive arguments.
    pub parameters: usize,
    pub slots: Vec<SlotType>,
    /// The bytes of each array that lives as long as a call.
    pub locals: Vec<usize>,
    pub code: Vec<Instruction>,
}

/// A position in [`Function::slots`].
pub type Slot = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlotType {
    pub element: Element,
    pub lanes: u16,
}

/// The opcode's letters take their operands from these lists, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub opcode: Opcode,
    pub result: Option<Slot>,
    pub inputs: SmallVec<[Slot; 4]>,
    pub numbers: SmallVec<[i64; 3]>,
}

/// What one letter of [`Opcode::operands`] stands for.
pub enum Operand<'a> {
    /// `o`, `r` or `s`.
    Slot(Slot),
    /// `R` or `S`.
    Slots(&'a [Slot]),
    /// `b`, `f`, `F`, `i`, `p` or `P`.
    Number(i64),
    /// `I`, or `c`: the bits of each lane, or of all.
    Numbers(&'a [i64]),
}

/// A buffer's descriptor is ordinary memory, laid out thus.
pub mod descriptor {
    pub const HOST: usize = 0;
    pub const DEVICE: usize = 8;
    pub const TYPE: usize = 16;
    pub const RANK: usize = 20;
    pub const MOST_DIMENSIONS: usize = 64;

    /// Where a dimension's min is. Its extent and stride follow.
    pub const fn dimension(d: usize) -> usize {
        24 + 12 * d
    }
}

impl Module {
    /// The functions that the host must supply.
    pub(super) fn externs(&self) -> impl Iterator<Item = &program::Import> {
        self.imports.iter().filter_map(|import| match import {
            Import::Extern(function) => Some(function),
            _ => None,
        })
    }
}

impl Import {
    pub fn kind(&self) -> ImportKind {
        match self {
            Import::Extern(_) => ImportKind::Extern,
            Import::Math(_) => ImportKind::Math,
            Import::Service(Service::Print(_)) => ImportKind::Print,
            Import::Service(Service::Report(_)) => ImportKind::Report,
            Import::Service(Service::Lock) => ImportKind::Lock,
            Import::Service(Service::Unlock) => ImportKind::Unlock,
            Import::Service(Service::Trace { .. }) => ImportKind::Trace,
            Import::Service(Service::Recall { .. }) => ImportKind::Recall,
            Import::Service(Service::Remember { .. }) => ImportKind::Remember,
            Import::Service(Service::DebugToFile { .. }) => ImportKind::DebugToFile,
            Import::Service(other) => unreachable!("{other:?} is not an import"),
        }
    }
}

impl Instruction {
    pub fn new(opcode: Opcode, result: Option<Slot>, inputs: &[Slot], numbers: &[i64]) -> Self {
        Instruction { opcode, result, inputs: inputs.into(), numbers: numbers.into() }
    }

    /// Each letter of the opcode, and its operand.
    pub fn operands(&self) -> impl Iterator<Item = (u8, Operand<'_>)> {
        let (mut inputs, mut numbers) = (&self.inputs[..], &self.numbers[..]);
        let present = "an instruction has its opcode's operands";
        self.opcode.operands().iter().map(move |&letter| {
            let operand = match letter {
                b'o' | b'r' => Operand::Slot(self.result.expect(present)),
                b'R' => Operand::Slots(self.result.as_slice()),
                b's' => Operand::Slot(*inputs.split_off_first().expect(present)),
                b'S' => Operand::Slots(inputs),
                b'I' | b'c' => Operand::Numbers(numbers),
                _ => Operand::Number(*numbers.split_off_first().expect(present)),
            };
            (letter, operand)
        })
    }

    /// The position that it may jump to.
    pub fn target(&self) -> Option<usize> {
        let jumps = matches!(self.opcode, Opcode::Branch | Opcode::BranchUnless | Opcode::Loop);
        jumps.then(|| self.numbers[0] as usize)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().copied().chain(self.result)
    }
}

impl SlotType {
    pub const I8: SlotType = SlotType { element: Element::I8, lanes: 1 };
    pub const I32: SlotType = SlotType { element: Element::I32, lanes: 1 };
    pub const I64: SlotType = SlotType { element: Element::I64, lanes: 1 };

    /// Where values of a type are kept. Floats of 16 bits are kept as their bits.
    pub fn of(ty: Type) -> SlotType {
        let element = match (ty.kind, ty.bytes()) {
            (Kind::Float, 4) => Element::F32,
            (Kind::Float, 8) => Element::F64,
            (_, 1) => Element::I8,
            (_, 2) => Element::I16,
            (_, 4) => Element::I32,
            _ => Element::I64,
        };
        SlotType { element, lanes: ty.lanes }
    }

    pub fn lanes(self) -> usize {
        self.lanes.into()
    }

    pub fn bytes(self) -> usize {
        self.lanes() * self.element.bytes()
    }

    pub fn with_element(self, element: Element) -> SlotType {
        SlotType { element, ..self }
    }

    pub fn scalar(self) -> SlotType {
        SlotType { lanes: 1, ..self }
    }
}

/// The inverse of [`type_code`], if there is such a type.
pub fn type_of_code(code: u32) -> Option<Type> {
    use Type as T;
    #[rustfmt::skip]
    let elements = [
        T::BOOL, T::I8, T::I16, T::I32, T::I64, T::U8, T::U16, T::U32, T::U64,
        T::F16, T::BF16, T::F32, T::F64, T::HANDLE,
    ];
    let lanes = (code >> 16) as usize;
    let mut types = elements.into_iter().map(|element| element.with_lanes(lanes));
    types.find(|&ty| lanes > 0 && type_code(ty) == code)
}
