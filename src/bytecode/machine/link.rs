//! Lays out each function's frame, and chooses the kernel for each instruction.

use super::lanewise::{Lanes, padded};
use super::step::{Isa, Kernel, LINE, Place, Step};
use super::{arithmetic, control, imports, memory, shuffle};
use crate::bytecode::module::{Function, Import, Instruction, Module};
use crate::bytecode::opcodes::{FloatPredicate, IntPredicate, Opcode, Rule};
use crate::ir::program::ImportId;
use crate::requests;
use smallvec::SmallVec;
use std::ops::Range;

/// After this many steps, one goes back to the thread's loop. Unoptimized kernels call each other,
/// and would otherwise overflow the stack.
const LONGEST_CHAIN: usize = if cfg!(debug_assertions) { 16 } else { 64 };

/// A function that is ready to run.
#[derive(Default)]
pub struct Linked {
    pub name: String,
    pub steps: Vec<Step>,
    pub parameters: Vec<Place>,
    /// The frame holds the slots, and then these arrays.
    pub locals: Vec<Range<usize>>,
    pub frame_bytes: usize,
    /// The lanes of constants, and the permutes of shuffles.
    pub pool: Vec<u8>,
    pub sites: Vec<Site>,
}

/// The operands of a call.
pub struct Site {
    /// Of the function or the import.
    pub ordinal: usize,
    pub inputs: SmallVec<[Place; 4]>,
    pub result: Option<Place>,
    /// What to ask of the runtime, if anything.
    pub request: Vec<u8>,
}

/// The module has been verified.
pub fn link(module: &Module, isa: Isa) -> Vec<Linked> {
    let count = |earlier: &mut usize, import| {
        let is_extern = matches!(import, &Import::Extern(_));
        Some(ImportId::new(std::mem::replace(earlier, *earlier + usize::from(is_extern))))
    };
    let externs: Vec<ImportId> = module.imports.iter().scan(0, count).collect();
    let link = |function| {
        let (places, linked) = lay_out(function);
        Linker { module, externs: &externs, isa, places, linked }.link(function)
    };
    module.functions.iter().map(link).collect()
}

/// Each scalar takes a word, and each vector and array whole lines.
fn lay_out(function: &Function) -> (Vec<Place>, Linked) {
    let scalars = function.slots.iter().filter(|ty| ty.lanes == 1).count();
    let (mut words, mut end) = ((0..).step_by(8), (scalars * 8 + 1).next_multiple_of(LINE));
    let mut lines = |bytes: usize| {
        let start = end;
        end += bytes.max(1).next_multiple_of(LINE);
        start..start + bytes
    };
    let place = |&ty: &crate::bytecode::module::SlotType| {
        let offset = match ty.lanes() {
            1 => words.next().unwrap_or_default(),
            lanes => lines(padded(lanes) * ty.element.bytes()).start as u32,
        };
        Place { offset, ty }
    };
    let places: Vec<Place> = function.slots.iter().map(place).collect();
    let locals = function.locals.iter().map(|&bytes| lines(bytes)).collect();
    let (name, parameters) = (function.name.clone(), places[..function.parameters].to_vec());
    (places, Linked { name, parameters, locals, frame_bytes: end, ..Linked::default() })
}

struct Linker<'a> {
    module: &'a Module,
    /// For each import, its position among the externs.
    externs: &'a [ImportId],
    isa: Isa,
    places: Vec<Place>,
    linked: Linked,
}

impl Linker<'_> {
    fn link(mut self, function: &Function) -> Linked {
        let distance =
            |from: usize, to: usize| (to as i64 - from as i64) * size_of::<Step>() as i64;
        let (mut steps, mut positions, mut chain) = (Vec::new(), Vec::new(), 0);
        for instruction in &function.code {
            let step = self.step(instruction);
            chain += 1;
            if chain > LONGEST_CHAIN {
                steps.push(Step { kernel: control::branch, immediate: distance(0, 1), ..step });
                chain = 1;
            }
            positions.push(steps.len());
            steps.push(step);
        }
        for (instruction, &position) in function.code.iter().zip(&positions) {
            if let Some(target) = instruction.target() {
                steps[position].immediate = distance(position, positions[target]);
            }
        }
        Linked { steps, ..self.linked }
    }

    fn step(&mut self, instruction: &Instruction) -> Step {
        let Instruction { opcode, ref numbers, .. } = *instruction;
        let mut inputs: SmallVec<[Place; 4]> =
            instruction.inputs.iter().map(|&slot| self.places[slot]).collect();
        let result = match opcode {
            Opcode::Store | Opcode::StoreMasked | Opcode::Atomic => Some(inputs.remove(2)),
            _ => instruction.result.map(|slot| self.places[slot]),
        };
        let mut step = Step {
            kernel: control::finish,
            result: result.map_or(0, |place| place.offset),
            inputs: std::array::from_fn(|i| inputs.get(i).map_or(0, |place| place.offset)),
            count: 0,
            scale: 0,
            immediate: numbers.first().copied().unwrap_or(0),
        };
        if opcode.rule() == Rule::Access {
            (step.scale, step.immediate) = (numbers[0] as i32, numbers[1]);
        }
        let (kernel, count) = match (control_kernel(opcode), result) {
            (Some(kernel), _) => (kernel, 0),
            (None, Some(result)) => self.data_kernel(instruction, &inputs, result, &mut step),
            (None, None) => unreachable!("{opcode:?} has a value"),
        };
        if matches!(opcode, Opcode::Call | Opcode::Parallel | Opcode::CallImport) {
            let (ordinal, words) =
                (numbers[0] as usize, inputs.iter().map(|it| it.ty.lanes()).sum());
            let request = match self.module.imports.get(ordinal) {
                _ if opcode != Opcode::CallImport => Vec::new(),
                Some(Import::Extern(_)) => requests::import(self.externs[ordinal], words),
                Some(Import::Service(service)) => requests::service(service, words),
                _ => Vec::new(),
            };
            step.immediate = self.linked.sites.len() as i64;
            self.linked.sites.push(Site { ordinal, inputs, result, request });
        }
        Step { kernel, count: count as u32, ..step }
    }

    /// Gives the kernel and its count, and changes the step where the kernel needs it.
    fn data_kernel(
        &mut self,
        Instruction { opcode, numbers, .. }: &Instruction,
        inputs: &[Place],
        result: Place,
        step: &mut Step,
    ) -> (Kernel, usize) {
        let (ty, isa, pool) = (result.ty, self.isa, &mut self.linked.pool);
        let (on, size) = (Lanes { isa, lanes: ty.lanes() }, ty.element.bytes());
        let verified = "the module has been verified";
        match (opcode, opcode.rule()) {
            (_, Rule::Numbers | Rule::Ints | Rule::Floats) => {
                arithmetic::operation(*opcode, ty.element, on)
            }
            (_, Rule::IntToInt | Rule::IntToFloat | Rule::FloatToInt | Rule::FloatToFloat) => {
                arithmetic::conversion(*opcode, inputs[0].ty.element, ty.element, on)
            }
            (Opcode::MulHigh | Opcode::MulHighUnsigned, _)
            | (Opcode::Dot | Opcode::DotUnsigned | Opcode::DotMixed, _) => {
                arithmetic::product(*opcode, on)
            }
            (Opcode::Select, _) => arithmetic::select(ty.element, on),
            (Opcode::CompareInts, _) => {
                let predicate = IntPredicate::from_number(numbers[0]).expect(verified);
                let (kernel, swaps) = arithmetic::compare_ints(predicate, inputs[0].ty.element, on);
                step.inputs.swap(0, swaps.into());
                kernel
            }
            (Opcode::CompareFloats, _) => {
                let predicate = FloatPredicate::from_number(numbers[0]).expect(verified);
                arithmetic::compare_floats(predicate, inputs[0].ty.element, on)
            }
            (Opcode::Constant, _) if ty.lanes == 1 => (memory::constant, 0),
            (Opcode::Constant, _) if numbers.len() == 1 => {
                let lane = numbers[0].to_le_bytes();
                step.immediate = i64::from_le_bytes(std::array::from_fn(|i| lane[i % size]));
                (memory::splat_constant, ty.bytes())
            }
            (Opcode::Constant, _) => {
                step.immediate = pool.len() as i64;
                numbers.iter().for_each(|lane| pool.extend(&lane.to_le_bytes()[..size]));
                (memory::dense_constant, ty.bytes())
            }
            (Opcode::Shuffle, _) => {
                let sources = source_bytes(inputs, numbers);
                if ty.lanes == 1 {
                    step.inputs[0] = sources[0];
                    return memory::kernel(Opcode::Move, ty, isa);
                }
                step.immediate = pool.len() as i64;
                shuffle::plan(isa, &sources, result.offset, pool)
            }
            (Opcode::Atomic, _) => {
                step.inputs[2] = numbers[2] as u32;
                memory::atomic(ty)
            }
            _ => memory::kernel(*opcode, ty, isa),
        }
    }
}

fn control_kernel(opcode: Opcode) -> Option<Kernel> {
    Some(match opcode {
        Opcode::Return => control::finish,
        Opcode::Fail => control::fail,
        Opcode::Branch => control::branch,
        Opcode::BranchUnless => control::branch_unless,
        Opcode::Loop => control::repeat,
        Opcode::Call => control::call,
        Opcode::Parallel => control::parallel,
        Opcode::CallImport => imports::call,
        Opcode::Data => control::data,
        Opcode::Local => control::local,
        Opcode::Allocate => control::allocate,
        Opcode::Free => control::free,
        _ => return None,
    })
}

/// The offset in the frame of each byte of these lanes of the concatenated sources.
fn source_bytes(sources: &[Place], lanes: &[i64]) -> Vec<u32> {
    let size = sources[0].ty.element.bytes() as u32;
    let count = |lanes: &mut i64, it: &Place| {
        Some(std::mem::replace(lanes, *lanes + i64::from(it.ty.lanes)))
    };
    let firsts: Vec<i64> = sources.iter().scan(0, count).collect();
    let bytes = |&lane: &i64| {
        let source = firsts.partition_point(|&first| first <= lane) - 1;
        let start = sources[source].offset + (lane - firsts[source]) as u32 * size;
        start..start + size
    };
    lanes.iter().flat_map(bytes).collect()
}
