//! Writes one LLVM function, in the types of our IR.

use super::machine::Machine;
use crate::Target;
use crate::ir::{Kind, Type};
use inkwell::AddressSpace;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::BuilderError;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType, VectorType};
use inkwell::values::{
    BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode, PhiValue, PointerValue,
};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::num::NonZeroU32;

/// One LLVM value, with the signedness that LLVM's types lack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Val<'c> {
    pub raw: BasicValueEnum<'c>,
    pub ty: Type,
}

impl<'c> Val<'c> {
    pub fn new(raw: impl Into<BasicValueEnum<'c>>, ty: Type) -> Val<'c> {
        Val { raw: raw.into(), ty }
    }

    pub fn pointer(self) -> PointerValue<'c> {
        self.raw.into_pointer_value()
    }
}

/// Which way a branch usually goes.
#[derive(Clone, Copy)]
pub enum Odds {
    Likely,
    Unlikely,
    Unknown,
}

/// inkwell reports misuse of a builder as an error, which here is a broken invariant.
pub trait Built<T> {
    fn built(self) -> T;
}

impl<T> Built<T> for Result<T, BuilderError> {
    #[track_caller]
    fn built(self) -> T {
        self.expect("the instruction is well formed")
    }
}

/// Appends instructions to a function.
pub struct Builder<'a, 'c> {
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub machine: &'a Machine<'a>,
    pub function: FunctionValue<'c>,
    pub llvm: inkwell::builder::Builder<'c>,
    /// Stands at the end of the first block, where stack memory is made.
    prologue: inkwell::builder::Builder<'c>,
    scratch: Cell<Option<(Val<'c>, usize)>>,
    /// Whether the function has streaming stores anywhere: in a loop, one may precede any return.
    pub streams: Cell<bool>,
    /// The masks that have been hidden from LLVM, by their block and the bits of their lanes.
    pub hidden: RefCell<FxHashMap<(BasicBlock<'c>, Val<'c>, u8), Val<'c>>>,
    /// The offsets that gathers have taken apart, by their block.
    pub separated: RefCell<FxHashMap<(BasicBlock<'c>, Val<'c>), Vec<Val<'c>>>>,
}

impl<'a, 'c> Builder<'a, 'c> {
    /// Starts a function that gives an i32.
    pub fn define(
        context: &'c Context,
        module: &'a Module<'c>,
        machine: &'a Machine<'a>,
        symbol: &str,
        parameters: &[Type],
    ) -> Self {
        let signature = signature(context, Some(Type::I32), parameters.iter().copied());
        let function = module.add_function(symbol, signature, None);
        let builder = Builder::start(context, module, machine, function);
        builder.add_attributes(&["nounwind"]);
        let mut settings = vec![("tune-cpu", &*machine.tuning)];
        // On Windows, LLVM probes the stack without being asked.
        settings.extend((!machine.target.has("windows")).then_some(("probe-stack", "inline-asm")));
        for (key, value) in settings {
            let attribute = context.create_string_attribute(key, value);
            function.add_attribute(AttributeLoc::Function, attribute);
        }
        builder
    }

    /// Starts the body of a function that is declared.
    pub fn start(
        context: &'c Context,
        module: &'a Module<'c>,
        machine: &'a Machine<'a>,
        function: FunctionValue<'c>,
    ) -> Self {
        let (llvm, prologue) = (context.create_builder(), context.create_builder());
        let builder = Builder {
            hidden: RefCell::default(),
            separated: RefCell::default(),
            context,
            module,
            machine,
            function,
            llvm,
            prologue,
            scratch: Cell::new(None),
            streams: Cell::new(false),
        };

        let (first, body) = (builder.block(), builder.block());
        builder.prologue.position_at_end(first);
        let jump = builder.prologue.build_unconditional_branch(body).built();
        builder.prologue.position_before(&jump);
        builder.llvm.position_at_end(body);
        builder
    }

    pub fn target(&self) -> &'a Target {
        self.machine.target
    }

    pub fn attribute(&self, name: &str) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
    }

    pub fn add_attributes(&self, names: &[&str]) {
        for name in names {
            self.function.add_attribute(AttributeLoc::Function, self.attribute(name));
        }
    }

    pub fn parameters<const N: usize>(&self, types: [Type; N]) -> [Val<'c>; N] {
        let parameters = self.function.get_params();
        std::array::from_fn(|index| Val::new(parameters[index], types[index]))
    }

    pub fn llvm_type(&self, ty: Type) -> BasicTypeEnum<'c> {
        llvm_type(self.context, ty)
    }

    /// A constant with these bits in each lane, or one entry for all of them.
    pub fn constant(&self, ty: Type, bits: &[u64]) -> Val<'c> {
        let unsigned = ty.with_kind(Kind::UInt);
        let element = self.llvm_type(unsigned.element()).into_int_type();
        let lane = |bits: &u64| element.const_int(bits & (u64::MAX >> (64 - ty.bits)), false);
        let lanes: Vec<_> =
            bits.iter().map(lane).collect::<Vec<_>>().repeat(ty.lanes() / bits.len());
        let value = match lanes[..] {
            [only] => Val::new(only, unsigned),
            _ => Val::new(VectorType::const_vector(&lanes), unsigned),
        };
        self.reinterpret(value, ty)
    }

    /// An integer, in every lane.
    pub fn int(&self, ty: Type, value: i64) -> Val<'c> {
        self.constant(ty, &[value as u64])
    }

    pub fn binary(&self, opcode: InstructionOpcode, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        Val::new(self.llvm.build_binop(opcode, a.raw, b.raw, "").built(), a.ty)
    }

    pub fn convert(&self, opcode: InstructionOpcode, value: Val<'c>, ty: Type) -> Val<'c> {
        Val::new(self.llvm.build_cast(opcode, value.raw, self.llvm_type(ty), "").built(), ty)
    }

    /// Calls one of LLVM's intrinsics, given the types that it is overloaded on.
    pub fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[Type],
        arguments: &[Val<'c>],
    ) -> CallSiteValue<'c> {
        let overloads: Vec<_> = overloads.iter().map(|&ty| self.llvm_type(ty)).collect();
        let callee = Intrinsic::find(name)
            .and_then(|intrinsic| intrinsic.get_declaration(self.module, &overloads))
            .unwrap_or_else(|| panic!("LLVM has no {name}"));
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.raw.into()).collect();
        self.llvm.build_call(callee, &arguments, "").built()
    }

    /// The result of an intrinsic that is overloaded on its result's type alone.
    pub fn intrinsic(&self, name: &str, ty: Type, arguments: &[Val<'c>]) -> Val<'c> {
        result_of(self.call_intrinsic(name, &[ty], arguments), ty)
    }

    /// Calls an address with C's convention.
    pub fn call(
        &self,
        callee: Val<'c>,
        result: Option<Type>,
        arguments: &[Val<'c>],
    ) -> CallSiteValue<'c> {
        let signature = signature(self.context, result, arguments.iter().map(|value| value.ty));
        let raw: Vec<_> = arguments.iter().map(|argument| argument.raw.into()).collect();
        let call = self.llvm.build_indirect_call(signature, callee.pointer(), &raw, "").built();
        for (index, argument) in (0..).zip(arguments).filter(|(_, value)| value.ty.bits < 32) {
            let extension = match argument.ty.kind {
                Kind::Int => "signext",
                Kind::UInt => "zeroext",
                _ => continue,
            };
            call.add_attribute(AttributeLoc::Param(index), self.attribute(extension));
        }
        call
    }

    /// Calls an address with C's convention, and gives the result.
    pub fn call_for(&self, ty: Type, callee: Val<'c>, arguments: &[Val<'c>]) -> Val<'c> {
        result_of(self.call(callee, Some(ty), arguments), ty)
    }

    /// The address of a function, which is declared so unless the module already has it.
    pub fn function_address(&self, symbol: &str, result: Type, parameters: &[Type]) -> Val<'c> {
        let function = self.module.get_function(symbol).unwrap_or_else(|| {
            let signature = signature(self.context, Some(result), parameters.iter().copied());
            self.module.add_function(symbol, signature, None)
        });
        Val::new(function.as_global_value().as_pointer_value(), Type::HANDLE)
    }

    /// Stack memory that is never reused, and starts undefined.
    pub fn stack(&self, bytes: usize, alignment: u32) -> Val<'c> {
        let bytes = u32::try_from(bytes).expect("stack use is limited");
        let memory =
            self.prologue.build_alloca(self.context.i8_type().array_type(bytes), "").built();
        let inst = memory.as_instruction().expect("an alloca is an instruction");
        inst.set_alignment(alignment).expect("it is a power of two");
        Val::new(memory, Type::HANDLE)
    }

    /// Stack memory that is zeroed when the function starts.
    pub fn zeroed_stack(&self, bytes: usize) -> Val<'c> {
        let memory = self.stack(bytes, 64);
        self.zero_with(&self.prologue, memory, bytes);
        memory
    }

    pub fn zero(&self, memory: Val<'c>, bytes: usize) {
        self.zero_with(&self.llvm, memory, bytes);
    }

    fn zero_with(&self, llvm: &inkwell::builder::Builder<'c>, memory: Val<'c>, bytes: usize) {
        let bytes = self.context.i64_type().const_int(bytes as u64, false);
        llvm.build_memset(memory.pointer(), 1, self.context.i8_type().const_zero(), bytes).built();
    }

    /// Stack memory that the next call of this may give again.
    pub fn scratch(&self, bytes: usize) -> Val<'c> {
        let kept = self.scratch.get().filter(|&(_, size)| size >= bytes);
        let size = bytes.next_power_of_two().max(64);
        let scratch = kept.unwrap_or_else(|| (self.stack(size, 16), size));
        self.scratch.set(Some(scratch));
        scratch.0
    }

    pub fn block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn current_block(&self) -> BasicBlock<'c> {
        self.llvm.get_insert_block().expect("the builder is always in a block")
    }

    /// Continues in a block, which goes after the current one so that code reads in order.
    pub fn enter(&self, block: BasicBlock<'c>) {
        block.move_after(self.current_block()).expect("both are in the function");
        self.llvm.position_at_end(block);
    }

    /// Ends the current block, and gives it.
    pub fn jump(&self, to: BasicBlock<'c>) -> BasicBlock<'c> {
        self.llvm.build_unconditional_branch(to).built();
        self.current_block()
    }

    pub fn branch(&self, condition: Val<'c>, odds: Odds, yes: BasicBlock<'c>, no: BasicBlock<'c>) {
        let condition = condition.raw.into_int_value();
        let branch = self.llvm.build_conditional_branch(condition, yes, no).built();
        let weights = match odds {
            Odds::Likely => [1000, 1],
            Odds::Unlikely => [1, 1000],
            Odds::Unknown => return,
        };
        let [yes, no] = weights.map(|weight| self.int(Type::I32, weight).raw.into());
        let label = self.context.metadata_string("branch_weights").into();
        let node = self.context.metadata_node(&[label, yes, no]);
        branch.set_metadata(node, self.context.get_kind_id("prof")).expect("it is a node");
    }

    /// An `if` whose arms each give one value, or nothing.
    pub fn choose(
        &self,
        condition: Val<'c>,
        odds: Odds,
        then: impl FnOnce() -> Option<Val<'c>>,
        otherwise: impl FnOnce() -> Option<Val<'c>>,
    ) -> Option<Val<'c>> {
        let (yes, no, join) = (self.block(), self.block(), self.block());
        self.branch(condition, odds, yes, no);
        self.enter(yes);
        let then = then().zip(Some(self.jump(join)));
        self.enter(no);
        let otherwise = otherwise().zip(Some(self.jump(join)));
        self.enter(join);
        Some(self.merge(&[then?, otherwise?]))
    }

    /// Whichever value belongs to the block that control came from.
    pub fn merge(&self, arrivals: &[(Val<'c>, BasicBlock<'c>)]) -> Val<'c> {
        let ty = arrivals[0].0.ty;
        let phi = self.phi(ty);
        for (value, from) in arrivals {
            phi.add_incoming(&[(&value.raw, *from)]);
        }
        Val::new(phi.as_basic_value(), ty)
    }

    /// A loop that runs at least once. From the carried value, the body gives the next one and
    /// whether to go round again, or `None` if it never gets to its end. This gives whether it does.
    pub fn repeat(
        &self,
        first: Val<'c>,
        body: impl FnOnce(Val<'c>) -> Option<(Val<'c>, Val<'c>)>,
    ) -> bool {
        let top = self.block();
        let before = self.jump(top);
        self.enter(top);
        let carried = self.phi(first.ty);
        carried.add_incoming(&[(&first.raw, before)]);
        let Some((next, again)) = body(Val::new(carried.as_basic_value(), first.ty)) else {
            return false;
        };
        carried.add_incoming(&[(&next.raw, self.current_block())]);
        let after = self.block();
        self.branch(again, Odds::Unknown, top, after);
        self.enter(after);
        true
    }

    fn phi(&self, ty: Type) -> PhiValue<'c> {
        self.llvm.build_phi(self.llvm_type(ty), "").built()
    }

    pub fn give(&self, code: Val<'c>) {
        // Streamed stores are weakly ordered, and another thread may read them next.
        if self.streams.get() {
            self.call_intrinsic("llvm.x86.sse.sfence", &[], &[]);
        }
        self.llvm.build_return(Some(&code.raw)).built();
    }
}

pub fn result_of(call: CallSiteValue<'_>, ty: Type) -> Val<'_> {
    Val::new(call.try_as_basic_value().unwrap_basic(), ty)
}

fn signature(
    context: &Context,
    result: Option<Type>,
    parameters: impl Iterator<Item = Type>,
) -> FunctionType<'_> {
    let parameters: Vec<_> = parameters.map(|ty| llvm_type(context, ty).into()).collect();
    match result {
        Some(ty) => llvm_type(context, ty).fn_type(&parameters, false),
        None => context.void_type().fn_type(&parameters, false),
    }
}

fn llvm_type(context: &Context, ty: Type) -> BasicTypeEnum<'_> {
    macro_rules! widened {
        ($element:expr) => {
            if ty.is_vector() { $element.vec_type(ty.lanes.into()).into() } else { $element.into() }
        };
    }
    match (ty.kind, ty.bits) {
        (Kind::Handle, _) => widened!(context.ptr_type(AddressSpace::default())),
        (Kind::Float, 16) => widened!(context.f16_type()),
        (Kind::Float, 32) => widened!(context.f32_type()),
        (Kind::Float, _) => widened!(context.f64_type()),
        // A bfloat is only ever moved, so its bits will do.
        (_, bits) => {
            let bits = NonZeroU32::new(bits.into()).expect("every type has bits");
            let element = context.custom_width_int_type(bits).expect("LLVM has such integers");
            widened!(element)
        }
    }
}
