//! Runs kernels on OpenCL and Vulkan, and has `spirv-val` and `ptxas` check them.
//!
//! `make test-gpu` installs all four and runs this. Nothing here runs on CUDA unless
//! `HLPIPE_TEST_APIS` names it: that is a list such as `cuda,vulkan`.

#[path = "../support/mod.rs"]
mod support;

mod buffers;
mod cuda;
mod library;
mod math;
mod random;
mod refusals;
mod schedules;

use hlpipe::ir::kernel::Kernel;
use hlpipe::ir::{LoopKind, Tail};
use hlpipe::{GpuApi, Options, Pipeline, Target, gpu, jit, lower};
use std::process::Command;
use support::Func;
use support::case::Case;

/// `OpCapability Int64Atomics`.
const INT64_ATOMICS: [[u8; 4]; 2] = [[17, 0, 2, 0], [12, 0, 0, 0]];

/// Those that kernels are run on.
fn apis() -> Vec<GpuApi> {
    let names = std::env::var("HLPIPE_TEST_APIS").unwrap_or("opencl,vulkan".into());
    let api = |name| format!("host-{name}").parse::<Target>().unwrap().gpu.unwrap();
    names.split(',').map(api).collect()
}

fn options(api: GpuApi) -> Options {
    let mut options = Options::default();
    options.target.gpu = Some(api);
    options
}

fn kernels(pipeline: &Pipeline, api: GpuApi) -> hlpipe::Result<Vec<Kernel>> {
    let options = options(api);
    lower::kernels(pipeline, &options.facts(pipeline)?, &options.target)
}

/// Has each API's own tool check the kernels, and gives how many there are.
fn validate(pipeline: &Pipeline) -> Result<usize, String> {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    for api in GpuApi::ALL {
        let kernels = kernels(pipeline, api).map_err(|error| error.to_string())?;
        if kernels.is_empty() {
            return Ok(0);
        }
        let code =
            gpu::compile(&kernels, &options(api).target).map_err(|error| error.to_string())?;
        // That needs an extension of OpenCL's, which its rules in `spirv-val` cannot be told of.
        let has_wide_atomics = code.as_chunks().0.windows(2).any(|words| words == INT64_ATOMICS);
        std::fs::write(folder.path().join("code"), code).unwrap();
        let (program, flags) = match api {
            GpuApi::Cuda => ("ptxas", ["--gpu-name", "sm_90"]),
            GpuApi::OpenCl if has_wide_atomics => ("spirv-val", ["--target-env", "spv1.0"]),
            GpuApi::OpenCl => ("spirv-val", ["--target-env", "opencl2.1"]),
            GpuApi::Vulkan => ("spirv-val", ["--target-env", "vulkan1.2"]),
        };
        let output = Command::new(program).args(flags).arg("code").current_dir(&folder).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        if !output.status.success() {
            return Err(format!(
                "{program} for {api}: {}",
                String::from_utf8_lossy(&output.stderr)
            ));
        }
        count = kernels.len();
    }
    Ok(count)
}

/// Checks a case that has kernels, on each API.
fn check(mut case: Case) {
    assert!(validate(&case.pipeline).unwrap() > 0, "there is no kernel");
    for api in apis() {
        case.target.gpu = Some(api);
        case.check(&jit::compile_with).unwrap_or_else(|failure| panic!("{api}: {failure}"));
    }
}

/// Halide's `gpu_tile`, over `x` and `y`.
fn tile(func: &Func, [width, height]: [i32; 2], tail: Tail) {
    func.split("x", "xo", "xi", width, tail).split("y", "yo", "yi", height, tail);
    func.reorder(&["xi", "yi", "xo", "yo"]);
    func.gpu(LoopKind::GpuBlock, &["xo", "yo"]).gpu(LoopKind::GpuThread, &["xi", "yi"]);
}
