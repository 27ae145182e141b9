//! What this machine's CPU can do, in the words of Halide's targets.

/// Whether the CPU has each of these features, which are joined by dashes.
pub fn has_all(words: &str) -> bool {
    words.split_terminator('-').all(|word| features().any(|present| present == word))
}

pub fn features() -> impl Iterator<Item = &'static str> {
    detect().into_iter().filter_map(|(word, present)| present.then_some(word))
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Vec<(&'static str, bool)> {
    macro_rules! all {
        ($($name:tt),*) => { $(std::arch::is_x86_feature_detected!($name))&&* };
    }
    let skylake = all!("avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl");
    let cannonlake = skylake && all!("avx512vbmi");
    vec![
        ("sse41", all!("sse4.1")),
        ("avx", all!("avx")),
        ("fma", all!("fma")),
        ("f16c", all!("f16c")),
        ("avx2", all!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe")),
        ("avxvnni", all!("avxvnni")),
        ("avx512_skylake", skylake),
        ("avx512_cannonlake", cannonlake),
        ("avx512_zen4", cannonlake && all!("avx512vnni")),
    ]
}

#[cfg(target_arch = "aarch64")]
fn detect() -> Vec<(&'static str, bool)> {
    vec![("arm_dot_prod", std::arch::is_aarch64_feature_detected!("dotprod"))]
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detect() -> Vec<(&'static str, bool)> {
    Vec::new()
}
