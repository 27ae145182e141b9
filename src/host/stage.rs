//! What an extern stage that is written in Rust sees.

use super::ExternParameter;
use crate::buffer::{Buffer, Element, Scalar, Shape, View, ViewMut};
use crate::ir::{Dimension, Kind, Type};
use crate::runtime::abi::{Descriptor, Dim, ElementType};
use crate::{Error, Result};
use std::cell::Cell;
use std::ffi::CStr;
use std::slice;

/// One call of an extern stage. Its arguments are known by their positions.
///
/// The stage is first called with [`is_query`](Self::is_query) true, any number of times, to
/// [`require`](Self::require) the part of each input that the shapes of its outputs call for. Then
/// it is called to fill the outputs. If it fails with [`Error::Run`], the run ends with that code.
///
/// ```
/// use hlpipe::host::{ExternParameter::{Input, Output}, Host};
///
/// let host = Host::new().stage("differences", &[Input, Output], |stage| {
///     if stage.is_query() {
///         let x = stage.shape(1)?.dims()[0];
///         return stage.require(0, &[x.min], &[x.extent + 1]);
///     }
///     let input = stage.input::<i32>(0)?;
///     stage.output::<i32>(1)?.fill_with(|at| input[[at[0] + 1]] - input[[at[0]]]);
///     Ok(())
/// });
/// ```
pub struct Stage<'a> {
    arguments: Vec<Argument<'a>>,
    is_query: bool,
}

enum Argument<'a> {
    Scalar(Scalar),
    Text(&'a CStr),
    /// A buffer without memory, whose shape may be changed. One may be passed twice.
    Question(&'a [Cell<Dim>]),
    Input(View<'a>),
    /// The view is absent once it has been handed out.
    Output(Shape, Option<ViewMut<'a>>),
}

impl<'a> Stage<'a> {
    /// Whether this call is a bounds query, in which outputs have no memory.
    pub fn is_query(&self) -> bool {
        self.is_query
    }

    pub fn scalar<T: Element>(&self, position: usize) -> Result<T> {
        match self.arguments.get(position) {
            Some(Argument::Scalar(scalar)) => scalar.get(),
            _ => None,
        }
        .ok_or_else(|| is_not(position, &format!("a scalar {}", T::TYPE)))
    }

    pub fn text(&self, position: usize) -> Result<&'a str> {
        match self.arguments.get(position) {
            Some(Argument::Text(text)) => text.to_str().ok(),
            _ => None,
        }
        .ok_or_else(|| is_not(position, "text"))
    }

    /// The shape of any buffer. In a query, an output's is the region that is wanted.
    pub fn shape(&self, position: usize) -> Result<Shape> {
        match self.arguments.get(position) {
            Some(Argument::Question(dims)) => Shape::new(dims.iter().map(|dim| dim.get().into())),
            Some(Argument::Input(view)) => Ok(view.shape().clone()),
            Some(Argument::Output(shape, _)) => Ok(shape.clone()),
            _ => Err(is_not(position, "a buffer")),
        }
    }

    /// In a query, says which region of an input is needed, or enlarges an output. This has no
    /// effect on a buffer that already has memory, as an input of the pipeline does.
    pub fn require(&mut self, position: usize, mins: &[i32], extents: &[i32]) -> Result<()> {
        let rank = self.shape(position)?.rank();
        if (mins.len(), extents.len()) != (rank, rank) {
            return Err(Error::Argument(format!("argument {position} has {rank} dimensions")));
        }
        if let Argument::Question(dims) = self.arguments[position] {
            for (dim, (&min, &extent)) in dims.iter().zip(mins.iter().zip(extents)) {
                dim.set(Dim { min, extent, ..dim.get() });
            }
        }
        Ok(())
    }

    /// An input, which covers at least what was required.
    pub fn input<T: Element>(&self, position: usize) -> Result<View<'a, T>> {
        match self.arguments.get(position) {
            Some(Argument::Input(view)) => view.clone().typed(),
            _ => Err(is_not(position, "an input with memory")),
        }
    }

    /// An output. Each can be taken once.
    pub fn output<T: Element>(&mut self, position: usize) -> Result<ViewMut<'a, T>> {
        match self.arguments.get_mut(position) {
            Some(Argument::Output(_, view)) => view.take(),
            _ => None,
        }
        .ok_or_else(|| is_not(position, "an output with memory that is yet to be taken"))?
        .typed()
    }

    /// Calls a stage.
    ///
    /// # Safety
    /// Each word is what its parameter says, and no output overlaps another buffer.
    pub(super) unsafe fn enter(
        parameters: &[ExternParameter],
        words: &[u64],
        stage: &dyn Fn(&mut Stage) -> Result<()>,
    ) -> Result<()> {
        let mut copies: Vec<Option<Buffer>> = parameters.iter().map(|_| None).collect();
        let arguments = parameters.iter().zip(words).zip(&mut copies);
        // SAFETY: the caller's promise. The stage cannot keep an argument beyond its call.
        let arguments =
            arguments.map(|((&kind, &word), copy)| unsafe { Argument::new(kind, word, copy) });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let is_query = arguments.iter().any(|argument| matches!(argument, Argument::Question(_)));
        stage(&mut Stage { arguments, is_query })
    }
}

impl<'a> Argument<'a> {
    /// # Safety
    /// For all of `'a`, the word is what the parameter says, and an output is not otherwise in use.
    unsafe fn new(kind: ExternParameter, word: u64, copy: &'a mut Option<Buffer>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let descriptor = unsafe {
            match kind {
                ExternParameter::Scalar(ty) => {
                    return Ok(Argument::Scalar(Scalar::from_bits(ty, word)));
                }
                ExternParameter::Text => return Ok(Argument::Text(CStr::from_ptr(word as _))),
                ExternParameter::Input | ExternParameter::Output => &*(word as *const Descriptor),
            }
        };
        if descriptor.host.is_null() {
            return Ok(Argument::Question(match descriptor.rank {
                0 => &[],
                // SAFETY: a descriptor without memory is there for the callee to fill in.
                rank => unsafe { slice::from_raw_parts(descriptor.dims.cast(), rank as usize) },
            }));
        }
        // SAFETY: the descriptor is valid, and nothing writes to its memory while `view` is used.
        let view = unsafe { raw_view(descriptor) }?;
        let (ty, shape) = (view.ty(), view.shape().clone());
        // Scratch memory that the pipeline has not written may hold any bytes, which are not bools.
        if kind == ExternParameter::Output {
            // SAFETY: the memory is ours, and its bools are repaired before any is read.
            let mut output = unsafe { ViewMut::from_raw(ty, shape.clone(), descriptor.host) }?;
            output.repair_bools();
            Ok(Argument::Output(shape, Some(output)))
        } else if ty.is_bool() {
            let copy = copy.insert(view.to_buffer()?);
            copy.repair_bools();
            Ok(Argument::Input(Buffer::view(copy)))
        } else {
            Ok(Argument::Input(view))
        }
    }
}

/// A buffer that generated code has described.
///
/// # Safety
/// The descriptor is valid and has memory, which nothing writes for all of `'a`. Bools may be
/// invalid, and must be read only as bytes.
pub(super) unsafe fn raw_view<'a>(descriptor: &Descriptor) -> Result<View<'a>> {
    let kind = match descriptor.ty.code {
        ElementType::INT => Kind::Int,
        ElementType::UINT => Kind::UInt,
        ElementType::FLOAT => Kind::Float,
        ElementType::BFLOAT => Kind::BFloat,
        _ => Kind::Handle,
    };
    let ty = Type::new(kind, descriptor.ty.bits);
    // SAFETY: the descriptor has this many dimensions.
    let dim = |d| Dimension::from(unsafe { *descriptor.dims.add(d) });
    let shape = Shape::new((0..descriptor.rank as usize).map(dim))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { View::from_raw(ty, shape, descriptor.host) })
}

fn is_not(position: usize, what: &str) -> Error {
    Error::Argument(format!("argument {position} is not {what}"))
}
