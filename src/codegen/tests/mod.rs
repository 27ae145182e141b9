//! Runs hand-built programs for each target that this machine can run, and compiles them for the rest.

mod arithmetic;
mod assembly;
mod control;
mod vectors;

use crate::Target;
use crate::ir::program::{Block, Function, Inst, Value};
use crate::ir::{Prim, Program, Type};
use crate::runtime::abi::Context;
use std::ffi::c_void;
use std::{mem, ptr};

const SSE41: &str = "x86-64-linux-sse41";
const AVX2: &str = "x86-64-linux-avx2";
const SKYLAKE: &str = "x86-64-linux-avx512_skylake";
const SAPPHIRE: &str = "x86-64-linux-avx512_sapphirerapids";
const NEON: &str = "arm-64-linux";
const NEON_DOT: &str = "arm-64-linux-arm_dot_prod";

fn target(name: &str) -> Target {
    name.parse().unwrap()
}

/// A function that is being written.
#[derive(Default)]
struct Sketch(Function);

impl Sketch {
    fn parameter(&mut self, ty: Type) -> Value {
        let value = self.0.value(ty);
        self.0.parameters.push(value);
        value
    }

    fn push(&mut self, inst: Inst) {
        self.0.body.push(inst);
    }

    fn define(&mut self, ty: Type, inst: impl FnOnce(Value) -> Inst) -> Value {
        let result = self.0.value(ty);
        self.push(inst(result));
        result
    }

    fn int(&mut self, ty: Type, value: i64) -> Value {
        self.define(ty, |result| Inst::Constant { result, bits: [value as u64].into() })
    }

    fn compute(&mut self, prim: Prim, ty: Type, operands: &[Value]) -> Value {
        self.define(ty, |result| Inst::Compute { result, prim, operands: operands.into() })
    }

    fn apply(&mut self, prim: Prim, a: Value, b: Value) -> Value {
        self.compute(prim, self.0.ty(a), &[a, b])
    }

    fn apply_int(&mut self, prim: Prim, a: Value, b: i64) -> Value {
        let b = self.int(self.0.ty(a), b);
        self.apply(prim, a, b)
    }

    fn cast(&mut self, value: Value, element: Type) -> Value {
        self.compute(Prim::Cast, element.with_lanes(self.0.ty(value).lanes()), &[value])
    }

    fn shuffle(&mut self, sources: &[Value], lanes: impl IntoIterator<Item = usize>) -> Value {
        let lanes: std::sync::Arc<[u32]> = lanes.into_iter().map(|lane| lane as u32).collect();
        let ty = self.0.ty(sources[0]).with_lanes(lanes.len());
        self.define(ty, |result| Inst::Shuffle { result, sources: sources.into(), lanes })
    }

    fn reduce(&mut self, prim: Prim, source: Value, lanes: usize) -> Value {
        let ty = self.0.ty(source).with_lanes(lanes);
        self.define(ty, |result| Inst::Reduce { result, prim, source })
    }

    /// The sums of runs of the distances between bytes.
    fn distances(&mut self, a: Value, b: Value, lanes: usize) -> Value {
        let [up, down] = [(a, b), (b, a)].map(|(a, b)| self.apply(Prim::SaturatingSub, a, b));
        let distances = self.apply(Prim::Or, up, down);
        let wide = self.cast(distances, Type::U32);
        self.reduce(Prim::Add, wide, lanes)
    }

    fn offset(&mut self, pointer: Value, count: Value, size: usize) -> Value {
        self.define(Type::HANDLE, |result| Inst::Offset {
            result,
            pointer,
            count,
            size: size as u8,
        })
    }

    fn load(&mut self, pointer: Value, ty: Type) -> Value {
        self.define(ty, |result| Inst::Load { result, pointer, mask: None })
    }

    fn store(&mut self, pointer: Value, value: Value) {
        self.push(Inst::Store { pointer, value, mask: None });
    }

    fn block<T>(&mut self, write: impl FnOnce(&mut Sketch) -> T) -> (Block, T) {
        let outer = mem::take(&mut self.0.body);
        let result = write(self);
        (mem::replace(&mut self.0.body, outer), result)
    }

    fn repeat(&mut self, start: Value, end: Value, write: impl FnOnce(&mut Sketch, Value)) {
        let counter = self.0.value(Type::I64);
        let (body, ()) = self.block(|sketch| write(sketch, counter));
        self.push(Inst::Loop { counter, start, end, body });
    }

    fn program(self) -> Program {
        Program { functions: vec![self.0], ..Program::default() }
    }
}

/// Memory that holds lanes of one type.
#[derive(Clone)]
struct Array {
    ty: Type,
    words: Vec<u64>,
}

impl Array {
    /// From the low bits of each lane.
    fn new(ty: Type, lanes: &[i128]) -> Array {
        let bytes = lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(ty.bytes()));
        let mut words = vec![0; (lanes.len() * ty.bytes()).div_ceil(8)];
        for (at, byte) in bytes.enumerate() {
            words[at / 8] |= u64::from(byte) << (at % 8 * 8);
        }
        Array { ty: ty.with_lanes(lanes.len()), words }
    }

    /// Floats are given as their bits.
    fn lanes(&self) -> Vec<i128> {
        let bit = |lane: usize| lane * self.ty.bytes() * 8;
        let lane = |lane| self.ty.wrap((self.words[bit(lane) / 64] >> (bit(lane) % 64)).into());
        (0..self.ty.lanes()).map(lane).collect()
    }

    fn address(&mut self) -> *const c_void {
        self.words.as_mut_ptr().cast()
    }
}

/// Integers of a type, many of them at the ends of its range.
fn samples(ty: Type, count: usize, seed: u64) -> Vec<i128> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state.rotate_right(33)
    };
    let mut sample = || match next() % 6 {
        0 => ty.range().min,
        1 => ty.range().max,
        _ => ty.wrap(next().into()),
    };
    (0..count).map(|_| sample()).collect()
}

/// A straight-line function of arrays, and what it must give.
#[derive(Default)]
struct Kernel {
    sketch: Sketch,
    arrays: Vec<Array>,
    expected: Vec<(usize, String, Vec<i128>)>,
}

impl Kernel {
    fn array(&mut self, ty: Type, lanes: &[i128]) -> Value {
        self.arrays.push(Array::new(ty, lanes));
        self.sketch.parameter(Type::HANDLE)
    }

    fn input(&mut self, ty: Type, lanes: &[i128]) -> Value {
        if ty.is_bool() {
            let bytes = self.input(Type::U8, lanes);
            return self.sketch.cast(bytes, ty);
        }
        let pointer = self.array(ty, lanes);
        self.sketch.load(pointer, ty.with_lanes(lanes.len()))
    }

    /// An array that must end up holding `lanes`.
    fn output(&mut self, label: &str, ty: Type, before: &[i128], lanes: Vec<i128>) -> Value {
        let lanes = lanes.into_iter().map(|lane| ty.wrap(lane)).collect();
        self.expected.push((self.arrays.len(), format!("{label} giving {ty}"), lanes));
        self.array(ty, before)
    }

    fn expect(&mut self, label: &str, value: Value, lanes: impl IntoIterator<Item = i128>) {
        let is_bool = self.sketch.0.ty(value).is_bool();
        let value = if is_bool { self.sketch.cast(value, Type::U8) } else { value };
        let ty = self.sketch.0.ty(value);
        let pointer = self.output(label, ty, &vec![0x55; ty.lanes()], lanes.into_iter().collect());
        self.sketch.store(pointer, value);
    }

    fn check(self) {
        self.check_where(|_| true);
    }

    fn check_where(self, applies: fn(&Target) -> bool) {
        let mut program = self.sketch.program();
        let usual = ["x86-64-linux", SSE41, AVX2, SKYLAKE, SAPPHIRE, NEON, NEON_DOT];
        let builds = usual.map(|name| (name, false)).into_iter().chain([("host", true)]);
        for (name, cold) in builds.filter(|(name, _)| applies(&target(name))) {
            program.functions[0].cold = cold;
            if !target(name).runs_on_host() {
                assert!(object(&program, &target(name), "kernel").is_ok());
                continue;
            }
            let mut arrays = self.arrays.clone();
            let argv: Vec<_> = arrays.iter_mut().map(Array::address).collect();
            assert_eq!(run(&program, name, ptr::null(), &argv), 0);
            for (array, label, lanes) in &self.expected {
                assert_eq!(&arrays[*array].lanes(), lanes, "{label} on {name}");
            }
        }
    }
}

fn object(program: &Program, target: &Target, symbol: &str) -> crate::Result<Vec<u8>> {
    use super::object::{Contents, Format, Variant};
    let variant =
        Variant { program: program.clone(), target: target.clone(), symbol: symbol.into() };
    Contents { variants: &[variant], interface: None }.write(Format::Object)
}

fn run(program: &Program, name: &str, context: *const Context, argv: &[*const c_void]) -> i32 {
    let code = super::load(program, &target(name)).unwrap();
    // SAFETY: each test passes the memory and the context that its own program uses.
    unsafe { code.entry()(context, argv.as_ptr()) }
}
