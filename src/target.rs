//! The machine that code is made for, in Halide's spelling.

use crate::runtime::cpu;
use crate::{Error, GpuApi, Result};
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use target_lexicon::{Architecture, OperatingSystem, Triple};

/// The machine that code is made for.
///
/// ```
/// let target: hlpipe::Target = "x86-64-linux-avx2".parse()?;
/// assert!(target.has("sse41") && target.has_fma());
/// # Ok::<(), hlpipe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub triple: Triple,
    pub features: Features,
    pub gpu: Option<GpuApi>,
    /// Choose instructions by their cost on this machine's CPU. The text form leaves this out.
    pub tune_for_host: bool,
    /// Those of `OTHER_WORDS` that were given.
    other_words: BTreeSet<&'static str>,
}

/// What a target has beyond its architecture's baseline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features {
    pub sse41: bool,
    pub avx: bool,
    pub avx2: bool,
    pub fma: bool,
    pub f16c: bool,
    /// Integer dot products on AVX2's registers.
    pub avx_vnni: bool,
    /// AVX-512 F, CD, BW, DQ and VL.
    pub avx512: bool,
    /// AVX-512's byte permutes.
    pub avx512_vbmi: bool,
    /// AVX-512's integer dot products.
    pub avx512_vnni: bool,
    /// NEON's integer dot products.
    pub arm_dot_prod: bool,
    /// Every float operation is IEEE, neither fused nor reordered.
    pub strict_float: bool,
}

/// Halide's name for each platform, and LLVM's.
const PLATFORMS: [(&str, &str); 8] = [
    ("x86-64-linux", "x86_64-unknown-linux-gnu"),
    ("x86-64-android", "x86_64-unknown-linux-android"),
    ("x86-64-osx", "x86_64-apple-darwin"),
    ("x86-64-windows", "x86_64-pc-windows-msvc"),
    ("arm-64-linux", "aarch64-unknown-linux-gnu"),
    ("arm-64-android", "aarch64-unknown-linux-android"),
    ("arm-64-osx", "aarch64-apple-darwin"),
    ("arm-64-windows", "aarch64-pc-windows-msvc"),
];

type Flag = fn(&mut Features) -> &mut bool;

/// Each feature's word, the only architecture that has it, and its field.
const FLAGS: [(&str, Option<&str>, Flag); 11] = [
    ("sse41", Some("x86"), |features| &mut features.sse41),
    ("avx", Some("x86"), |features| &mut features.avx),
    ("avx2", Some("x86"), |features| &mut features.avx2),
    ("fma", Some("x86"), |features| &mut features.fma),
    ("f16c", Some("x86"), |features| &mut features.f16c),
    ("avxvnni", Some("x86"), |features| &mut features.avx_vnni),
    ("avx512_skylake", Some("x86"), |features| &mut features.avx512),
    ("avx512_cannonlake", Some("x86"), |features| &mut features.avx512_vbmi),
    ("avx512_zen4", Some("x86"), |features| &mut features.avx512_vnni),
    ("arm_dot_prod", Some("arm"), |features| &mut features.arm_dot_prod),
    ("strict_float", None, |features| &mut features.strict_float),
];

const GPU_APIS: [(&str, GpuApi); 3] =
    [("cuda", GpuApi::Cuda), ("opencl", GpuApi::OpenCl), ("vulkan", GpuApi::Vulkan)];

/// Words that have no field: they imply others, or ask for nothing that a caller could miss.
#[rustfmt::skip]
const OTHER_WORDS: &[&str] = &[
    "avx512", "avx512_knl", "avx512_sapphirerapids", "avx512_zen5", "fma4", "x86apx",
    "armv8a", "armv81a", "armv82a", "armv83a", "armv84a", "armv85a", "armv86a", "armv87a",
    "armv88a", "armv89a", "arm_fp16", "sve", "sve2",
    "tune_generic", "tune_znver1", "tune_znver2", "tune_znver3", "tune_znver4", "tune_znver5",
    "cuda_capability_30", "cuda_capability_32", "cuda_capability_35", "cuda_capability_50",
    "cuda_capability_61", "cuda_capability_70", "cuda_capability_75", "cuda_capability_80",
    "cuda_capability_86", "cl_doubles", "cl_half", "cl_atomics64",
    "vk_int8", "vk_int16", "vk_int64", "vk_float16", "vk_float64", "vk_v10", "vk_v12", "vk_v13",
    "jit", "debug", "large_buffers", "no_asserts", "no_bounds_query", "enable_llvm_loop_opt",
    "no_runtime", "user_context",
];

impl Target {
    /// This machine, with every feature that its CPU has.
    pub fn host() -> Target {
        let mut target = Target::baseline(Triple::host());
        target.tune_for_host = true;
        for word in cpu::features() {
            target.add(word).expect("the host's features suit the host");
        }
        target
    }

    /// A platform with no features.
    pub fn baseline(triple: Triple) -> Target {
        let (features, other_words) = Default::default();
        Target { triple, features, gpu: None, tune_for_host: false, other_words }
    }

    /// The virtual machine of [`bytecode`](crate::bytecode), which is the same on every host. It has
    /// no architecture, system or CPU features, and likes wide vectors.
    pub fn portable() -> Target {
        Target::baseline(Triple::unknown())
    }

    /// Whether the target has this architecture, system or feature, in Halide's spelling.
    pub fn has(&self, word: &str) -> bool {
        word == self.architecture() || word == self.system() || self.words().any(|own| own == word)
    }

    /// Whether a fused multiply-add is one instruction.
    pub fn has_fma(&self) -> bool {
        self.features.fma || self.is_arm()
    }

    /// Whether this is the virtual machine.
    pub fn is_portable(&self) -> bool {
        self.triple.architecture == Architecture::Unknown
    }

    /// Whether this is x86-64.
    pub fn is_x86(&self) -> bool {
        self.triple.architecture == Architecture::X86_64
    }

    /// Whether this is AArch64.
    pub fn is_arm(&self) -> bool {
        matches!(self.triple.architecture, Architecture::Aarch64(_))
    }

    /// The width of the widest vector registers.
    pub fn vector_bytes(&self) -> usize {
        match self.features {
            _ if self.is_portable() => 512,
            Features { avx512: true, .. } => 64,
            Features { avx2: true, .. } => 32,
            _ => 16,
        }
    }

    pub fn vector_registers(&self) -> usize {
        if self.is_x86() && !self.features.avx512 { 16 } else { 32 }
    }

    /// The longest table of elements this large in which one instruction looks up a whole vector.
    pub fn permuted_lanes(&self, bytes: usize) -> Option<usize> {
        let Features { avx2, avx512, avx512_vbmi, .. } = self.features;
        match bytes {
            _ if !(avx2 && self.is_x86_cpu()) => None,
            1 if !avx512_vbmi => Some(16),
            _ if avx512 => Some(128 / bytes),
            4 => Some(8),
            _ => None,
        }
    }

    /// Whether all code is for an x86 processor, and so may use what only that has.
    pub fn is_x86_cpu(&self) -> bool {
        self.is_x86() && self.gpu.is_none()
    }

    /// Whether this machine's CPU can run the target's code.
    pub fn runs_on_host(&self) -> bool {
        self.platform() == Target::host().platform() && cpu::has_all(&self.cpu_features().join("-"))
    }

    /// The architecture and the system, with no features.
    pub fn platform(&self) -> Target {
        let name = format!("{}-64-{}", self.architecture(), self.system());
        name.parse().unwrap_or_else(|_| Target::baseline(self.triple.clone()))
    }

    /// The words of what the code needs of a CPU.
    pub fn cpu_features(&self) -> Vec<&'static str> {
        let hardware = FLAGS.iter().filter(|(_, architecture, _)| architecture.is_some());
        hardware.map(|(word, ..)| *word).filter(|word| self.has(word)).collect()
    }

    fn architecture(&self) -> &'static str {
        match () {
            _ if self.is_x86() => "x86",
            _ if self.is_arm() => "arm",
            _ => "arch_unknown",
        }
    }

    fn system(&self) -> &'static str {
        match self.triple.operating_system {
            _ if self.triple.environment == target_lexicon::Environment::Android => "android",
            OperatingSystem::Linux => "linux",
            OperatingSystem::Darwin(_) | OperatingSystem::MacOSX(_) => "osx",
            OperatingSystem::Windows => "windows",
            _ => "os_unknown",
        }
    }

    /// The words of all the features that are present.
    fn words(&self) -> impl Iterator<Item = &'static str> {
        let flags = FLAGS.iter().filter(|(.., flag)| *flag(&mut { self.features }));
        let gpu = GPU_APIS.iter().filter(|(_, api)| self.gpu == Some(*api));
        let words = flags.map(|(word, ..)| word).chain(gpu.map(|(word, _)| word));
        words.chain(&self.other_words).copied()
    }

    /// Adds a feature, and those that it implies.
    fn add(&mut self, word: &str) -> Result<(), String> {
        if let Some((_, architecture, flag)) = FLAGS.iter().find(|(name, ..)| *name == word) {
            if architecture.is_some_and(|only| only != self.architecture()) {
                return Err(format!("{} has no feature {word:?}", self.architecture()));
            }
            *flag(&mut self.features) = true;
        } else if let Some(&(_, api)) = GPU_APIS.iter().find(|(name, _)| *name == word) {
            if self.gpu.replace(api).is_some_and(|earlier| earlier != api) {
                return Err("it names two GPU APIs".into());
            }
        } else if let Some(name) = OTHER_WORDS.iter().find(|name| **name == word) {
            self.other_words.insert(name);
        } else {
            return Err(format!("{word:?} is not a feature that hlpipe knows"));
        }
        implied_by(word).iter().try_for_each(|implied| self.add(implied))
    }
}

fn implied_by(word: &str) -> &'static [&'static str] {
    match word {
        "avx512_sapphirerapids" | "avx512_zen5" => &["avx512_zen4", "avxvnni"],
        "avx512_zen4" => &["avx512_cannonlake"],
        "avx512_cannonlake" => &["avx512_skylake"],
        "avx512_skylake" | "avx512_knl" => &["avx512"],
        "avx512" | "avxvnni" => &["avx2"],
        "avx2" => &["fma", "f16c"],
        "fma" | "f16c" => &["avx"],
        "avx" => &["sse41"],
        _ => &[],
    }
}

impl FromStr for Target {
    type Err = Error;

    /// Reads `host` or a platform such as `x86-64-linux`, and then features, all joined by dashes.
    fn from_str(text: &str) -> Result<Target> {
        let invalid = |why| Error::Invalid(format!("{text:?} is not a valid target: {why}"));
        let mut words = text.split('-').peekable();
        let mut target = if words.next_if_eq(&"host").is_some() {
            Target::host()
        } else {
            let platform = words.by_ref().take(3).collect::<Vec<_>>().join("-");
            let Some((_, triple)) = PLATFORMS.iter().find(|(name, _)| *name == platform) else {
                let names = PLATFORMS.map(|(name, _)| name).join(", ");
                return Err(invalid(format!("it must start with one of host, {names}")));
            };
            Target::baseline(triple.parse().expect("the table holds valid triples"))
        };
        words.try_for_each(|word| target.add(word)).map_err(invalid)?;
        Ok(target)
    }
}

impl fmt::Display for Target {
    /// Writes the platform, and the features that no other implies.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-64-{}", self.architecture(), self.system())?;
        let implied = |word: &&str| self.words().any(|other| implied_by(other).contains(word));
        self.words().filter(|word| !implied(word)).try_for_each(|word| write!(f, "-{word}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(text: &str) -> Target {
        text.parse().unwrap()
    }

    #[test]
    fn text_survives_a_round_trip() {
        let featured = [
            "x86-64-linux-avx2-strict_float-cuda-cuda_capability_86",
            "x86-64-windows-avx512_sapphirerapids",
            "arm-64-osx-arm_dot_prod",
        ];
        for text in PLATFORMS.map(|(name, _)| name).into_iter().chain(featured) {
            assert_eq!(target(text).to_string(), text);
        }
        assert_eq!(target(&Target::host().to_string()).features, Target::host().features);
    }

    #[test]
    fn features_imply_older_ones() {
        let zen4 = target("x86-64-linux-avx512_zen4");
        for word in ["x86", "linux", "sse41", "avx", "fma", "f16c", "avx2", "avx512"] {
            assert!(zen4.has(word), "{word}");
        }
        assert!(!zen4.has("avxvnni") && !zen4.has("arm") && !zen4.has("cuda"));
        assert_eq!(zen4.vector_bytes(), 64);
        // Halide's plain `avx512` lacks the byte and word instructions.
        assert_eq!(target("x86-64-linux-avx512").vector_bytes(), 32);
        assert!(!target("x86-64-linux-sse41").has_fma() && target("arm-64-linux").has_fma());
    }

    #[test]
    fn only_the_hosts_platform_runs_here() {
        assert!(target("host-strict_float").runs_on_host());
        let runnable = PLATFORMS.iter().filter(|(name, _)| target(name).runs_on_host());
        assert_eq!(runnable.count(), 1);
    }

    #[test]
    fn errors_name_the_cause() {
        for (text, cause) in [
            ("", "must start with"),
            ("x86-32-linux", "must start with"),
            ("host-avx3", "\"avx3\" is not a feature"),
            ("arm-64-linux-avx2", "arm has no feature \"avx2\""),
            ("host-cuda-vulkan", "two GPU APIs"),
        ] {
            let message = text.parse::<Target>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
