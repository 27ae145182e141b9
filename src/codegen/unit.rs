//! Builds the LLVM module of one unit: its functions, and the program's data.

use super::builder::Builder;
use super::function;
use super::machine::Machine;
use super::plan::{Plan, Unit};
use crate::ir::program::DataId;
use crate::timings::timed;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};

/// The unit's module, optimized and ready for the code generator.
pub fn build<'c>(context: &'c Context, machine: &Machine, plan: &Plan, unit: &Unit) -> Module<'c> {
    let module = machine.module(context);
    let linkage = if unit.whole { Linkage::Internal } else { Linkage::External };
    // Other units refer to the data by its symbols.
    if unit.functions.contains(&plan.entry()) {
        for (index, bytes) in plan.program.data.iter().enumerate() {
            let bytes = context.const_string(bytes, false);
            let global =
                module.add_global(bytes.get_type(), None, &data_symbol(DataId::new(index)));
            global.set_initializer(&bytes);
            global.set_constant(true);
            global.set_alignment(64);
            global.set_linkage(linkage);
        }
    }
    for &id in &unit.functions {
        let is_entry = id == plan.entry();
        let signature = if is_entry { &function::ENTRY[..] } else { &function::TASK[..] };
        let builder = Builder::define(context, &module, machine, plan.symbol(id), signature);
        builder.function.set_linkage(if is_entry { Linkage::External } else { linkage });
        if plan.function(id).cold {
            builder.add_attributes(&["optnone", "noinline"]);
        }
        timed("codegen: translate", || function::translate(&builder, plan, id));
    }
    machine.optimize(&module);
    module
}

pub fn data_symbol(data: DataId) -> String {
    format!("hlpipe.data.{}", data.index())
}
