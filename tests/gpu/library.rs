//! A library that was compiled ahead of time, in a C program.

use crate::{apis, buffers, options};
use hlpipe::{GpuApi, aot};
use std::path::Path;
use std::process::Command;

/// Builds and runs a program of `tests/c` that calls `twice`, and gives what it prints.
pub fn run_with_twice(api: GpuApi, source: &str, flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let options = aot::Options { targets: vec![options(api).target], ..Default::default() };
    let pipeline = buffers::double();
    let library = aot::compile(&pipeline, "twice", &options).unwrap();
    for output in [aot::Output::Header, aot::Output::StaticLibrary] {
        let file = library.emit(output).unwrap();
        std::fs::write(folder.path().join(file.name), file.contents).unwrap();
    }
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-I."]);
    compiler.arg(Path::new("tests/c").join(source).canonicalize().unwrap()).args(flags);
    compiler.args(["twice.a", "-lpthread", "-ldl", "-lm"]).current_dir(&folder);
    assert!(compiler.status().unwrap().success());
    let output = Command::new(folder.path().join("a.out")).output().unwrap();
    assert!(output.status.success(), "{api}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_c_program_keeps_buffers_on_the_device() {
    for api in apis() {
        let name = api.to_string().to_lowercase();
        let interface = format!("-DINTERFACE=halide_{name}_device_interface");
        let printed = run_with_twice(api, "device.c", &["-std=c99", &interface]);
        assert_eq!(printed, "10\n10 dirty\n20 40\n14\n");
    }
}
