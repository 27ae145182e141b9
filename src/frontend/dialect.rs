//! What differs between the versions of Halide that write files.

use super::flat::Table;
use super::schema::pipeline;
use crate::{Error, Result};

/// The major version of the Halide that wrote a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dialect(pub u32);

/// Every value of `serialization_version` that has been in use.
const SERIALIZATION_VERSIONS: [&str; 4] = ["0.1.0", "18.0.0", "18.0.1", "21.0.0"];

/// `Target::Arch` and `Target::OS`, in the order of their numbers.
pub const ARCHITECTURES: &str = "arch_unknown x86 arm hexagon powerpc wasm riscv";
pub const SYSTEMS: &str = "os_unknown linux windows osx android ios qurt noos fuchsia wasmrt";

/// `Target::Feature`, in the order of its numbers. `@` gives the version that inserted one.
const FEATURES: &str = "jit debug enable_backtraces@21 no_asserts no_bounds_query sse41 avx avx2 \
    avxvnni@21 fma fma4 f16c armv7s no_neon vsx power_arch_2_07 cuda cuda_capability_30 \
    cuda_capability_32 cuda_capability_35 cuda_capability_50 cuda_capability_61 cuda_capability_70 \
    cuda_capability_75 cuda_capability_80 cuda_capability_86 cuda_capability_89@22 \
    cuda_capability_90@22 cuda_capability_100@22 cuda_capability_120@22 opencl cl_doubles \
    cl_atomics64 user_context profile no_runtime metal c_plus_plus_name_mangling large_buffers hvx \
    hvx_v62 fuzz_float_stores soft_float_abi msan avx512 avx512_knl avx512_skylake \
    avx512_cannonlake avx512_zen4 avx512_zen5@21 avx512_sapphirerapids trace_loads trace_stores \
    trace_realizations trace_pipeline hvx_v65 hvx_v66 hvx_v68 cl_half strict_float tsan asan \
    d3d12compute check_unsafe_promises hexagon_dma embed_bitcode enable_llvm_loop_opt wasm_mvponly \
    wasm_simd128 wasm_threads wasm_bulk_memory webgpu sve sve2 sme2@22 sme_svl128@22 sme_svl256@22 \
    sme_svl512@22 sme_svl1024@22 sme_svl2048@22 egl arm_dot_prod arm_fp16 llvm_large_code_model \
    rvv armv8a armv81a armv82a armv83a armv84a armv85a armv86a armv87a armv88a armv89a \
    sanitizer_coverage profile_by_timer spirv vulkan vk_int8 vk_int16 vk_int64 vk_float16 \
    vk_float64 vk_v10 vk_v12 vk_v13 semihosting avx10_1 x86apx simulator@21 hlsl_sm60@22 \
    hlsl_sm61@22 hlsl_sm62@22 hlsl_sm63@22 hlsl_sm64@22 hlsl_sm65@22 hlsl_sm66@22 hlsl_sm67@22 \
    hlsl_sm68@22 hlsl_sm69@22";

impl Dialect {
    /// The one that is written, with its `serialization_version`.
    pub const WRITTEN: (Dialect, &str) = (Dialect(21), SERIALIZATION_VERSIONS[2]);

    pub fn of(root: Table) -> Result<Dialect> {
        let serialization = root.get(pipeline::SERIALIZATION_VERSION)?;
        let halide = root.get(pipeline::HALIDE_VERSION)?;
        let Some(Ok(major)) = halide.split('.').next().map(str::parse) else {
            return Err(Error::Format("it names no version of Halide".into()));
        };
        if !SERIALIZATION_VERSIONS.contains(&serialization) {
            return Err(Error::Unsupported(format!(
                "serialization version {serialization:?}, of Halide {major}; the known ones are {}",
                SERIALIZATION_VERSIONS.join(", ")
            )));
        }
        Ok(Dialect(major))
    }

    /// The target features, in the order of their numbers.
    pub fn features(self) -> impl Iterator<Item = &'static str> {
        FEATURES.split(' ').filter_map(move |word| {
            let (name, since) = word.split_once('@').unwrap_or((word, "0"));
            (since.parse::<u32>().ok()? <= self.0).then_some(name)
        })
    }
}
