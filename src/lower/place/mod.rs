//! Turns the loop nest into a [`Program`], deciding where each value is computed.
//!
//! This one step does the work of common subexpression elimination and loop-invariant code motion.
//! A value goes outside every loop that it does not depend on, and is computed once wherever it is
//! visible. A load never rises above a branch, a possibly empty loop, or a store to its memory.

mod frames;
mod kernel;
mod outline;
mod value;

pub use kernel::kernel;

use super::failure::{Code, fail, message};
use super::stmt::{Bias, For, Mode, Stmt, Store, visit};
use super::storage::{SCRATCH_SLACK, Storages};
use crate::ir::program::{DataId, Import, Inst, Program, Service, Value};
use crate::ir::{Expr, ExprMap, Exprs, Kind, Memory, Op, Pipeline, Prim, Type, Var, deeper};
use frames::{FrameKind, Frames};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The most stack memory that one function holds in arrays.
const STACK_BUDGET: usize = 96 << 10;

pub fn place(
    exprs: &mut Exprs,
    pipeline: &Pipeline,
    storages: &Storages,
    parameters: &[Var],
    body: &[Stmt],
) -> Program {
    let mut placer = Placer::new(exprs, pipeline, storages);
    placer.frames.open(FrameKind::Dispatcher);
    let parameters: Vec<Value> = parameters.iter().map(|&var| placer.bind(var)).collect();
    placer.block(body);
    let (entry, _) = placer.frames.close_function("entry", parameters);
    placer.program.functions.push(entry);
    Program { imports: placer.imports.into_iter().collect(), ..placer.program }
}

struct Placer<'a> {
    exprs: &'a mut Exprs,
    pipeline: &'a Pipeline,
    storages: &'a Storages,
    frames: Frames,
    program: Program,
    data: FxHashMap<Arc<[u8]>, DataId>,
    imports: IndexSet<Import>,
    vars: FxHashMap<Var, Value>,
    arrays: FxHashMap<Memory, Array>,
    /// The latest value of each pure expression, which may no longer be visible.
    values: ExprMap<Value>,
    /// The values of other expressions, which last for one statement.
    statement: ExprMap<Value>,
    /// The name for functions that are outlined here.
    producing: String,
}

/// Where a scratch array is.
#[derive(Clone, Copy)]
struct Array {
    allocated: Value,
    is_on_heap: bool,
    alias: Option<Value>,
}

impl<'a> Placer<'a> {
    fn new(exprs: &'a mut Exprs, pipeline: &'a Pipeline, storages: &'a Storages) -> Self {
        Placer {
            exprs,
            pipeline,
            storages,
            frames: Frames::default(),
            program: Program::default(),
            data: FxHashMap::default(),
            imports: IndexSet::new(),
            vars: FxHashMap::default(),
            arrays: FxHashMap::default(),
            values: ExprMap::default(),
            statement: ExprMap::default(),
            producing: pipeline[pipeline.outputs[0]].name.clone(),
        }
    }

    fn block(&mut self, block: &[Stmt]) {
        for (position, stmt) in block.iter().enumerate() {
            self.statement.clear();
            if self.frames.is_in_dispatcher() && outline::is_worth_optimizing(self.exprs, stmt) {
                // A vector cannot be passed to another function, so it takes its users along.
                if stmt.binding().is_some() {
                    return self.outline(&block[position..]);
                }
                self.outline(&block[position..=position]);
            } else {
                deeper(|| self.stmt(stmt));
            }
            if self.frames.has_failed() {
                break;
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::For(each) => self.each(each),
            Stmt::If { condition, bias, then, otherwise } => {
                let condition = self.value(*condition);
                self.branch(
                    condition,
                    *bias,
                    |placer| placer.block(then),
                    |placer| placer.block(otherwise),
                );
            }
            Stmt::Produce { func, body } => {
                let outer =
                    std::mem::replace(&mut self.producing, self.pipeline[*func].name.clone());
                self.block(body);
                self.producing = outer;
            }
            Stmt::Assign { stores, contended } => self.assign(stores, *contended),
            &Stmt::Let { var, value } => {
                let value = self.value(value);
                self.define(var, value);
            }
            &Stmt::Prefetch(element) => {
                let pointer = self.pointer_to(element);
                self.frames.emit(Inst::Prefetch { pointer });
            }
            &Stmt::Stream { target, value } => {
                let (pointer, value) = (self.pointer_to(target), self.value(value));
                self.frames.emit(Inst::Stream { pointer, value });
            }
            Stmt::Service { result, service, arguments } => {
                let arguments = arguments.iter().map(|&argument| self.value(argument)).collect();
                let result = result.map(|var| self.bind(var));
                self.frames.emit(Inst::Service { result, service: service.clone(), arguments });
            }
            &Stmt::Fail(code) => {
                let code = self.value(code);
                self.frames.emit(Inst::Fail { code });
            }
            &Stmt::Describe { var, element, rank } => {
                let result = self.bind(var);
                self.frames.emit(Inst::Describe { result, element, rank });
            }
            &Stmt::GetField { var, descriptor, field } => {
                let (descriptor, result) = (self.value(descriptor), self.bind(var));
                self.frames.emit(Inst::GetField { result, descriptor, field });
            }
            &Stmt::SetField { descriptor, field, value } => {
                let (descriptor, value) = (self.value(descriptor), self.value(value));
                self.frames.emit(Inst::SetField { descriptor, field, value });
            }
            &Stmt::Allocate { memory, elements } => self.allocate(memory, elements),
            &Stmt::Alias { memory, handle } => {
                let (array, handle) = (self.arrays[&memory], self.value(handle));
                let choice = [self.is_not_null(handle), handle, array.allocated];
                let alias = Some(self.compute(Prim::Select, Type::HANDLE, &choice));
                self.arrays.insert(memory, Array { alias, ..array });
            }
            Stmt::Free(memory) => {
                if let Some(array) = self.arrays.get(memory).filter(|array| array.is_on_heap) {
                    self.service(Service::Free, array.allocated);
                }
            }
            Stmt::Realize(_) | Stmt::Expose { .. } | Stmt::Memoize { .. } => {
                unreachable!("storage is flattened")
            }
        }
        written_by(self.exprs, stmt).into_iter().for_each(|memory| self.frames.note_write(memory));
    }

    /// Makes the value of a variable that the next instruction, or the open frame, defines.
    fn bind(&mut self, var: Var) -> Value {
        let ty = self.exprs.var(var);
        let value = self.frames.fresh(self.exprs.ty(ty));
        self.define(var, value);
        value
    }

    fn define(&mut self, var: Var, value: Value) {
        // Unrolling repeats a binding in one block.
        if self
            .vars
            .insert(var, value)
            .is_some_and(|earlier| self.frames.is_visible(earlier) || earlier == value)
        {
            self.values.retain(|&e, _| !self.exprs.mentions(e, var));
        }
    }

    fn branch(
        &mut self,
        condition: Value,
        bias: Bias,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let likely = bias != Bias::Unknown;
        let then = self.in_frame(FrameKind::Branch, then);
        let otherwise = self
            .in_frame(if likely { FrameKind::ColdBranch } else { FrameKind::Branch }, otherwise);
        self.frames.emit(Inst::If { condition, likely, then, otherwise, results: Vec::new() });
    }

    fn in_frame(&mut self, kind: FrameKind, build: impl FnOnce(&mut Self)) -> Vec<Inst> {
        self.frames.open(kind);
        build(self);
        self.frames.close()
    }

    fn each(&mut self, each: &For) {
        let runs = self.exprs.lt(each.start, each.end);
        if each.mode != Mode::Edge && self.exprs.proves(runs) {
            return self.repeat(each);
        }
        let condition = self.value(runs);
        let kind = if each.mode == Mode::Edge { FrameKind::ColdBranch } else { FrameKind::Branch };
        let then = self.in_frame(kind, |placer| placer.repeat(each));
        let likely = each.mode != Mode::Edge;
        self.frames.emit(Inst::If {
            condition,
            likely,
            then,
            otherwise: Vec::new(),
            results: Vec::new(),
        });
    }

    fn repeat(&mut self, each: &For) {
        if each.mode == Mode::Parallel {
            return self.parallel(each);
        }
        let (start, end) = (self.value(each.start), self.value(each.end));
        self.serial(each, [start, end], None);
    }

    /// Loops over a range, in which the counter is the position plus `shift`.
    fn serial(&mut self, each: &For, [start, end]: [Value; 2], shift: Option<Value>) {
        self.frames.open(FrameKind::Loop);
        visit(&each.body, &mut |stmt| {
            written_by(self.exprs, stmt)
                .into_iter()
                .for_each(|memory| self.frames.note_write(memory))
        });
        let counter = self.bind(each.counter);
        if let Some(shift) = shift {
            let shifted = self.compute(Prim::Add, Type::I64, &[counter, shift]);
            self.vars.insert(each.counter, shifted);
        }
        self.block(&each.body);
        let body = self.frames.close();
        self.frames.emit(Inst::Loop { counter, start, end, body });
    }

    fn allocate(&mut self, memory: Memory, elements: Expr) {
        let array = &self.storages[memory];
        let on_stack = self.storages.stack_bytes(self.exprs, memory, elements);
        if let Some(handle) =
            on_stack.and_then(|bytes| self.frames.stack(bytes + SCRATCH_SLACK, STACK_BUDGET))
        {
            self.arrays.insert(memory, Array { allocated: handle, is_on_heap: false, alias: None });
            return;
        }
        let bytes = self.exprs.affine(elements, array.ty.bytes() as i64, SCRATCH_SLACK as i64);
        let (arguments, handle) = (vec![self.value(bytes)], self.frames.fresh(Type::HANDLE));
        self.frames.emit(Inst::Service {
            result: Some(handle),
            service: Service::Allocate,
            arguments,
        });
        self.arrays.insert(memory, Array { allocated: handle, is_on_heap: true, alias: None });

        let allocated = self.is_not_null(handle);
        let message = message![
            self.exprs,
            format!("out of memory: Func {} needs ", array.name),
            bytes,
            " bytes"
        ];
        let code = Code::OutOfMemory.value(self.exprs);
        let failure = fail(self.exprs, code, &message);
        self.branch(allocated, Bias::Likely, |_| {}, |placer| placer.block(&failure));
    }

    fn is_not_null(&mut self, handle: Value) -> Value {
        let address = self.compute(Prim::Reinterpret, Type::U64, &[handle]);
        let null = self.frames.constant(Type::U64, [0]);
        self.compute(Prim::Lt, Type::BOOL, &[null, address])
    }

    fn service(&mut self, service: Service, argument: Value) {
        self.frames.emit(Inst::Service { result: None, service, arguments: vec![argument] });
    }

    fn assign(&mut self, stores: &[Store], contended: bool) {
        let pointers: Vec<Value> =
            stores.iter().map(|store| self.pointer_to(store.target)).collect();
        let has_instruction = |store: &Store| match (store.combine, self.exprs.ty(store.value)) {
            (_, Type::BOOL) => false,
            (Some(Prim::Min | Prim::Max), ty) => ty.kind != Kind::Float,
            (combine, _) => matches!(combine, Some(Prim::Add | Prim::And | Prim::Or | Prim::Xor)),
        };
        let is_atomic = contended && stores.iter().all(has_instruction);
        // Stores that combine are independent of each other, but a tuple needs one lock for all.
        let is_locked =
            contended && !is_atomic && stores.iter().any(|store| store.combine.is_none());
        if is_locked {
            self.lock(stores, pointers[0]);
        }
        let always = self.exprs.bool(true);
        let is_masked = |store: &Store| self.exprs.as_bool(store.mask) != Some(true);
        let masks: Vec<Expr> =
            stores.iter().map(|store| if is_masked(store) { store.mask } else { always }).collect();
        let operands: Vec<_> = (stores.iter().zip(masks))
            .map(|(store, mask)| {
                (self.value(store.value), (mask != always).then(|| self.value(mask)))
            })
            .collect();
        for ((store, &pointer), (value, mask)) in stores.iter().zip(&pointers).zip(operands) {
            let write = |placer: &mut Self, mask| match store.combine {
                Some(prim) if is_atomic => {
                    placer.frames.emit(Inst::Atomic { prim, pointer, value })
                }
                Some(_) if contended && !is_locked => {
                    placer.lock(stores, pointer);
                    placer.write(store, pointer, value, mask);
                    placer.service(Service::Unlock, pointer);
                }
                _ => placer.write(store, pointer, value, mask),
            };
            match mask {
                Some(mask) if !self.frames.ty(mask).is_vector() => {
                    self.branch(mask, Bias::Unknown, |placer| write(placer, None), |_| {})
                }
                _ => write(self, mask),
            }
            self.frames.note_write(store.memory(self.exprs));
        }
        if is_locked {
            self.service(Service::Unlock, pointers[0]);
        }
    }

    fn lock(&mut self, stores: &[Store], pointer: Value) {
        self.service(Service::Lock, pointer);
        self.statement.clear();
        stores.iter().for_each(|store| self.frames.note_write(store.memory(self.exprs)));
    }

    fn write(&mut self, store: &Store, pointer: Value, mut value: Value, mask: Option<Value>) {
        let ty = self.frames.ty(value);
        if let Some(prim) = store.combine {
            let old = self.load(store.memory(self.exprs), ty, pointer, mask);
            value = self.compute(prim, ty, &[old, value]);
        }
        if ty.is_bool() {
            value = self.compute(Prim::Cast, ty.with_bits(8), &[value]);
        }
        self.frames.emit(Inst::Store { pointer, value, mask });
    }
}

/// The memory that one statement may change, itself or through a handle that it gives away.
fn written_by(exprs: &Exprs, stmt: &Stmt) -> Vec<Memory> {
    let mut written = Vec::new();
    match stmt {
        Stmt::Assign { stores, .. } => {
            written.extend(stores.iter().map(|store| store.memory(exprs)))
        }
        Stmt::SetField { .. }
        | Stmt::Service {
            service: Service::Recall { .. } | Service::Device(_) | Service::Kernel(_),
            ..
        } => {
            written.extend(stmt.exprs().into_iter().filter_map(|&e| {
                if let Op::Address(memory) = exprs[e].op { Some(memory) } else { None }
            }));
        }
        _ => {}
    }
    written
}
