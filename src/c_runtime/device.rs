//! Halide's device interface, through which a program keeps a buffer on a GPU between calls.

use crate::hook::{Handler, USER_CONTEXT, UserContext, in_context};
use crate::messages;
use crate::runtime::abi::{DEVICE_DIRTY, Descriptor, HOST_DIRTY, code};
use crate::runtime::device::{GpuApi, Resident, Stream};
use crate::runtime::{Failure, lock};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

type OnBuffer = unsafe extern "C" fn(UserContext, &mut Descriptor) -> c_int;
type OnDevice = unsafe extern "C" fn(UserContext, &mut Descriptor, Option<&Interface>) -> c_int;
type Wrap = unsafe extern "C" fn(UserContext, &mut Descriptor, u64, Option<&Interface>) -> c_int;
type GetStream = unsafe extern "C" fn(UserContext, *mut c_void, &mut *mut c_void) -> c_int;

/// Halide's `halide_device_interface_t`.
#[repr(C)]
pub struct Interface {
    device_malloc: OnDevice,
    device_free: OnBuffer,
    device_sync: extern "C" fn(UserContext) -> c_int,
    device_release: extern "C" fn(UserContext) -> c_int,
    copy_to_host: OnBuffer,
    copy_to_device: OnDevice,
    /// From `device_and_host_malloc` to `device_release_crop`. Each takes the context first.
    unsupported: [extern "C" fn(UserContext) -> c_int; 6],
    wrap_native: Wrap,
    detach_native: OnBuffer,
    compute_capability: extern "C" fn(UserContext) -> c_int,
    /// In the place of `impl`, which is private to a runtime.
    api: &'static GpuApi,
}

static INTERFACES: [Interface; 3] =
    [interface(&GpuApi::Cuda), interface(&GpuApi::OpenCl), interface(&GpuApi::Vulkan)];

/// Keeps each copy alive until the program frees it.
static OWNED: Mutex<BTreeMap<u64, Resident>> = Mutex::new(BTreeMap::new());

static GET_STREAM: Handler<GetStream> = Handler::new(default_stream);

weak! {
    fn halide_cuda_device_interface() -> &'static Interface {
        &INTERFACES[0]
    }

    fn halide_opencl_device_interface() -> &'static Interface {
        &INTERFACES[1]
    }

    fn halide_vulkan_device_interface() -> &'static Interface {
        &INTERFACES[2]
    }

    fn halide_cuda_wrap_device_ptr(context: UserContext, buffer: &mut Descriptor, pointer: u64) -> c_int {
        // SAFETY: the program passes a valid buffer, and memory to match.
        unsafe { wrap_native(context, buffer, pointer, Some(&INTERFACES[0])) }
    }

    fn halide_cuda_detach_device_ptr(context: UserContext, buffer: &mut Descriptor) -> c_int {
        // SAFETY: the program passes a valid buffer.
        unsafe { device_free(context, buffer) }
    }

    fn halide_cuda_get_device_ptr(_context: UserContext, buffer: &Descriptor) -> usize {
        let pointer = Resident::find(buffer.device).and_then(|found| found.cuda_pointer().ok());
        pointer.unwrap_or(0) as usize
    }

    fn halide_cuda_get_stream(context: UserContext, cuda: *mut c_void, stream: &mut *mut c_void) -> c_int {
        // SAFETY: the handler takes what this function does.
        unsafe { GET_STREAM.get()(context, cuda, stream) }
    }

    fn halide_set_cuda_get_stream(handler: Option<GetStream>) -> GetStream {
        GET_STREAM.set(handler)
    }
}

const fn interface(api: &'static GpuApi) -> Interface {
    Interface {
        device_malloc,
        device_free,
        device_sync: nothing,
        device_release: nothing,
        copy_to_host,
        copy_to_device,
        unsupported: [unsupported; 6],
        wrap_native,
        detach_native: device_free,
        compute_capability: unsupported,
        api,
    }
}

/// Whether the buffer's copy on a device is one that was made here.
pub fn is_ours(buffer: &Descriptor) -> bool {
    Resident::find(buffer.device).is_some()
}

/// Asks the program. There is only one CUDA context, so none is named.
pub fn cuda_stream() -> Result<Stream, Failure> {
    let mut stream = ptr::null_mut();
    // SAFETY: there is room for the answer, which the program vouches for.
    unsafe {
        match halide_cuda_get_stream(USER_CONTEXT.get(), ptr::null_mut(), &mut stream) {
            0 => Ok(Stream::new(stream)),
            code => Err(Failure::new(code, "halide_cuda_get_stream failed")),
        }
    }
}

extern "C" fn default_stream(_: UserContext, _: *mut c_void, stream: &mut *mut c_void) -> c_int {
    *stream = ptr::null_mut();
    0
}

unsafe extern "C" fn wrap_native(
    context: UserContext,
    buffer: &mut Descriptor,
    pointer: u64,
    on: Option<&Interface>,
) -> c_int {
    // SAFETY: the program passes a valid buffer, and memory to match.
    let attached = attach(buffer, on, |api, buffer| match api {
        GpuApi::Cuda => unsafe { Resident::over_cuda_memory(pointer, buffer) },
        _ => Err(Failure::new(code::INCOMPATIBLE_DEVICE, "only CUDA's memory can be wrapped")),
    });
    report(context, attached.map(drop))
}

unsafe extern "C" fn device_malloc(
    context: UserContext,
    buffer: &mut Descriptor,
    on: Option<&Interface>,
) -> c_int {
    // SAFETY: the program passes a valid buffer.
    report(context, unsafe { reside(buffer, on) }.map(drop))
}

unsafe extern "C" fn device_free(_: UserContext, buffer: &mut Descriptor) -> c_int {
    lock(&OWNED).remove(&buffer.device);
    (buffer.device, buffer.device_interface) = (0, ptr::null());
    buffer.flags &= !DEVICE_DIRTY;
    0
}

unsafe extern "C" fn copy_to_host(context: UserContext, buffer: &mut Descriptor) -> c_int {
    let resident = Resident::find(buffer.device).filter(|_| buffer.flags & DEVICE_DIRTY != 0);
    let copied = resident.map_or(Ok(()), |resident| {
        resident.touch_on_device();
        resident.fetch(in_context(context, cuda_stream)?)
    });
    report(context, copied.map(|()| buffer.flags &= !DEVICE_DIRTY))
}

unsafe extern "C" fn copy_to_device(
    context: UserContext,
    buffer: &mut Descriptor,
    on: Option<&Interface>,
) -> c_int {
    // SAFETY: the program passes a valid buffer.
    let copied = unsafe { reside(buffer, on) }.and_then(|resident| {
        if buffer.flags & HOST_DIRTY != 0 {
            resident.touch();
        }
        resident.send(in_context(context, cuda_stream)?).map(|()| buffer.flags &= !HOST_DIRTY)
    });
    report(context, copied)
}

/// A call has waited for the device by the time that it returns, and the device is never closed.
extern "C" fn nothing(_: UserContext) -> c_int {
    0
}

extern "C" fn unsupported(context: UserContext) -> c_int {
    let message = "this device interface only allocates, wraps, frees and copies whole buffers";
    report(context, Err(Failure::new(code::GPU_DEVICE_ERROR, message)))
}

/// # Safety
/// The buffer is valid, and keeps its memory until its copy is freed.
unsafe fn reside(buffer: &mut Descriptor, on: Option<&Interface>) -> Result<Resident, Failure> {
    // SAFETY: the caller's promise.
    let allocate = |api, buffer: &Descriptor| unsafe { Resident::new(api, buffer) };
    Resident::find(buffer.device).map_or_else(|| attach(buffer, on, allocate), Ok)
}

fn attach(
    buffer: &mut Descriptor,
    on: Option<&Interface>,
    make: impl FnOnce(GpuApi, &Descriptor) -> Result<Resident, Failure>,
) -> Result<Resident, Failure> {
    match on {
        Some(on) if buffer.device == 0 && !buffer.host.is_null() => {
            let resident = make(*on.api, buffer)?;
            (buffer.device, buffer.device_interface) =
                (resident.handle(), ptr::from_ref(on).cast());
            Ok(lock(&OWNED).entry(buffer.device).or_insert(resident).clone())
        }
        _ => Err(Failure::new(
            code::INCOMPATIBLE_DEVICE,
            "a buffer for a device needs an interface, host memory, and no other device's copy",
        )),
    }
}

fn report(context: UserContext, outcome: Result<(), Failure>) -> c_int {
    let Err(Failure::Error { code, message }) = outcome else { return 0 };
    in_context(context, || messages::error(&message));
    code
}
