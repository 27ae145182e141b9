//! Translates a [`Program`] to bytecode.
//!
//! Each instruction costs a dispatch, so the work here is to make few of them: addresses become
//! operands, small arrays become slots, and common pairs are fused. Until the last pass, each value
//! has a slot of its own.

mod arithmetic;
mod fuse;
mod memory;
mod products;
mod promote;
mod slots;

use super::module::{Function, Import, Instruction, Module, Slot, SlotType};
use super::opcodes::Opcode;
use crate::ir::program::{self, Inst, Merge, Service, Value};
use crate::ir::{Program, Type, deeper};
use crate::{Error, Parameter, Result};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

type Imports = IndexSet<Import, FxBuildHasher>;

/// The module's externs are the program's imports, in order.
pub fn compile(program: &Program, parameters: Vec<Parameter>) -> Result<Module> {
    let mut imports: Imports = program.imports.iter().cloned().map(Import::Extern).collect();
    let compile = |source| {
        let mut function = Translator::translate(source, &mut imports)?;
        fuse::remove_unused(&mut function);
        let cells = promote::promote(&mut function);
        fuse::fuse(&mut function, cells);
        slots::share(&mut function, cells);
        Ok(function)
    };
    let functions = program.functions.iter().map(compile).collect::<Result<_>>()?;
    let (data, imports) = (program.data.clone(), imports.into_iter().collect());
    Ok(Module { parameters, data, imports, functions })
}

struct Translator<'a> {
    source: &'a program::Function,
    imports: &'a mut Imports,
    function: Function,
    /// By value, once it is defined.
    slots: Vec<Option<Slot>>,
    definitions: Vec<Option<&'a Inst>>,
    /// These are set before anything else runs.
    constants: IndexMap<(SlotType, SmallVec<[i64; 3]>), Slot, FxBuildHasher>,
}

impl<'a> Translator<'a> {
    fn translate(source: &'a program::Function, imports: &'a mut Imports) -> Result<Function> {
        let (name, parameters) = (source.name.clone(), source.parameters.len());
        let mut translator = Translator {
            source,
            imports,
            function: Function { name, parameters, ..Function::default() },
            slots: vec![None; source.types.len()],
            definitions: vec![None; source.types.len()],
            constants: IndexMap::default(),
        };
        source.parameters.iter().for_each(|&parameter| _ = translator.define(parameter));
        translator.block(&source.body)?;
        translator.effect(Opcode::Return, &[], &[]);

        let Translator { mut function, constants, .. } = translator;
        let shift = constants.len();
        retarget(&mut function.code, |target| target + shift);
        let set = |((_, lanes), slot): ((_, SmallVec<_>), _)| {
            Instruction::new(Opcode::Constant, Some(slot), &[], &lanes)
        };
        function.code.splice(..0, constants.into_iter().map(set));
        Ok(function)
    }

    fn block(&mut self, block: &'a [Inst]) -> Result<()> {
        for inst in block {
            if let Some((result, slot)) = self.inst(inst)? {
                self.slots[result.index()] = Some(slot);
                self.definitions[result.index()] = Some(inst);
            }
        }
        Ok(())
    }

    /// Gives the value that the instruction defines and its slot, unless it has recorded them itself.
    fn inst(&mut self, inst: &'a Inst) -> Result<Option<(Value, Slot)>> {
        let ty = |value| self.source.ty(value);
        Ok(Some(match *inst {
            Inst::Constant { result, ref bits } => {
                (result, self.constant(ty(result), bits.iter().map(|&lane| lane as i64)))
            }
            Inst::Data { result, data } => {
                (result, self.emit(Opcode::Data, Type::HANDLE, &[], &[data.index() as i64]))
            }
            Inst::Compute { result, prim, ref operands } => {
                (result, self.compute(prim, ty(result), operands)?)
            }
            Inst::Math { result, function, ref operands } => {
                let function = Import::Math(arithmetic::math_function(function)?);
                self.call_import(function, Some(result), operands);
                return Ok(None);
            }
            Inst::Shuffle { result, ref sources, ref lanes } => {
                let lanes = lanes.iter().map(|&lane| lane as usize);
                (result, self.shuffle(ty(result), &self.all(sources), lanes))
            }
            Inst::Reduce { result, prim, source } => {
                (result, self.reduce(prim, ty(result), source)?)
            }
            Inst::Offset { result, .. } => {
                self.definitions[result.index()] = Some(inst);
                (result, self.offset(result))
            }
            Inst::Load { result, pointer, mask } => (result, self.load(ty(result), pointer, mask)),
            Inst::Gather { result, pointer, offsets, .. } => {
                (result, self.gather(ty(result), pointer, offsets))
            }
            Inst::Stack { result, bytes } => (result, self.local(bytes)),
            Inst::Describe { result, element, rank } => (result, self.describe(element, rank)),
            Inst::GetField { result, descriptor, field } => {
                (result, self.get_field(ty(result), descriptor, field))
            }
            Inst::Service { result: Some(result), service: Service::Allocate, ref arguments } => {
                (result, self.emit(Opcode::Allocate, Type::HANDLE, &self.all(arguments), &[]))
            }
            _ => return deeper(|| self.statement(inst)).map(|()| None),
        }))
    }

    fn statement(&mut self, inst: &'a Inst) -> Result<()> {
        match *inst {
            Inst::Store { pointer, value, mask } => self.store(pointer, value, mask),
            Inst::Stream { pointer, value } => self.store(pointer, value, None),
            Inst::Atomic { prim, pointer, value } => self.atomic(prim, pointer, value)?,
            Inst::SetField { descriptor, field, value } => {
                self.set_field(self.slot(descriptor), field, self.slot(value));
            }
            Inst::Prefetch { .. } => {}
            Inst::Loop { counter, start, end, ref body } => {
                let counter = self.define(counter);
                self.assign(counter, start);
                let top = self.function.code.len() as i64;
                self.block(body)?;
                self.push(Opcode::Loop, Some(counter), &[counter, self.slot(end)], &[top]);
            }
            Inst::If { condition, ref then, ref otherwise, ref results, .. } => {
                self.branch(condition, [then, otherwise], results)?;
            }
            Inst::Call { function, ref arguments } => {
                self.effect(Opcode::Call, &self.all(arguments), &[function.index() as i64]);
            }
            Inst::Parallel { function, count, ref arguments } => {
                let inputs = [&[self.slot(count)], &self.all(arguments)[..]].concat();
                self.effect(Opcode::Parallel, &inputs, &[function.index() as i64]);
            }
            Inst::Import { result, import, ref arguments } => {
                self.call_import(self.imports[import.index()].clone(), Some(result), arguments);
            }
            Inst::Service { service: Service::Free, ref arguments, .. } => {
                self.effect(Opcode::Free, &self.all(arguments), &[]);
            }
            Inst::Service { result, ref service, ref arguments } => {
                self.call_import(Import::Service(service.clone()), result, arguments);
            }
            Inst::Fail { code } => self.effect(Opcode::Fail, &[self.slot(code)], &[]),
            _ => return Err(Error::Unsupported("work on a GPU in bytecode".into())),
        }
        Ok(())
    }

    fn branch(&mut self, condition: Value, arms: [&'a [Inst]; 2], merges: &[Merge]) -> Result<()> {
        let results: Vec<Slot> = merges.iter().map(|merge| self.define(merge.result)).collect();
        let mut jump = self.jump(Opcode::BranchUnless, &[self.slot(condition)]);
        self.block(arms[0])?;
        results.iter().zip(merges).for_each(|(&result, merge)| self.assign(result, merge.then));
        if !arms[1].is_empty() || !merges.is_empty() {
            let past = self.jump(Opcode::Branch, &[]);
            self.land(std::mem::replace(&mut jump, past));
            self.block(arms[1])?;
            for (&result, merge) in results.iter().zip(merges) {
                self.assign(result, merge.otherwise);
            }
        }
        self.land(jump);
        Ok(())
    }

    /// Gives the position of a jump whose target is still to come.
    fn jump(&mut self, opcode: Opcode, inputs: &[Slot]) -> usize {
        self.effect(opcode, inputs, &[0]);
        self.function.code.len() - 1
    }

    fn land(&mut self, jump: usize) {
        self.function.code[jump].numbers[0] = self.function.code.len() as i64;
    }

    fn call_import(&mut self, import: Import, result: Option<Value>, arguments: &[Value]) {
        let (ordinal, result) =
            (self.imports.insert_full(import).0, result.map(|r| self.define(r)));
        self.push(Opcode::CallImport, result, &self.all(arguments), &[ordinal as i64]);
    }

    fn assign(&mut self, slot: Slot, value: Value) {
        self.push(Opcode::Move, Some(slot), &[self.slot(value)], &[]);
    }

    /// From the low bits of each lane, or of one for all.
    fn constant(&mut self, ty: Type, lanes: impl IntoIterator<Item = i64>) -> Slot {
        let kept = (u64::MAX >> (64 - ty.bits)) as i64;
        let key = (SlotType::of(ty), lanes.into_iter().map(|lane| lane & kept).collect());
        *self.constants.entry(key).or_insert_with(|| self.function.add_slot(SlotType::of(ty)))
    }

    /// The bits of a constant whose lanes are all alike.
    fn as_constant(&self, value: Value) -> Option<i64> {
        match self.definitions[value.index()]? {
            Inst::Constant { bits, .. } if bits.len() == 1 => Some(bits[0] as i64),
            _ => None,
        }
    }

    fn define(&mut self, value: Value) -> Slot {
        let slot = self.function.add_slot(SlotType::of(self.source.ty(value)));
        *self.slots[value.index()].insert(slot)
    }

    fn slot(&self, value: Value) -> Slot {
        self.slots[value.index()].expect("a value is defined before it is used")
    }

    fn all(&self, values: &[Value]) -> SmallVec<[Slot; 4]> {
        values.iter().map(|&value| self.slot(value)).collect()
    }

    /// Appends an instruction whose result goes in a new slot.
    fn emit(&mut self, opcode: Opcode, ty: Type, inputs: &[Slot], numbers: &[i64]) -> Slot {
        let result = self.function.add_slot(SlotType::of(ty));
        self.push(opcode, Some(result), inputs, numbers);
        result
    }

    fn effect(&mut self, opcode: Opcode, inputs: &[Slot], numbers: &[i64]) {
        self.push(opcode, None, inputs, numbers);
    }

    fn push(&mut self, opcode: Opcode, result: Option<Slot>, inputs: &[Slot], numbers: &[i64]) {
        self.function.code.push(Instruction::new(opcode, result, inputs, numbers));
    }
}

impl Function {
    fn add_slot(&mut self, ty: SlotType) -> Slot {
        self.slots.push(ty);
        self.slots.len() - 1
    }
}

/// Changes where each jump goes.
fn retarget(code: &mut [Instruction], moved: impl Fn(usize) -> usize) {
    for instruction in code {
        if let Some(target) = instruction.target() {
            instruction.numbers[0] = moved(target) as i64;
        }
    }
}
