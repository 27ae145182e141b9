//! Scalars from text.

use anyhow::{Context, Result, bail};
use half::{bf16, f16};
use hlpipe::Scalar;
use hlpipe::ir::Type;

pub fn parse(ty: Type, text: &str) -> Result<Scalar> {
    let not_a_number = || format!("`{text}` is not a number");
    let float = || text.parse::<f64>().ok().with_context(not_a_number);
    Ok(match ty {
        Type::BOOL => match text {
            "true" | "1" => true.into(),
            "false" | "0" => false.into(),
            _ => bail!("`{text}` is neither true nor false"),
        },
        Type::F16 => f16::from_f64(float()?).into(),
        Type::BF16 => bf16::from_f64(float()?).into(),
        Type::F32 => text.parse::<f32>().ok().with_context(not_a_number)?.into(),
        Type::F64 => float()?.into(),
        _ => {
            let (low, high) = (ty.range().min, ty.range().max);
            let value = text.parse::<i128>().ok().filter(|value| (low..=high).contains(value));
            let value = value
                .with_context(|| format!("`{text}` is not an integer from {low} to {high}"))?;
            Scalar::from_bits(ty, value as u64)
        }
    })
}
