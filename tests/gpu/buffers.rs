//! Buffers on their way to and from a device, and those that stay there.

use crate::support::Builder;
use crate::support::case::{Case, Layout};
use crate::{apis, check, options, tile};
use hlpipe::ir::{ArgumentKind, Tail};
use hlpipe::{
    Buffer, DeviceBuffer, Dimension, Error, Host, Options, Pipeline, Region, Type, args, jit,
};

pub fn double() -> Pipeline {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::I32, 2));
    let out = b.func("out", &[x, y], &[input.at(&[x, y]) * 2]);
    tile(&out, [4, 4], Tail::GuardWithIf);
    b.finish(&[&out])
}

fn ramp() -> Buffer<i32> {
    Buffer::from_fn(&[9, 5], |at| at[0] + 10 * at[1]).unwrap()
}

fn corner(buffer: &DeviceBuffer) -> i32 {
    buffer.view().unwrap().typed::<i32>().unwrap()[[8, 4]]
}

#[test]
fn copies_leave_the_gaps_of_a_buffer_alone() {
    let mut case = Case::new(double(), &[2..11, -1..6]);
    for argument in &mut case.pipeline.arguments {
        let ArgumentKind::Buffer(buffer) = &mut argument.kind else { continue };
        buffer.constraints.fill(Dimension::default());
        let layout = Layout { innermost: 1, gaps: [1, 3], flipped: Some(0) };
        case.layouts.insert(argument.name.clone(), layout);
    }
    check(case);
}

#[test]
fn a_buffer_passes_between_the_device_and_the_host() {
    let on_cpu = jit::compile(&double()).unwrap();
    for api in apis() {
        let on_gpu = jit::compile_with(&double(), options(api)).unwrap();
        let [mut a, mut b] = [(); 2].map(|()| DeviceBuffer::new(api, ramp()).unwrap());
        on_gpu.run(args! { "input" => &a, "out" => &mut b }).unwrap();
        on_gpu.run(args! { "input" => &b, "out" => &mut a }).unwrap();
        on_cpu.run(args! { "input" => &a, "out" => &mut b }).unwrap();
        on_gpu.run(args! { "input" => &b, "out" => &mut a }).unwrap();
        assert_eq!([corner(&a), corner(&b)], [48 * 16, 48 * 8]);

        a.view_mut().unwrap().typed::<i32>().unwrap()[[8, 4]] = 7;
        on_gpu.run(args! { "input" => &a, "out" => &mut b }).unwrap();
        assert_eq!(corner(&b), 14);
        let error = on_gpu.run(args! { "input" => &a, "out" => &b }).unwrap_err();
        assert!(error.to_string().contains("read-only"), "{error}");
    }
}

#[test]
fn a_call_keeps_its_own_buffers_on_the_device() {
    for api in apis() {
        let compiled = jit::compile_with(&double(), options(api)).unwrap();
        let mut call =
            compiled.bind(args! { "input" => ramp(), "out" => Region::new(&[9, 5]) }).unwrap();
        call.keep_on_device().unwrap();
        call.run().unwrap();
        assert_eq!(call.buffer("out").unwrap().typed::<i32>().unwrap()[[8, 4]], 96);
        call.buffer_mut("input").unwrap().typed::<i32>().unwrap().fill_with(|_| 5);
        call.run().unwrap();
        assert_eq!(call.into_outputs().unwrap().single::<i32>().unwrap().to_vec(), [10; 45]);
    }
}

#[test]
fn the_memory_limit_covers_the_device() {
    for api in apis() {
        let options = Options { host: Host::new().memory_limit(200), ..options(api) };
        let (compiled, mut out) = (jit::compile_with(&double(), options).unwrap(), ramp());
        let outcome = compiled.run(args! { "input" => &ramp(), "out" => &mut out });
        assert!(matches!(outcome, Err(Error::Run { code: -11, .. })), "{outcome:?}");
    }
}
