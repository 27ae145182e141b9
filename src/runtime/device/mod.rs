//! GPUs: their drivers, the buffers that have a copy on one, and launching kernels.
//!
//! The process uses one device for each API, through one queue at a time. Work runs in the order in which it
//! was queued, so the host waits only to copy, and at the end of a run.

mod driver;
#[cfg(feature = "gpu")]
mod drivers;
mod mirror;
mod session;

pub use driver::{DeviceInfo, GpuApi, Stream, devices};
pub use mirror::{ALIGNMENT, Resident};
pub(super) use session::{Programs, Session};
pub use session::{SUPPORT, Step, Support};

use super::Failure;
use super::abi::code;

type Outcome<T = ()> = Result<T, Failure>;

fn failure(message: impl Into<String>) -> Failure {
    Failure::new(code::GPU_DEVICE_ERROR, message)
}
