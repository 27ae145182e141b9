//! Checks all that can be known before a module runs. The machine checks only addresses.

use super::module::{Function, Import, Instruction, Module, Operand, SlotType, descriptor};
use super::opcodes::{Element, FloatPredicate, IntPredicate, MathFunction, Opcode, Rule};
use crate::ir::program::{Parameter, Piece, Service};
use crate::signature::Role;
use crate::{Error, Result};
use rustc_hash::FxHashSet;

/// The most bytes in one function's slots and local arrays.
const LARGEST_FRAME: usize = 64 << 20;
const DEEPEST_CALL: usize = 256;
const LARGEST_ALIGNMENT: usize = 1 << 30;
const MOST_PARAMETERS: usize = 1 << 16;
const MOST_DATA: usize = 1 << 18;
const MOST_TRACED_LANES: usize = 1 << 18;
/// Linking copies an import's text for each call of it.
const MOST_IMPORTED_BYTES: usize = 64 << 20;

pub fn verify(module: &Module) -> Result<()> {
    check_signature(module).map_err(|why| Error::Bytecode(why.into()))?;
    if imported_bytes(module) > MOST_IMPORTED_BYTES {
        let why =
            format!("its calls of imports hold more than {MOST_IMPORTED_BYTES} bytes of text");
        return Err(Error::Bytecode(why));
    }
    let mut depths = Vec::new();
    for (ordinal, function) in module.functions.iter().enumerate() {
        let checker = Checker { module, function, ordinal };
        let refuse = |why| Error::Bytecode(format!("in function `{}`, {why}", function.name));
        checker.check().map_err(refuse)?;
        let calls = function.code.iter().filter(|each| each.opcode.operands().contains(&b'f'));
        let depth = calls.map(|call| depths[call.numbers[0] as usize] + 1).max().unwrap_or(1);
        if depth > DEEPEST_CALL {
            return Err(refuse(format!("calls nest more than {DEEPEST_CALL} deep")));
        }
        depths.push(depth);
    }
    Ok(())
}

/// The text of each import, times the number of its calls. A piece counts for 8 bytes more.
fn imported_bytes(module: &Module) -> usize {
    let piece = |piece: &Piece| 8 + if let Piece::Text(text) = piece { text.len() } else { 0 };
    let size = |import: &Import| match import {
        Import::Service(Service::Print(pieces) | Service::Report(pieces)) => {
            pieces.iter().map(piece).sum()
        }
        Import::Service(Service::Trace { name, tag, .. }) => name.len() + tag.len(),
        Import::Service(Service::DebugToFile { path }) => path.len(),
        _ => 0,
    };
    let sizes: Vec<usize> = module.imports.iter().map(size).collect();
    let code = module.functions.iter().flat_map(|function| &function.code);
    code.filter(|each| each.opcode == Opcode::CallImport)
        .filter_map(|call| sizes.get(call.numbers[0] as usize))
        .fold(0, |total, &size| total.saturating_add(size))
}

fn check_signature(module: &Module) -> Result<(), &'static str> {
    if module.parameters.len() > MOST_PARAMETERS || module.data.len() > MOST_DATA {
        return Err("it has too many parameters or blocks of data");
    }
    let (mut names, mut types) = (FxHashSet::default(), Vec::new());
    for parameter in &module.parameters {
        let is_scalar = parameter.role == Role::Scalar;
        if !names.insert(&parameter.name) {
            return Err("two parameters have one name");
        }
        if parameter.rank > if is_scalar { 0 } else { descriptor::MOST_DIMENSIONS } {
            return Err("a parameter has too many dimensions");
        }
        if !parameter.alignment.is_power_of_two() || parameter.alignment > LARGEST_ALIGNMENT {
            return Err("a parameter has an impossible alignment");
        }
        types.push(if is_scalar { SlotType::of(parameter.ty) } else { SlotType::I64 });
    }
    let entry = module.functions.last().ok_or("it has no functions")?;
    if entry.slots.get(..entry.parameters) != Some(&types) {
        return Err("its entry point does not take its parameters");
    }
    Ok(())
}

struct Checker<'a> {
    module: &'a Module,
    function: &'a Function,
    ordinal: usize,
}

impl Checker<'_> {
    fn check(&self) -> Result<(), String> {
        let Function { parameters, slots, locals, code, .. } = self.function;
        if *parameters > slots.len() {
            return Err("there are more parameters than slots".into());
        }
        let sizes = slots.iter().map(|ty| ty.bytes()).chain(locals.iter().copied());
        if sizes.map(|bytes| bytes.max(64) as u64).sum::<u64>() > LARGEST_FRAME as u64 {
            return Err(format!("the slots and local arrays take more than {LARGEST_FRAME} bytes"));
        }
        if code.last().is_none_or(|last| last.opcode != Opcode::Return) {
            return Err("the code does not end with `return`".into());
        }
        for (position, instruction) in code.iter().enumerate() {
            let refuse =
                |why| format!("instruction {position} ({}) {why}", instruction.opcode.name());
            if !instruction.operands().all(|operand| self.exists(operand)) {
                return Err(refuse("names something that does not exist"));
            }
            if !self.suits(instruction) {
                return Err(refuse("has operands that do not suit it"));
            }
        }
        Ok(())
    }

    fn exists(&self, operand: (u8, Operand)) -> bool {
        match operand {
            (b'b', Operand::Number(n)) => is_below(n, self.function.code.len()),
            (b'f', Operand::Number(n)) => is_below(n, self.ordinal),
            (b'F', Operand::Number(n)) => is_below(n, self.module.imports.len()),
            (b'p', Operand::Number(n)) => IntPredicate::from_number(n).is_some(),
            (b'P', Operand::Number(n)) => FloatPredicate::from_number(n).is_some(),
            _ => true,
        }
    }

    fn suits(&self, instruction: &Instruction) -> bool {
        let Instruction { opcode, numbers, .. } = instruction;
        // The inputs, and then the result.
        let types: smallvec::SmallVec<[SlotType; 8]> =
            instruction.slots().map(|slot| self.function.slots[slot]).collect();
        let are_alike = |test: fn(Element) -> bool| {
            types.iter().all(|&ty| ty == types[0]) && test(types[0].element)
        };
        let converts = |from: fn(Element) -> bool, to: fn(Element) -> bool| {
            types[0].lanes == types[1].lanes && from(types[0].element) && to(types[1].element)
        };
        match opcode.rule() {
            Rule::Numbers => are_alike(|element| element != Element::F16),
            Rule::Ints => are_alike(Element::is_integer),
            Rule::Floats => are_alike(Element::is_float),
            Rule::IntToInt => converts(Element::is_integer, Element::is_integer),
            Rule::IntToFloat => converts(Element::is_integer, Element::is_float),
            Rule::FloatToInt => converts(Element::is_float, Element::is_integer),
            Rule::FloatToFloat => converts(Element::is_float, Element::is_float),
            Rule::Access => {
                types[..2] == [SlotType::I64; 2]
                    && i32::try_from(numbers[0]).is_ok()
                    && suits_access(*opcode, &types[2..], numbers)
            }
            Rule::Own => self.suits_own(instruction, &types),
        }
    }

    fn suits_own(&self, instruction: &Instruction, types: &[SlotType]) -> bool {
        let Instruction { opcode, result, inputs, numbers } = instruction;
        let callee = || {
            let callee = &self.module.functions[numbers[0] as usize];
            &callee.slots[..callee.parameters]
        };
        match (opcode, types) {
            (Opcode::Return | Opcode::Branch | Opcode::Constant, _) => true,
            (Opcode::Fail, _) => types == [SlotType::I32],
            (Opcode::BranchUnless, _) => types == [SlotType::I8],
            (Opcode::Loop | Opcode::Allocate | Opcode::Free, _) => {
                types.iter().all(|&ty| ty == SlotType::I64)
            }
            (Opcode::Call, _) => types == callee(),
            (Opcode::Parallel, &[SlotType::I64, ..]) => {
                callee().split_first() == Some((&SlotType::I64, types))
            }
            (Opcode::CallImport, _) => {
                let (arguments, results) = types.split_at(inputs.len());
                suits_import(&self.module.imports[numbers[0] as usize], arguments, results)
            }
            (Opcode::Data, &[SlotType::I64]) => is_below(numbers[0], self.module.data.len()),
            (Opcode::Local, &[SlotType::I64]) => is_below(numbers[0], self.function.locals.len()),
            (Opcode::Move, &[from, to]) => from.bytes() == to.bytes(),
            (Opcode::Splat, &[from, to]) => from == to.scalar(),
            (Opcode::Shuffle, [sources @ .., to]) => {
                let available = sources.iter().map(|source| source.lanes()).sum();
                sources.iter().all(|source| source.element == to.element)
                    && !inputs.iter().any(|&input| Some(input) == *result)
                    && numbers.len() == to.lanes()
                    && numbers.iter().all(|&lane| is_below(lane, available))
            }
            (Opcode::Select, &[mask, a, b, to]) => mask == mask_for(to) && [a, b] == [to; 2],
            (Opcode::MulHigh | Opcode::MulHighUnsigned, &[a, b, to]) => {
                [a, b] == [to; 2] && to.element == Element::I16
            }
            (Opcode::Dot | Opcode::DotUnsigned | Opcode::DotMixed, &[a, b, to]) => {
                a == b
                    && a.bytes() == to.bytes()
                    && [a.element, to.element] == [Element::I8, Element::I32]
            }
            (Opcode::CompareInts, &[a, b, to]) => {
                a == b && a.element.is_integer() && to == mask_for(a)
            }
            (Opcode::CompareFloats, &[a, b, to]) => {
                a == b && a.element.is_float() && to == mask_for(a)
            }
            _ => false,
        }
    }
}

/// `types` are those that follow the address.
fn suits_access(opcode: Opcode, types: &[SlotType], numbers: &[i64]) -> bool {
    match (opcode, types) {
        (Opcode::Address, _) => types == [SlotType::I64],
        (Opcode::Load | Opcode::LoadSplat | Opcode::Store, _) => true,
        (Opcode::LoadMasked, &[mask, value]) | (Opcode::StoreMasked, &[value, mask]) => {
            mask == mask_for(value)
        }
        (Opcode::Gather, &[offsets, value]) => offsets == value.with_element(Element::I32),
        (Opcode::Atomic, &[SlotType { element, lanes: 1 }]) => {
            use Opcode::*;
            match Opcode::from_number(numbers[2]) {
                Some(Add) => element != Element::F16,
                Some(Min | Max | MinUnsigned | MaxUnsigned | And | Or | Xor) => {
                    element.is_integer()
                }
                _ => false,
            }
        }
        _ => false,
    }
}

/// A call may ignore the result.
fn suits_import(import: &Import, arguments: &[SlotType], results: &[SlotType]) -> bool {
    const WORD: SlotType = SlotType::I64;
    let gives = |ty| results.is_empty() || results == [ty];
    let are_scalars = arguments.iter().all(|ty| ty.lanes == 1);
    let service = match import {
        Import::Extern(function) => {
            let slot = |parameter: &Parameter| match *parameter {
                Parameter::Scalar(ty) => SlotType::of(ty),
                _ => WORD,
            };
            return function.parameters.iter().map(slot).eq(arguments.iter().copied())
                && gives(SlotType::of(function.result));
        }
        Import::Math(function) => {
            let is_binary = matches!(function, MathFunction::Atan2 | MathFunction::Pow);
            return arguments.len() == 1 + usize::from(is_binary)
                && are_scalars
                && arguments.iter().all(|&ty| ty == arguments[0] && ty.element.is_float())
                && gives(arguments[0]);
        }
        Import::Service(service) => service,
    };
    match service {
        Service::Print(pieces) | Service::Report(pieces) => {
            let values = pieces.iter().filter(|piece| !matches!(piece, Piece::Text(_)));
            are_scalars && arguments.len() == values.count() && results.is_empty()
        }
        Service::Lock | Service::Unlock => arguments == [WORD] && results.is_empty(),
        Service::Trace { event, ty, .. } => {
            let words: usize = arguments.iter().map(|ty| ty.lanes()).sum();
            arguments.first() == Some(&SlotType::I32)
                && (!event.has_value() || words > ty.lanes())
                && words <= MOST_TRACED_LANES
                && gives(SlotType::I32)
        }
        Service::Recall { .. } => {
            are_scalars && arguments.starts_with(&[WORD; 2]) && gives(SlotType::I8)
        }
        Service::Remember { .. } => {
            are_scalars && arguments.starts_with(&[WORD; 3]) && results.is_empty()
        }
        Service::DebugToFile { .. } => arguments == [WORD] && gives(SlotType::I32),
        _ => false,
    }
}

fn mask_for(ty: SlotType) -> SlotType {
    ty.with_element(Element::I8)
}

fn is_below(number: i64, count: usize) -> bool {
    usize::try_from(number).is_ok_and(|number| number < count)
}
