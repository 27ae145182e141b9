//! Calls of other functions, of the runtime and of C, and the structures that they are passed.
//!
//! Every function but the entry point has the signature of a task, so none needs a wrapper to run
//! in parallel. Two leading i64 arguments go in registers, and the rest in the closure.

use super::builder::{Odds, Val, result_of};
use super::function::{ENTRY, TASK, Translator};
use super::parts::Parts;
use super::plan::Linkage;
use crate::ir::program::{Field, FunctionId, ImportId, Service, Value, type_code};
use crate::ir::{Kind, Math, Prim, Type};
use crate::requests;
use crate::runtime::abi::{Context, Descriptor, Dim, NO_FUNC};
use inkwell::attributes::AttributeLoc;
use std::mem::offset_of;

/// The size of a handle, and the alignment of everything in a closure.
const WORD: usize = 8;

/// The C library's name for each function, on `f64`.
const C_MATH: [(Math, &str); 16] = [
    (Math::Sin, "sin"),
    (Math::Cos, "cos"),
    (Math::Tan, "tan"),
    (Math::Asin, "asin"),
    (Math::Acos, "acos"),
    (Math::Atan, "atan"),
    (Math::Atan2, "atan2"),
    (Math::Sinh, "sinh"),
    (Math::Cosh, "cosh"),
    (Math::Tanh, "tanh"),
    (Math::Asinh, "asinh"),
    (Math::Acosh, "acosh"),
    (Math::Atanh, "atanh"),
    (Math::Exp, "exp"),
    (Math::Log, "log"),
    (Math::Pow, "pow"),
];

/// Whether this back end may itself call a C function of this name.
pub fn is_library_symbol(symbol: &str) -> bool {
    let stem = symbol.strip_suffix('f').unwrap_or(symbol);
    let chosen_by_llvm = ["memcpy", "memset", "fma", "floor", "ceil", "trunc", "nearbyint"];
    C_MATH.iter().map(|(_, name)| name).chain(&chosen_by_llvm).any(|name| *name == stem)
}

impl<'c> Translator<'_, 'c> {
    /// A handle is in `argv` itself; anything else is pointed to.
    pub fn entry_arguments(&self) -> Vec<Parts<'c>> {
        let [_, argv] = self.builder.parameters(ENTRY);
        let argument = |(index, &parameter): (usize, &Value)| {
            let pointer = self.builder.load_field(argv, index * WORD, Type::HANDLE);
            match self.function.ty(parameter) {
                Type::HANDLE => Parts::from_buf([pointer]),
                ty => self.builder.load_parts(pointer, ty, None),
            }
        };
        self.function.parameters.iter().enumerate().map(argument).collect()
    }

    pub fn task_arguments(&self) -> Vec<Parts<'c>> {
        let [_, closure, start, end] = self.builder.parameters(TASK);
        let (direct, enclosed) = self.split_arguments(&self.function.parameters);
        let direct =
            [start, end].into_iter().take(direct.len()).map(|bound| Parts::from_buf([bound]));
        let load = |(&parameter, offset): (&Value, usize)| {
            let pointer = self.builder.offset_bytes(closure, offset);
            self.builder.load_parts(pointer, self.function.ty(parameter), None)
        };
        direct.chain(enclosed.iter().zip(self.closure_offsets(enclosed)).map(load)).collect()
    }

    pub fn call(&self, function: FunctionId, arguments: &[Value]) {
        let (direct, enclosed) = self.split_arguments(arguments);
        let mut arguments = vec![self.context, self.closure(enclosed)];
        arguments.extend(self.scalars(direct));
        arguments.resize(TASK.len(), self.builder.int(Type::I64, 0));
        self.fail_with(self.builder.call_for(Type::I32, self.task(function), &arguments));
    }

    pub fn parallel(&self, function: FunctionId, count: Value, arguments: &[Value]) {
        let parallel = self.context_field(offset_of!(Context, parallel));
        let arguments =
            [self.context, self.task(function), self.closure(arguments), self.scalar(count)];
        self.fail_with(self.builder.call_for(Type::I32, parallel, &arguments));
    }

    /// Those that go in registers, and those that go in the closure.
    fn split_arguments<'v>(&self, values: &'v [Value]) -> (&'v [Value], &'v [Value]) {
        let bounds = values.iter().take(2).filter(|&&value| self.function.ty(value) == Type::I64);
        values.split_at(if bounds.count() == 2 { 2 } else { 0 })
    }

    /// Where each value goes, and then the size of them all.
    fn closure_offsets(&self, values: &[Value]) -> Vec<usize> {
        let mut offsets = vec![0];
        for (index, &value) in values.iter().enumerate() {
            let ty = self.function.ty(value);
            offsets.push(offsets[index] + (ty.lanes() * ty.bytes()).next_multiple_of(WORD));
        }
        offsets
    }

    fn closure(&self, values: &[Value]) -> Val<'c> {
        let (builder, offsets) = (self.builder, self.closure_offsets(values));
        let closure = builder.scratch(offsets[values.len()]);
        for (&value, offset) in values.iter().zip(offsets) {
            builder.store_parts(builder.offset_bytes(closure, offset), self.parts(value), None);
        }
        closure
    }

    fn task(&self, function: FunctionId) -> Val<'c> {
        self.builder.function_address(self.plan.symbol(function), Type::I32, &TASK)
    }

    /// Returns the code unless it is zero.
    fn fail_with(&self, code: Val<'c>) {
        let builder = self.builder;
        let (passed, failed) = (builder.block(), builder.block());
        builder.branch(builder.apply_int(Prim::Eq, code, 0), Odds::Likely, passed, failed);
        builder.enter(failed);
        builder.give(code);
        builder.enter(passed);
    }

    pub fn math(&self, function: Math, ty: Type, operands: &[Val<'c>]) -> Val<'c> {
        let known = C_MATH.iter().find(|(known, _)| *known == function);
        let (_, name) = known.expect("lowering expands what the C library lacks");
        self.call_symbol(&format!("{name}{}", if ty.bits == 32 { "f" } else { "" }), ty, operands)
    }

    pub fn import(&self, import: ImportId, ty: Type, arguments: &[Value]) -> Val<'c> {
        let (builder, scalars) = (self.builder, self.scalars(arguments));
        if let Linkage::Object = self.plan.linkage {
            return self.call_symbol(&self.plan.program.imports[import.index()].name, ty, &scalars);
        }
        let table = self.context_field(offset_of!(Context, imports));
        let callee = builder.load_field(table, import.index() * WORD, Type::HANDLE);
        let ask = || self.request(|words| requests::import(import, words), Some(ty), arguments);
        let call = || Some(builder.call_for(ty, callee, &scalars));
        let result =
            builder.choose(builder.apply_int(Prim::Eq, callee, 0), Odds::Unknown, ask, call);
        result.expect("both arms give one")
    }

    fn call_symbol(&self, symbol: &str, ty: Type, arguments: &[Val<'c>]) -> Val<'c> {
        let builder = self.builder;
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty).collect();
        let call = builder.call(builder.function_address(symbol, ty, &types), Some(ty), arguments);
        // LLVM must assume nothing from the name.
        call.add_attribute(AttributeLoc::Function, builder.attribute("nobuiltin"));
        result_of(call, ty)
    }

    pub fn service(
        &self,
        service: &Service,
        result: Option<Type>,
        arguments: &[Value],
    ) -> Option<Val<'c>> {
        let call = |field, result| {
            let arguments = [self.context, self.scalar(arguments[0])];
            self.builder.call(self.context_field(field), result, &arguments)
        };
        match service {
            Service::Allocate => {
                let handle = call(offset_of!(Context, allocate), Some(Type::HANDLE));
                Some(result_of(handle, Type::HANDLE))
            }
            Service::Free => {
                call(offset_of!(Context, free), None);
                None
            }
            Service::Activity { func } => {
                let number = func.map_or(NO_FUNC.into(), |func| func as i64);
                let activity = self.context_field(offset_of!(Context, activity));
                self.builder.store_relaxed(activity, self.builder.int(Type::U32, number));
                None
            }
            _ => self.request(|words| requests::service(service, words), result, arguments),
        }
    }

    /// Calls the runtime with a request, which is encoded for a number of words.
    fn request(
        &self,
        encode: impl FnOnce(usize) -> Vec<u8>,
        result: Option<Type>,
        arguments: &[Value],
    ) -> Option<Val<'c>> {
        let builder = self.builder;
        let to_words = |&part: &Val<'c>| {
            let bits = builder.reinterpret(part, part.ty.with_kind(Kind::UInt));
            builder.cast(bits, bits.ty.with_bits(64))
        };
        let parts: Vec<_> =
            arguments.iter().flat_map(|&value| self.parts(value)).map(to_words).collect();
        let count = parts.iter().map(|part| part.ty.lanes()).sum();
        let words = builder.scratch(count * WORD);
        builder.store_parts(words, &parts, None);

        let bytes = builder.context.const_string(&encode(count), false);
        let request = builder.module.add_global(bytes.get_type(), None, "");
        request.set_initializer(&bytes);
        request.set_constant(true);
        request.set_alignment(1);
        request.set_linkage(inkwell::module::Linkage::Private);
        let request = Val::new(request.as_pointer_value(), Type::HANDLE);

        let service = self.context_field(offset_of!(Context, service));
        let word = builder.call_for(Type::U64, service, &[self.context, request, words]);
        result.map(|ty| builder.reinterpret(builder.cast(word, ty.with_kind(Kind::UInt)), ty))
    }

    pub fn context_field(&self, offset: usize) -> Val<'c> {
        self.builder.load_field(self.context, offset, Type::HANDLE)
    }

    /// A zeroed descriptor, followed by its dimensions.
    pub fn describe(&self, element: Type, rank: usize) -> Val<'c> {
        let builder = self.builder;
        let bytes = size_of::<Descriptor>() + rank * size_of::<Dim>();
        let descriptor = builder.stack(bytes, align_of::<Descriptor>() as u32);
        builder.zero(descriptor, bytes);
        for (offset, value) in [
            (offset_of!(Descriptor, ty), builder.int(Type::U32, type_code(element).into())),
            (offset_of!(Descriptor, rank), builder.int(Type::I32, rank as i64)),
            (
                offset_of!(Descriptor, dims),
                builder.offset_bytes(descriptor, size_of::<Descriptor>()),
            ),
        ] {
            builder.store(builder.offset_bytes(descriptor, offset), value);
        }
        descriptor
    }

    /// The address of a field of a descriptor.
    pub fn field(&self, descriptor: Value, field: Field) -> Val<'c> {
        let (builder, descriptor) = (self.builder, self.scalar(descriptor));
        let of_dimension = |dimension: usize, offset: usize| {
            let dims = builder.load_field(descriptor, offset_of!(Descriptor, dims), Type::HANDLE);
            builder.offset_bytes(dims, dimension * size_of::<Dim>() + offset)
        };
        match field {
            Field::Host => builder.offset_bytes(descriptor, offset_of!(Descriptor, host)),
            Field::Device => builder.offset_bytes(descriptor, offset_of!(Descriptor, device)),
            Field::Type => builder.offset_bytes(descriptor, offset_of!(Descriptor, ty)),
            Field::Rank => builder.offset_bytes(descriptor, offset_of!(Descriptor, rank)),
            Field::Min(dimension) => of_dimension(dimension, offset_of!(Dim, min)),
            Field::Extent(dimension) => of_dimension(dimension, offset_of!(Dim, extent)),
            Field::Stride(dimension) => of_dimension(dimension, offset_of!(Dim, stride)),
        }
    }
}
