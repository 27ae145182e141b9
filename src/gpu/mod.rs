//! Compiles kernels for a GPU's driver: to SPIR-V for OpenCL and Vulkan, and to PTX for CUDA.

#[cfg(feature = "gpu")]
mod spirv;
#[cfg(feature = "gpu")]
pub mod translate;

use crate::ir::kernel::Kernel;
use crate::{Error, Result, Target};

/// One module, in which the kernel at position N is named `kernel_N`.
///
/// It takes its device arrays, and then u64 words: the coordinates of the launch's first block, and
/// the arguments.
pub fn compile(kernels: &[Kernel], target: &Target) -> Result<Vec<u8>> {
    match target.gpu {
        #[cfg(feature = "gpu")]
        Some(api @ (crate::GpuApi::OpenCl | crate::GpuApi::Vulkan)) => {
            Ok(spirv::module(kernels, api))
        }
        #[cfg(all(feature = "gpu", feature = "llvm"))]
        Some(crate::GpuApi::Cuda) => crate::codegen::ptx::module(kernels, target),
        _ => Err(Error::Unsupported(format!(
            "Func {} runs on a GPU, but this build cannot compile kernels for {target}",
            kernels.first().map_or("", |kernel| &kernel.function.name)
        ))),
    }
}
