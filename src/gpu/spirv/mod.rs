//! Writes SPIR-V. OpenCL and Vulkan differ only in how a kernel is given its arguments, and in the
//! names of a few instructions.
//!
//! Every integer type is declared unsigned, as OpenCL demands: the instruction carries the sign.

mod arithmetic;
mod body;
mod interface;

use super::translate::translate;
use crate::GpuApi;
use crate::ir::Type;
use crate::ir::kernel::Kernel;
use rspirv::binary::Assemble;
use rspirv::dr::{Builder, InsertPoint, Instruction, Operand};
use rspirv::spirv::{AddressingModel, Capability, MemoryModel, Op, StorageClass, Word};
use rustc_hash::{FxHashMap, FxHashSet};

pub fn module(kernels: &[Kernel], api: GpuApi) -> Vec<u8> {
    let mut writer = Writer::new(api == GpuApi::Vulkan);
    for (index, kernel) in kernels.iter().enumerate() {
        writer.begin_kernel(kernel, &format!("kernel_{index}"));
        translate(&mut writer, kernel);
        writer.builder.ret().built();
        writer.builder.end_function().built();
    }
    writer.builder.module().assemble().into_iter().flat_map(u32::to_le_bytes).collect()
}

struct Writer {
    builder: Builder,
    is_vulkan: bool,
    /// The imported math instructions.
    library: Word,
    capabilities: FxHashSet<Capability>,
    /// By width, and whether they are floats.
    types: FxHashMap<(u8, bool), Word>,
    pointer_types: FxHashMap<(StorageClass, Word), Word>,
    constants: FxHashMap<(Word, u64), Word>,
    /// The variables that hold the coordinates of the block and of the thread.
    coordinates: [Word; 2],
    kernel: interface::Interface,
    /// The label of the block being written.
    label: Word,
    /// The i32 values behind each float that is one, or the quotient of two.
    wholes: FxHashMap<Word, (Val, Option<Val>)>,
}

#[derive(Clone, Copy)]
struct Val {
    id: Word,
    ty: Type,
}

/// rspirv reports misuse of its builder as an error, which here is a broken invariant.
trait Built<T> {
    fn built(self) -> T;
}

impl<T> Built<T> for Result<T, rspirv::dr::Error> {
    #[track_caller]
    fn built(self) -> T {
        self.expect("the instruction is in a block")
    }
}

impl Writer {
    fn new(is_vulkan: bool) -> Writer {
        use Capability::*;
        let mut builder = Builder::new();
        let (minor, capabilities, library, addressing, memory) = match is_vulkan {
            true => (
                5,
                [Shader, SignedZeroInfNanPreserve],
                "GLSL.std.450",
                AddressingModel::Logical,
                MemoryModel::GLSL450,
            ),
            false => (
                0,
                [Kernel, Addresses],
                "OpenCL.std",
                AddressingModel::Physical64,
                MemoryModel::OpenCL,
            ),
        };
        builder.set_version(1, minor);
        builder.memory_model(addressing, memory);
        let mut writer = Writer {
            library: builder.ext_inst_import(library),
            builder,
            is_vulkan,
            capabilities: FxHashSet::default(),
            types: FxHashMap::default(),
            pointer_types: FxHashMap::default(),
            constants: FxHashMap::default(),
            coordinates: [0; 2],
            kernel: interface::Interface::default(),
            label: 0,
            wholes: FxHashMap::default(),
        };
        capabilities.into_iter().for_each(|capability| writer.require(capability));
        writer.declare_coordinates();
        writer
    }

    fn require(&mut self, capability: Capability) {
        if self.capabilities.insert(capability) {
            self.builder.capability(capability);
        }
    }

    fn ty(&mut self, ty: Type) -> Word {
        let key = (ty.bits, ty.is_float());
        if let Some(&id) = self.types.get(&key) {
            return id;
        }
        match key {
            (8, _) => self.require(Capability::Int8),
            (16, _) => self.require(Capability::Int16),
            (64, false) => self.require(Capability::Int64),
            (64, true) => self.require(Capability::Float64),
            _ => {}
        }
        let id = match key {
            (1, _) => self.builder.type_bool(),
            (bits, true) => self.builder.type_float(bits.into(), None),
            (bits, false) => self.builder.type_int(bits.into(), 0),
        };
        *self.types.entry(key).or_insert(id)
    }

    fn pointer_type(&mut self, class: StorageClass, pointee: Word) -> Word {
        let declare = || self.builder.type_pointer(None, class, pointee);
        *self.pointer_types.entry((class, pointee)).or_insert_with(declare)
    }

    /// Only the low bits count.
    fn bits(&mut self, ty: Type, bits: u64) -> Val {
        let (type_id, bits) = (self.ty(ty), bits & (u64::MAX >> (64 - ty.bits)));
        let declare = || match ty.bits {
            1 if bits == 1 => self.builder.constant_true(type_id),
            1 => self.builder.constant_false(type_id),
            64 => self.builder.constant_bit64(type_id, bits),
            _ => self.builder.constant_bit32(type_id, bits as u32),
        };
        Val { id: *self.constants.entry((type_id, bits)).or_insert_with(declare), ty }
    }

    fn int(&mut self, ty: Type, value: i128) -> Val {
        self.bits(ty, value as u64)
    }

    /// Appends an instruction whose operands are all ids.
    fn op(&mut self, op: Op, ty: Type, operands: &[Word]) -> Val {
        let (type_id, id) = (self.ty(ty), self.builder.id());
        let operands = operands.iter().map(|&operand| Operand::IdRef(operand)).collect();
        let instruction = Instruction::new(op, Some(type_id), Some(id), operands);
        self.builder.insert_into_block(InsertPoint::End, instruction).built();
        Val { id, ty }
    }

    fn enter(&mut self, label: Word) {
        self.label = self.builder.begin_block(Some(label)).built();
    }
}
