//! What generated code calls: threads, memory, messages and tracing.
//!
//! This module uses only the standard library and nothing else in the crate, so that it can be built
//! alone. Whatever reaches outside the process goes through [`Hooks`].

pub mod abi;
mod cache;
mod context;
pub mod cpu;
pub mod device;
mod format;
mod locks;
mod parallel;
mod pool;
pub mod profile;
mod request;
mod scratch;
mod trace;

pub use parallel::{Claims, Executor, share};
pub use pool::ThreadPool;
pub use scratch::{Allocator, Scratch};
pub use trace::{TraceEvent, TraceKind};

use abi::{Context, Descriptor};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What one pipeline keeps between its runs. Any number of threads can run it at once.
pub struct Runtime {
    executor: Arc<dyn Executor>,
    scratch: scratch::Scratch,
    cache: Mutex<cache::Cache>,
    locks: locks::Locks,
    on_devices: device::Programs,
    next_trace_id: AtomicI32,
    /// Told of each context and each allocation.
    pub profiler: Option<Arc<profile::Profiler>>,
}

/// The threads and memory that a [`Runtime`] may use.
#[derive(Clone)]
pub struct Resources {
    pub executor: Arc<dyn Executor>,
    /// The source of scratch memory, if not the global allocator.
    pub allocator: Option<Allocator>,
    /// Whether each block of scratch memory is an allocation of its own, and is never reused.
    pub separate_blocks: bool,
    /// The most bytes of scratch memory in use at once, over all runs.
    pub memory_limit: usize,
    /// The most bytes of scratch memory kept for later runs.
    pub retained_memory: usize,
    /// The most bytes of memoized results.
    pub cache_size: usize,
}

/// The host's side of one program. Any of these may panic, which fails the run.
pub trait Hooks: Sync {
    /// Tells apart the programs that share a runtime, so that none recalls another's results.
    fn program(&self) -> u64;

    /// The table that [`Context::imports`] points to.
    fn imports(&self) -> *const *const c_void;

    /// Calls an import that has no C function.
    ///
    /// # Safety
    /// The words are what the import's parameters say.
    unsafe fn import(&self, index: usize, words: &[u64]) -> Result<u64, Failure>;

    /// Absent only for a program that asks nothing of a device.
    fn devices(&self) -> Option<device::Support> {
        Some(device::SUPPORT)
    }

    /// The stream for the kernels and copies of the run that is starting.
    fn cuda_stream(&self) -> Result<device::Stream, Failure> {
        Ok(device::Stream::default())
    }

    fn print(&self, text: &str);

    /// Gives the id by which later events name this one as their parent.
    fn trace(&self, event: &TraceEvent) -> Result<i32, Failure>;

    /// # Safety
    /// The descriptor is valid, and nothing writes to its memory.
    unsafe fn debug_to_file(&self, path: &str, buffer: &Descriptor) -> Result<(), Failure>;
}

/// Why a run ended early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Cancelled,
    /// The code is one of Halide's, or an extern stage's own, and is never zero.
    Error {
        code: i32,
        message: String,
    },
}

impl Runtime {
    pub fn new(resources: &Resources) -> Runtime {
        Runtime {
            executor: resources.executor.clone(),
            scratch: scratch::Scratch::new(resources),
            cache: Mutex::new(cache::Cache::new(resources.cache_size)),
            locks: locks::Locks::new(),
            on_devices: device::Programs::new(resources),
            next_trace_id: AtomicI32::new(1),
            profiler: None,
        }
    }

    /// Gives `entry` a context that is valid until it returns, and then reclaims what it still holds.
    /// The result is the first failure on any thread. Setting `cancelled` is one.
    #[inline]
    pub fn run(
        &self,
        hooks: &dyn Hooks,
        cancelled: &AtomicBool,
        entry: impl FnOnce(*const Context) -> i32,
    ) -> Result<(), Failure> {
        self.run_in(&self.scratch, hooks, cancelled, entry)
    }

    /// Like [`Runtime::run`], but with other scratch memory.
    #[inline]
    pub fn run_in(
        &self,
        scratch: &Scratch,
        hooks: &dyn Hooks,
        cancelled: &AtomicBool,
        entry: impl FnOnce(*const Context) -> i32,
    ) -> Result<(), Failure> {
        let run = context::Run::new(self, scratch, hooks, cancelled);
        if !run.has_stopped() {
            let local = context::Local::new(&run);
            local.finish(entry(local.context()));
        }
        run.outcome()
    }

    /// Forgets the memoized results that were stored with this eviction key.
    pub fn evict(&self, key: u64) {
        lock(&self.cache).evict(key);
    }

    /// Forgets all memoized results, and from now on keeps at most this many bytes of them.
    pub fn resize_cache(&self, bytes: usize) {
        *lock(&self.cache) = cache::Cache::new(bytes);
    }
}

impl Default for Resources {
    fn default() -> Resources {
        Resources {
            executor: ThreadPool::shared(),
            allocator: None,
            separate_blocks: false,
            memory_limit: usize::MAX,
            retained_memory: 1 << 30,
            cache_size: 64 << 20,
        }
    }
}

impl Failure {
    pub fn new(code: i32, message: impl Into<String>) -> Failure {
        let code = if code == 0 { abi::code::GENERIC } else { code };
        Failure::Error { code, message: message.into() }
    }

    pub fn code(&self) -> i32 {
        match self {
            Failure::Cancelled => abi::code::CANCELLED,
            Failure::Error { code, .. } => *code,
        }
    }
}

/// Locks a mutex whose contents stay consistent even if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
