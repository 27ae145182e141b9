//! Random inputs: floats in [0, 1), and integers over their whole range.

use super::Elements;
use anyhow::Result;
use half::{bf16, f16};
use hlpipe::ir::Type;
use hlpipe::{Scalar, ViewMut};

pub fn fill(mut buffer: ViewMut, seed: u64) -> Result<()> {
    let (ty, mut rng) = (buffer.ty(), fastrand::Rng::with_seed(seed));
    // A narrow float is made from few enough bits that it cannot round up to 1.
    let mut next = || match ty {
        Type::F16 => f16::from_f32(f32::from(rng.u16(..2048)) / 2048.0).into(),
        Type::BF16 => bf16::from_f32(f32::from(rng.u8(..)) / 256.0).into(),
        Type::F32 => rng.f32().into(),
        Type::F64 => rng.f64().into(),
        _ => Scalar::from_bits(ty, rng.u64(..)),
    };
    Ok(buffer.read_from(Elements(|run: &mut [u8]| {
        for element in run.chunks_exact_mut(ty.bytes()) {
            element.copy_from_slice(&next().bits().to_le_bytes()[..ty.bytes()]);
        }
        Ok(())
    }))?)
}
