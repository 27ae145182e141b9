//! The choices that a caller has when compiling.

use crate::buffer::Scalar;
use crate::ir::{ArgumentId, Dimension, Program};
use crate::lower::{self, Facts};
use crate::signature::{Parameter, Role, position};
use crate::{Arg, CodeCache, Host, Pipeline, Result, Scheduling, Target};
use std::borrow::Cow;
use std::collections::BTreeMap;

/// How to compile a pipeline.
///
/// ```
/// use hlpipe::{Host, Options};
///
/// let options = Options { host: Host::new().threads(4), ..Options::default() };
/// ```
#[derive(Clone)]
pub struct Options {
    /// The machine to make code for: by default, this one.
    pub target: Target,
    /// The threads, memory and functions that the pipeline gets.
    pub host: Host,
    pub scheduling: Scheduling,
    pub variants: Variants,
    /// Compiles nothing until a call needs it. Otherwise the code for inputs that are dense in
    /// dimension 0 is compiled at once. [`Variants::PerShape`] is always lazy.
    pub lazy: bool,
    /// Parts of the shapes of buffers that will never differ, by name. The code is specialized for
    /// them, and checks them.
    pub shapes: BTreeMap<String, Vec<Dimension<Option<i32>>>>,
    /// Likewise for scalars.
    pub scalars: BTreeMap<String, Scalar>,
    /// Where the JIT looks for code before it compiles, and keeps what it makes: by default, nowhere.
    pub cache: Option<CodeCache>,
    /// Makes the JIT's code measure each Func, for [`Compiled::profile`](crate::Compiled::profile).
    /// An automatic schedule is then chosen once, for all variants.
    pub profile: bool,
}

/// When a call causes more code to be compiled. The code is kept for later calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Variants {
    /// When its inputs have a new layout. All those whose dimension 0 is dense count as one; others
    /// differ in which dimensions have strides of 1 to 4, as when channels are interleaved.
    #[default]
    PerLayout,
    /// When any shape or scalar is new. The code is specialized for exactly those.
    PerShape,
    /// Never. A layout is refused unless it was [compiled ahead](crate::Compiled::precompile).
    Fixed,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            target: Target::host(),
            host: Host::new(),
            scheduling: Scheduling::default(),
            variants: Variants::default(),
            lazy: false,
            shapes: BTreeMap::new(),
            scalars: BTreeMap::new(),
            cache: None,
            profile: false,
        }
    }
}

impl Options {
    /// The facts of the code for inputs that are dense in dimension 0.
    pub fn facts(&self, pipeline: &Pipeline) -> Result<Facts> {
        let mut facts = self.declared(&pipeline.parameters())?;
        for input in super::variants::inputs_of_any_layout(pipeline, &facts) {
            let rank = pipeline[input].buffer().map_or(0, |buffer| buffer.shape.len());
            facts.shapes.entry(input).or_insert(vec![Dimension::default(); rank])[0].stride =
                Some(1);
        }
        Ok(facts)
    }

    /// The pipeline with the schedule that it gets for inputs that are dense in dimension 0.
    pub fn scheduled<'a>(&self, pipeline: &'a Pipeline) -> Result<Cow<'a, Pipeline>> {
        Ok(self.scheduling.apply(pipeline, &self.facts(pipeline)?, &self.target))
    }

    /// Schedules and lowers a pipeline.
    pub(crate) fn lower(&self, pipeline: &Pipeline, facts: &Facts) -> Result<Program> {
        lower::lower(&self.scheduling.apply(pipeline, facts, &self.target), facts, &self.target)
    }

    /// The facts that the caller has stated.
    pub(super) fn declared(&self, parameters: &[Parameter]) -> Result<Facts> {
        let mut facts = Facts::default();
        for (name, &scalar) in &self.scalars {
            let index = position(parameters, name)?;
            Arg::Scalar(scalar).check(&parameters[index])?;
            facts.scalars.insert(ArgumentId::new(index), scalar.bits());
        }
        for (name, dims) in &self.shapes {
            let index = position(parameters, name)?;
            let parameter = &parameters[index];
            if parameter.role == Role::Scalar || parameter.rank != dims.len() {
                return Err(
                    parameter.error(format_args!("was given a shape of rank {}", dims.len()))
                );
            }
            facts.shapes.insert(ArgumentId::new(index), dims.clone());
        }
        Ok(facts)
    }
}

/// The loops that a pipeline becomes, as text, for inputs that are dense in dimension 0.
pub fn loop_nest(pipeline: &Pipeline, options: &Options) -> Result<String> {
    lower::loop_nest(&*options.scheduled(pipeline)?, &options.facts(pipeline)?, &options.target)
}
