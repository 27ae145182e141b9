//! Says what to install if LLVM is missing.

use std::env;
use std::process::Command;

const PREFIX: &str = "LLVM_SYS_221_PREFIX";

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    let wanted = env::var_os("CARGO_FEATURE_LLVM").is_some();
    let found = env::var_os(PREFIX).is_some()
        || ["llvm-config-22", "llvm-config22", "llvm-config"].iter().any(is_llvm_22);
    if wanted && !found {
        println!(
            "cargo::error=hlpipe needs LLVM 22. On Debian 12: `apt-get install llvm-22-dev \
             libpolly-22-dev libffi-dev libzstd-dev zlib1g-dev`. Elsewhere, set {PREFIX} to where \
             it is installed. To do without it, build with --no-default-features."
        );
    }
}

fn is_llvm_22(llvm_config: &&str) -> bool {
    Command::new(llvm_config)
        .arg("--version")
        .output()
        .is_ok_and(|out| out.stdout.starts_with(b"22."))
}
