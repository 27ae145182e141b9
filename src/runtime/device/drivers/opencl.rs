//! OpenCL 2.1 or later, with kernels in SPIR-V.

use super::{ALLOCATE, Library, Outcome, capability, failure, require, text, within_limit, words};
use crate::runtime::device::driver::{Driver, GpuApi, Kernel, Launch, Offer};
use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

const API: GpuApi = GpuApi::OpenCl;
const PLATFORM_NOT_FOUND: i32 = -1001;
const DEVICE_TYPE_ALL: u64 = 0xffff_ffff;
const DEVICE_TYPE_GPU: u64 = 4;
const DEVICE_TYPE: u32 = 0x1000;
const DEVICE_MAX_PARAMETER_SIZE: u32 = 0x1017;
const DEVICE_SINGLE_FP_CONFIG: u32 = 0x101b;
const DEVICE_NAME: u32 = 0x102b;
const DEVICE_EXTENSIONS: u32 = 0x1030;
const DEVICE_IL_VERSION: u32 = 0x105b;
const FP_CORRECTLY_ROUNDED_DIVIDE_SQRT: u64 = 1 << 7;
const MEM_READ_WRITE: u64 = 1;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
const KERNEL_WORK_GROUP_SIZE: u32 = 0x11b0;
const BLOCKING: u32 = 1;

/// A pointer that only the driver follows, or null.
type Handle = u64;
type Status = i32;

functions!(Functions {
    fn clGetPlatformIDs(u32, *mut Handle, *mut u32) -> Status;
    fn clGetDeviceIDs(Handle, u64, u32, *mut Handle, *mut u32) -> Status;
    fn clGetDeviceInfo(Handle, u32, usize, *mut u8, *mut usize) -> Status;
    fn clCreateContext(Handle, u32, *const Handle, Handle, Handle, *mut Status) -> Handle;
    fn clCreateCommandQueueWithProperties(Handle, Handle, *const u64, *mut Status) -> Handle;
    fn clCreateBuffer(Handle, u64, usize, Handle, *mut Status) -> Handle;
    fn clReleaseMemObject(Handle) -> Status;
    fn clEnqueueFillBuffer(Handle, Handle, *const u32, usize, usize, usize, u32, Handle, Handle) -> Status;
    fn clEnqueueWriteBuffer(Handle, Handle, u32, usize, usize, *const u8, u32, Handle, Handle) -> Status;
    fn clEnqueueReadBuffer(Handle, Handle, u32, usize, usize, *mut u8, u32, Handle, Handle) -> Status;
    fn clCreateProgramWithIL(Handle, *const u32, usize, *mut Status) -> Handle;
    fn clBuildProgram(Handle, u32, *const Handle, *const c_char, Handle, Handle) -> Status;
    fn clGetProgramBuildInfo(Handle, Handle, u32, usize, *mut u8, *mut usize) -> Status;
    fn clReleaseProgram(Handle) -> Status;
    fn clCreateKernel(Handle, *const c_char, *mut Status) -> Handle;
    fn clGetKernelWorkGroupInfo(Handle, Handle, u32, usize, *mut usize, *mut usize) -> Status;
    fn clReleaseKernel(Handle) -> Status;
    fn clSetKernelArg(Handle, u32, usize, *const u64) -> Status;
    fn clEnqueueNDRangeKernel(
        Handle, Handle, u32, Handle, *const [usize; 3], *const [usize; 3], u32, Handle, Handle,
    ) -> Status;
    fn clFinish(Handle) -> Status;
});

#[derive(Clone, Copy)]
struct OpenCl {
    cl: Functions,
    device: Handle,
    context: Handle,
    queue: Handle,
}

pub fn offers(library: &Library) -> Outcome<Vec<Offer>> {
    let cl = Functions::load(library)?;
    let list = |get: &dyn Fn(u32, *mut Handle, *mut u32) -> Status| {
        let (mut handles, mut count) = (vec![0; 64], 0);
        let status = get(handles.len() as u32, handles.as_mut_ptr(), &mut count);
        handles.truncate(count as usize);
        (status, handles)
    };
    // SAFETY: there is room for as many as it is told.
    let (status, platforms) =
        list(&|room, all, count| unsafe { (cl.clGetPlatformIDs)(room, all, count) });
    check("list its platforms", if status == PLATFORM_NOT_FOUND { 0 } else { status })?;
    let devices = platforms.into_iter().flat_map(|platform| {
        // SAFETY: likewise.
        list(&|room, all, count| unsafe {
            (cl.clGetDeviceIDs)(platform, DEVICE_TYPE_ALL, room, all, count)
        })
        .1
    });
    let offer = |device| {
        let unopened = OpenCl { cl, device, context: 0, queue: 0 };
        Offer {
            name: text(&unopened.info(DEVICE_NAME)),
            is_gpu: unopened.number(DEVICE_TYPE) & DEVICE_TYPE_GPU != 0,
            lacks: (!text(&unopened.info(DEVICE_IL_VERSION)).contains("SPIR-V"))
                .then_some("SPIR-V"),
            open: Box::new(move || unopened.open()),
        }
    };
    Ok(devices.map(offer).collect())
}

impl OpenCl {
    fn open(mut self) -> Outcome<Box<dyn Driver>> {
        let OpenCl { cl, device, .. } = self;
        // SAFETY: the device is one that the driver listed.
        unsafe {
            self.context =
                create("open the device", |s| (cl.clCreateContext)(0, 1, &device, 0, 0, s))?;
            self.queue = create("open the device", |status| {
                (cl.clCreateCommandQueueWithProperties)(self.context, device, null(), status)
            })?;
        }
        Ok(Box::new(self))
    }

    /// Empty if the device does not know the question.
    fn info(&self, name: u32) -> Vec<u8> {
        // SAFETY: there is room for as many bytes as it is told.
        ask(|room, bytes, size| unsafe {
            (self.cl.clGetDeviceInfo)(self.device, name, room, bytes, size)
        })
    }

    fn number(&self, name: u32) -> u64 {
        self.info(name).try_into().map_or(0, u64::from_ne_bytes)
    }
}

impl Driver for OpenCl {
    fn allocate(&mut self, bytes: usize) -> Outcome<u64> {
        let OpenCl { cl, context, queue, .. } = *self;
        // SAFETY: the context and queue are live, and the pattern is copied before the call returns.
        unsafe {
            let memory =
                create(ALLOCATE, |s| (cl.clCreateBuffer)(context, MEM_READ_WRITE, bytes, 0, s))?;
            let status = (cl.clEnqueueFillBuffer)(queue, memory, &0, 4, 0, bytes, 0, 0, 0);
            check(ALLOCATE, status).inspect_err(|_| self.free(memory)).map(|()| memory)
        }
    }

    unsafe fn free(&mut self, memory: u64) {
        // SAFETY: the driver keeps it for as long as queued work needs it.
        unsafe { (self.cl.clReleaseMemObject)(memory) };
    }

    unsafe fn write(&mut self, memory: u64, bytes: &[u8]) -> Outcome {
        let (length, start) = (bytes.len(), bytes.as_ptr());
        // SAFETY: the caller's promise, and the call blocks.
        check("copy to the device", unsafe {
            (self.cl.clEnqueueWriteBuffer)(self.queue, memory, BLOCKING, 0, length, start, 0, 0, 0)
        })
    }

    unsafe fn read(&mut self, memory: u64, bytes: &mut [u8]) -> Outcome {
        let (length, start) = (bytes.len(), bytes.as_mut_ptr());
        // SAFETY: the caller's promise, and the call blocks.
        check("copy from the device", unsafe {
            (self.cl.clEnqueueReadBuffer)(self.queue, memory, BLOCKING, 0, length, start, 0, 0, 0)
        })
    }

    unsafe fn load(&mut self, code: &[u8]) -> Outcome<u64> {
        let (OpenCl { cl, device, context, .. }, words) = (*self, words(code));
        let extensions = text(&self.info(DEVICE_EXTENSIONS));
        let mut lacking = vec![
            (capability::FLOAT64, "cl_khr_fp64"),
            (capability::INT64_ATOMICS, "cl_khr_int64_base_atomics"),
            (capability::INT64_ATOMICS, "cl_khr_int64_extended_atomics"),
        ];
        lacking.retain(|(_, name)| !extensions.contains(name));
        require(API, &words, &lacking)?;
        let options = match self.number(DEVICE_SINGLE_FP_CONFIG) & FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
        {
            0 => c"",
            _ => c"-cl-fp32-correctly-rounded-divide-sqrt",
        };
        // SAFETY: the code is valid SPIR-V, and the log gets the room that it is told.
        unsafe {
            let program = create("load the kernels", |status| {
                (cl.clCreateProgramWithIL)(context, words.as_ptr(), code.len(), status)
            })?;
            if (cl.clBuildProgram)(program, 1, &device, options.as_ptr(), 0, 0) == 0 {
                return Ok(program);
            }
            let log = ask(|room, bytes, size| {
                (cl.clGetProgramBuildInfo)(program, device, PROGRAM_BUILD_LOG, room, bytes, size)
            });
            (cl.clReleaseProgram)(program);
            Err(failure(format!("OpenCL could not build the kernels: {}", text(&log))))
        }
    }

    unsafe fn prepare(&mut self, module: u64, name: &CStr, launch: &Launch) -> Outcome<Kernel> {
        let (cl, bytes) = (self.cl, 8 * (launch.buffers.len() + launch.words.len()));
        within_limit(
            API,
            "bytes of arguments",
            bytes,
            self.number(DEVICE_MAX_PARAMETER_SIZE) as _,
        )?;
        // SAFETY: the program is built, and the answer is one `size_t`.
        unsafe {
            let kernel =
                create("find a kernel", |s| (cl.clCreateKernel)(module, name.as_ptr(), s))?;
            let (mut limit, question) = (0, KERNEL_WORK_GROUP_SIZE);
            (cl.clGetKernelWorkGroupInfo)(kernel, self.device, question, 8, &mut limit, null_mut());
            within_limit(
                API,
                "threads in a block",
                launch.threads.iter().product::<u32>() as _,
                limit,
            )
            .inspect_err(|_| _ = (cl.clReleaseKernel)(kernel))
            .map(|()| [kernel, 0, 0])
        }
    }

    unsafe fn unload(&mut self, module: u64, kernels: &[Kernel]) {
        // SAFETY: the driver keeps them for as long as queued work needs them.
        unsafe {
            kernels.iter().for_each(|kernel| _ = (self.cl.clReleaseKernel)(kernel[0]));
            (self.cl.clReleaseProgram)(module);
        }
    }

    unsafe fn launch(&mut self, [kernel, ..]: Kernel, launch: &Launch) -> Outcome {
        let local = launch.threads.map(|count| count as usize);
        let global = [0, 1, 2].map(|dim| local[dim] * launch.blocks[dim] as usize);
        // SAFETY: every parameter is eight bytes, and the rest is the caller's promise.
        unsafe {
            for (index, argument) in (0..).zip(launch.buffers.iter().chain(launch.words)) {
                check("pass an argument", (self.cl.clSetKernelArg)(kernel, index, 8, argument))?;
            }
            let enqueue = self.cl.clEnqueueNDRangeKernel;
            check("launch a kernel", enqueue(self.queue, kernel, 3, 0, &global, &local, 0, 0, 0))
        }
    }

    fn wait(&mut self) -> Outcome {
        // SAFETY: the queue is live.
        check("run the kernels", unsafe { (self.cl.clFinish)(self.queue) })
    }
}

fn check(doing: &str, status: Status) -> Outcome {
    super::check(API, doing, status)
}

fn create(doing: &str, call: impl FnOnce(*mut Status) -> Handle) -> Outcome<Handle> {
    let mut status = 0;
    let handle = call(&mut status);
    check(doing, status).map(|()| handle)
}

/// Asks for the size of an answer, and then for the answer.
fn ask(call: impl Fn(usize, *mut u8, *mut usize) -> Status) -> Vec<u8> {
    let mut size = 0;
    call(0, null_mut(), &mut size);
    let mut bytes = vec![0; size];
    call(size, bytes.as_mut_ptr(), null_mut());
    bytes
}
