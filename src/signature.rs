//! What a pipeline must be called with.

use crate::ir::{self, Dimension, Pipeline, Type};
use crate::{Error, Result, Scalar, Shape};
use std::fmt;

/// One thing that a pipeline takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    pub name: String,
    pub role: Role,
    /// Of the scalar, or of the buffer's elements.
    pub ty: Type,
    /// The number of dimensions; zero for a scalar.
    pub rank: usize,
    /// In bytes, of a buffer's first element.
    pub alignment: usize,
    /// The parts of a buffer's shape that must have one value.
    pub fixed: Vec<Dimension<Option<i32>>>,
    /// The value of a scalar that a call leaves out.
    pub default: Option<Scalar>,
}

/// What a pipeline does with a [`Parameter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Scalar,
    Input,
    Output,
}

impl Pipeline {
    /// The inputs and scalars, and then the outputs. A tuple has one output for each of its values.
    pub fn parameters(&self) -> Vec<Parameter> {
        let parameter = |(index, argument): (usize, &ir::Argument)| {
            let (role, rank, alignment) =
                argument.buffer().map_or((Role::Scalar, 0, 1), |buffer| {
                    let role = if buffer.is_output { Role::Output } else { Role::Input };
                    (role, buffer.shape.len(), buffer.alignment)
                });
            let default = self.declared.scalars.get(&ir::ArgumentId::new(index));
            let default = default.and_then(|d| Some(Scalar::from_bits(argument.ty, d.default?)));
            let constant = |part: Option<_>| i32::try_from(self.exprs.as_int(part?)?).ok();
            let constraints = argument.buffer().into_iter().flat_map(|b| &b.constraints);
            let fixed = constraints.map(|dim| dim.map(constant)).collect();
            let (name, ty) = (argument.name.clone(), argument.ty);
            Parameter { name, role, ty, rank, alignment, fixed, default }
        };
        self.arguments.iter().enumerate().map(parameter).collect()
    }

    /// The parameter that has this name. The error suggests a similar one.
    pub fn parameter(&self, name: &str) -> Result<Parameter> {
        let mut parameters = self.parameters();
        Ok(parameters.swap_remove(position(&parameters, name)?))
    }
}

impl Parameter {
    /// One that has no constraints.
    pub fn new(name: &str, role: Role, ty: Type, rank: usize) -> Parameter {
        let alignment = if role == Role::Scalar { 1 } else { ty.bytes() };
        let fixed = vec![Dimension::default(); rank];
        Parameter { name: name.into(), role, ty, rank, alignment, fixed, default: None }
    }

    /// A shape with these extents that has the fixed mins and strides, and is otherwise dense.
    pub fn shape(&self, extents: &[i32]) -> Result<Shape> {
        if self.fixed.iter().all(|dim| dim.stride.is_none() && dim.min.is_none()) {
            return Shape::dense(extents);
        }
        let dims = self.fixed.iter().zip(extents);
        let span = |(dim, &extent): (&Dimension<Option<i32>>, _)| {
            Some(dim.stride?.saturating_abs().saturating_mul(extent))
        };
        let mut filled = dims.clone().filter_map(span).max().unwrap_or(1);
        Shape::new(dims.map(|(dim, &extent)| {
            let stride = dim.stride.unwrap_or(filled);
            filled = filled.saturating_mul(if dim.stride.is_some() { 1 } else { extent.max(1) });
            Dimension { min: dim.min.unwrap_or(0), extent, stride }
        }))
    }

    /// An error that says what this parameter is, and then what is wrong.
    pub(crate) fn error(&self, fault: impl fmt::Display) -> Error {
        Error::Argument(format!("{self} {fault}"))
    }

    /// Says that an error was about this parameter.
    pub(crate) fn blame(&self, error: Error) -> Error {
        Error::Argument(format!("{self}: {error}"))
    }
}

/// As in ``the input `photo` (u8, 3 dimensions)``.
impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Parameter { name, ty, rank, .. } = self;
        let plural = if *rank == 1 { "" } else { "s" };
        match self.role {
            Role::Scalar => write!(f, "the scalar `{name}` ({ty})"),
            Role::Input => write!(f, "the input `{name}` ({ty}, {rank} dimension{plural})"),
            Role::Output => write!(f, "the output `{name}` ({ty}, {rank} dimension{plural})"),
        }
    }
}

pub(crate) fn position(parameters: &[Parameter], name: &str) -> Result<usize> {
    parameters.iter().position(|parameter| parameter.name == name).ok_or_else(|| {
        let names = parameters.iter().map(|parameter| parameter.name.as_str());
        let advice = match most_similar(name, names.clone()) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None => format!("it has `{}`", names.collect::<Vec<_>>().join("`, `")),
        };
        Error::Argument(format!("the pipeline has no argument `{name}`; {advice}"))
    })
}

fn most_similar<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        names.map(|other| (strsim::jaro(&name.to_lowercase(), &other.to_lowercase()), other));
    let close = scored.filter(|(score, _)| *score > 0.75);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}
