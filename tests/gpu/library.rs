//! A library that was compiled ahead of time, in a C program.

use crate::{apis, buffers, options};
use hlpipe::aot;
use std::process::Command;

#[test]
fn a_c_program_keeps_buffers_on_the_device() {
    let (pipeline, folder) = (buffers::double(), tempfile::tempdir().unwrap());
    for api in apis() {
        let options = aot::Options { targets: vec![options(api).target], ..Default::default() };
        let library = aot::compile(&pipeline, "twice", &options).unwrap();
        for output in [aot::Output::Header, aot::Output::StaticLibrary] {
            let file = library.emit(output).unwrap();
            std::fs::write(folder.path().join(file.name), file.contents).unwrap();
        }
        let name = api.to_string().to_lowercase();
        let interface = format!("-DINTERFACE=halide_{name}_device_interface");
        let mut compiler = Command::new("cc");
        compiler.args(["-std=c99", "-Wall", "-Werror", "-I.", &interface]);
        compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/device.c"));
        compiler.args(["twice.a", "-lpthread", "-ldl", "-lm"]).current_dir(&folder);
        assert!(compiler.status().unwrap().success());
        let output = Command::new(folder.path().join("a.out")).output().unwrap();
        assert!(output.status.success(), "{api}: {output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "10\n10 dirty\n20 40\n14\n");
    }
}
