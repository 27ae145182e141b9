//! The blocks that are still being built, and which of them an instruction goes in.

use crate::ir::program::{Block, DataId, Function, Inst, Value};
use crate::ir::{Kind, Memory, Type, budget};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeSet;

/// In bytes.
const WIDEST_REGISTER: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Function,
    /// A function that leaves its loop nests to others.
    Dispatcher,
    Loop,
    Branch,
    /// Nothing is hoisted out of it.
    ColdBranch,
}

struct Frame {
    kind: FrameKind,
    /// Distinguishes it from earlier frames at the same depth.
    serial: usize,
    block: Block,
    written: BTreeSet<Memory>,
    stack_bytes: usize,
}

#[derive(Clone, Copy)]
struct Definition {
    ty: Type,
    depth: usize,
    frame: usize,
}

/// The state of a memory since some write, and the depth of the frame that the write is in.
#[derive(Clone, Copy, Default)]
struct Version {
    serial: usize,
    depth: usize,
}

/// What, besides its operands, keeps an instruction from moving.
#[derive(Clone, Copy)]
pub enum Anchor {
    None,
    /// It is too costly to run where it is not needed.
    Branches,
    Memory(Memory),
}

/// Values are numbered across the whole program until their function is closed.
#[derive(Default)]
pub struct Frames {
    open: Vec<Frame>,
    definitions: Vec<Definition>,
    /// The latest result of each instruction, by its type and the version of the memory it reads.
    known: FxHashMap<(Inst, Type, usize), Value>,
    /// Instructions that each function repeats for itself.
    constants: FxHashMap<Value, Inst>,
    versions: FxHashMap<Memory, Version>,
    serial: usize,
}

/// Stands for the result in an instruction that is not placed yet.
pub fn pending() -> Value {
    Value::new(u32::MAX as usize)
}

impl Frames {
    pub fn open(&mut self, kind: FrameKind) {
        self.serial += 1;
        self.open.push(Frame {
            kind,
            serial: self.serial,
            block: Vec::new(),
            written: BTreeSet::new(),
            stack_bytes: 0,
        });
    }

    pub fn close(&mut self) -> Block {
        let frame = self.open.pop().expect("frames are balanced");
        if !self.open.is_empty() {
            frame.written.into_iter().for_each(|memory| self.note_write(memory));
        }
        frame.block
    }

    pub fn is_in_dispatcher(&self) -> bool {
        self.open[self.function_depth()].kind == FrameKind::Dispatcher
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.open[self.depth()].block.last(), Some(Inst::Fail { .. }))
    }

    fn depth(&self) -> usize {
        self.open.len() - 1
    }

    fn innermost(&self, test: impl Fn(FrameKind) -> bool) -> usize {
        self.open.iter().rposition(|frame| test(frame.kind)).unwrap_or(0)
    }

    fn function_depth(&self) -> usize {
        self.innermost(|kind| matches!(kind, FrameKind::Function | FrameKind::Dispatcher))
    }

    pub fn ty(&self, value: Value) -> Type {
        self.definitions[value.index()].ty
    }

    /// How deep in the frames a value is defined.
    pub fn depth_of(&self, value: Value) -> usize {
        self.definitions[value.index()].depth
    }

    pub fn is_in_innermost_loop(&self, value: Value) -> bool {
        self.depth_of(value) >= self.innermost(|kind| kind == FrameKind::Loop)
    }

    /// Vectors are not passed between functions.
    pub fn is_visible(&self, value: Value) -> bool {
        let Definition { ty, depth, frame } = self.definitions[value.index()];
        self.open.get(depth).is_some_and(|open| open.serial == frame)
            && (!ty.is_vector()
                || depth >= self.function_depth()
                || self.constants.contains_key(&value))
    }

    /// A value that the innermost frame defines.
    pub fn fresh(&mut self, ty: Type) -> Value {
        self.fresh_at(ty, self.depth())
    }

    fn fresh_at(&mut self, ty: Type, depth: usize) -> Value {
        budget::spend(budget::INSTRUCTION * (ty.lanes() * ty.bytes()).div_ceil(WIDEST_REGISTER));
        self.definitions.push(Definition {
            ty: machine_type(ty),
            depth,
            frame: self.open[depth].serial,
        });
        Value::new(self.definitions.len() - 1)
    }

    /// Appends to the innermost frame.
    pub fn emit(&mut self, inst: Inst) {
        let depth = self.depth();
        self.open[depth].block.push(inst);
    }

    pub fn note_write(&mut self, memory: Memory) {
        self.serial += 1;
        let depth = self.depth();
        self.versions.insert(memory, Version { serial: self.serial, depth });
        self.open[depth].written.insert(memory);
    }

    pub fn constant(&mut self, ty: Type, bits: impl IntoIterator<Item = u64>) -> Value {
        self.everywhere(
            ty,
            Inst::Constant { result: pending(), bits: bits.into_iter().collect::<SmallVec<_>>() },
        )
    }

    pub fn data(&mut self, data: DataId) -> Value {
        self.everywhere(Type::HANDLE, Inst::Data { result: pending(), data })
    }

    fn everywhere(&mut self, ty: Type, inst: Inst) -> Value {
        let key = (inst, machine_type(ty), 0);
        if let Some(&value) = self.known.get(&key) {
            return value;
        }
        let value = self.fresh_at(ty, 0);
        self.constants.insert(value, with_result(key.0.clone(), value));
        self.known.insert(key, value);
        value
    }

    /// An array in the current function's stack, if that has room.
    pub fn stack(&mut self, bytes: usize, budget: usize) -> Option<Value> {
        let depth = self.function_depth();
        self.open[depth].stack_bytes =
            Some(self.open[depth].stack_bytes + bytes).filter(|&total| total <= budget)?;
        let result = self.fresh_at(Type::HANDLE, depth);
        self.open[depth].block.push(Inst::Stack { result, bytes });
        Some(result)
    }

    /// The result of an instruction that has no effect, put outside as many loops as it can be.
    pub fn place(&mut self, ty: Type, mut inst: Inst, anchor: Anchor) -> Value {
        let version = if let Anchor::Memory(memory) = anchor {
            self.versions.get(&memory).copied()
        } else {
            None
        };
        let mut least = self.innermost(|kind| match kind {
            FrameKind::ColdBranch => true,
            FrameKind::Branch => !matches!(anchor, Anchor::None),
            FrameKind::Function | FrameKind::Dispatcher => ty.is_vector(),
            FrameKind::Loop => false,
        });
        least = least.max(version.unwrap_or_default().depth);
        inst.visit_values(&mut |&mut value| {
            least = least.max(if value == pending() { 0 } else { self.depth_of(value) })
        });

        let key = (inst, machine_type(ty), version.unwrap_or_default().serial);
        if let Some(&value) = self.known.get(&key).filter(|&&value| self.is_visible(value)) {
            return value;
        }
        let leaves =
            |frame: &Frame| !matches!(frame.kind, FrameKind::Branch | FrameKind::ColdBranch);
        let depth = self.open[least + 1..]
            .iter()
            .position(leaves)
            .map_or(self.depth(), |skipped| least + skipped);
        let value = self.fresh_at(ty, depth);
        self.open[depth].block.push(with_result(key.0.clone(), value));
        self.known.insert(key, value);
        value
    }

    /// Closes a function's frame. Gives the function, and the outer values that it takes after `parameters`.
    pub fn close_function(&mut self, name: &str, parameters: Vec<Value>) -> (Function, Vec<Value>) {
        let (depth, cold) = (self.depth(), self.is_in_dispatcher());
        let mut body = self.close();
        let mut function = Function { name: name.to_owned(), cold, ..Function::default() };
        let mut renumbered = FxHashMap::default();
        for parameter in parameters {
            let value = function.value(self.ty(parameter));
            renumbered.insert(parameter, value);
            function.parameters.push(value);
        }
        let mut captured = Vec::new();
        let mut renumber = |value: &mut Value| {
            *value = *renumbered.entry(*value).or_insert_with(|| {
                let own = function.value(self.ty(*value));
                if let Some(constant) = self.constants.get(value) {
                    let mut constant = constant.clone();
                    constant.visit_values(&mut |result| *result = own);
                    function.body.push(constant);
                } else if self.depth_of(*value) < depth {
                    captured.push(*value);
                    function.parameters.push(own);
                }
                own
            });
        };
        body.iter_mut().for_each(|inst| inst.visit_values(&mut renumber));
        function.body.extend(body);
        (function, captured)
    }
}

fn with_result(mut inst: Inst, result: Value) -> Inst {
    inst.visit_values(&mut |value| {
        if *value == pending() {
            *value = result;
        }
    });
    inst
}

pub fn machine_type(ty: Type) -> Type {
    if ty.is_index() { ty.with_kind(Kind::Int) } else { ty }
}
