//! What the application gives to a pipeline: threads, memory, functions, and places to write.

mod debug_file;
mod externs;
mod library;
mod link;
mod stage;

pub use crate::ir::program::Parameter as ExternParameter;
pub use crate::runtime::{Allocator, Executor, ThreadPool, TraceEvent, TraceKind};
pub use externs::ScalarFunction;
pub(crate) use link::Linked;
pub use stage::Stage;

use crate::runtime::device::Stream;
use crate::runtime::{Resources, lock};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// Everything outside its arguments that a pipeline can reach. A file can call only the functions
/// that are registered here, and the math library.
///
/// Callbacks are called on any of the pipeline's threads. If one panics, the run ends with an error.
/// A clone shares the same threads and callbacks.
///
/// ```
/// let host = hlpipe::Host::new()
///     .threads(2)
///     .memory_limit(1 << 30)
///     .on_print(|text| eprint!("{text}"))
///     .function("gamma", |x: f32| x.powf(2.2));
/// ```
#[derive(Clone, Default)]
pub struct Host {
    resources: Resources,
    print: Option<Arc<Print>>,
    trace: Option<Arc<Trace>>,
    debug_directory: Option<PathBuf>,
    externs: BTreeMap<String, externs::Extern>,
    libraries: Vec<Arc<library::Library>>,
    cuda_stream: Stream,
}

type Print = dyn Fn(&str) + Send + Sync;
type Trace = dyn Fn(&TraceEvent) -> io::Result<()> + Send + Sync;

impl Host {
    /// Shares the process's pool, which has `HL_NUM_THREADS` threads or else one for each core,
    /// prints to standard output, and has no functions.
    pub fn new() -> Host {
        Host::default()
    }

    /// Uses a pool of its own with this many threads, the caller's included.
    pub fn threads(self, count: usize) -> Host {
        self.executor(Arc::new(ThreadPool::new(count)))
    }

    /// Runs parallel loops on the application's threads.
    pub fn executor(mut self, executor: Arc<dyn Executor>) -> Host {
        self.resources.executor = executor;
        self
    }

    /// Takes scratch memory from this allocator, not the global one.
    pub fn allocator(mut self, allocator: Allocator) -> Host {
        self.resources.allocator = Some(allocator);
        self
    }

    /// Allocates each block of scratch memory by itself, and frees it after its last use. This is
    /// slow, but lets a sanitizer or a guard page see an access that strays from its block.
    pub fn separate_blocks(mut self) -> Host {
        self.resources.separate_blocks = true;
        self
    }

    /// Fails a run that would have more than this many bytes of a pipeline's scratch memory in use.
    /// The outputs that a call allocates are held to the same limit, separately.
    pub fn memory_limit(mut self, bytes: usize) -> Host {
        self.resources.memory_limit = bytes;
        self
    }

    /// Keeps at most this many bytes of each pipeline's scratch memory between runs: by default, 1 GiB.
    pub fn retained_memory(mut self, bytes: usize) -> Host {
        self.resources.retained_memory = bytes;
        self
    }

    /// Keeps at most this many bytes of each pipeline's memoized results: by default, 64 MiB.
    pub fn cache_size(mut self, bytes: usize) -> Host {
        self.resources.cache_size = bytes;
        self
    }

    /// Receives the text of each `print`, with its newline.
    pub fn on_print(mut self, print: impl Fn(&str) + Send + Sync + 'static) -> Host {
        self.print = Some(Arc::new(print));
        self
    }

    /// Receives each trace event. By default they are printed, as in Halide.
    pub fn on_trace(mut self, trace: impl Fn(&TraceEvent) + Send + Sync + 'static) -> Host {
        self.trace = Some(Arc::new(move |event| {
            trace(event);
            Ok(())
        }));
        self
    }

    /// Writes trace events in the format of Halide's `HL_TRACE_FILE`, and flushes after each run.
    pub fn trace_to(mut self, writer: impl Write + Send + 'static) -> Host {
        let writer = Mutex::new(io::BufWriter::new(writer));
        self.trace = Some(Arc::new(move |event| {
            let mut writer = lock(&writer);
            writer.write_all(&event.packet())?;
            if event.kind == TraceKind::EndPipeline { writer.flush() } else { Ok(()) }
        }));
        self
    }

    /// Lets `debug_to_file` write inside this directory; a path that leads out of it fails the run.
    /// By default nothing is written.
    pub fn debug_directory(mut self, directory: impl Into<PathBuf>) -> Host {
        self.debug_directory = Some(directory.into());
        self
    }

    /// Queues kernels and copies on this `CUstream`, after what is there, instead of the default one.
    ///
    /// # Safety
    /// The stream belongs to the device's primary context, and outlasts every run with this host.
    pub unsafe fn cuda_stream(mut self, stream: *mut std::ffi::c_void) -> Host {
        // SAFETY: the caller's promise.
        self.cuda_stream = unsafe { Stream::new(stream) };
        self
    }

    pub(crate) fn resources(&self) -> &Resources {
        &self.resources
    }
}

#[cfg(test)]
mod tests;
