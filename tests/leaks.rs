//! Compiling, running and dropping a pipeline leaves nothing behind. This test has a process to
//! itself, since it measures the whole of one.

#![cfg(all(feature = "llvm", target_os = "linux", target_env = "gnu"))]

use hlpipe::{Buffer, Host, Options, Pipeline, args, jit};
use std::fs;

#[test]
fn a_hundred_cycles() {
    check_cycles(100);
}

#[test]
#[ignore = "takes minutes; run it alone"]
fn ten_thousand_cycles() {
    check_cycles(10_000);
}

fn check_cycles(count: usize) {
    let pipeline = Pipeline::load("tests/data/library/checked_rows.hlpipe").unwrap();
    // Every other run fails inside its parallel loop, with scratch memory in use.
    let cycle = |round: usize| {
        let options = Options { host: Host::new().threads(2), ..Options::default() };
        let input = Buffer::from_fn(&[9, 4], |_| -(round as i32 % 2)).unwrap();
        let outcome = jit::compile_with(&pipeline, options)
            .unwrap()
            .realize(args! { "input" => input }, &[8, 4]);
        assert_eq!(outcome.is_ok(), round.is_multiple_of(2));
    };
    (0..20).for_each(cycle);
    let before = Usage::now();
    (0..count).for_each(cycle);
    let after = Usage::now();
    println!("{before:?}, then {after:?}");
    // The allocator counts what its threads have cached as in use, which varies a little.
    assert!(after.heap_bytes <= before.heap_bytes + (64 << 10));
    assert!(after.code_mappings <= before.code_mappings && after.files <= before.files);
    assert!(after.threads <= before.threads + 1, "one may be about to end");
}

#[derive(Debug)]
struct Usage {
    /// LLVM's as well as Rust's.
    heap_bytes: usize,
    code_mappings: usize,
    files: usize,
    threads: usize,
}

impl Usage {
    fn now() -> Usage {
        // SAFETY: it only reads the allocator's counters.
        let heap = unsafe { libc::mallinfo2() };
        let count = |folder| fs::read_dir(folder).unwrap().count();
        Usage {
            heap_bytes: heap.uordblks + heap.hblkhd,
            code_mappings: fs::read_to_string("/proc/self/maps").unwrap().matches("r-xp").count(),
            files: count("/proc/self/fd"),
            threads: count("/proc/self/task"),
        }
    }
}
