//! A pipeline together with its arguments.

use super::device::reside;
use super::frame::Frame;
use super::variants::Variant;
use super::{Arg, Compiled, DeviceArg, DeviceBuffer, Variants};
use crate::buffer::{Buffer, Element, Shape, Strided, View, ViewMut};
use crate::ir::ArgumentId;
use crate::lower::Facts;
use crate::signature::{Parameter, Role, position};
use crate::{Error, Result};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Halide's `halide_error_code_access_out_of_bounds`.
const BUFFER_TOO_SMALL: i32 = -4;

/// A pipeline bound to its arguments, which can be changed between runs.
///
/// Running it looks nothing up, and after the first few runs allocates nothing.
pub struct Call<'a> {
    compiled: &'a Compiled,
    args: Vec<Arg<'a>>,
    /// The outputs that were allocated here, and the part of each that was asked for.
    wanted: Vec<(usize, Shape)>,
    frame: Frame,
    /// Absent if a change of argument may need other code.
    variant: Option<Arc<Variant>>,
    has_bool_outputs: bool,
    has_device_buffers: bool,
}

/// The buffers that a call owned, each showing the part that was asked for.
#[derive(Debug)]
pub struct Outputs {
    parameters: Vec<Parameter>,
    buffers: Vec<Buffer>,
}

impl<'a> Call<'a> {
    pub(super) fn new(compiled: &'a Compiled, mut args: Vec<Arg<'a>>) -> Result<Call<'a>> {
        let wanted = compiled.allocate_regions(&mut args)?;
        let frame = Frame::new(&compiled.parameters, &args)?;
        let variant = Some(compiled.variants.select(&compiled.parameters, &frame)?);
        let has_bool_outputs = compiled.outputs().any(|i| compiled.parameters[i].ty.is_bool());
        let has_device_buffers = args.iter().any(|arg| matches!(arg, Arg::Device(_)));
        Ok(Call { compiled, args, wanted, frame, variant, has_bool_outputs, has_device_buffers })
    }

    /// Runs the pipeline. After a failure, outputs may be partly written.
    pub fn run(&mut self) -> Result<()> {
        self.run_until(&AtomicBool::new(false))
    }

    /// Runs the pipeline, but soon gives [`Error::Cancelled`] if another thread sets the flag.
    pub fn run_until(&mut self, cancel: &AtomicBool) -> Result<()> {
        let Call { compiled, frame, .. } = self;
        let variant = match &mut self.variant {
            Some(variant) => variant,
            absent => absent.insert(compiled.variants.select(&compiled.parameters, frame)?),
        };
        // Code for the CPU alone knows of no device.
        if self.has_device_buffers && compiled.variants.options.target.gpu.is_none() {
            for (arg, parameter) in self.args.iter().zip(&compiled.parameters) {
                arg.bring_to_host(parameter.role == Role::Output)?;
            }
        }
        // SAFETY: the frame describes `self.args`, whose outputs are exclusive.
        let call =
            |variant: &Variant, frame: &mut Frame| unsafe { compiled.call(variant, frame, cancel) };
        let mut outcome = match &compiled.profiling {
            Some(profiling) => profiling.profiler.measure(|| call(variant, frame)),
            None => call(variant, frame),
        };
        // Buffers are checked before anything is stored.
        if matches!(outcome, Err(Error::Run { code: BUFFER_TOO_SMALL, .. }))
            && let Some(fallback) = compiled.variants.fallback(frame)
            && !Arc::ptr_eq(variant, &fallback)
        {
            outcome = call(&fallback, frame);
            if outcome.is_ok() {
                *variant = fallback;
            }
        }
        if self.has_bool_outputs {
            for index in compiled.outputs() {
                self.args[index].view_mut().iter_mut().for_each(Strided::repair_bools);
            }
        }
        outcome
    }

    /// Replaces a scalar or a buffer.
    pub fn set(&mut self, name: &str, value: impl Into<Arg<'a>>) -> Result<()> {
        let (index, arg) = (position(&self.compiled.parameters, name)?, value.into());
        let parameter = &self.compiled.parameters[index];
        arg.check(parameter)?;
        let keeps_variant = match (&arg, arg.view()) {
            (Arg::Region(_), _) => return Err(parameter.error("needs a new call for a new region")),
            (_, Some(view)) => view.shape().dims().iter().copied().eq(self.frame.dims(index)),
            _ => self.compiled.variants.options.variants != Variants::PerShape,
        };
        self.frame.set(index, &arg)?;
        self.has_device_buffers |= matches!(arg, Arg::Device(_));
        self.args[index] = arg;
        self.wanted.retain(|(other, _)| *other != index);
        self.variant.take_if(|_| !keeps_variant);
        Ok(())
    }

    /// Turns each buffer that the call owns into a [`DeviceBuffer`], if the target has a GPU.
    pub fn keep_on_device(&mut self) -> Result<()> {
        let Some(api) = self.compiled.variants.options.target.gpu else { return Ok(()) };
        self.has_device_buffers = true;
        for (index, arg) in self.args.iter_mut().enumerate() {
            let Arg::Buffer(buffer) = arg else { continue };
            let resident = reside(api, buffer)?;
            if let Arg::Buffer(host) = std::mem::replace(arg, Arg::Region(Default::default())) {
                *arg = DeviceBuffer { host, resident }.into();
            }
            self.frame.set(index, arg)?;
        }
        Ok(())
    }

    /// A buffer of the call.
    pub fn buffer(&self, name: &str) -> Result<View<'_>> {
        let index = position(&self.compiled.parameters, name)?;
        let parameter = &self.compiled.parameters[index];
        self.args[index].bring_to_host(false)?;
        let view = self.args[index].view().ok_or_else(|| parameter.error("is not a buffer"))?;
        present(view, index, &self.wanted)
    }

    /// An output, or an input that was passed by `&mut` or by value, so that it can be refilled.
    pub fn buffer_mut(&mut self, name: &str) -> Result<ViewMut<'_>> {
        let index = position(&self.compiled.parameters, name)?;
        let refusal = || self.compiled.parameters[index].error("was not given a writable buffer");
        self.args[index].bring_to_host(true)?;
        present(self.args[index].view_mut().ok_or_else(refusal)?, index, &self.wanted)
    }

    /// The shape of each buffer and the value of each scalar.
    pub(crate) fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        for (index, id) in (0..self.args.len()).map(|index| (index, ArgumentId::new(index))) {
            match self.frame.scalar(index) {
                Some(bits) => _ = facts.scalars.insert(id, bits),
                None => {
                    _ = facts
                        .shapes
                        .insert(id, self.frame.dims(index).map(|d| d.map(Some)).collect())
                }
            }
        }
        facts
    }

    /// The outputs that were given as regions or by value.
    pub fn into_outputs(self) -> Result<Outputs> {
        let mut outputs = Outputs { parameters: Vec::new(), buffers: Vec::new() };
        for (index, arg) in self.args.into_iter().enumerate() {
            let parameter = &self.compiled.parameters[index];
            let arg = match arg {
                Arg::Device(DeviceArg::Owned(buffer)) => Arg::Buffer(buffer.into_buffer()?),
                other => other,
            };
            if let (Arg::Buffer(buffer), Role::Output) = (arg, parameter.role) {
                outputs.parameters.push(parameter.clone());
                outputs.buffers.push(present(buffer, index, &self.wanted)?);
            }
        }
        Ok(outputs)
    }
}

/// Hides an output's padding.
fn present<S>(buffer: Strided<S>, index: usize, wanted: &[(usize, Shape)]) -> Result<Strided<S>> {
    match wanted.iter().find(|(other, _)| *other == index) {
        Some((_, part)) => buffer.crop_to(part),
        None => Ok(buffer),
    }
}

impl Outputs {
    /// The only output.
    pub fn single<T: Element>(mut self) -> Result<Buffer<T>> {
        match &self.parameters[..] {
            [only] => self.take(&only.name.clone()),
            all => Err(Error::Argument(format!("there are {} outputs, not one", all.len()))),
        }
    }

    /// Removes the output that has this name.
    pub fn take<T: Element>(&mut self, name: &str) -> Result<Buffer<T>> {
        let index = position(&self.parameters, name)?;
        if self.parameters[index].ty != T::TYPE {
            return Err(self.parameters[index].error(format_args!("was taken as {}", T::TYPE)));
        }
        self.parameters.remove(index);
        self.buffers.remove(index).typed()
    }

    /// Each name and its buffer, in the pipeline's order.
    pub fn into_buffers(self) -> impl Iterator<Item = (String, Buffer)> {
        self.parameters.into_iter().map(|parameter| parameter.name).zip(self.buffers)
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self.compiled.parameters.iter().map(|parameter| &parameter.name);
        f.debug_map().entries(names.zip(&self.args)).finish()
    }
}
