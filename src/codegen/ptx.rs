//! Compiles kernels to PTX, through LLVM's NVPTX.
//!
//! That back end ends the process on a call of the math library. A kernel makes none, since
//! all its math is expanded.

use super::builder::{Builder, Built, Odds, Val, result_of};
use super::machine::{Effort, Machine};
use crate::gpu::translate::{Emitter, Place, has_barrier, translate, words};
use crate::ir::kernel::{Array, Kernel, Space};
use crate::ir::{Prim, Type};
use crate::runtime::device::ALIGNMENT;
use crate::{Result, Target};
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{self, CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};
use inkwell::types::{BasicMetadataTypeEnum, BasicType};
use inkwell::{AddressSpace, AtomicOrdering, OptimizationLevel};
use std::sync::Once;

/// The driver optimizes the PTX again, so these only clear away what would hide things from it.
const PASSES: &str = "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),adce)";
const PTX_KERNEL_CONVENTION: u32 = 71;
const GLOBAL: u16 = 1;
const SHARED: u16 = 3;

/// Code for compute capability 6.0, which the driver compiles for any later device.
pub fn module(kernels: &[Kernel], target: &Target) -> Result<Vec<u8>> {
    stacker::grow(super::STACK_BYTES, || {
        let (host, context) = (Machine::new(target, Effort::Least)?, Context::create());
        let (machine, module) = (nvptx(), context.create_module("hlpipe"));
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        for (index, kernel) in kernels.iter().enumerate() {
            let builder = define(&context, &module, &host, kernel, &format!("kernel_{index}"));
            translate(&mut Writer::new(&builder, kernel), kernel);
            builder.llvm.build_return(None).built();
        }
        debug_assert_eq!(module.verify().map_err(|fault| fault.to_string()), Ok(()));
        module
            .run_passes(PASSES, &machine, PassBuilderOptions::create())
            .expect("the passes exist");
        let text = machine.write_to_memory_buffer(&module, FileType::Assembly);
        let text = text.expect("NVPTX writes assembly");
        Ok(text.as_slice().iter().copied().filter(|&byte| byte != 0).collect())
    })
}

fn nvptx() -> TargetMachine {
    static READY: Once = Once::new();
    READY.call_once(|| targets::Target::initialize_nvptx(&Default::default()));
    let (triple, level) = (TargetTriple::create("nvptx64-nvidia-cuda"), OptimizationLevel::Default);
    let target = targets::Target::from_triple(&triple).expect("it is initialized");
    let machine = target.create_target_machine(
        &triple,
        "sm_60",
        "+ptx63",
        level,
        RelocMode::Default,
        CodeModel::Default,
    );
    machine.expect("LLVM knows this device")
}

fn define<'a, 'c>(
    context: &'c Context,
    module: &'a Module<'c>,
    host: &'a Machine<'a>,
    kernel: &Kernel,
    name: &str,
) -> Builder<'a, 'c> {
    let written = |array: &Array| {
        if let Space::Device { written } = array.space { Some(written) } else { None }
    };
    let buffers: Vec<bool> = kernel.arrays.iter().filter_map(written).collect();
    let mut parameters: Vec<BasicMetadataTypeEnum> =
        vec![context.ptr_type(GLOBAL.into()).into(); buffers.len()];
    parameters.resize(buffers.len() + words(kernel), context.i64_type().into());
    let function = module.add_function(name, context.void_type().fn_type(&parameters, false), None);
    function.set_call_conventions(PTX_KERNEL_CONVENTION);
    let [x, y, z] = kernel.threads;
    let bounds = context.create_string_attribute("nvvm.reqntid", &format!("{x},{y},{z}"));
    function.add_attribute(AttributeLoc::Function, bounds);

    let builder = Builder::start(context, module, host, function);
    builder.add_attributes(&["convergent", "nounwind"]);
    for (index, written) in (0..).zip(buffers) {
        // With both, loads go through the read-only cache.
        let attributes = match written {
            false => &["noalias", "readonly"][..],
            true if has_barrier(kernel) => &[],
            true => &["noalias"],
        };
        for name in attributes {
            function.add_attribute(AttributeLoc::Param(index), builder.attribute(name));
        }
    }
    builder
}

struct Writer<'a, 'c> {
    builder: &'a Builder<'a, 'c>,
    /// Each with the type of its elements.
    arrays: Vec<(Val<'c>, Type)>,
    words: Vec<Val<'c>>,
}

impl<'a, 'c> Writer<'a, 'c> {
    fn new(builder: &'a Builder<'a, 'c>, kernel: &Kernel) -> Self {
        let mut parameters = builder.function.get_param_iter();
        let declare = |&Array { element, space }: &Array| {
            let pointer = match space {
                Space::Device { .. } => {
                    Val::new(parameters.next().expect("it has one"), Type::HANDLE)
                }
                Space::Private(length) => builder.zeroed_stack(length * element.bytes()),
                Space::Shared(length) => {
                    let ty = builder.llvm_type(element).array_type(length as u32);
                    let global =
                        builder.module.add_global(ty, Some(AddressSpace::from(SHARED)), "shared");
                    global.set_initializer(&ty.get_undef());
                    global.set_linkage(Linkage::Internal);
                    global.set_alignment(ALIGNMENT as u32);
                    Val::new(global.as_pointer_value(), Type::HANDLE)
                }
            };
            (pointer, element)
        };
        let arrays = kernel.arrays.iter().map(declare).collect();
        Writer {
            builder,
            arrays,
            words: parameters.map(|word| Val::new(word, Type::U64)).collect(),
        }
    }

    /// The back end joins neighbouring accesses into a vector, if they are aligned as one.
    fn alignment(&self, place: Place<Val<'c>>) -> usize {
        place.alignment(self.arrays[place.array].1, ALIGNMENT as usize)
    }

    fn pointer(&self, Place { array, index, displacement, .. }: Place<Val<'c>>) -> Val<'c> {
        let (base, element) = self.arrays[array];
        let pointer = self.builder.offset(base, index, element.bytes());
        self.builder.offset_bytes(pointer, displacement as usize * element.bytes())
    }
}

impl<'c> Emitter for Writer<'_, 'c> {
    type Value = Val<'c>;

    fn index_type(&self) -> Type {
        Type::I32
    }

    fn coordinates(&mut self) -> [Val<'c>; 6] {
        ["ctaid.x", "ctaid.y", "ctaid.z", "tid.x", "tid.y", "tid.z"].map(|register| {
            let name = format!("llvm.nvvm.read.ptx.sreg.{register}");
            result_of(self.builder.call_intrinsic(&name, &[], &[]), Type::U32)
        })
    }

    fn word(&mut self, index: usize) -> Val<'c> {
        self.words[index]
    }

    fn constant(&mut self, ty: Type, bits: u64) -> Val<'c> {
        self.builder.constant(ty, &[bits])
    }

    fn compute(&mut self, prim: Prim, ty: Type, operands: &[Val<'c>]) -> Val<'c> {
        self.builder.compute(prim, ty, operands)
    }

    fn load(&mut self, place: Place<Val<'c>>) -> Val<'c> {
        self.builder.load_aligned(
            self.pointer(place),
            self.arrays[place.array].1,
            self.alignment(place),
        )
    }

    fn store(&mut self, place: Place<Val<'c>>, value: Val<'c>) {
        self.builder.store_aligned(self.pointer(place), value, self.alignment(place));
    }

    fn compare_and_swap(&mut self, place: Place<Val<'c>>, [old, new]: [Val<'c>; 2]) -> Val<'c> {
        let (llvm, relaxed) = (&self.builder.llvm, AtomicOrdering::Monotonic);
        let pair =
            llvm.build_cmpxchg(self.pointer(place).pointer(), old.raw, new.raw, relaxed, relaxed);
        Val::new(llvm.build_extract_value(pair.built(), 0, "").built(), old.ty)
    }

    fn atomic(&mut self, prim: Prim, place: Place<Val<'c>>, value: Val<'c>) {
        self.builder.atomic(prim, self.pointer(place), value);
    }

    fn barrier(&mut self) {
        let first = [self.builder.int(Type::I32, 0)];
        self.builder.call_intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &first);
    }

    fn branch(
        &mut self,
        condition: Val<'c>,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let builder = self.builder;
        let [then, otherwise, join] = [(); 3].map(|()| builder.block());
        builder.branch(condition, Odds::Unknown, then, otherwise);
        let [(a, from_a), (b, from_b)] = [then, otherwise].map(|block| {
            builder.enter(block);
            (arm(self, block == then), builder.jump(join))
        });
        builder.enter(join);
        a.into_iter().zip(b).map(|(a, b)| builder.merge(&[(a, from_a), (b, from_b)])).collect()
    }

    fn repeat(&mut self, first: Val<'c>, body: impl FnOnce(&mut Self, Val<'c>) -> [Val<'c>; 2]) {
        let builder = self.builder;
        builder.repeat(first, |current| Some(body(self, current).into()));
    }
}
