//! What `NAME_argv` calls. `src/aot/exports.rs` writes the constants that these structures read.

use crate::hook::{UserContext, in_context};
use crate::runtime::abi::{DEVICE_DIRTY, Descriptor, ElementType, Entry, HOST_DIRTY, code};
use crate::runtime::device::{SUPPORT, Stream, Support};
use crate::runtime::{Failure, Hooks, Resources, Runtime, Scratch, TraceEvent, cpu};
use crate::{device, memory, messages, threads, trace};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, LazyLock};
use std::{ptr, slice};

/// One compiled pipeline.
#[repr(C)]
pub struct Pipeline {
    /// A [`State`], or null until the first call.
    state: &'static AtomicPtr<c_void>,
    metadata: &'static Metadata,
    /// The best come first.
    variants: *const Variant,
    variant_count: u32,
    /// Whether the first argument is the user context.
    has_user_context: u32,
}

#[repr(C)]
struct Variant {
    entry: Entry,
    /// What it needs of the CPU, joined by dashes.
    features: *const c_char,
}

/// The start of Halide's `halide_filter_metadata_t`.
#[repr(C)]
struct Metadata {
    version: i32,
    argument_count: u32,
    arguments: *const Argument,
}

/// Halide's `halide_filter_argument_t`.
#[repr(C)]
struct Argument {
    name: *const c_char,
    kind: i32,
    rank: i32,
    ty: ElementType,
    values_and_estimates: [*const c_void; 5],
}

const SCALAR: i32 = 0;
const OUTPUT: i32 = 2;

/// What a pipeline keeps between calls.
struct State {
    /// Absent if no variant suits this CPU.
    entry: Option<Entry>,
    scratch: Scratch,
}

static RESOURCES: LazyLock<Resources> =
    LazyLock::new(|| Resources { executor: Arc::new(threads::Hooked), ..Resources::default() });
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new(&RESOURCES));

weak! {
    /// The number changes with anything that generated code assumes of the runtime.
    fn hlpipe_run_1(pipeline: &Pipeline, argv: *const *mut c_void) -> c_int {
        // SAFETY: the caller passes an argument for each that the metadata lists, or nulls.
        unsafe { pipeline.call(argv, None) }
    }

    /// For a pipeline whose target has a GPU. The linker drops the drivers unless this is used.
    fn hlpipe_run_gpu_1(pipeline: &Pipeline, argv: *const *mut c_void) -> c_int {
        // SAFETY: likewise.
        unsafe { pipeline.call(argv, Some(SUPPORT)) }
    }

    fn halide_memoization_cache_evict(_context: UserContext, key: u64) {
        RUNTIME.evict(key);
    }

    /// Zero means the default.
    fn halide_memoization_cache_set_size(bytes: i64) {
        let asked = usize::try_from(bytes).ok().filter(|&bytes| bytes > 0);
        RUNTIME.resize_cache(asked.unwrap_or(RESOURCES.cache_size));
    }

    fn halide_memoization_cache_cleanup() {
        RUNTIME.resize_cache(RESOURCES.cache_size);
    }
}

impl Pipeline {
    /// # Safety
    /// As for [`Pipeline::run`].
    unsafe fn call(&self, argv: *const *mut c_void, devices: Option<Support>) -> c_int {
        // SAFETY: the caller's promise.
        unsafe {
            let first = argv.as_ref().filter(|_| self.has_user_context != 0);
            let context = first.and_then(|first| first.cast::<UserContext>().as_ref().copied());
            in_context(context.unwrap_or_default(), || match self.run(argv, devices) {
                Ok(()) => 0,
                Err(failure) => {
                    if let Failure::Error { message, .. } = &failure {
                        messages::error(message);
                    }
                    failure.code()
                }
            })
        }
    }

    /// # Safety
    /// `argv` is null, or holds for each argument null or its address. Buffers are as they say.
    unsafe fn run(
        &self,
        argv: *const *mut c_void,
        devices: Option<Support>,
    ) -> Result<(), Failure> {
        if argv.is_null() {
            return Err(Failure::new(code::BUFFER_IS_NULL, "the arguments are a null pointer"));
        }
        let count = self.metadata.argument_count as usize;
        // SAFETY: the compiler wrote this many, and the caller passes as many.
        let arguments = unsafe {
            let declared = slice::from_raw_parts(self.metadata.arguments, count);
            declared.iter().zip(slice::from_raw_parts(argv, count).iter().copied())
        };
        // SAFETY: the caller's promise.
        arguments.clone().try_for_each(|(argument, given)| unsafe {
            argument.check(given, devices.is_some())
        })?;

        let State { entry, scratch } = self.state();
        let entry = entry.ok_or_else(|| {
            Failure::new(code::GENERIC, "this CPU runs none of the pipeline's targets")
        })?;
        // The program's allocator may depend on the user context, or expect all its memory back.
        let temporary = memory::is_hooked().then(|| {
            let allocator = Some(Arc::new(memory::Hooked) as _);
            Scratch::new(&Resources { allocator, ..RESOURCES.clone() })
        });
        let (scratch, hooks) =
            (temporary.as_ref().unwrap_or(scratch), Calls(ptr::from_ref(self).addr(), devices));
        // SAFETY: the caller's promise. The code checks everything else itself.
        let call = |context| unsafe { entry(context, argv.cast()) };
        RUNTIME.run_in(scratch, &hooks, &AtomicBool::new(false), call)?;

        for (_, output) in arguments.filter(|(argument, _)| argument.kind == OUTPUT) {
            // SAFETY: it is a descriptor, since the run accepted it.
            let output = unsafe { &mut *output.cast::<Descriptor>() };
            if output.device != 0 && output.flags & DEVICE_DIRTY == 0 {
                output.flags |= HOST_DIRTY;
            }
        }
        Ok(())
    }

    fn state(&self) -> &State {
        let mut state = self.state.load(Acquire);
        if state.is_null() {
            let fresh = State { entry: self.choose(), scratch: Scratch::new(&RESOURCES) };
            state = Box::into_raw(Box::new(fresh)).cast();
            if let Err(first) = self.state.compare_exchange(ptr::null_mut(), state, AcqRel, Acquire)
            {
                // SAFETY: no other thread has seen ours.
                drop(unsafe {
                    Box::from_raw(std::mem::replace(&mut state, first).cast::<State>())
                });
            }
        }
        // SAFETY: a state that has been published is never freed.
        unsafe { &*state.cast() }
    }

    fn choose(&self) -> Option<Entry> {
        // SAFETY: the compiler wrote this many.
        let variants = unsafe { slice::from_raw_parts(self.variants, self.variant_count as usize) };
        // SAFETY: the compiler wrote a C string.
        let needs = |variant: &Variant| unsafe { CStr::from_ptr(variant.features) };
        let best = variants.iter().find(|variant| needs(variant).to_str().is_ok_and(cpu::has_all));
        best.map(|variant| variant.entry)
    }
}

impl Argument {
    /// Refuses the mistakes that only C can make, for which generated code does not look.
    ///
    /// # Safety
    /// The pointer is null, or to an argument of this kind.
    unsafe fn check(&self, given: *const c_void, has_gpu: bool) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        let buffer = (self.kind != SCALAR).then(|| unsafe { given.cast::<Descriptor>().as_ref() });
        let (code, fault) = match buffer.flatten() {
            _ if given.is_null() => (code::BUFFER_IS_NULL, "is a null pointer"),
            Some(buffer) if buffer.dims.is_null() && buffer.rank > 0 => {
                (code::BAD_DIMENSIONS, "has a null pointer for its dimensions")
            }
            Some(buffer)
                if buffer.flags & DEVICE_DIRTY != 0 && !(has_gpu && device::is_ours(buffer)) =>
            {
                (code::DEVICE_DIRTY, "is dirty on a device; copy it to the host first")
            }
            _ => return Ok(()),
        };
        let kind = if self.kind == SCALAR { "scalar" } else { "buffer" };
        // SAFETY: the compiler wrote a C string.
        let name = unsafe { CStr::from_ptr(self.name) }.to_string_lossy();
        Err(Failure::new(code, format!("{kind} {name} {fault}")))
    }
}

/// The calls that one pipeline, which has this address, makes of the program.
struct Calls(usize, Option<Support>);

impl Hooks for Calls {
    fn program(&self) -> u64 {
        self.0 as u64
    }

    fn imports(&self) -> *const *const c_void {
        ptr::null()
    }

    unsafe fn import(&self, _: usize, _: &[u64]) -> Result<u64, Failure> {
        unreachable!("an object calls its imports by name")
    }

    fn devices(&self) -> Option<Support> {
        self.1
    }

    fn cuda_stream(&self) -> Result<Stream, Failure> {
        device::cuda_stream()
    }

    fn print(&self, text: &str) {
        messages::print(text);
    }

    fn trace(&self, event: &TraceEvent) -> Result<i32, Failure> {
        trace::report(event)
    }

    /// As by default in the JIT, a pipeline writes no files.
    unsafe fn debug_to_file(&self, _: &str, _: &Descriptor) -> Result<(), Failure> {
        Ok(())
    }
}
