//! What a caller passes, and how it is matched with what the pipeline takes.

use super::DeviceArg;
use crate::Result;
use crate::buffer::{Buffer, Element, Scalar, Shape, Strided, View, ViewMut, Writable};
use crate::signature::{Parameter, Role, position};
use std::borrow::Cow;

/// Names each argument of a call.
///
/// A scalar is a value of exactly its type, an input is `&buffer`, and an output is `&mut buffer` or a
/// [`Region`] to allocate. Views can be passed by value too.
///
/// ```
/// # let (input, mut output) = (hlpipe::Buffer::<u8>::new(&[1])?, hlpipe::Buffer::<u8>::new(&[1])?);
/// let args = hlpipe::args! { "input" => &input, "gain" => 1.5f32, "brighter" => &mut output };
/// # Ok::<(), hlpipe::Error>(())
/// ```
///
/// Outputs are borrowed exclusively, so none can overlap another argument. To work in place, write
/// an update of the output: it keeps its contents wherever the pipeline does not store.
///
/// ```compile_fail,E0502
/// # let mut image = hlpipe::Buffer::<u8>::new(&[1]).unwrap();
/// let args = hlpipe::args! { "input" => &image, "output" => &mut image };
/// ```
#[macro_export]
macro_rules! args {
    ($($name:expr => $value:expr),* $(,)?) => {
        $crate::Args::new()$(.with($name, $value))*
    };
}

/// Arguments by name, usually made by [`args!`](crate::args).
#[derive(Debug, Default)]
pub struct Args<'a>(Vec<(Cow<'a, str>, Arg<'a>)>);

/// One argument.
#[derive(Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    Scalar(Scalar),
    View(View<'a>),
    ViewMut(ViewMut<'a>),
    /// A buffer that the call keeps.
    Buffer(Buffer),
    Region(Region),
    Device(DeviceArg<'a>),
}

/// The part of an output that is wanted. The call allocates it, with any padding that the schedule
/// needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub extents: Vec<i32>,
    /// Zeros by default.
    pub mins: Option<Vec<i32>>,
    /// By default, what the pipeline's constraints ask for, or else dense. A stride grows if the
    /// padding needs it to.
    pub strides: Option<Vec<i32>>,
}

impl<'a> Args<'a> {
    pub fn new() -> Args<'a> {
        Args::default()
    }

    pub fn push(&mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Arg<'a>>) {
        self.0.push((name.into(), value.into()));
    }

    pub fn with(mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Arg<'a>>) -> Args<'a> {
        self.push(name, value);
        self
    }

    /// Puts the arguments in the order of the parameters. `absent` may stand in for one that is missing.
    pub(super) fn arrange(
        self,
        parameters: &[Parameter],
        absent: impl Fn(&Parameter) -> Option<Region>,
    ) -> Result<Vec<Arg<'a>>> {
        let mut given: Vec<Option<Arg>> = parameters.iter().map(|_| None).collect();
        for (name, arg) in self.0 {
            let index = position(parameters, &name)?;
            if given[index].replace(arg).is_some() {
                return Err(parameters[index].error("was given twice"));
            }
        }
        let complete = |(arg, parameter): (Option<Arg<'a>>, &Parameter)| {
            let arg = arg.or(parameter.default.map(Arg::Scalar));
            let arg = arg.or_else(|| absent(parameter).map(Arg::Region));
            let arg = arg.ok_or_else(|| parameter.error("is missing"))?;
            arg.check(parameter).map(|()| arg)
        };
        given.into_iter().zip(parameters).map(complete).collect()
    }
}

impl Arg<'_> {
    pub(super) fn check(&self, parameter: &Parameter) -> Result<()> {
        let is_scalar = parameter.role == Role::Scalar;
        let (ty, rank) = match self {
            Arg::Scalar(scalar) if is_scalar => (scalar.ty(), 0),
            Arg::Scalar(_) => return Err(parameter.error("was given a scalar")),
            _ if is_scalar => return Err(parameter.error("was given a buffer")),
            Arg::View(_) | Arg::Device(DeviceArg::Shared(_)) if parameter.role == Role::Output => {
                return Err(parameter.error("was given a read-only buffer; pass it with `&mut`"));
            }
            Arg::View(view) => (view.ty(), view.shape().rank()),
            Arg::ViewMut(view) => (view.ty(), view.shape().rank()),
            Arg::Buffer(buffer) => (buffer.ty(), buffer.shape().rank()),
            Arg::Device(buffer) => (buffer.host.ty(), buffer.host.shape().rank()),
            Arg::Region(region) => (parameter.ty, region.extents.len()),
        };
        if ty != parameter.ty {
            return Err(parameter.error(format_args!("was given {ty}")));
        }
        if rank != parameter.rank {
            return Err(parameter.error(format_args!("was given a buffer of rank {rank}")));
        }
        Ok(())
    }

    pub(super) fn view(&self) -> Option<View<'_>> {
        match self {
            Arg::View(view) => Some(view.view()),
            Arg::ViewMut(view) => Some(view.view()),
            Arg::Buffer(buffer) => Some(buffer.view()),
            Arg::Device(buffer) => Some(buffer.host.view()),
            Arg::Scalar(_) | Arg::Region(_) => None,
        }
    }

    pub(super) fn view_mut(&mut self) -> Option<ViewMut<'_>> {
        match self {
            Arg::ViewMut(view) => Some(view.view_mut()),
            Arg::Buffer(buffer) => Some(buffer.view_mut()),
            Arg::Device(buffer) => Some(buffer.get_mut()?.host.view_mut()),
            Arg::Scalar(_) | Arg::View(_) | Arg::Region(_) => None,
        }
    }
}

impl Region {
    /// A region that starts at zero.
    pub fn new(extents: &[i32]) -> Region {
        Region { extents: extents.to_vec(), ..Region::default() }
    }

    pub fn with_mins(self, mins: &[i32]) -> Region {
        Region { mins: Some(mins.to_vec()), ..self }
    }

    pub fn with_strides(self, strides: &[i32]) -> Region {
        Region { strides: Some(strides.to_vec()), ..self }
    }

    pub(super) fn shape(&self) -> Result<Shape> {
        let mut shape = Shape::dense(&self.extents)?;
        if let Some(mins) = &self.mins {
            shape = shape.with_mins(mins)?;
        }
        if let Some(strides) = &self.strides {
            shape = shape.with_strides(strides)?;
        }
        Ok(shape)
    }
}

impl<T: Element> From<T> for Arg<'_> {
    fn from(value: T) -> Self {
        Arg::Scalar(value.into())
    }
}

impl From<Scalar> for Arg<'_> {
    fn from(scalar: Scalar) -> Self {
        Arg::Scalar(scalar)
    }
}

impl From<Region> for Arg<'_> {
    fn from(region: Region) -> Self {
        Arg::Region(region)
    }
}

impl<'a, S, T> From<&'a Strided<S, T>> for Arg<'a> {
    fn from(buffer: &'a Strided<S, T>) -> Self {
        buffer.view().into()
    }
}

impl<'a, S: Writable, T> From<&'a mut Strided<S, T>> for Arg<'a> {
    fn from(buffer: &'a mut Strided<S, T>) -> Self {
        buffer.view_mut().into()
    }
}

impl<'a, T> From<View<'a, T>> for Arg<'a> {
    fn from(view: View<'a, T>) -> Self {
        Arg::View(view.dynamic())
    }
}

impl<'a, T> From<ViewMut<'a, T>> for Arg<'a> {
    fn from(view: ViewMut<'a, T>) -> Self {
        Arg::ViewMut(view.dynamic())
    }
}

impl<T> From<Buffer<T>> for Arg<'_> {
    fn from(buffer: Buffer<T>) -> Self {
        Arg::Buffer(buffer.dynamic())
    }
}
