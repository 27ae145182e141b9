//! The LLVM back end: a [`Program`] to machine code.
//!
//! Lowering has done the optimizing, so each instruction is translated where it stands and few
//! passes follow. No translation may give poison, since any value may become an address: there are
//! no `nsw`, `inbounds` or fast-math flags here.

mod arithmetic;
mod builder;
mod calls;
mod dot;
mod function;
mod link;
mod lookup;
mod machine;
mod memory;
mod narrow;
pub mod object;
mod opaque;
mod pack;
mod parts;
mod plan;
mod poll;
#[cfg(feature = "gpu")]
pub(crate) mod ptx;
mod reduce;
mod shuffle;
#[cfg(test)]
mod tests;
mod unit;

pub use link::Code;

use crate::ir::Program;
use crate::timings::{inherited, timed};
use crate::{Error, Result, Target};
use inkwell::context::Context;
use inkwell::targets::FileType;
use machine::{Effort, Machine};
use object::{Contents, Format, Variant};
use plan::{LOADED_ENTRY, Linkage, Plan};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// LLVM recurses over expressions, on a stack that cannot grow.
const STACK_BYTES: usize = 64 << 20;

/// Compiles a program, on all cores, into this process. It finds its imports in its context.
pub fn load(program: &Program, target: &Target) -> Result<Code> {
    link(&loadable_objects(program, target)?, target)
}

/// The first half of [`load`].
pub(crate) fn loadable_objects(program: &Program, target: &Target) -> Result<Vec<Vec<u8>>> {
    if !target.runs_on_host() {
        return Err(Error::Invalid(format!("this machine cannot run code for {target}")));
    }
    let threads = thread::available_parallelism().map_or(1, usize::from);
    compile_units(&timed("codegen: plan", || Plan::new(program, Linkage::Loaded)), target, threads)
}

/// The second half. The objects are what the first gave for this target, in this build.
pub(crate) fn link(objects: &[Vec<u8>], target: &Target) -> Result<Code> {
    timed("codegen: start LLVM", || machine::initialize(target));
    timed("codegen: link", || Code::link(objects))
}

/// What the code for a target depends on that the target does not say.
pub(crate) fn tuning(target: &Target) -> String {
    machine::tuning(target)
}

/// The program as assembly.
pub fn assembly_text(program: &Program, target: &Target) -> Result<String> {
    text(program, target, Format::Assembly)
}

/// The program as the LLVM IR that instruction selection is given.
pub fn llvm_text(program: &Program, target: &Target) -> Result<String> {
    text(program, target, Format::Llvm)
}

fn text(program: &Program, target: &Target, format: Format) -> Result<String> {
    let (program, target, symbol) = (program.clone(), target.clone(), LOADED_ENTRY.into());
    let contents = Contents { variants: &[Variant { program, target, symbol }], interface: None };
    Ok(String::from_utf8_lossy(&contents.write(format)?).into_owned())
}

/// An object file for each of the plan's units. The number of threads does not affect the bytes.
fn compile_units(plan: &Plan, target: &Target, threads: usize) -> Result<Vec<Vec<u8>>> {
    let (units, claimed) = (plan.units(), AtomicUsize::new(0));
    let work = || -> Result<Vec<(usize, Vec<u8>)>> {
        let start = |effort| timed("codegen: start LLVM", || Machine::new(target, effort));
        let (hot, cold) = (start(Effort::Full)?, start(Effort::Least)?);
        let claims = std::iter::repeat_with(|| claimed.fetch_add(1, Ordering::Relaxed));
        let objects = claims.take_while(|&index| index < units.len()).map(|index| {
            let (unit, context) = (&units[index], Context::create());
            let machine = if unit.cold { &cold } else { &hot };
            (index, machine.emit(&unit::build(&context, machine, plan, unit), FileType::Object))
        });
        Ok(objects.collect())
    };
    let mut objects = thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let spawn = |_| {
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, inherited(work)).ok()
        };
        let helpers: Vec<_> = (1..threads.min(units.len())).filter_map(spawn).collect();
        let mut objects = stacker::grow(STACK_BYTES, work)?;
        for helper in helpers {
            objects.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok::<_, Error>(objects)
    })?;
    objects.sort_by_key(|&(index, _)| index);
    Ok(objects.into_iter().map(|(_, object)| object).collect())
}
