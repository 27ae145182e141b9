//! CUDA's driver API, with kernels in PTX.
//!
//! It uses the device's primary context, as CUDA's own runtime does.

mod graphs;

use super::{ALLOCATE, Library, Outcome, failure, text};
use crate::runtime::device::driver::{Driver, GpuApi, Kernel, Launch, Offer, Stream};
use graphs::{NodeParameters, Sequences};
use std::ffi::{CStr, c_char};

const ERROR_NO_DEVICE: Status = 100;
const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
/// What the PTX is written for.
const OLDEST_MAJOR: i32 = 6;
const JIT_ERROR_LOG_BUFFER: i32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: i32 = 6;

/// A pointer that only the driver or the device follows.
type Handle = u64;
type Status = i32;

functions!(Functions {
    fn cuInit(u32) -> Status;
    fn cuDeviceGetCount(*mut i32) -> Status;
    fn cuDeviceGet(*mut i32, i32) -> Status;
    fn cuDeviceGetName(*mut u8, i32, i32) -> Status;
    fn cuDeviceGetAttribute(*mut i32, i32, i32) -> Status;
    fn cuDevicePrimaryCtxRetain(*mut Handle, i32) -> Status;
    fn cuCtxPushCurrent_v2(Handle) -> Status;
    fn cuCtxPopCurrent_v2(*mut Handle) -> Status;
    fn cuMemAlloc_v2(*mut Handle, usize) -> Status;
    fn cuMemFree_v2(Handle) -> Status;
    fn cuMemsetD8Async(Handle, u8, usize, Handle) -> Status;
    fn cuMemcpyHtoDAsync_v2(Handle, *const u8, usize, Handle) -> Status;
    fn cuMemcpyDtoHAsync_v2(*mut u8, Handle, usize, Handle) -> Status;
    fn cuModuleLoadDataEx(*mut Handle, *const u8, u32, *mut i32, *mut usize) -> Status;
    fn cuModuleUnload(Handle) -> Status;
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
    fn cuLaunchKernel(
        Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const u64, *const Handle,
    ) -> Status;
    fn cuStreamSynchronize(Handle) -> Status;
    fn cuGraphCreate(*mut Handle, u32) -> Status;
    fn cuGraphAddKernelNode(
        *mut Handle, Handle, *const Handle, usize, *const NodeParameters,
    ) -> Status;
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> Status;
    fn cuGraphExecKernelNodeSetParams(Handle, Handle, *const NodeParameters) -> Status;
    fn cuGraphLaunch(Handle, Handle) -> Status;
    fn cuGraphExecDestroy(Handle) -> Status;
    fn cuGraphDestroy(Handle) -> Status;
});

struct Cuda {
    cu: Functions,
    context: Handle,
    stream: Handle,
    sequences: Sequences,
    /// Whether anything has been launched since the last wait.
    is_busy: bool,
    /// Queued work has failed. Whose it was is not known, so every later wait fails too.
    lost: Outcome,
}

pub fn offers(library: &Library) -> Outcome<Vec<Offer>> {
    let (cu, mut count) = (Functions::load(library)?, 0);
    // SAFETY: each call is given room for its answer.
    unsafe {
        match (cu.cuInit)(0) {
            ERROR_NO_DEVICE => return Ok(Vec::new()),
            status => check("start", status)?,
        }
        check("list its devices", (cu.cuDeviceGetCount)(&mut count))?;
    }
    let offer = |ordinal| {
        let (mut device, mut name, mut major) = (0, [0; 256], 0);
        // SAFETY: likewise.
        unsafe {
            check("list its devices", (cu.cuDeviceGet)(&mut device, ordinal))?;
            (cu.cuDeviceGetName)(name.as_mut_ptr(), name.len() as i32, device);
            (cu.cuDeviceGetAttribute)(&mut major, COMPUTE_CAPABILITY_MAJOR, device);
        }
        let open = move || -> Outcome<Box<dyn Driver>> {
            let mut context = 0;
            // SAFETY: the device is one that the driver listed.
            check("open the device", unsafe {
                (cu.cuDevicePrimaryCtxRetain)(&mut context, device)
            })?;
            let sequences = Sequences::default();
            Ok(Box::new(Cuda { cu, context, stream: 0, sequences, is_busy: false, lost: Ok(()) }))
        };
        let lacks = (major < OLDEST_MAJOR).then_some("compute capability 6.0");
        Ok(Offer { name: text(&name), is_gpu: true, lacks, open: Box::new(open) })
    };
    (0..count).map(offer).collect()
}

impl Cuda {
    /// Makes a call with the context current on this thread.
    fn call(&mut self, doing: &str, call: impl FnOnce(&mut Cuda) -> Status) -> Outcome {
        // SAFETY: the context is retained for good.
        check(doing, unsafe { (self.cu.cuCtxPushCurrent_v2)(self.context) })?;
        let status = call(self);
        // SAFETY: it was just pushed.
        unsafe { (self.cu.cuCtxPopCurrent_v2)(&mut 0) };
        check(doing, status)
    }

    /// Queues a copy after every launch so far, and waits for it.
    fn copy(&mut self, doing: &str, queue: impl FnOnce(&mut Cuda) -> Status) -> Outcome {
        self.submit()?;
        self.call(doing, queue)?;
        self.is_busy = true;
        self.wait()
    }

    /// # Safety
    /// The step starts only launches that are sound.
    unsafe fn start(&mut self, step: Start, has_held_launches: bool) -> Outcome {
        let outcome = self.call("launch a kernel", |Cuda { cu, stream, sequences, .. }| {
            // SAFETY: the caller's promise.
            unsafe { step(sequences, cu, *stream) }.err().unwrap_or(0)
        });
        if outcome.is_err() {
            self.sequences.abandon();
            if has_held_launches {
                self.lost = outcome.clone();
            }
        }
        outcome
    }
}

type Start = unsafe fn(&mut Sequences, &Functions, Handle) -> Result<(), Status>;

impl Driver for Cuda {
    fn select(&mut self, stream: Stream) {
        if self.stream != stream.handle() {
            _ = self.wait();
            self.stream = stream.handle();
        }
    }

    fn allocate(&mut self, bytes: usize) -> Outcome<u64> {
        let mut memory = 0;
        // SAFETY: what is cleared or freed was just allocated.
        unsafe {
            self.call(ALLOCATE, |Cuda { cu, .. }| (cu.cuMemAlloc_v2)(&mut memory, bytes))?;
            let cleared = self.copy(ALLOCATE, |Cuda { cu, stream, .. }| {
                (cu.cuMemsetD8Async)(memory, 0, bytes, *stream)
            });
            cleared.inspect_err(|_| self.free(memory)).map(|()| memory)
        }
    }

    unsafe fn free(&mut self, memory: u64) {
        _ = self.wait();
        // SAFETY: no queued work still needs it.
        _ = self.call("free memory", |Cuda { cu, .. }| unsafe { (cu.cuMemFree_v2)(memory) });
    }

    unsafe fn write(&mut self, memory: u64, bytes: &[u8]) -> Outcome {
        // SAFETY: the caller's promise, and the copy is waited for.
        self.copy("copy to the device", |Cuda { cu, stream, .. }| unsafe {
            (cu.cuMemcpyHtoDAsync_v2)(memory, bytes.as_ptr(), bytes.len(), *stream)
        })
    }

    unsafe fn read(&mut self, memory: u64, bytes: &mut [u8]) -> Outcome {
        // SAFETY: likewise.
        self.copy("copy from the device", |Cuda { cu, stream, .. }| unsafe {
            (cu.cuMemcpyDtoHAsync_v2)(bytes.as_mut_ptr(), memory, bytes.len(), *stream)
        })
    }

    unsafe fn load(&mut self, code: &[u8]) -> Outcome<u64> {
        let (code, mut log, mut module) = ([code, &[0]].concat(), [0u8; 4096], 0);
        let mut options = [JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().expose_provenance(), log.len()];
        // SAFETY: the code ends in a zero, and the log has the room that it is said to have.
        let loaded = self.call("load the kernels", |Cuda { cu, .. }| unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            (cu.cuModuleLoadDataEx)(&mut module, code.as_ptr(), 2, options, values)
        });
        match (loaded, text(&log)) {
            (Err(_), log) if !log.is_empty() => {
                Err(failure(format!("CUDA could not load the kernels: {log}")))
            }
            (loaded, _) => loaded.map(|()| module),
        }
    }

    unsafe fn prepare(&mut self, module: u64, name: &CStr, _: &Launch) -> Outcome<Kernel> {
        let mut function = 0;
        // SAFETY: the module is live.
        self.call("find a kernel", |Cuda { cu, .. }| unsafe {
            (cu.cuModuleGetFunction)(&mut function, module, name.as_ptr())
        })?;
        Ok([function, 0, 0])
    }

    unsafe fn unload(&mut self, module: u64, _: &[Kernel]) {
        _ = self.wait();
        // SAFETY: no queued work still needs it.
        _ = self.call("unload the kernels", |Cuda { cu, sequences, .. }| unsafe {
            sequences.keep_latest(cu, 0);
            (cu.cuModuleUnload)(module)
        });
    }

    unsafe fn launch(&mut self, [function, ..]: Kernel, launch: &Launch) -> Outcome {
        let has_held_launches = self.sequences.has_held_launches();
        self.is_busy = true;
        self.sequences.push(function, launch);
        // SAFETY: the caller's promise.
        unsafe { self.start(Sequences::advance, has_held_launches) }
    }

    fn submit(&mut self) -> Outcome {
        if self.is_busy {
            // SAFETY: nothing that a launch needs is freed without a wait.
            unsafe { self.start(Sequences::submit, self.sequences.has_held_launches()) }?;
        }
        self.lost.clone()
    }

    fn wait(&mut self) -> Outcome {
        let submitted = self.submit();
        if std::mem::take(&mut self.is_busy) {
            // SAFETY: a stream lasts until the run that uses it has waited.
            self.call("run the kernels", |Cuda { cu, stream, .. }| unsafe {
                (cu.cuStreamSynchronize)(*stream)
            })
            .inspect_err(|failure| self.lost = Err(failure.clone()))?;
        }
        submitted
    }
}

fn check(doing: &str, status: Status) -> Outcome {
    super::check(GpuApi::Cuda, doing, status)
}
