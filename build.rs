//! Links LLVM statically, or says what to install, and builds the runtime that libraries carry.
//!
//! llvm-sys could link it, but where LLVM is missing it fails before this script can speak.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// As llvm-sys reads it.
const PREFIX: &str = "LLVM_SYS_221_PREFIX";

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    if env::var_os("CARGO_FEATURE_LLVM").is_none() {
        return;
    }
    match link_llvm() {
        Some(tools) => build_runtime(&tools),
        None => println!(
            "cargo::error=hlpipe needs LLVM 22 with its static libraries. On Debian 12, run \
             `apt-get install llvm-22-dev libzstd-dev zlib1g-dev`. Elsewhere, set {PREFIX} to \
             where it is installed. To do without it, build with --no-default-features."
        ),
    }
}

/// Makes `hlpipe_runtime.o`. It is optimized whatever the profile, since users' programs link it.
fn build_runtime(llvm_tools: &Path) {
    println!("cargo::rerun-if-changed=src/runtime");
    println!("cargo::rerun-if-changed=src/c_runtime");
    let [rustc, target, out] =
        ["RUSTC", "TARGET", "OUT_DIR"].map(|name| env::var(name).expect("cargo sets it"));
    let object = format!("{out}/hlpipe_runtime.o");
    let run = |program: &Path, words: &[&str]| {
        let status = Command::new(program).args(words).status();
        assert!(status.as_ref().is_ok_and(|s| s.success()), "{}: {status:?}", program.display());
    };
    run(rustc.as_ref(), &["@src/c_runtime/rustc-flags", "--target", &target, "--out-dir", &out]);
    run(&llvm_tools.join("llvm-objcopy"), &["@src/c_runtime/objcopy-flags", &object]);
}

/// Gives the folder of LLVM's programs.
fn link_llvm() -> Option<PathBuf> {
    let candidates = match env::var_os(PREFIX) {
        Some(prefix) => vec![Path::new(&prefix).join("bin/llvm-config")],
        None => vec![PathBuf::from("llvm-config-22"), PathBuf::from("llvm-config")],
    };
    let is_22 = |path: &&PathBuf| ask(path, &["--version"]).is_some_and(|v| v.starts_with("22."));
    let llvm_config = candidates.iter().find(is_22)?;

    println!("cargo::rustc-link-search=native={}", ask(llvm_config, &["--libdir"])?.trim());
    let components = ["--link-static", "--libs", "all-targets", "linker", "orcjit", "passes"];
    for name in names(&ask(llvm_config, &components)?) {
        // Bundling would copy hundreds of megabytes into this crate's rlib.
        println!("cargo::rustc-link-lib=static:-bundle={name}");
    }
    let is_apple = env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    let system = ask(llvm_config, &["--link-static", "--system-libs"])?;
    for name in names(&system).chain([if is_apple { "c++" } else { "stdc++" }]) {
        println!("cargo::rustc-link-lib={name}");
    }
    Some(ask(llvm_config, &["--bindir"])?.trim().into())
}

fn ask(llvm_config: &Path, flags: &[&str]) -> Option<String> {
    let output = Command::new(llvm_config).args(flags).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}

/// The libraries in a list of `-lNAME` and `/path/libNAME.so`.
fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split_whitespace().filter_map(|word| {
        word.strip_prefix("-l")
            .or_else(|| Path::new(word).file_stem()?.to_str()?.strip_prefix("lib"))
    })
}
