//! Translates the instructions of one function, in order.

use super::builder::{Builder, Built, Odds, Val};
use super::parts::Parts;
use super::plan::Plan;
use super::poll::polling_loops;
use super::unit::data_symbol;
use crate::ir::program::{Block, DataId, Function, FunctionId, Inst, Merge, Value};
use crate::ir::{Prim, Type, deeper};
use inkwell::values::BasicValue;
use rustc_hash::FxHashSet;

/// The parameters of an [`Entry`](crate::runtime::abi::Entry).
pub const ENTRY: [Type; 2] = [Type::HANDLE, Type::HANDLE];
/// The parameters of a [`Task`](crate::runtime::abi::Task), which every other function is.
pub const TASK: [Type; 4] = [Type::HANDLE, Type::HANDLE, Type::I64, Type::I64];

/// Writes the body of a function that the builder has just started.
pub fn translate(builder: &Builder, plan: &Plan, id: FunctionId) {
    let function = plan.function(id);
    let count = function.types.len();
    let [context] = builder.parameters([Type::HANDLE]);
    let (values, definitions) = (vec![Parts::new(); count], vec![None; count]);
    builder.streams.set(streams(&function.body));
    let polling = polling_loops(function);
    let mut translator =
        Translator { builder, plan, function, context, values, definitions, polling };
    let arguments =
        if id == plan.entry() { translator.entry_arguments() } else { translator.task_arguments() };
    for (parameter, argument) in function.parameters.iter().zip(arguments) {
        translator.values[parameter.index()] = argument;
    }
    if translator.block(&function.body) {
        builder.give(builder.int(Type::I32, 0));
    }
}

fn streams(block: &Block) -> bool {
    block.iter().any(|inst| match inst {
        Inst::Loop { body, .. } => deeper(|| streams(body)),
        Inst::If { then, otherwise, .. } => deeper(|| streams(then) || streams(otherwise)),
        _ => matches!(inst, Inst::Stream { .. }),
    })
}

/// A function that is being translated.
pub struct Translator<'a, 'c> {
    pub builder: &'a Builder<'a, 'c>,
    pub plan: &'a Plan<'a>,
    pub function: &'a Function,
    /// The runtime's context.
    pub context: Val<'c>,
    values: Vec<Parts<'c>>,
    definitions: Vec<Option<&'a Inst>>,
    polling: FxHashSet<Value>,
}

impl<'a, 'c> Translator<'a, 'c> {
    pub fn parts(&self, value: Value) -> &[Val<'c>] {
        &self.values[value.index()]
    }

    pub fn scalar(&self, value: Value) -> Val<'c> {
        self.parts(value)[0]
    }

    pub fn scalars(&self, values: &[Value]) -> Vec<Val<'c>> {
        values.iter().map(|&value| self.scalar(value)).collect()
    }

    /// The instruction whose one result this is.
    pub fn definition(&self, value: Value) -> Option<&'a Inst> {
        self.definitions[value.index()]
    }

    pub fn is_from_earlier_block(&self, value: Value) -> bool {
        let block =
            self.scalar(value).raw.as_instruction_value().and_then(|inst| inst.get_parent());
        block.is_some_and(|block| block != self.builder.current_block())
    }

    /// Gives whether control can reach the end of the block.
    fn block(&mut self, block: &'a Block) -> bool {
        deeper(|| block.iter().all(|inst| self.inst(inst)))
    }

    /// Gives whether control can get past the instruction.
    fn inst(&mut self, inst: &'a Inst) -> bool {
        match *inst {
            Inst::Loop { counter, start, end, ref body } => self.repeat(counter, start, end, body),
            Inst::If { condition, likely, ref then, ref otherwise, ref results } => {
                self.branch(condition, likely, [then, otherwise], results)
            }
            Inst::Fail { code } => {
                self.builder.give(self.scalar(code));
                false
            }
            _ => {
                if let Some((result, parts)) = self.straight(inst) {
                    self.values[result.index()] = parts;
                    self.definitions[result.index()] = Some(inst);
                }
                true
            }
        }
    }

    /// Translates an instruction that holds no block, and gives its result.
    fn straight(&self, inst: &Inst) -> Option<(Value, Parts<'c>)> {
        let builder = self.builder;
        let ty = |value| self.function.ty(value);
        let scalar = |result, value| Some((result, Parts::from_buf([value])));
        let mask = |mask: Option<Value>| mask.map(|mask| self.parts(mask));
        match *inst {
            Inst::Constant { result, ref bits } => {
                let part = |_, ty: Type, first| match bits.len() {
                    1 => builder.constant(ty, bits),
                    _ => builder.constant(ty, &bits[first..][..ty.lanes()]),
                };
                return Some((result, builder.parts(ty(result), part)));
            }
            Inst::Data { result, data } => return scalar(result, self.data(data)),
            Inst::Compute { result, prim, ref operands } => {
                return Some((result, self.compute(prim, ty(result), operands)));
            }
            Inst::Math { result, function, ref operands } => {
                return scalar(result, self.math(function, ty(result), &self.scalars(operands)));
            }
            Inst::Shuffle { result, ref sources, ref lanes } => {
                let sources = sources.iter().flat_map(|&source| self.parts(source));
                let sources: Vec<_> = sources.copied().collect();
                let lanes = lanes.iter().map(|&lane| lane as usize);
                return Some((result, builder.shuffle(&sources, lanes)));
            }
            Inst::Permute { result, table, indices } => {
                let look_up = |&indices: &Val<'c>| builder.look_up(self.parts(table), indices);
                return Some((result, self.parts(indices).iter().map(look_up).collect()));
            }
            Inst::Reduce { result, prim, source } => {
                let dot = if prim == Prim::Add { self.dot(ty(result), source, None) } else { None };
                let plain = || builder.reduce(prim, self.parts(source), ty(result).lanes());
                return Some((result, dot.unwrap_or_else(plain)));
            }
            Inst::Offset { result, pointer, count, size } => {
                let (pointer, count) = (self.scalar(pointer), self.scalar(count));
                return scalar(result, builder.offset(pointer, count, size.into()));
            }
            Inst::Load { result, pointer, mask: lanes } => {
                let parts = builder.load_parts(self.scalar(pointer), ty(result), mask(lanes));
                return Some((result, parts));
            }
            Inst::Gather { result, pointer, offsets, size } => {
                let is_number = |narrow: &Value| !ty(*narrow).is_bool();
                let narrow = Some(self.unwidened(offsets)).filter(is_number).unwrap_or(offsets);
                let (pointer, offsets) = (self.scalar(pointer), self.parts(narrow));
                let part =
                    |part: usize, ty, _| builder.gather(pointer, offsets[part], size.into(), ty);
                return Some((result, builder.parts(ty(result), part)));
            }
            Inst::Stack { result, bytes } => return scalar(result, builder.zeroed_stack(bytes)),
            Inst::Describe { result, element, rank } => {
                return scalar(result, self.describe(element, rank));
            }
            Inst::GetField { result, descriptor, field } => {
                return scalar(result, builder.load(self.field(descriptor, field), ty(result)));
            }
            Inst::Import { result, import, ref arguments } => {
                return scalar(result, self.import(import, ty(result), arguments));
            }
            Inst::Service { result, ref service, ref arguments } => {
                let value = self.service(service, result.map(ty), arguments);
                return scalar(result?, value?);
            }

            Inst::Store { pointer, value, mask: lanes } => {
                builder.store_parts(self.scalar(pointer), self.parts(value), mask(lanes));
            }
            Inst::Stream { pointer, value } => {
                builder.stream(self.scalar(pointer), self.parts(value))
            }
            Inst::Atomic { prim, pointer, value } => {
                builder.atomic(prim, self.scalar(pointer), self.scalar(value));
            }
            Inst::Prefetch { pointer } => builder.prefetch(self.scalar(pointer)),
            Inst::SetField { descriptor, field, value } => {
                builder.store(self.field(descriptor, field), self.scalar(value));
            }
            Inst::Call { function, ref arguments } => self.call(function, arguments),
            Inst::Parallel { function, count, ref arguments } => {
                self.parallel(function, count, arguments);
            }
            Inst::Loop { .. } | Inst::If { .. } | Inst::Fail { .. } => unreachable!("not straight"),
        }
        None
    }

    fn compute(&self, prim: Prim, ty: Type, operands: &[Value]) -> Parts<'c> {
        let builder = self.builder;
        let accumulate = |sum, accumulator| match self.definition(sum)? {
            Inst::Reduce { prim: Prim::Add, source, .. } => {
                self.dot(ty, *source, Some(accumulator))
            }
            _ => None,
        };
        match (prim, operands) {
            (Prim::Reinterpret, &[value]) if self.function.ty(value).lanes != ty.lanes => {
                return builder.reinterpret_parts(self.parts(value), ty);
            }
            (Prim::Cast, &[value]) if let Some(packed) = self.saturating_cast(value, ty) => {
                return packed;
            }
            (Prim::Mul, &[a, b]) => {
                return builder.apply_parts(prim, &self.factor(a), &self.factor(b));
            }
            (Prim::Add, &[a, b]) => {
                if let Some(sum) = accumulate(b, a).or_else(|| accumulate(a, b)) {
                    return sum;
                }
            }
            _ => {}
        }
        builder.parts(ty, |part, ty, _| {
            // The condition of a select may be one scalar for all the parts.
            let nth = |&operand: &Value| self.parts(operand).get(part).copied();
            let operand = |operand: &Value| nth(operand).unwrap_or(self.scalar(*operand));
            builder.compute(prim, ty, &operands.iter().map(operand).collect::<Vec<_>>())
        })
    }

    fn data(&self, data: DataId) -> Val<'c> {
        let (module, symbol) = (self.builder.module, data_symbol(data));
        let global = module.get_global(&symbol).unwrap_or_else(|| {
            let bytes = self.plan.program.data[data.index()].len() as u32;
            let declared = self.builder.context.i8_type().array_type(bytes);
            let global = module.add_global(declared, None, &symbol);
            global.set_constant(true);
            global.set_alignment(64);
            global
        });
        Val::new(global.as_pointer_value(), Type::HANDLE)
    }

    fn repeat(&mut self, counter: Value, start: Value, end: Value, body: &'a Block) -> bool {
        let (builder, end) = (self.builder, self.scalar(end));
        builder.repeat(self.scalar(start), |current| {
            self.values[counter.index()] = Parts::from_buf([current]);
            if self.polling.contains(&counter) {
                self.poll();
            }
            self.block(body).then(|| {
                let next = builder.apply_int(Prim::Add, current, 1);
                (next, builder.apply(Prim::Lt, next, end))
            })
        })
    }

    fn branch(
        &mut self,
        condition: Value,
        likely: bool,
        arms: [&'a Block; 2],
        results: &[Merge],
    ) -> bool {
        let builder = self.builder;
        let odds = match arms.map(|arm| matches!(arm.last(), Some(Inst::Fail { .. }))) {
            [true, false] => Odds::Unlikely,
            [false, true] => Odds::Likely,
            _ if likely => Odds::Likely,
            _ => Odds::Unknown,
        };
        let (fork, join) = (builder.current_block(), builder.block());
        let skips_otherwise = arms[1].is_empty();
        let starts = [builder.block(), if skips_otherwise { join } else { builder.block() }];
        builder.branch(self.scalar(condition), odds, starts[0], starts[1]);
        let [then_end, otherwise_end] = [0, 1].map(|arm| {
            if starts[arm] == join {
                return Some(fork);
            }
            builder.enter(starts[arm]);
            self.block(arms[arm]).then(|| builder.jump(join))
        });
        builder.enter(join);
        if then_end.is_none() && otherwise_end.is_none() {
            builder.llvm.build_unreachable().built();
            return false;
        }
        for merge in results {
            let ends = [(merge.then, then_end), (merge.otherwise, otherwise_end)];
            let parts = builder.parts(self.function.ty(merge.result), |part, _, _| {
                let arrival = |&(value, end): &(Value, Option<_>)| {
                    end.map(|end| (self.parts(value)[part], end))
                };
                builder.merge(&ends.iter().filter_map(arrival).collect::<Vec<_>>())
            });
            self.values[merge.result.index()] = parts;
        }
        true
    }
}
