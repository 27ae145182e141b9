//! Bounds queries, and the outputs that are allocated from their answers.

use super::frame::Frame;
use super::variants::Variant;
use super::{Arg, Compiled, Region};
use crate::buffer::{Buffer, Shape};
use crate::runtime::abi::code::CONSTRAINTS_SHRINK_REGION;
use crate::signature::Role;
use crate::{Error, Result};
use std::sync::atomic::AtomicBool;

/// Padding an output can call for more padding. If this many rounds do not settle it, the run says
/// what is still too small.
const MOST_QUERIES: usize = 4;

impl Compiled {
    /// Replaces each region by a buffer, and gives its position and the part of it that was wanted.
    pub(super) fn allocate_regions(&self, args: &mut [Arg]) -> Result<Vec<(usize, Shape)>> {
        let mut wanted = Vec::new();
        for (index, (arg, parameter)) in args.iter().zip(&self.parameters).enumerate() {
            match arg {
                Arg::Region(region) if parameter.role == Role::Output => {
                    wanted.push((index, region.shape().map_err(|error| parameter.blame(error))?));
                }
                Arg::Region(_) => return Err(parameter.error("was given a region, not a buffer")),
                _ => {}
            }
        }
        if wanted.is_empty() {
            return Ok(wanted);
        }
        let mut allowance = self.variants.options.host.resources().memory_limit;
        for (index, shape) in self.pad(args)? {
            let parameter = &self.parameters[index];
            let bytes = shape.span().saturating_mul(parameter.ty.bytes());
            allowance = allowance.checked_sub(bytes).ok_or_else(|| {
                parameter.error(format_args!("needs {bytes} bytes, beyond the memory limit"))
            })?;
            let buffer = Buffer::aligned(parameter.ty, shape, parameter.alignment);
            args[index] = Arg::Buffer(buffer.map_err(|error| parameter.blame(error))?);
        }
        for (index, part) in &wanted {
            if let Some(view) = args[*index].view() {
                view.crop_to(part).map_err(|error| self.parameters[*index].blame(error))?;
            }
        }
        Ok(wanted)
    }

    /// The shape that the schedule needs for each region.
    fn pad(&self, args: &mut [Arg]) -> Result<Vec<(usize, Shape)>> {
        let mut shapes = Vec::new();
        for _ in 0..MOST_QUERIES {
            shapes = self.answer(args, &[])?;
            let mut is_settled = true;
            for (index, shape) in &mut shapes {
                let Arg::Region(region) = &mut args[*index] else { continue };
                let asked = region.shape()?;
                if (asked.mins(), asked.extents()) != (shape.mins(), shape.extents()) {
                    is_settled = false;
                    if let Some(strides) = &mut region.strides {
                        *strides = shape.with_strides(strides)?.spread()?.strides();
                    }
                    let (mins, strides) = (Some(shape.mins()), region.strides.take());
                    *region = Region { extents: shape.extents(), mins, strides };
                }
                if let Some(strides) = &region.strides {
                    *shape = shape.with_strides(strides)?;
                }
            }
            if is_settled {
                break;
            }
        }
        Ok(shapes)
    }

    /// Makes a bounds query about the regions and some other buffers, and gives their shapes.
    pub(super) fn answer(&self, args: &[Arg], also: &[usize]) -> Result<Vec<(usize, Shape)>> {
        let question = || {
            let mut frame = Frame::new(&self.parameters, args)?;
            also.iter().for_each(|&index| frame.ask_about(index));
            Ok::<_, Error>(frame)
        };
        let mut frame = question()?;
        let is_asked = |&index: &usize| frame.scalar(index).is_none() && !frame.has_memory(index);
        let asked: Vec<usize> = (0..args.len()).filter(is_asked).collect();
        if asked.is_empty() {
            return Ok(Vec::new());
        }
        // SAFETY: `args` keeps the buffers alive, and one has no memory, so this is a query.
        let ask = |variant: &Variant, frame: &mut Frame| unsafe {
            self.call(variant, frame, &AtomicBool::new(false))
        };
        // Outputs seldom grow, so first try the code that the run would then use.
        let variant = self.variants.select(&self.parameters, &frame)?;
        let outcome = ask(&variant, &mut frame);
        if let Err(Error::Run { code: CONSTRAINTS_SHRINK_REGION, .. }) = outcome
            && let Some(general) = self.variants.for_any_outputs(&self.parameters, &frame)?
        {
            frame = question()?;
            ask(&general, &mut frame)?;
        } else {
            outcome?;
        }
        let shape = |index: usize| match Shape::new(frame.dims(index)) {
            Ok(shape) => Ok((index, shape)),
            Err(error) => Err(self.parameters[index].blame(error)),
        };
        asked.into_iter().map(shape).collect()
    }
}
