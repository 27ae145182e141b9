//! Walks a kernel for an emitter, which sees arrays and indices instead of pointers.
//!
//! An index is under 2^31, and the low bits of a sum or product depend only on the low bits of its
//! operands. So where 32-bit arithmetic is the cheaper, indices are computed in it.

use crate::ir::kernel::{Kernel, KernelOp};
use crate::ir::program::{Inst, Service, Value};
use crate::ir::{Kind, Prim, Type, deeper};
use rustc_hash::{FxHashMap, FxHashSet};

/// Writes the body of one kernel. No type that it is given is a handle, a vector or a 16-bit float.
pub trait Emitter {
    type Value: Copy;

    /// `i32` or `i64`.
    fn index_type(&self) -> Type;
    /// The coordinates of the block in the launch, and then of the thread, in any integer type.
    fn coordinates(&mut self) -> [Self::Value; 6];
    fn word(&mut self, index: usize) -> Self::Value;

    fn constant(&mut self, ty: Type, bits: u64) -> Self::Value;
    fn compute(&mut self, prim: Prim, ty: Type, operands: &[Self::Value]) -> Self::Value;

    /// These take and give the array's own type of element.
    fn load(&mut self, place: Place<Self::Value>) -> Self::Value;
    fn store(&mut self, place: Place<Self::Value>, value: Self::Value);
    /// Gives what was there.
    fn compare_and_swap(
        &mut self,
        place: Place<Self::Value>,
        old_and_new: [Self::Value; 2],
    ) -> Self::Value;
    fn atomic(&mut self, prim: Prim, place: Place<Self::Value>, value: Self::Value);
    fn barrier(&mut self);

    /// The condition of a branch that has a loop inside it.
    fn before_loop(&mut self, condition: Self::Value) -> Self::Value {
        condition
    }
    /// Calls `arm` for the true side and then the false, and merges what they give.
    fn branch(
        &mut self,
        condition: Self::Value,
        arm: impl FnMut(&mut Self, bool) -> Vec<Self::Value>,
    ) -> Vec<Self::Value>;
    /// Runs at least once. From the carried value, the body gives the next and whether to go on.
    fn repeat(
        &mut self,
        first: Self::Value,
        body: impl FnOnce(&mut Self, Self::Value) -> [Self::Value; 2],
    );
}

/// An element of one of the kernel's arrays.
#[derive(Clone, Copy)]
pub struct Place<V> {
    pub array: usize,
    pub index: V,
    /// A constant to add, which makes neighbours plain to see. Being small and never negative, it
    /// leaves `index` within 32 bits.
    pub displacement: u64,
    /// How many low bits of `index` are known to be zero.
    zeros: u32,
}

impl<V> Place<V> {
    /// A power of two, up to `most`, that divides the element's distance in bytes from the first.
    pub fn alignment(&self, element: Type, most: usize) -> usize {
        let zeros = self.zeros.min(self.displacement.trailing_zeros()).min(most.ilog2());
        (element.bytes() << zeros).min(most)
    }
}

const DISPLACEMENTS: u64 = 1 << 16;

/// How many words a kernel takes.
pub fn words(kernel: &Kernel) -> usize {
    3 + kernel.parameters()[2].len()
}

pub fn has_barrier(kernel: &Kernel) -> bool {
    contains(&kernel.function.body, |inst| {
        matches!(inst, Inst::Service { service: Service::Kernel(KernelOp::Barrier), .. })
    })
}

fn contains(block: &[Inst], is_sought: impl Fn(&Inst) -> bool) -> bool {
    let mut found = false;
    visit(block, &mut |inst| found |= is_sought(inst));
    found
}

pub fn translate<E: Emitter>(emitter: &mut E, kernel: &Kernel) {
    let (values, constants, zeros, indices, places) = Default::default();
    let needed = if emitter.index_type() == Type::I32 {
        parts_of_indices(kernel)
    } else {
        FxHashSet::default()
    };
    let mut walker = Walker::<E> { kernel, values, constants, zeros, needed, indices, places };
    walker.parameters(emitter);
    walker.block(emitter, &kernel.function.body);
}

struct Walker<'a, E: Emitter> {
    kernel: &'a Kernel,
    values: FxHashMap<Value, E::Value>,
    constants: FxHashMap<Value, u64>,
    /// How many low bits of an i64 are known to be zero.
    zeros: FxHashMap<Value, u32>,
    /// The i64 values whose low halves are needed, and those halves.
    needed: FxHashSet<Value>,
    indices: FxHashMap<Value, E::Value>,
    places: FxHashMap<Value, Place<E::Value>>,
}

impl<E: Emitter> Walker<'_, E> {
    fn parameters(&mut self, emitter: &mut E) {
        let [coordinates, arrays, arguments] = self.kernel.parameters();
        for (dim, (&parameter, own)) in coordinates.iter().zip(emitter.coordinates()).enumerate() {
            let mut value = emitter.compute(Prim::Cast, Type::U64, &[own]);
            if dim < 3 {
                let first = emitter.word(dim);
                value = emitter.compute(Prim::Add, Type::U64, &[value, first]);
            }
            let value = emitter.compute(Prim::Cast, Type::I64, &[value]);
            self.define(emitter, parameter, value);
        }
        let index = emitter.constant(emitter.index_type(), 0);
        self.places.extend(
            arrays.iter().enumerate().map(|(array, &handle)| {
                (handle, Place { array, index, displacement: 0, zeros: 64 })
            }),
        );
        for (index, &parameter) in (3..).zip(arguments) {
            let (ty, word) = (self.ty(parameter), emitter.word(index));
            let bits = emitter.compute(Prim::Cast, ty.with_kind(Kind::UInt), &[word]);
            let value = emitter.compute(Prim::Reinterpret, ty, &[bits]);
            self.define(emitter, parameter, value);
        }
    }

    /// A handle that is not a place is only ever moved and compared.
    fn ty(&self, value: Value) -> Type {
        Some(self.kernel.function.ty(value)).filter(|&ty| ty != Type::HANDLE).unwrap_or(Type::U64)
    }

    fn define(&mut self, emitter: &mut E, result: Value, value: E::Value) {
        self.values.insert(result, value);
        if self.needed.contains(&result) {
            self.indices.insert(result, emitter.compute(Prim::Cast, Type::I32, &[value]));
        }
    }

    fn all(&self, values: &[Value]) -> Vec<E::Value> {
        values.iter().map(|value| self.values[value]).collect()
    }

    fn block(&mut self, emitter: &mut E, mut block: &[Inst]) {
        let is = |inst: &Inst, op| matches!(inst, Inst::Service { service, .. } if *service == Service::Kernel(op));
        while let Some(first) = block.first() {
            if is(first, KernelOp::Watch) {
                let last = block.iter().position(|inst| is(inst, KernelOp::Swap));
                self.update(
                    emitter,
                    block.split_off(..=last.expect("it follows")).unwrap_or_default(),
                );
            } else {
                deeper(|| self.inst(emitter, first));
                block = &block[1..];
            }
        }
    }

    /// The first try guesses that the element is zero, and a failed one learns what it is.
    fn update(&mut self, emitter: &mut E, steps: &[Inst]) {
        let [
            Inst::Service { result: Some(watched), .. },
            between @ ..,
            Inst::Service { arguments, .. },
        ] = steps
        else {
            unreachable!("they go from a watch to a swap")
        };
        let (ty, guess) = (self.ty(*watched), emitter.constant(self.ty(*watched), 0));
        emitter.repeat(guess, |emitter, old| {
            self.define(emitter, *watched, old);
            self.block(emitter, between);
            let found = emitter
                .compare_and_swap(self.places[&arguments[0]], [old, self.values[&arguments[1]]]);
            let found = emitter.compute(Prim::Reinterpret, ty, &[found]);
            let swapped = emitter.compute(Prim::Eq, Type::BOOL, &[found, old]);
            [found, emitter.compute(Prim::Not, Type::BOOL, &[swapped])]
        });
    }

    fn zeros(&self, value: Value) -> u32 {
        self.zeros.get(&value).copied().unwrap_or(0)
    }

    fn zeros_of(&self, prim: Prim, operands: &[Value]) -> u32 {
        let zeros = operands.iter().map(|&operand| self.zeros(operand));
        match prim {
            Prim::Add | Prim::Sub | Prim::Min | Prim::Max => zeros.min().unwrap_or(0),
            Prim::Mul => zeros.sum::<u32>().min(64),
            _ => 0,
        }
    }

    fn offset(&self, emitter: &mut E, mut place: Place<E::Value>, count: Value) -> Place<E::Value> {
        let ty = emitter.index_type();
        let count = match self.constants.get(&count) {
            Some(constant) => {
                let total = constant.wrapping_add(place.displacement);
                place.displacement = total % DISPLACEMENTS;
                match total - place.displacement {
                    0 => return place,
                    rest => emitter.constant(ty, rest & u64::MAX >> (64 - ty.bits)),
                }
            }
            None => {
                place.zeros = place.zeros.min(self.zeros(count));
                *self.indices.get(&count).unwrap_or(&self.values[&count])
            }
        };
        Place { index: emitter.compute(Prim::Add, ty, &[place.index, count]), ..place }
    }

    fn inst(&mut self, emitter: &mut E, inst: &Inst) {
        match *inst {
            Inst::Constant { result, ref bits } => {
                let value = emitter.constant(self.ty(result), bits[0]);
                self.constants.insert(result, bits[0]);
                self.zeros.insert(result, bits[0].trailing_zeros());
                self.define(emitter, result, value);
            }
            Inst::Compute { result, prim, ref operands } => {
                let value = emitter.compute(prim, self.ty(result), &self.all(operands));
                if self.ty(result) == Type::I64 {
                    self.zeros.insert(result, self.zeros_of(prim, operands));
                }
                if self.needed.contains(&result) && wraps_alike(prim) {
                    let halves: Vec<_> =
                        operands.iter().map(|operand| self.indices[operand]).collect();
                    self.indices.insert(result, emitter.compute(prim, Type::I32, &halves));
                    self.values.insert(result, value);
                } else {
                    self.define(emitter, result, value);
                }
            }
            Inst::Offset { result, pointer, count, .. } => {
                let place = self.offset(emitter, self.places[&pointer], count);
                self.places.insert(result, place);
            }
            Inst::Load { result, pointer, mask: None } => {
                let element = emitter.load(self.places[&pointer]);
                let value = emitter.compute(Prim::Reinterpret, self.ty(result), &[element]);
                self.define(emitter, result, value);
            }
            Inst::Store { pointer, value, mask: None } => {
                let place = self.places[&pointer];
                let ty = self.kernel.arrays[place.array].element;
                let element = emitter.compute(Prim::Reinterpret, ty, &[self.values[&value]]);
                emitter.store(place, element);
            }
            Inst::Atomic { prim, pointer, value } => {
                emitter.atomic(prim, self.places[&pointer], self.values[&value]);
            }
            Inst::Service { service: Service::Kernel(KernelOp::Barrier), .. } => emitter.barrier(),
            Inst::Loop { counter, start, end, ref body } => {
                let [first, last] = [start, end].map(|value| self.values[&value]);
                let is_constant =
                    [start, end].iter().all(|value| self.constants.contains_key(value));
                let mut repeat = |emitter: &mut E| {
                    emitter.repeat(first, |emitter, current| {
                        self.define(emitter, counter, current);
                        self.block(emitter, body);
                        let one = emitter.constant(Type::I64, 1);
                        let next = emitter.compute(Prim::Add, Type::I64, &[current, one]);
                        [next, emitter.compute(Prim::Lt, Type::BOOL, &[next, last])]
                    });
                };
                if is_constant {
                    return repeat(emitter);
                }
                // No loop is empty. But without this test PoCL 7.1 takes all threads to go round
                // equally often, and runs the loops inside in lockstep.
                let is_entered = emitter.compute(Prim::Lt, Type::BOOL, &[first, last]);
                let is_entered = emitter.before_loop(is_entered);
                emitter.branch(is_entered, |emitter, holds| {
                    if holds {
                        repeat(emitter);
                    }
                    Vec::new()
                });
            }
            Inst::If { condition, ref then, ref otherwise, ref results, .. } => {
                let mut condition = self.values[&condition];
                if contains(std::slice::from_ref(inst), |inst| matches!(inst, Inst::Loop { .. })) {
                    condition = emitter.before_loop(condition);
                }
                let merged = emitter.branch(condition, |emitter, holds| {
                    self.block(emitter, if holds { then } else { otherwise });
                    let left = results
                        .iter()
                        .map(|merge| if holds { merge.then } else { merge.otherwise });
                    self.all(&left.collect::<Vec<_>>())
                });
                results
                    .iter()
                    .zip(merged)
                    .for_each(|(merge, value)| self.define(emitter, merge.result, value));
            }
            _ => unreachable!("a kernel has no {inst:?}"),
        }
    }
}

fn wraps_alike(prim: Prim) -> bool {
    matches!(prim, Prim::Add | Prim::Sub | Prim::Mul)
}

/// The counts of offsets, and the terms and factors that they are made of.
fn parts_of_indices(kernel: &Kernel) -> FxHashSet<Value> {
    let (mut insts, mut parts) = (Vec::new(), FxHashSet::default());
    visit(&kernel.function.body, &mut |inst| insts.push(inst));
    for inst in insts.into_iter().rev() {
        match inst {
            Inst::Offset { count, .. } => _ = parts.insert(*count),
            Inst::Compute { result, prim, operands }
                if parts.contains(result) && wraps_alike(*prim) =>
            {
                parts.extend(operands.iter().copied());
            }
            _ => {}
        }
    }
    parts
}

fn visit<'a>(block: &'a [Inst], f: &mut impl FnMut(&'a Inst)) {
    for inst in block {
        f(inst);
        match inst {
            Inst::Loop { body, .. } => deeper(|| visit(body, f)),
            Inst::If { then, otherwise, .. } => {
                deeper(|| [then, otherwise].into_iter().for_each(|arm| visit(arm, f)))
            }
            _ => {}
        }
    }
}
