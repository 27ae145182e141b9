//! The virtual machine.
//!
//! Linking turns each instruction into a [`Step`](step::Step): a pointer to a kernel that is made for
//! its operation, its type, its width and this CPU, and the places of its slots in a frame. Each
//! kernel ends by jumping to the next.
//!
//! Nothing in a module is trusted. Its slots hold plain numbers, the verifier has checked their sizes,
//! and the only way to any other memory is through [`Regions`](regions::Regions).

mod arithmetic;
mod control;
mod descriptors;
mod imports;
mod lanewise;
mod link;
mod memory;
mod regions;
mod shuffle;
mod step;
mod thread;

use super::module::{Import, Module};
use crate::runtime::abi::{Context, Descriptor};
use crate::{Code, Parameter, Role};
use link::Linked;
use regions::Regions;
use std::ffi::c_void;
use std::sync::Arc;
use step::Isa;
use thread::Thread;

const MOST_JUMPS_IN_QUERY: u32 = 1 << 20;

/// A module that is ready to run.
pub struct Executable {
    /// Whether the module is known to touch only the elements of a buffer, and nothing between them.
    keeps_to_elements: bool,
    parameters: Vec<Parameter>,
    data: Vec<Arc<[u8]>>,
    imports: Vec<Import>,
    functions: Vec<Linked>,
}

impl Executable {
    pub fn new(module: &Module) -> Executable {
        Executable::for_isa(module, Isa::best())
    }

    /// For a module that was just compiled from a program, whose accesses lowering has bounded.
    pub fn of_program(module: &Module) -> Executable {
        Executable { keeps_to_elements: true, ..Executable::new(module) }
    }

    fn for_isa(module: &Module, isa: Isa) -> Executable {
        Executable {
            keeps_to_elements: false,
            parameters: module.parameters.clone(),
            data: module.data.clone(),
            imports: module.imports.clone(),
            functions: link::link(module, isa),
        }
    }

    /// One for each instruction set that this CPU has.
    #[cfg(test)]
    pub fn for_each_isa(module: &Module) -> impl Iterator<Item = Executable> {
        Isa::available().map(|isa| Executable::for_isa(module, isa))
    }
}

impl Code for Executable {
    unsafe fn call(&self, context: *const Context, argv: *const *const c_void) -> i32 {
        // SAFETY: there is an argument for each parameter.
        let argument = |index: usize| unsafe { *argv.add(index) };
        let buffers = || {
            let all = self.parameters.iter().enumerate();
            let buffers = all.filter(|(_, parameter)| parameter.role != Role::Scalar);
            // SAFETY: the argument for a buffer is a true descriptor.
            buffers.map(|(index, it)| (it, unsafe { &*argument(index).cast::<Descriptor>() }))
        };
        // In a query, the outputs are only lent for reading.
        let is_run = buffers().all(|(_, buffer)| !buffer.host.is_null());
        let is_writable = |parameter: &Parameter| is_run && parameter.role == Role::Output;

        // SAFETY: the context is valid for this call, and the data outlives it.
        let mut thread = unsafe { Thread::new(self, context, Regions::of_data(&self.data)) };
        thread.fuel = (!is_run).then_some(MOST_JUMPS_IN_QUERY);
        let first_buffer = thread.regions.len();
        for (parameter, buffer) in buffers() {
            // SAFETY: the descriptor is true, and an output of a run is ours alone.
            if let Err(code) =
                unsafe { thread.receive(buffer, parameter.alignment, is_writable(parameter)) }
            {
                return code;
            }
        }
        let entry = self.functions.last().expect("a module has an entry point");
        let code = thread.call(entry, |regions, frame| {
            let mut descriptors = descriptors::received(first_buffer).map(|id| regions.handle(id));
            for (index, (parameter, slot)) in
                self.parameters.iter().zip(&entry.parameters).enumerate()
            {
                // SAFETY: the verifier matched each slot with its parameter, and so with its argument.
                unsafe {
                    match parameter.role {
                        Role::Scalar => frame.fill(*slot, argument(index).cast()),
                        _ => frame.set(slot.offset, descriptors.next().unwrap_or_default()),
                    }
                }
            }
        });
        for ((parameter, buffer), id) in buffers().zip(descriptors::received(first_buffer)) {
            // SAFETY: as when it was received, and the caller expects answers in its dimensions.
            unsafe { thread.give_back(buffer, id, is_writable(parameter)) };
        }
        code
    }
}
