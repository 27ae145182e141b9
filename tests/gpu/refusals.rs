//! What a kernel cannot do is an error that names the Func.

use crate::support::Builder;
use crate::support::case::{Case, Failure};
use crate::{apis, kernels, tile};
use hlpipe::ir::LoopKind::{GpuBlock, GpuThread};
use hlpipe::ir::{Op, Tail};
use hlpipe::{Error, GpuApi, Type, jit};

#[test]
fn a_kernel_cannot_print() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let noisy = b.func("noisy", &[x, y], &[x.apply(Op::Print, Type::I32)]);
    tile(&noisy, [4, 4], Tail::GuardWithIf);
    let error = kernels(&b.finish(&[&noisy]), GpuApi::OpenCl).unwrap_err();
    assert_eq!(error.to_string(), "Func noisy cannot run on a GPU: `print` needs the host");
}

#[test]
fn bytes_cannot_be_updated_atomically() {
    let b = Builder::default();
    let ([x], r) = (b.vars(["x"]), b.rvar("r", 0, 64));
    let counts = b.func("counts", &[x], &[b.i32(0).cast(Type::U8)]);
    counts.update(&[r % 2], &[counts.at(&[r % 2]) + 1]).atomic().gpu(GpuBlock, &["r"]);
    let error = kernels(&b.finish(&[&counts]), GpuApi::Vulkan).unwrap_err().to_string();
    assert!(error.contains("Func counts") && error.contains("u8 atomically"), "{error}");
}

#[test]
fn a_check_inside_a_kernel_still_fails_the_run() {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let inner = b.func("inner", &[x, y], &[x + y]);
    let outer = b.func("outer", &[x, y], &[inner.at(&[x * y, y])]);
    tile(&outer, [4, 4], Tail::GuardWithIf);
    inner.compute_at(&outer, "xo").bound_storage("x", 20).gpu(GpuThread, &["x", "y"]);
    let mut case = Case::new(b.finish(&[&outer]), &[0..16, 0..16]);
    for api in apis() {
        case.target.gpu = Some(api);
        let outcome = case.check(&jit::compile_with);
        assert!(
            matches!(outcome, Err(Failure::Refused(Error::Run { code: -45, .. }))),
            "{outcome:?}"
        );
    }
}
