//! The machine that code is made for.

use target_lexicon::Triple;

/// The machine that code is made for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub triple: Triple,
    pub features: Features,
}

/// What a target has beyond its architecture's baseline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features {
    pub sse41: bool,
    pub avx: bool,
    pub avx2: bool,
    pub fma: bool,
    pub f16c: bool,
    /// AVX-512 F, CD, BW, DQ and VL.
    pub avx512: bool,
    /// Every float operation is IEEE, neither fused nor reordered.
    pub strict_float: bool,
}

impl Target {
    /// The width of the widest vector registers.
    pub fn vector_bytes(&self) -> usize {
        match self.features {
            Features { avx512: true, .. } => 64,
            Features { avx2: true, .. } => 32,
            _ => 16,
        }
    }
}
