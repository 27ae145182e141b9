//! Runs a pipeline through the public API, and compares every output with the evaluator.

use super::guarded::Guarded;
use super::{Bindings, Dice, Evaluator, Value};
use hlpipe::ir::{ArgumentId, ArgumentKind, Source};
use hlpipe::{Args, Compiled, Error, Host, Options, Pipeline, Region, Scalar, Shape, Target, Type};
use hlpipe::{Dimension, Scheduling, Variants, View, ViewMut};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use super::guarded::Guard;

/// A way to compile a pipeline, such as `jit::compile_with`.
pub type Compile<'a> = &'a dyn Fn(&Pipeline, Options) -> hlpipe::Result<Compiled>;

/// Growing an output can call for more growth.
const MOST_QUERIES: usize = 12;

/// A pipeline with its arguments, by name. What the inputs hold is a function of the coordinates.
pub struct Case {
    pub pipeline: Pipeline,
    pub scalars: BTreeMap<String, Value>,
    /// Of each output, which a bounds query may grow, and of any input that a query is not to size.
    pub regions: BTreeMap<String, Vec<Range<i32>>>,
    /// A buffer that has none is dense.
    pub layouts: BTreeMap<String, Layout>,
    pub target: Target,
    /// The buffers are sized for the pipeline's own schedule, whichever one runs.
    pub scheduling: Scheduling,
    pub threads: usize,
    /// Whether the code is made for exactly these shapes and scalars.
    pub is_exact: bool,
    pub guard: Guard,
    /// Whether code that would serve only the bounds query is made the quick way.
    pub queries_by_bytecode: bool,
}

/// How a buffer lies in memory.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The dimension that is innermost. The rest follow it in a cycle.
    pub innermost: usize,
    /// The unused elements after each element, and then after each row.
    pub gaps: [i32; 2],
    /// A dimension that runs backwards.
    pub flipped: Option<usize>,
}

#[derive(Debug)]
pub enum Failure {
    /// The library gave an error.
    Refused(Error),
    Wrong(String),
}

impl Case {
    /// A case that wants this region of every output.
    pub fn new(pipeline: Pipeline, region: &[Range<i32>]) -> Case {
        let outputs = pipeline.arguments.iter().filter_map(|argument| {
            let buffer = argument.buffer().filter(|buffer| buffer.is_output)?;
            Some((argument.name.clone(), region[..buffer.shape.len()].to_vec()))
        });
        Case {
            regions: outputs.collect(),
            pipeline,
            scalars: BTreeMap::new(),
            layouts: BTreeMap::new(),
            target: Target::host(),
            scheduling: Scheduling::File,
            threads: 2,
            is_exact: false,
            guard: Guard::default(),
            queries_by_bytecode: false,
        }
    }

    /// Compiles and runs the case, and compares all the memory of each output.
    pub fn check(&self, compile: Compile) -> Result<(), Failure> {
        let host =
            Host::new().threads(self.threads).allocator(Arc::new(self.guard)).separate_blocks();
        let (target, scheduling) = (self.target.clone(), Scheduling::File);
        let options = Options { target, host, scheduling, lazy: true, ..Options::default() };
        let is_reused = !self.is_exact && self.scheduling == scheduling && self.layouts.is_empty();
        let mut compiled = match is_reused || !self.queries_by_bytecode || self.target.gpu.is_some()
        {
            true => compile(&self.pipeline, options.clone())?,
            false => hlpipe::bytecode::compile_with(&self.pipeline, options.clone())?,
        };
        let mut arrays = self.size_arrays(&compiled)?;
        if !is_reused {
            let variants = if self.is_exact { Variants::PerShape } else { options.variants };
            compiled = compile(
                &self.pipeline,
                Options { variants, scheduling: self.scheduling, ..options },
            )?;
        }
        let mut args = self.scalar_args();
        arrays.iter_mut().try_for_each(|array| array.pass(&mut args))?;
        compiled.run(args)?;
        self.compare(&arrays)
    }

    fn scalar_args<'a>(&self) -> Args<'a> {
        self.scalars.iter().fold(Args::new(), |args, (name, value)| {
            args.with(name.clone(), Scalar::from_bits(value.ty(), value.bits()))
        })
    }

    /// Makes the buffers, each as small as a bounds query allows.
    fn size_arrays(&self, compiled: &Compiled) -> Result<Vec<Array>, Failure> {
        let mut regions = self.regions.clone();
        for _ in 0..MOST_QUERIES {
            let mut given: Vec<_> =
                regions.iter().map(|(name, r)| Array::new(self, name, r)).collect();
            let mut args = self.scalar_args();
            for array in &mut given {
                let (mins, extents) = (Some(array.shape.mins()), array.shape.extents());
                match array.is_output {
                    true => args.push(array.name.clone(), Region { extents, mins, strides: None }),
                    false => array.pass(&mut args)?,
                }
            }
            let mut answers = regions.clone();
            for (name, shape) in compiled.query(args)? {
                answers
                    .insert(name, shape.dims().iter().map(|d| d.min..d.min + d.extent).collect());
            }
            if regions.iter().all(|(name, region)| answers[name] == *region) {
                return Ok(answers.iter().map(|(name, r)| Array::new(self, name, r)).collect());
            }
            regions.iter_mut().for_each(|(name, region)| *region = answers[name].clone());
        }
        Err(Failure::Wrong(format!("bounds queries keep growing the outputs: {regions:?}")))
    }

    fn compare(&self, arrays: &[Array]) -> Result<(), Failure> {
        let pipeline = &self.pipeline;
        let array = |id: ArgumentId| arrays.iter().find(|a| a.name == pipeline[id].name).unwrap();
        let mut parameters = Bindings::new();
        for (i, argument) in pipeline.arguments.iter().enumerate() {
            match &argument.kind {
                ArgumentKind::Scalar(var) => parameters.push((*var, self.scalars[&argument.name])),
                ArgumentKind::Buffer(buffer) => {
                    let values =
                        array(ArgumentId::new(i)).shape.dims().iter().flat_map(|d| d.parts());
                    let vars = buffer.shape.iter().flat_map(|d| d.parts());
                    parameters.extend(vars.zip(values.map(|v| Value::from_int(Type::I32, v))));
                }
            }
        }
        // Inputs go on beyond their buffers, since a read that cannot matter need not be demanded.
        let input = |id, at: &[i32]| array(id).initial(at);
        let mut evaluator = Evaluator::new(pipeline, parameters, &input);
        for &func in &pipeline.outputs {
            for (element, &buffer) in pipeline[func].buffers.iter().enumerate() {
                array(buffer).compare(|at| evaluator.read(Source::Func(func), element, at))?;
            }
        }
        Ok(())
    }
}

/// A buffer in guarded memory.
struct Array {
    name: String,
    ty: Type,
    is_output: bool,
    shape: Shape,
    memory: Guarded,
}

/// What the memory between the elements of a buffer holds. It is a valid bool.
const FILLER: u8 = 1;

impl Array {
    fn new(case: &Case, name: &str, region: &[Range<i32>]) -> Array {
        let argument = case.pipeline.arguments.iter().find(|a| a.name == name).unwrap();
        let (ty, is_output) = (argument.ty, argument.buffer().unwrap().is_output);
        let shape = case.layouts.get(name).cloned().unwrap_or_default().shape(region);
        let mut memory = Guarded::new(case.guard, shape.span(), ty.bytes());
        memory.fill(FILLER);
        let mut array = Array { name: name.into(), ty, is_output, shape, memory };
        for at in array.points() {
            let (place, bytes) = (array.place(&at), array.initial(&at).to_bytes());
            array.memory[place].copy_from_slice(&bytes);
        }
        array
    }

    /// Mostly ordinary values, which do not hide each other when they are combined.
    fn initial(&self, at: &[i32]) -> Value {
        let dice = &mut Dice::new(0).named((&self.name, at));
        match dice.int(0..=15) {
            0 => dice.value(self.ty),
            _ if self.ty.is_float() => {
                Value::from_float(self.ty, f64::from(dice.int(-999..=999)) / 7.0)
            }
            _ => Value::from_bits(self.ty, dice.bits()),
        }
    }

    fn points(&self) -> Vec<Vec<i32>> {
        self.shape.dims().iter().fold(vec![vec![]], |points, dim| {
            let extend = |x| points.iter().map(move |point| [&point[..], &[x]].concat());
            (dim.min..dim.min + dim.extent).flat_map(extend).collect()
        })
    }

    /// The bytes of an element.
    fn place(&self, at: &[i32]) -> Range<usize> {
        let index = self.shape.dims().iter().zip(at).fold(0, |index, (dim, x)| {
            let steps = if dim.stride < 0 { dim.min + dim.extent - 1 - x } else { x - dim.min };
            index + (steps * dim.stride.abs()) as usize
        });
        index * self.ty.bytes()..(index + 1) * self.ty.bytes()
    }

    fn get(&self, at: &[i32]) -> Value {
        Value::from_bytes(self.ty, &self.memory[self.place(at)])
    }

    fn pass<'a>(&'a mut self, args: &mut Args<'a>) -> hlpipe::Result<()> {
        let (name, shape) = (self.name.clone(), self.shape.clone());
        match self.is_output {
            true => args.push(name, ViewMut::from_bytes(self.ty, &mut self.memory, shape)?),
            false => args.push(name, View::from_bytes(self.ty, &self.memory, shape)?),
        }
        Ok(())
    }

    fn compare(&self, mut expected: impl FnMut(&[i32]) -> Value) -> Result<(), Failure> {
        let Array { name, shape, .. } = self;
        let mut gaps = self.memory.to_vec();
        for at in self.points() {
            let expected = Some(expected(&at)).filter(|&value| value != Value::Undef);
            let (expected, actual) = (expected.unwrap_or_else(|| self.initial(&at)), self.get(&at));
            if !expected.agrees_with(actual) {
                return Err(Failure::Wrong(format!(
                    "{name}{at:?} of {shape} is {actual:?}, not {expected:?}"
                )));
            }
            gaps[self.place(&at)].fill(FILLER);
        }
        match gaps.iter().position(|&byte| byte != FILLER) {
            Some(byte) => {
                Err(Failure::Wrong(format!("byte {byte} of {name} is in a gap, but was written")))
            }
            None => Ok(()),
        }
    }
}

impl Layout {
    fn shape(&self, region: &[Range<i32>]) -> Shape {
        let dimension =
            |r: &Range<i32>| Dimension { min: r.start, extent: r.end - r.start, stride: 0 };
        let mut dims: Vec<_> = region.iter().map(dimension).collect();
        let mut stride = 1 + self.gaps[0];
        for d in (0..region.len()).map(|i| (i + self.innermost) % region.len()) {
            dims[d].stride = if self.flipped == Some(d) { -stride } else { stride };
            stride = stride * dims[d].extent.max(1) + self.gaps[1];
        }
        Shape::new(dims).unwrap()
    }
}

/// The arguments and options. The pipeline is not shown.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Case { scalars, regions, layouts, target, threads, is_exact, guard, .. } = self;
        writeln!(f, "scalars {scalars:?}\nregions {regions:?}\nlayouts {layouts:?}")?;
        let facts = if *is_exact { "exact shapes" } else { "generic" };
        write!(f, "{target}, {threads} threads, {facts}, guard {guard:?}")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Refused(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Failure::Refused(error) => write!(f, "refused: {error}"),
            Failure::Wrong(what) => write!(f, "wrong: {what}"),
        }
    }
}
