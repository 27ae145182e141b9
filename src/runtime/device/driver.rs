//! What every API must do, and which device the process uses.

use super::{Outcome, failure};
use crate::runtime::lock;
use std::fmt;
use std::sync::{Mutex, MutexGuard, OnceLock};

/// How a GPU is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum GpuApi {
    Cuda,
    OpenCl,
    Vulkan,
}

/// A device that a driver offers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    pub name: String,
    /// False where kernels would run on the CPU.
    pub is_gpu: bool,
    /// What it would need in order to run any kernel.
    pub lacks: Option<&'static str>,
    /// Whether it is the one that pipelines get.
    pub is_chosen: bool,
}

/// One device's queue. Memory, modules and kernels are the driver's own handles.
///
/// The unsafe methods need handles that this driver gave and that are still live, and memory at
/// least as large as what is copied.
pub trait Driver: Send {
    /// Queues later work on this stream, once earlier work has finished. Only CUDA has streams.
    fn select(&mut self, _: Stream) {}
    /// Gives zeros. The size is a multiple of 4.
    fn allocate(&mut self, bytes: usize) -> Outcome<u64>;
    unsafe fn free(&mut self, memory: u64);
    unsafe fn write(&mut self, memory: u64, bytes: &[u8]) -> Outcome;
    unsafe fn read(&mut self, memory: u64, bytes: &mut [u8]) -> Outcome;
    /// The code is what the compiler made for this API.
    unsafe fn load(&mut self, code: &[u8]) -> Outcome<u64>;
    /// Finds a kernel, and refuses it if the device cannot run it so.
    unsafe fn prepare(
        &mut self,
        module: u64,
        name: &std::ffi::CStr,
        launch: &Launch,
    ) -> Outcome<Kernel>;
    unsafe fn unload(&mut self, module: u64, kernels: &[Kernel]);
    /// The kernel stays inside the buffers, given these words.
    unsafe fn launch(&mut self, kernel: Kernel, launch: &Launch) -> Outcome;
    /// Starts the launches that it has held back.
    fn submit(&mut self) -> Outcome {
        Ok(())
    }
    fn wait(&mut self) -> Outcome;
}

/// A CUDA stream: the default one, or the caller's.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "gpu"), allow(dead_code))]
pub struct Stream(u64);

impl Stream {
    /// # Safety
    /// It is a `CUstream` of the device's primary context, and outlasts each run that uses it.
    pub unsafe fn new(handle: *mut std::ffi::c_void) -> Stream {
        // This names another stream on each thread. The default one waits for them all.
        const PER_THREAD: u64 = 2;
        Stream(Some(handle.expose_provenance() as u64).filter(|&it| it != PER_THREAD).unwrap_or(0))
    }

    #[cfg(feature = "gpu")]
    pub(super) fn handle(self) -> u64 {
        self.0
    }
}

pub type Kernel = [u64; 3];

/// A kernel takes the buffers and then the words.
#[cfg_attr(not(feature = "gpu"), allow(dead_code))]
pub struct Launch<'a> {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub buffers: &'a [u64],
    pub words: &'a [u64],
}

/// A device, and how to open it.
pub struct Offer {
    pub name: String,
    pub is_gpu: bool,
    pub lacks: Option<&'static str>,
    pub open: Box<dyn FnOnce() -> Outcome<Box<dyn Driver>>>,
}

/// The open device of one API.
pub struct Device {
    pub api: GpuApi,
    driver: Mutex<Box<dyn Driver>>,
}

/// Memory on a device.
pub struct Allocation {
    pub device: &'static Device,
    pub handle: u64,
    pub bytes: usize,
    /// Whether it is the caller's. If not, it is freed with this.
    pub is_lent: bool,
}

/// Lists the devices of an API, in the order in which `HL_GPU_DEVICE` counts them.
pub fn devices(api: GpuApi) -> Outcome<Vec<DeviceInfo>> {
    let offers = offers(api)?;
    let chosen = choose(api, &offers).ok();
    let describe = |(index, Offer { name, is_gpu, lacks, .. })| DeviceInfo {
        name,
        is_gpu,
        lacks,
        is_chosen: Some(index) == chosen,
    };
    Ok(offers.into_iter().enumerate().map(describe).collect())
}

fn offers(api: GpuApi) -> Outcome<Vec<Offer>> {
    #[cfg(feature = "gpu")]
    return super::drivers::offers(api);
    #[cfg(not(feature = "gpu"))]
    Err(failure(format!("{api} needs a build with the `gpu` feature")))
}

/// The device that `HL_GPU_DEVICE` names, or else the first that works, GPUs first.
fn choose(api: GpuApi, offers: &[Offer]) -> Outcome<usize> {
    let index = match std::env::var("HL_GPU_DEVICE") {
        Ok(text) => text.parse().ok().filter(|&index| index < offers.len()).ok_or_else(|| {
            failure(format!("HL_GPU_DEVICE is {text:?}, but {api} has {} devices", offers.len()))
        })?,
        Err(_) => (0..offers.len())
            .min_by_key(|&index| (offers[index].lacks.is_some(), !offers[index].is_gpu))
            .ok_or_else(|| failure(format!("{api} has no devices")))?,
    };
    match &offers[index] {
        Offer { name, lacks: Some(what), .. } => {
            Err(failure(format!("the {api} device {name} lacks {what}")))
        }
        _ => Ok(index),
    }
}

impl Device {
    /// Opens the device on first use.
    pub fn get(api: GpuApi) -> Outcome<&'static Device> {
        static DEVICES: [OnceLock<Outcome<Device>>; 3] = [const { OnceLock::new() }; 3];
        let open = || {
            let mut offers = offers(api)?;
            let offer = offers.swap_remove(choose(api, &offers)?);
            Ok(Device { api, driver: Mutex::new((offer.open)()?) })
        };
        DEVICES[api as usize].get_or_init(open).as_ref().map_err(Clone::clone)
    }

    pub fn driver(&self, stream: Stream) -> MutexGuard<'_, Box<dyn Driver>> {
        let mut driver = lock(&self.driver);
        driver.select(stream);
        driver
    }

    pub fn allocate(&'static self, bytes: usize) -> Outcome<Allocation> {
        let bytes = bytes.max(1).next_multiple_of(256);
        let handle = self.driver(Stream::default()).allocate(bytes)?;
        Ok(Allocation { device: self, handle, bytes, is_lent: false })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.is_lent {
            // SAFETY: this is the only owner.
            unsafe { self.device.driver(Stream::default()).free(self.handle) }
        }
    }
}

impl GpuApi {
    pub const ALL: [GpuApi; 3] = [GpuApi::Cuda, GpuApi::OpenCl, GpuApi::Vulkan];
}

impl fmt::Display for GpuApi {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(["CUDA", "OpenCL", "Vulkan"][*self as usize])
    }
}
