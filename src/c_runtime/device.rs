//! Halide's device interface, through which a program keeps a buffer on a GPU between calls.

use crate::hook::{UserContext, in_context};
use crate::messages;
use crate::runtime::abi::{DEVICE_DIRTY, Descriptor, HOST_DIRTY, code};
use crate::runtime::device::{GpuApi, Resident};
use crate::runtime::{Failure, lock};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::Mutex;

type OnBuffer = unsafe extern "C" fn(UserContext, &mut Descriptor) -> c_int;
type OnDevice = unsafe extern "C" fn(UserContext, &mut Descriptor, Option<&Interface>) -> c_int;

/// Halide's `halide_device_interface_t`.
#[repr(C)]
pub struct Interface {
    device_malloc: OnDevice,
    device_free: OnBuffer,
    device_sync: extern "C" fn(UserContext) -> c_int,
    device_release: extern "C" fn(UserContext) -> c_int,
    copy_to_host: OnBuffer,
    copy_to_device: OnDevice,
    /// From `device_and_host_malloc` to `compute_capability`. Each takes the context first.
    unsupported: [extern "C" fn(UserContext) -> c_int; 9],
    /// In the place of `impl`, which is private to a runtime.
    api: &'static GpuApi,
}

static INTERFACES: [Interface; 3] =
    [interface(&GpuApi::Cuda), interface(&GpuApi::OpenCl), interface(&GpuApi::Vulkan)];

/// Keeps each copy alive until the program frees it.
static OWNED: Mutex<BTreeMap<u64, Resident>> = Mutex::new(BTreeMap::new());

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
}

const fn interface(api: &'static GpuApi) -> Interface {
    Interface {
        device_malloc,
        device_free,
        device_sync: nothing,
        device_release: nothing,
        copy_to_host,
        copy_to_device,
        unsupported: [unsupported; 9],
        api,
    }
}

/// Whether the buffer's copy on a device is one that was made here.
pub fn is_ours(buffer: &Descriptor) -> bool {
    Resident::find(buffer.device).is_some()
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
    let copied = resident.map_or(Ok(()), |resident| resident.fetch());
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
        resident.send().map(|()| buffer.flags &= !HOST_DIRTY)
    });
    report(context, copied)
}

/// A call has waited for the device by the time that it returns, and the device is never closed.
extern "C" fn nothing(_: UserContext) -> c_int {
    0
}

extern "C" fn unsupported(context: UserContext) -> c_int {
    let message = "this device interface only allocates, frees and copies whole buffers";
    report(context, Err(Failure::new(code::GPU_DEVICE_ERROR, message)))
}

/// # Safety
/// The buffer is valid, and keeps its memory until its copy is freed.
unsafe fn reside(buffer: &mut Descriptor, on: Option<&Interface>) -> Result<Resident, Failure> {
    match (Resident::find(buffer.device), on) {
        (Some(resident), _) => Ok(resident),
        (None, Some(on)) if buffer.device == 0 && !buffer.host.is_null() => {
            // SAFETY: the caller's promise.
            let resident = unsafe { Resident::new(*on.api, buffer) }?;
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
