//! Files that nobody meant to write. Whatever one holds, it must give a result or an error.

mod damage;
mod mutate;

pub use damage::damaged;
pub use mutate::mutated;

use super::Dice;
use super::case::Compile;
use super::guarded::{Guard, Guarded};
use hlpipe::host::ExternParameter::{Input, Output};
use hlpipe::runtime::abi::Descriptor;
use hlpipe::{Args, Compiled, Error, Host, Options, Parameter, Pipeline, Region, Result, Role};
use hlpipe::{Scalar, Shape, Type, Variants, View, ViewMut};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// The most bytes of any buffer, and of all scratch memory.
const MEMORY: usize = 16 << 20;
/// How long a run may take before it is cancelled.
const PATIENCE: Duration = Duration::from_millis(500);

/// How far a file got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    NotLoaded,
    NotCompiled,
    /// The code refused its arguments, or failed as it ran.
    Failed,
    Cancelled,
    Ran,
}

impl Fate {
    pub const ALL: [Fate; 5] =
        [Fate::NotLoaded, Fate::NotCompiled, Fate::Failed, Fate::Cancelled, Fate::Ran];
}

/// Loads, compiles and runs a file, with guard pages round each buffer and block of scratch memory.
pub fn attempt(bytes: &[u8], seed: u64, compile: Compile) -> Fate {
    let Ok(pipeline) = Pipeline::from_bytes(bytes) else { return Fate::NotLoaded };
    let dice = &mut Dice::new(seed);
    let guard = dice.pick(&[Guard::Before, Guard::After]);
    let variants = dice.pick(&[Variants::PerLayout, Variants::PerShape]);
    let options = Options { host: host(guard), variants, lazy: true, ..Options::default() };
    match compile(&pipeline, options).and_then(|compiled| run(&compiled, guard, dice)) {
        Ok(()) => Fate::Ran,
        Err(Error::Cancelled) => Fate::Cancelled,
        Err(Error::Run { .. } | Error::Argument(_) | Error::Buffer(_)) => Fate::Failed,
        Err(_) => Fate::NotCompiled,
    }
}

fn host(guard: Guard) -> Host {
    let host = Host::new().threads(2).allocator(Arc::new(guard)).separate_blocks();
    let host = host.memory_limit(MEMORY).on_print(|_| {}).on_trace(|_| {});
    // SAFETY: these are its types, and it touches only what the descriptors describe.
    unsafe { host.c_function(mutate::STAGE, &[Input, Output], Type::I32, fickle_stage as _) }
}

fn run(compiled: &Compiled, guard: Guard, dice: &mut Dice) -> Result<()> {
    let (scalars, buffers): (Vec<_>, Vec<_>) =
        compiled.parameters().iter().partition(|p| p.role == Role::Scalar);
    let scalars: Vec<_> = scalars.iter().map(|p| (p.name.clone(), scalar(p.ty, dice))).collect();
    let with_scalars =
        || scalars.iter().fold(Args::new(), |args, (name, value)| args.with(name.clone(), *value));

    let extents = [dice.int(1..=40), dice.int(1..=20), 3];
    let mut question = with_scalars();
    for output in buffers.iter().filter(|p| p.role == Role::Output) {
        let extents: Vec<i32> = (0..output.rank).map(|d| *extents.get(d).unwrap_or(&1)).collect();
        question.push(output.name.clone(), Region::new(&extents));
    }
    // Where the question has no answer, or one that is too large, the run must refuse a small buffer.
    let needs = compiled.query(question).unwrap_or_default();
    let mut arrays = Vec::new();
    for parameter in buffers {
        let needed = needs.get(&parameter.name).filter(|shape| shape.span() <= MEMORY / 8).cloned();
        let mut shape = needed.map_or_else(|| Shape::dense(&vec![1; parameter.rank]), Ok)?;
        if parameter.rank > 0 && dice.chance(4) {
            let mut dims = shape.dims().to_vec();
            dims[dice.bits() as usize % parameter.rank].extent /= 2;
            shape = Shape::new(dims)?;
        }
        arrays.push((parameter, noise(parameter, &shape, guard, dice), shape));
    }

    let mut args = with_scalars();
    for (Parameter { name, ty, role, .. }, memory, shape) in &mut arrays {
        match role {
            Role::Output => {
                args.push(name.clone(), ViewMut::from_bytes(*ty, memory, shape.clone())?)
            }
            _ => args.push(name.clone(), View::from_bytes(*ty, memory, shape.clone())?),
        }
    }
    let (mut call, cancel) = (compiled.bind(args)?, &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || cancel.store(ended.recv_timeout(PATIENCE).is_err(), Relaxed));
        call.run_until(cancel)
    })
}

fn scalar(ty: Type, dice: &mut Dice) -> Scalar {
    let (small, any) = (super::Value::from_int(ty, dice.int(1..=5)), dice.value(ty));
    Scalar::from_bits(ty, if dice.chance(10) { any } else { small }.bits())
}

fn noise(parameter: &Parameter, shape: &Shape, guard: Guard, dice: &mut Dice) -> Guarded {
    let mut memory = Guarded::new(guard, shape.span(), parameter.ty.bytes());
    fastrand::Rng::with_seed(dice.bits()).fill(&mut memory);
    if parameter.ty.is_bool() {
        memory.iter_mut().for_each(|byte| *byte &= 1);
    }
    memory
}

/// An extern stage whose answers to queries contradict each other, and which then touches the
/// farthest elements of both buffers.
unsafe extern "C" fn fickle_stage(input: &Descriptor, output: &Descriptor) -> i32 {
    static QUERIES: AtomicI32 = AtomicI32::new(0);
    let (whim, is_query) =
        (QUERIES.fetch_add(1, Relaxed) % 5, input.host.is_null() || output.host.is_null());
    for buffer in [input, output] {
        // SAFETY: the descriptor is valid. Without memory, its shape is ours to set.
        unsafe {
            let dims = (0..buffer.rank as usize).map(|d| buffer.dims.add(d));
            if buffer.host.is_null() {
                for dim in dims {
                    (*dim).min = (*dim).min.wrapping_sub(whim);
                    (*dim).extent = (*dim).extent.wrapping_add(2 * whim + 1);
                }
            } else if !is_query && dims.clone().all(|dim| (*dim).extent > 0) {
                let last = dims
                    .map(|dim| ((*dim).extent - 1) as isize * (*dim).stride as isize)
                    .sum::<isize>();
                buffer.host.read_volatile();
                buffer.host.offset(last * buffer.ty.bytes() as isize).read_volatile();
            }
        }
    }
    0
}
