//! Declares a kernel's entry point, its arrays and its arguments.

use super::{Built, Val, Writer};
use crate::gpu::translate::{Place, has_barrier, words};
use crate::ir::kernel::{Array, Kernel, Space};
use crate::ir::{Prim, Type};
use rspirv::dr::Operand;
use rspirv::spirv::{
    BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl,
    FunctionParameterAttribute, Op, StorageClass, Word,
};

/// What the kernel being written can reach.
#[derive(Default)]
pub struct Interface {
    /// Each with its variable or parameter.
    pub arrays: Vec<(Array, Word)>,
    pub words: Vec<Val>,
}

impl Writer {
    pub fn declare_coordinates(&mut self) {
        self.coordinates = [BuiltIn::WorkgroupId, BuiltIn::LocalInvocationId].map(|built_in| {
            let ty = self.coordinates_type();
            let variable = self.variable(StorageClass::Input, ty, None);
            self.builder.decorate(variable, Decoration::BuiltIn, [Operand::BuiltIn(built_in)]);
            variable
        });
    }

    fn coordinate_type(&self) -> Type {
        if self.is_vulkan { Type::U32 } else { Type::U64 }
    }

    fn coordinates_type(&mut self) -> Word {
        let element = self.ty(self.coordinate_type());
        self.builder.type_vector(element, 3)
    }

    pub fn coordinate(&mut self, index: usize) -> Val {
        let (ty, vector_type) = (self.coordinate_type(), self.coordinates_type());
        let vector =
            self.builder.load(vector_type, None, self.coordinates[index / 3], None, []).built();
        let element_type = self.ty(ty);
        let id = self.builder.composite_extract(element_type, None, vector, [index as u32 % 3]);
        Val { id: id.built(), ty }
    }

    /// Leaves the builder in the kernel's first block.
    pub fn begin_kernel(&mut self, kernel: &Kernel, name: &str) {
        let mut variables = vec![0; kernel.arrays.len()];
        let mut globals = self.coordinates.to_vec();
        for (array, variable) in kernel.arrays.iter().zip(&mut variables) {
            if let Space::Shared(length) = array.space {
                let ty = self.array_type(array.element, length);
                *variable = self.variable(StorageClass::Workgroup, ty, None);
                globals.extend(self.is_vulkan.then_some(*variable));
            }
        }
        let buffers = kernel.arrays.iter().zip(&mut variables).filter_map(|(array, variable)| {
            let Space::Device { written } = array.space else { return None };
            Some(Buffer {
                element: array.element,
                written,
                is_shared: written && has_barrier(kernel),
                variable,
            })
        });
        let (function, block) = match self.is_vulkan {
            true => self.begin_shader(buffers.collect(), words(kernel), &mut globals),
            false => (self.begin_function_of(buffers.collect(), words(kernel)), None),
        };
        let label = self.builder.id();
        self.enter(label);
        for (array, variable) in kernel.arrays.iter().zip(&mut variables) {
            if let Space::Private(length) = array.space {
                let ty = self.array_type(array.element, length);
                let zeros = self.builder.constant_null(ty);
                *variable = self.variable(StorageClass::Function, ty, Some(zeros));
            }
        }
        if let Some(block) = block {
            self.kernel.words =
                (0..words(kernel)).map(|index| self.load_word(block, index)).collect();
        }
        self.kernel.arrays = kernel.arrays.iter().copied().zip(variables).collect();

        let (model, mode, widths) = match self.is_vulkan {
            true => (ExecutionModel::GLCompute, ExecutionMode::SignedZeroInfNanPreserve, &[32][..]),
            false => (ExecutionModel::Kernel, ExecutionMode::ContractionOff, &[][..]),
        };
        self.builder.entry_point(model, function, name, globals);
        self.builder.execution_mode(function, ExecutionMode::LocalSize, kernel.threads);
        self.builder.execution_mode(function, mode, widths);
    }

    /// OpenCL passes everything as parameters.
    fn begin_function_of(&mut self, buffers: Vec<Buffer>, words: usize) -> Word {
        let pointer_type = |buffer: &Buffer| {
            let element = self.ty(buffer.element);
            self.pointer_type(StorageClass::CrossWorkgroup, element)
        };
        let mut types: Vec<Word> = buffers.iter().map(pointer_type).collect();
        types.extend(vec![self.ty(Type::U64); words]);
        let function = self.begin_function(&types);
        let parameters: Vec<Word> =
            types.iter().map(|&ty| self.builder.function_parameter(ty).built()).collect();
        self.kernel.words =
            parameters[buffers.len()..].iter().map(|&id| Val { id, ty: Type::U64 }).collect();
        for (buffer, parameter) in buffers.into_iter().zip(parameters) {
            *buffer.variable = parameter;
            if !buffer.is_shared {
                let attribute =
                    Operand::FunctionParameterAttribute(FunctionParameterAttribute::NoAlias);
                self.builder.decorate(parameter, Decoration::FuncParamAttr, [attribute]);
            }
        }
        function
    }

    /// Vulkan binds the words and then each buffer. Also gives the variable that holds the words.
    fn begin_shader(
        &mut self,
        buffers: Vec<Buffer>,
        words: usize,
        globals: &mut Vec<Word>,
    ) -> (Word, Option<Word>) {
        let members = vec![self.ty(Type::U64); words];
        let block = self.bind(StorageClass::Uniform, &members, 0);
        globals.push(block);
        for (binding, Buffer { element, written, is_shared, variable }) in (1..).zip(buffers) {
            match element.bits {
                8 => self.require(Capability::StorageBuffer8BitAccess),
                16 => self.require(Capability::StorageBuffer16BitAccess),
                _ => {}
            }
            let (id, element_type) = (self.builder.id(), self.ty(element));
            let elements = self.builder.type_runtime_array_id(Some(id), element_type);
            self.decorate_with(elements, Decoration::ArrayStride, element.bytes() as u32);
            *variable = self.bind(StorageClass::StorageBuffer, &[elements], binding);
            let access = if is_shared { Decoration::Coherent } else { Decoration::Restrict };
            for decoration in
                [access].into_iter().chain((!written).then_some(Decoration::NonWritable))
            {
                self.builder.decorate(*variable, decoration, []);
            }
            globals.push(*variable);
        }
        (self.begin_function(&[]), Some(block))
    }

    /// A variable whose members are a word apart.
    fn bind(&mut self, class: StorageClass, members: &[Word], binding: u32) -> Word {
        let id = self.builder.id();
        let ty = self.builder.type_struct_id(Some(id), members.iter().copied());
        self.builder.decorate(ty, Decoration::Block, []);
        for member in 0..members.len() as u32 {
            self.builder.member_decorate(
                ty,
                member,
                Decoration::Offset,
                [Operand::LiteralBit32(8 * member)],
            );
        }
        let variable = self.variable(class, ty, None);
        self.decorate_with(variable, Decoration::DescriptorSet, 0);
        self.decorate_with(variable, Decoration::Binding, binding);
        variable
    }

    fn load_word(&mut self, block: Word, index: usize) -> Val {
        let (word, member) = (self.ty(Type::U64), self.int(Type::U32, index as i128));
        let ty = self.pointer_type(StorageClass::Uniform, word);
        let pointer = self.builder.access_chain(ty, None, block, [member.id]).built();
        self.op(Op::Load, Type::U64, &[pointer])
    }

    pub fn pointer_to(&mut self, Place { array, mut index, displacement, .. }: Place<Val>) -> Word {
        if displacement != 0 {
            let displacement = self.bits(index.ty, displacement);
            index = self.prim(Prim::Add, index.ty, &[index, displacement]);
        }
        let (Array { element, space }, base) = self.kernel.arrays[array];
        let class = match space {
            Space::Device { .. } if self.is_vulkan => StorageClass::StorageBuffer,
            Space::Device { .. } => StorageClass::CrossWorkgroup,
            Space::Shared(_) => StorageClass::Workgroup,
            Space::Private(_) => StorageClass::Function,
        };
        let (element, zero) = (self.ty(element), self.int(Type::U32, 0).id);
        let ty = self.pointer_type(class, element);
        match class {
            StorageClass::CrossWorkgroup => {
                self.builder.in_bounds_ptr_access_chain(ty, None, base, index.id, [])
            }
            StorageClass::StorageBuffer => {
                self.builder.access_chain(ty, None, base, [zero, index.id])
            }
            _ => self.builder.in_bounds_access_chain(ty, None, base, [index.id]),
        }
        .built()
    }

    fn begin_function(&mut self, parameters: &[Word]) -> Word {
        let void = self.builder.type_void();
        let ty = self.builder.type_function(void, parameters.iter().copied());
        self.builder.begin_function(void, None, FunctionControl::NONE, ty).built()
    }

    fn array_type(&mut self, element: Type, length: usize) -> Word {
        let (element, length) = (self.ty(element), self.int(Type::U32, length as i128));
        self.builder.type_array(element, length.id)
    }

    fn variable(&mut self, class: StorageClass, ty: Word, initial: Option<Word>) -> Word {
        let pointer_type = self.pointer_type(class, ty);
        self.builder.variable(pointer_type, None, class, initial)
    }

    fn decorate_with(&mut self, target: Word, decoration: Decoration, number: u32) {
        self.builder.decorate(target, decoration, [Operand::LiteralBit32(number)]);
    }
}

struct Buffer<'a> {
    element: Type,
    written: bool,
    /// Whether threads may pass values to each other through it.
    is_shared: bool,
    variable: &'a mut Word,
}
