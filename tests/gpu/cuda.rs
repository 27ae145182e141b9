//! What is asked of CUDA's driver, as a fake one records it. No kernel runs.
//!
//! These are ignored so that they get a process of their own, in which the fake hides any real driver.

use crate::support::Builder;
use crate::{buffers, library, options, tile};
use hlpipe::ir::Tail;
use hlpipe::{
    Buffer, Compiled, DeviceBuffer, GpuApi, Host, Options, Pipeline, Scheduling, Type, args, jit,
};
use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard};

const SOURCE: &str = "tests/c/fake_cuda.c";
const FAKE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/libfake_cuda.so");

struct Fake(libloading::Library);

/// Memory that the fake can take for the device's.
#[repr(align(16))]
struct Aligned([i32; 8]);

impl Fake {
    fn get() -> MutexGuard<'static, Fake> {
        static LOADED: LazyLock<Mutex<Fake>> = LazyLock::new(|| {
            let flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1"];
            assert!(
                Command::new("cc")
                    .args(flags)
                    .args([SOURCE, "-o", FAKE])
                    .status()
                    .unwrap()
                    .success()
            );
            // SAFETY: it has no initializers.
            Mutex::new(Fake(unsafe { libloading::Library::new(FAKE) }.unwrap()))
        });
        LOADED.lock().unwrap()
    }

    /// The work that reaches a stream during a call.
    fn work(&self, call: impl FnOnce()) -> Vec<String> {
        // SAFETY: the function has this signature, and gives a C string.
        let take = || unsafe {
            let take = self.0.get::<extern "C" fn() -> *const c_char>("fake_cuda_work").unwrap();
            CStr::from_ptr(take()).to_str().unwrap().lines().map(String::from).collect()
        };
        take();
        call();
        take()
    }

    fn refuse_graphs(&self, refuses: bool) {
        // SAFETY: the variable has this type, and the lock is held.
        unsafe { **self.0.get::<*mut i32>("fake_cuda_refuses_graphs").unwrap() = refuses.into() }
    }

    fn graphs(&self) -> i32 {
        // SAFETY: the function has this signature.
        unsafe { self.0.get::<extern "C" fn() -> i32>("fake_cuda_graphs").unwrap()() }
    }
}

/// Five kernels, each with memory of its own.
fn chain() -> Pipeline {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::I32, 2));
    let mut last = b.func("first", &[x, y], &[input.at(&[x, y]) * 2]);
    for name in ["second", "third", "fourth", "out"] {
        tile(last.compute_root(), [4, 4], Tail::GuardWithIf);
        last = b.func(name, &[x, y], &[last.at(&[x, y]) + 1]);
    }
    tile(&last, [4, 4], Tail::GuardWithIf);
    b.finish(&[&last])
}

fn on_device(extents: &[i32]) -> DeviceBuffer {
    DeviceBuffer::new(GpuApi::Cuda, Buffer::<i32>::new(extents).unwrap()).unwrap()
}

#[test]
#[ignore = "needs its own process"]
fn kernels_that_have_run_before_are_launched_as_a_graph() {
    let fake = Fake::get();
    let compiled = jit::compile_with(&chain(), options(GpuApi::Cuda)).unwrap();
    let run = |compiled: &Compiled, input: &DeviceBuffer, out: &mut DeviceBuffer| {
        fake.work(|| _ = compiled.run(args! { "input" => input, "out" => out }).unwrap())
    };
    // Scratch memory is left out, since its blocks may change places.
    let shapes = |work: &[String]| -> Vec<String> {
        let kernels = work.iter().filter_map(|line| line.split_once(" of "));
        kernels.map(|(shape, _)| shape.into()).collect()
    };
    let is_graph = |work: &[String]| work.contains(&"(nil) graph".into());

    let [mut a, mut b, mut small] = [[9, 5], [9, 5], [3, 5]].map(|extents| on_device(&extents));
    let runs = [(); 4].map(|()| run(&compiled, &a, &mut b));
    assert!(!is_graph(&runs[0]) && shapes(&runs[0]).len() == 5, "{runs:#?}");
    assert_eq!(shapes(&runs[3]), shapes(&runs[0]));
    assert_eq!([&*runs[3][0], &*runs[3][6]], ["(nil) graph", "(nil) wait"]);

    let [from, to] = [&mut b, &mut small].map(|it| format!(" {:#x} ", it.cuda_pointer().unwrap()));
    let changed = run(&compiled, &b, &mut small);
    assert!(
        is_graph(&changed) && changed[1].contains(&from) && changed[5].contains(&to),
        "{changed:#?}"
    );
    assert!(shapes(&changed).iter().all(|shape| shape.ends_with("grid 1 2 1 block 4 4 1")));

    let short = jit::compile_with(&buffers::double(), options(GpuApi::Cuda)).unwrap();
    assert!((0..3).all(|_| !is_graph(&run(&short, &b, &mut a))));
    assert!(fake.graphs() > 0);
    drop(compiled);
    assert_eq!(fake.graphs(), 0);
}

#[test]
#[ignore = "needs its own process"]
fn launches_that_are_held_back_start_before_a_copy_or_a_free_and_need_no_graph() {
    let (fake, input) = (Fake::get(), on_device(&[9, 5]));
    let mut out = Buffer::<i32>::new(&[9, 5]).unwrap();
    let mut steps = |compiled: &Compiled| {
        let mut run = || _ = compiled.run(args! { "input" => &input, "out" => &mut out }).unwrap();
        let work = [(); 4].map(|()| fake.work(&mut run));
        let steps = work[3].iter().map(|line| line.split(' ').nth(1).unwrap_or(line));
        steps.collect::<Vec<_>>().join(" ")
    };
    let compile = |host| jit::compile_with(&chain(), Options { host, ..options(GpuApi::Cuda) });
    let kernels = "kernel ".repeat(5);
    assert_eq!(steps(&compile(Host::new()).unwrap()), format!("graph {kernels}fetch wait"));

    fake.refuse_graphs(true);
    assert_eq!(steps(&compile(Host::new()).unwrap()), format!("{kernels}fetch wait"));
    fake.refuse_graphs(false);

    let frugal = steps(&compile(Host::new().retained_memory(0)).unwrap());
    assert!(frugal.contains("kernel wait free") && !frugal.contains("kernel free"), "{frugal}");
}

#[test]
#[ignore = "needs its own process"]
fn a_result_from_the_cpu_reaches_the_memory_of_its_caller() {
    let (_fake, b) = (Fake::get(), Builder::default());
    let [x] = b.vars(["x"]);
    let options = Options { scheduling: Scheduling::File, ..options(GpuApi::Cuda) };
    let compiled =
        jit::compile_with(&b.finish(&[&b.func("out", &[x], &[x * 3])]), options).unwrap();
    let mut memory = Aligned([0; 8]);
    let pointer = memory.0.as_mut_ptr().expose_provenance() as u64;
    // SAFETY: the memory is laid out as the buffer is.
    let out = unsafe { DeviceBuffer::over_cuda_memory(pointer, Buffer::<i32>::new(&[8]).unwrap()) };
    compiled.run(args! { "out" => &mut out.unwrap() }).unwrap();
    assert_eq!(memory.0[7], 21);
}

#[test]
#[ignore = "needs its own process"]
fn a_run_uses_the_stream_and_the_memory_of_its_caller() {
    let fake = Fake::get();
    let (mut memory, host) = (Aligned([7; 8]), Buffer::<i32>::new(&[4, 2]).unwrap());
    let pointer = memory.0.as_mut_ptr().expose_provenance() as u64;
    // SAFETY: the fake follows no stream, and the memory is laid out as the buffer is.
    let (host, mut out) = unsafe {
        let stream = std::ptr::without_provenance_mut(0x77);
        (Host::new().cuda_stream(stream), DeviceBuffer::over_cuda_memory(pointer, host).unwrap())
    };
    let options = Options { host, ..options(GpuApi::Cuda) };
    let compiled = jit::compile_with(&buffers::double(), options).unwrap();
    let input = Buffer::<i32>::new(&[4, 2]).unwrap();
    let mut run = || _ = compiled.run(args! { "input" => &input, "out" => &mut out }).unwrap();
    run();
    let work = fake.work(run);
    let steps: Vec<_> = work.iter().map(|line| &line[..9]).collect();
    assert_eq!(steps, ["0x77 send", "0x77 wait", "0x77 kern", "0x77 wait"]);
    assert!(work[2].contains(&format!(" {pointer:#x} ")), "{work:#?}");

    assert_eq!(out.view().unwrap().typed::<i32>().unwrap()[[3, 1]], 7);
    out.view_mut().unwrap().typed::<i32>().unwrap()[[3, 1]] = 8;
    assert_eq!(out.cuda_pointer().unwrap(), pointer);
    drop(out);
    assert_eq!(memory.0[6..], [7, 8]);

    // SAFETY: it is refused.
    let odd = unsafe { DeviceBuffer::over_cuda_memory(pointer + 4, input) };
    assert!(odd.unwrap_err().to_string().contains("multiple of 16"));
}

#[test]
#[ignore = "needs its own process"]
fn a_c_program_has_a_stream_and_memory_of_its_own() {
    let _fake = Fake::get();
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(FAKE, folder.path().join("libcuda.so.1")).unwrap();
    let flags = ["-std=c11", FAKE, &format!("-Wl,-rpath,{}", folder.path().display())];
    let printed = library::run_with_twice(GpuApi::Cuda, "cuda.c", &flags);
    let (pointers, work) = printed.split_once('\n').unwrap();
    let launch = format!("0x77 kernel 0 grid 1 1 1 block 4 4 1 of {pointers} ");
    assert!(work.starts_with(&launch) && work.ends_with("\n0x77 wait\n"), "{printed}");
}
