//! The state of one run, and the functions through which generated code reaches it.

use super::abi::{Context, Descriptor, Task, code};
use super::cache::Bytes;
use super::device::{Session, Support};
use super::locks::Guard;
use super::profile::Worker;
use super::request::{self, Service};
use super::scratch::{LocalScratch, Scratch};
use super::{Failure, Hooks, Runtime, lock, parallel};
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::{ptr, slice};

/// What the threads of one run share.
pub struct Run<'a> {
    runtime: &'a Runtime,
    scratch: &'a Scratch,
    hooks: &'a dyn Hooks,
    cancelled: &'a AtomicBool,
    failure: OnceLock<Failure>,
    device: Mutex<Session<'static>>,
}

/// One thread's part in a run, or in one of its parallel loops. Dropping it releases all it holds.
#[repr(C)]
pub struct Local<'a> {
    /// First, so that its address is that of the whole.
    context: Context,
    run: &'a Run<'a>,
    scratch: RefCell<LocalScratch<'a>>,
    /// The message of the failure that is on its way out of the generated code.
    report: Cell<Option<String>>,
    held_lock: Cell<Option<Guard<'a>>>,
    /// For each slot of the cache, what the generated code is reading of it.
    borrowed: RefCell<Vec<(u64, Arc<Bytes>)>>,
    profiled: Option<RefCell<Worker<'a>>>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(
        runtime: &'a Runtime,
        scratch: &'a Scratch,
        hooks: &'a dyn Hooks,
        cancelled: &'a AtomicBool,
    ) -> Run<'a> {
        Run {
            runtime,
            scratch,
            hooks,
            cancelled,
            failure: OnceLock::new(),
            device: Mutex::default(),
        }
    }

    /// Whether the run has failed or is cancelled, so that no more work should start.
    #[inline]
    pub fn has_stopped(&self) -> bool {
        if self.cancelled.load(Relaxed) {
            self.fail(Failure::Cancelled);
        }
        self.failure.get().is_some()
    }

    #[inline]
    pub fn outcome(self) -> Result<(), Failure> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Records a failure unless there was an earlier one, and gives the code of the first.
    #[cold]
    fn fail(&self, failure: Failure) -> i32 {
        self.failure.get_or_init(|| failure).code()
    }

    /// Runs something that calls the host. A panic must not unwind into generated code.
    fn guard<T>(&self, call: impl FnOnce() -> Result<T, Failure>) -> Result<T, i32> {
        let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(Failure::new(code::GENERIC, format!("a callback panicked: {text}")))
        });
        outcome.map_err(|failure| self.fail(failure))
    }
}

impl<'a> Local<'a> {
    #[inline]
    pub fn new(run: &'a Run<'a>) -> Local<'a> {
        let (imports, cancelled) = (run.hooks.imports(), run.cancelled);
        static UNWATCHED: AtomicU32 = AtomicU32::new(0);
        let profiled = run.runtime.profiler.as_ref().map(|profiler| profiler.join());
        let activity = profiled.as_ref().map_or(&UNWATCHED, |worker| &worker.activity);
        Local {
            context: Context { allocate, free, parallel, service, imports, cancelled, activity },
            run,
            scratch: RefCell::new(run.scratch.local()),
            report: Cell::new(None),
            held_lock: Cell::new(None),
            borrowed: RefCell::default(),
            profiled: profiled.map(RefCell::new),
        }
    }

    #[inline]
    pub fn context(&self) -> *const Context {
        ptr::from_ref(self).cast()
    }

    /// Takes the result of a generated function.
    #[inline]
    pub fn finish(&self, code: i32) {
        if code != 0 && !self.run.has_stopped() {
            let message = self.report.take().unwrap_or_else(|| "the pipeline failed".into());
            self.run.fail(Failure::new(code, message.trim_end()));
        }
    }

    /// # Safety
    /// The pointer came from [`Local::context`] on this thread, and that `Local` is still alive.
    unsafe fn of(context: *const Context) -> &'a Local<'a> {
        // SAFETY: the caller's promise.
        unsafe { &*context.cast() }
    }

    /// The words are a size and a key.
    fn recall(&self, slot: u64, words: &[u64]) -> Option<Arc<Bytes>> {
        let key = [&[self.run.hooks.program(), slot], &words[1..]].concat();
        lock(&self.run.runtime.cache).recall(&key).filter(|bytes| bytes.len() as u64 == words[0])
    }

    /// # Safety
    /// The words are what the service says they are.
    unsafe fn perform(&self, service: Service<'static>, words: &[u64]) -> Result<u64, Failure> {
        let Run { runtime, hooks, .. } = self.run;
        match service {
            Service::Print(message) => hooks.print(&message.format(words)),
            Service::Report(message) => self.report.set(Some(message.format(words))),
            Service::Lock => self.held_lock.set(Some(runtime.locks.acquire(words[0]))),
            Service::Unlock => self.held_lock.set(None),
            Service::Trace(site) => {
                let id = runtime.next_trace_id.fetch_add(1, Relaxed);
                return Ok(hooks.trace(&site.event(id, words))? as u64);
            }
            Service::Recall { slot } => {
                let Some(bytes) = self.recall(slot, &words[1..]) else { return Ok(0) };
                // SAFETY: the program owns that many bytes at that address.
                unsafe { bytes.as_ptr().copy_to_nonoverlapping(words[0] as *mut u8, bytes.len()) };
                return Ok(1);
            }
            Service::Borrow { slot } => {
                let Some(bytes) = self.recall(slot, words) else { return Ok(0) };
                let (address, mut borrowed) = (bytes.as_ptr(), self.borrowed.borrow_mut());
                borrowed.retain(|loan| loan.0 != slot);
                borrowed.push((slot, bytes));
                return Ok(address.expose_provenance() as u64);
            }
            // After a callback has failed, the program computes with meaningless values.
            Service::Remember { .. } | Service::DebugToFile { .. } if self.run.has_stopped() => {}
            Service::Remember { slot, evictable } => {
                let key = [&[hooks.program(), slot], &words[3..]].concat();
                // SAFETY: the program owns that many bytes there, and its memory is initialized.
                let bytes = unsafe { slice::from_raw_parts(words[0] as *const u8, words[1] as _) };
                lock(&runtime.cache).remember(&key, bytes, evictable.then_some(words[2]));
            }
            // SAFETY: the word is the descriptor of a buffer that is complete.
            Service::DebugToFile { path } => unsafe {
                hooks.debug_to_file(path, &*(words[0] as *const Descriptor))?;
            },
            Service::Device(..) if self.run.has_stopped() => {}
            // SAFETY: the words are the step's, and the code came with the program.
            Service::Device(step, code) => unsafe {
                let program = (&runtime.on_devices, *hooks);
                let Support(perform) = hooks.devices().expect("the program is for a GPU");
                perform(&mut lock(&self.run.device), program, (step, code), words)?;
            },
            // SAFETY: the words are the import's arguments.
            Service::Import { index } => return unsafe { hooks.import(index, words) },
        }
        Ok(0)
    }
}

unsafe extern "C" fn allocate(context: *const Context, bytes: i64) -> *mut u8 {
    // SAFETY: generated code passes back the context that it was given.
    let local = unsafe { Local::of(context) };
    let bytes = usize::try_from(bytes).ok().filter(|_| !local.run.has_stopped());
    let Some(bytes) = bytes else { return ptr::null_mut() };
    let block = local.scratch.borrow_mut().allocate(bytes);
    if let Some(worker) = local.profiled.as_ref().filter(|_| !block.is_null()) {
        worker.borrow_mut().allocated(block, bytes);
    }
    block
}

unsafe extern "C" fn free(context: *const Context, block: *mut u8) {
    // SAFETY: generated code passes back the context that it was given.
    let local = unsafe { Local::of(context) };
    if let Some(worker) = &local.profiled {
        worker.borrow_mut().freed(block);
    }
    local.scratch.borrow_mut().free(block);
}

unsafe extern "C" fn parallel(
    context: *const Context,
    task: Task,
    closure: *const c_void,
    count: i64,
) -> i32 {
    // SAFETY: generated code passes back the context that it was given.
    let run = unsafe { Local::of(context) }.run;
    let closure = closure.expose_provenance();
    let work = |claims: parallel::Claims| {
        let local = Local::new(run);
        let closure = ptr::with_exposed_provenance(closure);
        for part in claims {
            if run.has_stopped() {
                break;
            }
            // SAFETY: the parts of a parallel loop may run on any threads, and each is claimed once.
            local.finish(unsafe { task(local.context(), closure, part.start, part.end) });
        }
    };
    let outcome = run.guard(|| {
        parallel::share(&*run.runtime.executor, count, &work);
        Ok(())
    });
    outcome.err().or(run.failure.get().map(Failure::code)).unwrap_or(0)
}

unsafe extern "C" fn service(
    context: *const Context,
    request: *const u8,
    words: *const u64,
) -> u64 {
    // SAFETY: generated code passes back the context that it was given.
    let local = unsafe { Local::of(context) };
    // SAFETY: it passes a whole request, and the words that the request describes.
    let (service, count) = unsafe { request::decode(request) };
    let is_lookup = matches!(service, Service::Recall { .. } | Service::Borrow { .. });
    // SAFETY: likewise.
    let outcome = local.run.guard(|| unsafe {
        let words = if count == 0 { &[] } else { slice::from_raw_parts(words, count) };
        local.perform(service, words)
    });
    // Where the result is not an error code, the program goes on with a meaningless value until it
    // next allocates or forks. That is safe, and the run has already failed.
    outcome.unwrap_or_else(|code| if is_lookup { 0 } else { code as u64 })
}
