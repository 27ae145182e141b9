//! The three APIs, each found at run time.
//!
//! These also go into libraries that are compiled ahead of time, whose runtime depends on no crate.
//! So each declares the few functions that it calls.

/// Declares a table of a library's functions, and how to load it.
macro_rules! functions {
    ($table:ident { $(fn $name:ident($($parameter:ty),* $(,)?) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $name: unsafe extern "system" fn($($parameter),*) $(-> $result)?,)*
        }

        impl $table {
            #[allow(clippy::missing_transmute_annotations)]
            pub fn load(library: &Library) -> Outcome<$table> {
                // SAFETY: each signature is the one in the API's header.
                Ok(unsafe {
                    $table { $($name: std::mem::transmute(library.find(stringify!($name))?),)* }
                })
            }
        }
    };
}

mod cuda;
mod opencl;
mod vulkan;

use super::driver::{GpuApi, Offer};
use super::{Outcome, failure};
use crate::runtime::Failure;
use crate::runtime::abi::code;
use std::ffi::{CStr, CString, c_char, c_void};

pub fn offers(api: GpuApi) -> Outcome<Vec<Offer>> {
    // On Linux and Windows.
    let (files, offers): ([&CStr; 2], fn(&Library) -> _) = match api {
        GpuApi::Cuda => ([c"libcuda.so.1", c"nvcuda.dll"], cuda::offers),
        GpuApi::OpenCl => ([c"libOpenCL.so.1", c"OpenCL.dll"], opencl::offers),
        GpuApi::Vulkan => ([c"libvulkan.so.1", c"vulkan-1.dll"], vulkan::offers),
    };
    let file = files[usize::from(cfg!(windows))];
    // SAFETY: the name is a C string, and a system's drivers are trusted. It stays loaded.
    let handle = unsafe { open(file.as_ptr(), RTLD_NOW) };
    if handle.is_null() {
        return Err(failure(format!("{api} needs its driver, and {file:?} cannot be loaded")));
    }
    offers(&Library { api, handle })
}

pub struct Library {
    api: GpuApi,
    handle: *mut c_void,
}

const RTLD_NOW: i32 = 2;

unsafe extern "C" {
    /// Windows' takes only the name, and ignores the second register.
    #[cfg_attr(unix, link_name = "dlopen")]
    #[cfg_attr(windows, link_name = "LoadLibraryA")]
    fn open(name: *const c_char, flags: i32) -> *mut c_void;
    #[cfg_attr(unix, link_name = "dlsym")]
    #[cfg_attr(windows, link_name = "GetProcAddress")]
    fn symbol(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

impl Library {
    fn find(&self, name: &str) -> Outcome<*mut c_void> {
        let text = CString::new(name).expect("it is an identifier");
        // SAFETY: the library is loaded, and the name is a C string.
        let address = unsafe { symbol(self.handle, text.as_ptr()) };
        let missing = || failure(format!("the {} driver is too old: it has no {name}", self.api));
        (!address.is_null()).then_some(address).ok_or_else(missing)
    }
}

/// Every API gives zero for success.
fn check(api: GpuApi, doing: &str, status: i32) -> Outcome {
    let code = if doing == ALLOCATE { code::DEVICE_MALLOC_FAILED } else { code::GPU_DEVICE_ERROR };
    match status {
        0 => Ok(()),
        _ => Err(Failure::new(code, format!("{api} could not {doing} (status {status})"))),
    }
}

const ALLOCATE: &str = "allocate memory";

/// Refuses a kernel that needs more of something than a device has.
fn within_limit(api: GpuApi, what: &str, needed: usize, limit: usize) -> Outcome {
    let message = || format!("a kernel needs {needed} {what}, but the {api} device allows {limit}");
    if needed <= limit { Ok(()) } else { Err(failure(message())) }
}

/// The text before the first zero.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().into()
}

/// The words of a SPIR-V module.
fn words(code: &[u8]) -> Vec<u32> {
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The operands of each instruction of a SPIR-V module that has this opcode.
fn instructions(words: &[u32], opcode: u32) -> impl Iterator<Item = &[u32]> {
    let mut rest = &words[5..];
    let next = move || rest.split_off(..(*rest.first()? >> 16) as usize);
    std::iter::from_fn(next).filter(move |all| all[0] & 0xffff == opcode).map(|all| &all[1..])
}

/// Refuses a SPIR-V module that declares a capability which the device lacks.
fn require(api: GpuApi, words: &[u32], lacking: &[(u32, &str)]) -> Outcome {
    const OP_CAPABILITY: u32 = 17;
    let lacks = |operands: &[u32]| lacking.iter().find(|(number, _)| *number == operands[0]);
    match instructions(words, OP_CAPABILITY).find_map(lacks) {
        Some((_, name)) => {
            Err(failure(format!("the {api} device lacks {name}, which a kernel needs")))
        }
        None => Ok(()),
    }
}

/// SPIR-V's numbers for the capabilities that are optional.
mod capability {
    pub const FLOAT64: u32 = 10;
    pub const INT64_ATOMICS: u32 = 12;
    pub const INT16: u32 = 22;
    pub const INT8: u32 = 39;
    pub const STORAGE_16_BIT: u32 = 4433;
    pub const STORAGE_8_BIT: u32 = 4448;
}
