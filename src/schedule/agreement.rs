//! Whether two schedules of one pipeline gave the same results.
//!
//! Integers must be equal. A schedule may change how floats round, so they must agree to a share of
//! their size, and a few integers that come from floats may be off by one.

use crate::ir::{Definition, Kind, Type};
use crate::lower::Facts;
use crate::{Buffer, Call, Pipeline, Result, Role, bf16, f16};

/// The share of integers that may be off by one in a pipeline that has floats.
const MOST_ROUNDED: f64 = 0.02;

/// The outputs that the original gave.
pub struct Reference {
    outputs: Vec<(String, Buffer)>,
    has_floats: bool,
    /// With the padding that the original's outputs needed.
    facts: Facts,
}

impl Reference {
    pub fn new(pipeline: &Pipeline, call: &Call) -> Result<Reference> {
        let names = pipeline.parameters().into_iter().filter(|p| p.role == Role::Output);
        let outputs = names.map(|p| Ok((p.name.clone(), call.buffer(&p.name)?.to_buffer()?)));
        let stages = pipeline.funcs.iter().flat_map(|func| &func.stages);
        let mut has_floats = false;
        pipeline.exprs.walk(stages.flat_map(Definition::expressions), |_, node| {
            has_floats |= node.ty.is_float();
            !has_floats
        });
        Ok(Reference { outputs: outputs.collect::<Result<_>>()?, has_floats, facts: call.facts() })
    }

    /// Whether the buffers of the original's call would do for this one.
    pub fn has_room_for(&self, call: &Call) -> bool {
        let facts = call.facts();
        let mut pairs = facts.shapes.values().flatten().zip(self.facts.shapes.values().flatten());
        pairs.all(|(needed, given)| needed.min >= given.min && needed.extent <= given.extent)
    }

    pub fn agrees(&self, call: &Call) -> Result<bool> {
        for (name, expected) in &self.outputs {
            let actual = call.buffer(name)?.to_buffer()?;
            let [a, b] = [expected, &actual].map(|dense| dense.as_bytes().unwrap_or_default());
            if a != b && !(self.has_floats && are_close(expected.ty(), a, b)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn are_close(ty: Type, expected: &[u8], actual: &[u8]) -> bool {
    let pairs = || expected.chunks(ty.bytes()).zip(actual.chunks(ty.bytes()));
    let mut differing = pairs().filter(|(a, b)| a != b).map(|(a, b)| [a, b].map(bits));
    if !ty.is_float() {
        let is_near = |[a, b]: [u64; 2]| ty.wrap(a.into()).abs_diff(ty.wrap(b.into())) == 1;
        let is_few = differing.clone().count() as f64 <= MOST_ROUNDED * pairs().len() as f64;
        return is_few && differing.all(is_near);
    }
    let tolerance = match ty.bits {
        64 => 1e-9,
        32 => 1e-4,
        _ => 1e-2,
    };
    // Sums that cancel are only as exact as their terms, which are about as large as the mean.
    let sizes = pairs().map(|(a, _)| float(ty, bits(a)).abs()).filter(|size| size.is_finite());
    let typical = sizes.sum::<f64>() / pairs().len() as f64 / 10.0;
    differing.all(|pair| {
        let [a, b] = pair.map(|bits| float(ty, bits));
        (a.is_nan() && b.is_nan())
            || (a.is_finite() && (a - b).abs() <= tolerance * (a.abs() + typical))
    })
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn float(ty: Type, bits: u64) -> f64 {
    match (ty.kind, ty.bits) {
        (Kind::BFloat, _) => bf16::from_bits(bits as u16).into(),
        (_, 16) => f16::from_bits(bits as u16).into(),
        (_, 32) => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_is_forgiven() {
        let floats = |a: [f32; 2], b: [f32; 2]| {
            are_close(Type::F32, bytemuck::cast_slice(&a), bytemuck::cast_slice(&b))
        };
        assert!(floats([1.0, 0.0], [1.000_01, 1e-7]));
        assert!(!floats([1.0, 0.0], [1.001, 0.0]));
        assert!(!floats([1.0, 0.0], [1.0, f32::NAN]));
        assert!(!floats([f32::INFINITY, 0.0], [1.0, 0.0]));

        let bytes =
            |changes: &[u8]| are_close(Type::U8, &[0; 100], &[changes, &[0; 100]].concat()[..100]);
        assert!(bytes(&[1, 1]));
        assert!(!bytes(&[1, 1, 1]) && !bytes(&[2]) && !bytes(&[255]));
    }
}
