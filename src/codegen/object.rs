//! Object files: a pipeline's code for one or more targets, and the C functions that lead to it.

use super::builder::{Builder, Built, Val};
use super::machine::{Effort, Machine};
use super::plan::{Linkage, Plan};
use super::{STACK_BYTES, unit};
use crate::ir::{Program, Type};
use crate::{Result, Target};
use inkwell::context::Context;
use inkwell::module::{Linkage as Visibility, Module};
use inkwell::targets::FileType;
use inkwell::values::BasicValueEnum;
use inkwell::{AddressSpace, DLLStorageClass};

pub use super::calls::is_library_symbol;

/// What one object file holds.
pub struct Contents<'a> {
    /// At least one, and all for one platform.
    pub variants: &'a [Variant],
    /// With this, the variants are private and call their imports by name. Without it, each is a
    /// global [`Entry`](crate::runtime::abi::Entry) that finds its imports in its context.
    pub interface: Option<&'a Interface>,
}

/// The code for one target.
pub struct Variant {
    pub program: Program,
    pub target: Target,
    pub symbol: String,
}

/// The functions `NAME`, `NAME_argv` and `NAME_metadata`.
pub struct Interface {
    pub name: String,
    /// The type of each parameter of `NAME`, or `None` for a buffer.
    pub parameters: Vec<Option<Type>>,
    /// What `NAME_metadata` points to.
    pub metadata: Datum,
    /// The function that `NAME_argv` calls, with a pointer to `pipeline` and then `argv`.
    pub runner: &'static str,
    pub pipeline: Datum,
}

/// A constant, laid out as in C.
#[derive(Clone)]
pub enum Datum {
    U32(u32),
    U64(u64),
    Null,
    /// A structure, or an array.
    Record(Vec<Datum>),
    /// This and the rest are pointers.
    To(Box<Datum>),
    Text(String),
    /// To a word that starts as zero, and can be written.
    Variable,
    Metadata,
    Entry {
        variant: usize,
    },
}

#[derive(Clone, Copy)]
pub enum Format {
    Object,
    Assembly,
    Llvm,
}

const METADATA: &str = "hlpipe.metadata";

impl Contents<'_> {
    pub fn write(&self, format: Format) -> Result<Vec<u8>> {
        stacker::grow(STACK_BYTES, || {
            // What runs before a variant is chosen must suit any CPU.
            let (context, platform) = (Context::create(), self.variants[0].target.platform());
            let machine = Machine::new(&platform, Effort::Full)?;
            let module = machine.module(&context);
            for variant in self.variants {
                let linked = module.link_in_module(self.translate(&context, variant)?);
                linked.expect("the variants' symbols differ");
            }
            if let Some(interface) = self.interface {
                let (context, module, machine) = (&context, &module, &machine);
                Exporter { context, module, machine, variants: self.variants }.export(interface);
            }
            Ok(match format {
                Format::Object => machine.emit(&module, FileType::Object),
                Format::Assembly => machine.emit(&module, FileType::Assembly),
                Format::Llvm => module.to_string().into(),
            })
        })
    }

    fn translate<'c>(&self, context: &'c Context, variant: &Variant) -> Result<Module<'c>> {
        let machine = Machine::new(&variant.target, Effort::Full)?;
        let linkage = if self.interface.is_some() { Linkage::Object } else { Linkage::Loaded };
        let plan = Plan::new(&variant.program, linkage);
        let module = unit::build(context, &machine, &plan, &plan.whole());
        for function in module.get_functions().filter(|f| f.count_basic_blocks() > 0) {
            machine.pin(context, function);
        }
        let entry = module.get_function(plan.symbol(plan.entry())).expect("the unit is whole");
        entry.as_global_value().set_name(&variant.symbol);
        Ok(module)
    }
}

/// Adds an interface to a module that has the variants.
struct Exporter<'a, 'c> {
    context: &'c Context,
    module: &'a Module<'c>,
    machine: &'a Machine<'a>,
    variants: &'a [Variant],
}

impl<'a, 'c> Exporter<'a, 'c> {
    fn export(&self, interface: &Interface) {
        let Interface { name, parameters, metadata, runner, pipeline } = interface;
        let [with_argv, with_metadata] = ["argv", "metadata"].map(|part| format!("{name}_{part}"));
        let pointer = self.context.ptr_type(AddressSpace::default());

        let metadata = self.global(METADATA, self.constant(metadata), true);
        let getter = self.module.add_function(&with_metadata, pointer.fn_type(&[], false), None);
        let llvm = self.context.create_builder();
        llvm.position_at_end(self.context.append_basic_block(getter, ""));
        llvm.build_return(Some(&metadata)).built();

        let builder = self.define(&with_argv, &[Type::HANDLE]);
        let [argv] = builder.parameters([Type::HANDLE]);
        let pipeline = Val::new(self.global("", self.constant(pipeline), true), Type::HANDLE);
        let runner = builder.function_address(runner, Type::I32, &[Type::HANDLE; 2]);
        builder.give(builder.call_for(Type::I32, runner, &[pipeline, argv]));

        self.define_typed(name, parameters, &with_argv);

        let function = |symbol: &str| self.module.get_function(symbol).expect("it is defined");
        for variant in self.variants {
            function(&variant.symbol).set_linkage(Visibility::Internal);
        }
        if self.machine.target.has("windows") {
            for symbol in [name, &with_argv, &with_metadata] {
                function(symbol).as_global_value().set_dll_storage_class(DLLStorageClass::Export);
            }
        }
    }

    /// A function that gathers its arguments into an `argv`.
    fn define_typed(&self, name: &str, parameters: &[Option<Type>], callee: &str) {
        let types: Vec<_> = parameters.iter().map(|ty| ty.unwrap_or(Type::HANDLE)).collect();
        let (builder, word) = (self.define(name, &types), Type::HANDLE.bytes());
        let argv = builder.stack(types.len() * word, word as u32);
        for (index, raw) in builder.function.get_param_iter().enumerate() {
            let mut argument = Val::new(raw, types[index]);
            if parameters[index].is_some() {
                let copy = builder.stack(word, word as u32);
                builder.store(copy, argument);
                argument = copy;
            }
            builder.store(builder.offset_bytes(argv, index * word), argument);
        }
        let callee = builder.function_address(callee, Type::I32, &[Type::HANDLE]);
        builder.give(builder.call_for(Type::I32, callee, &[argv]));
    }

    fn define(&self, name: &str, parameters: &[Type]) -> Builder<'a, 'c> {
        Builder::define(self.context, self.module, self.machine, name, parameters)
    }

    fn constant(&self, datum: &Datum) -> BasicValueEnum<'c> {
        let Exporter { context, module, .. } = self;
        match datum {
            Datum::U32(value) => context.i32_type().const_int((*value).into(), false).into(),
            Datum::U64(value) => context.i64_type().const_int(*value, false).into(),
            Datum::Null => context.ptr_type(AddressSpace::default()).const_null().into(),
            Datum::Record(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| self.constant(field)).collect();
                context.const_struct(&fields, false).into()
            }
            Datum::To(pointee) => self.global("", self.constant(pointee), true),
            Datum::Text(text) => {
                self.global("", context.const_string(text.as_bytes(), true).into(), true)
            }
            Datum::Variable => self.global("", self.constant(&Datum::Null), false),
            Datum::Metadata => {
                module.get_global(METADATA).expect("it comes first").as_pointer_value().into()
            }
            Datum::Entry { variant } => {
                let entry = module.get_function(&self.variants[*variant].symbol);
                entry.expect("it is linked in").as_global_value().as_pointer_value().into()
            }
        }
    }

    fn global(&self, name: &str, value: BasicValueEnum<'c>, constant: bool) -> BasicValueEnum<'c> {
        let global = self.module.add_global(value.get_type(), None, name);
        global.set_initializer(&value);
        global.set_constant(constant);
        global.set_alignment(8);
        global.set_linkage(Visibility::Private);
        global.as_pointer_value().into()
    }
}
