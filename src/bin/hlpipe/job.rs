//! The command line's words, matched with a pipeline's parameters.

use crate::args::{Bindings, List, Named};
use crate::files::{Sink, Source, Staged};
use crate::list;
use crate::runnable::Runnable;
use anyhow::{Context, Result, bail, ensure};
use hlpipe::{Args, Buffer, Call, Compiled, Parameter, Region, Role, Scalar, Shape};

/// The arguments of one run.
#[derive(Default)]
pub struct Job {
    pub scalars: Vec<(String, Scalar)>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// For each input until it is loaded: the word that named its contents, and those.
    sources: Vec<(String, Source)>,
    /// By the name of the output.
    sinks: Vec<(String, Sink)>,
}

/// A buffer argument.
#[derive(Clone)]
pub struct Operand {
    pub parameter: Parameter,
    /// Its coordinates, once they are known.
    pub bounds: Option<Shape>,
    strides: Option<Vec<i32>>,
}

impl Job {
    /// Opens each input, but reads no more of an array than its header.
    pub fn new(pipeline: &Runnable, bindings: &Bindings) -> Result<Job> {
        check_names(pipeline, &bindings.values, |_| true, "")?;
        for lists in [&bindings.extent, &bindings.min, &bindings.stride] {
            check_names(
                pipeline,
                lists,
                |role| role != Role::Scalar,
                "only a buffer has a size or strides",
            )?;
        }
        check_names(
            pipeline,
            &bindings.channels,
            |role| role == Role::Input,
            "--channels converts an input; size an output with --extent",
        )?;

        let mut job = Job::default();
        for parameter in pipeline.parameters() {
            job.add(&parameter, bindings).with_context(|| parameter.to_string())?;
        }
        Ok(job)
    }

    /// Refuses to compute something and then throw it away.
    pub fn expect_files(&self) -> Result<()> {
        match self.outputs.first() {
            Some(Operand { parameter, .. }) if self.sinks.is_empty() => {
                bail!("{parameter} has no file; add {}=FILE", parameter.name)
            }
            _ => Ok(()),
        }
    }

    pub fn is_sized(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).all(|operand| operand.bounds.is_some())
    }

    pub fn scalar_args(&self) -> Args<'static> {
        self.scalars.iter().fold(Args::new(), |args, (name, value)| args.with(name.clone(), *value))
    }

    /// Allocates the buffers, and compiles the code for them. The inputs take no physical memory
    /// until they are loaded, so the compiler's peak and theirs do not add up.
    pub fn bind<'a>(&self, compiled: &'a Compiled, max_memory: Option<usize>) -> Result<Call<'a>> {
        let (mut args, mut bytes) = (self.scalar_args(), 0usize);
        for input in &self.inputs {
            let Parameter { name, ty, .. } = &input.parameter;
            let shape = input.shape()?;
            bytes = bytes.saturating_add(shape.span().saturating_mul(ty.bytes()));
            if let Some(limit) = max_memory {
                ensure!(bytes <= limit, "the inputs take more than --max-memory {limit}");
            }
            let buffer = Buffer::zeros(*ty, shape).with_context(|| input.parameter.to_string())?;
            args.push(name.clone(), buffer);
        }
        for output in &self.outputs {
            args.push(output.parameter.name.clone(), output.region());
        }
        Ok(compiled.bind(args)?)
    }

    /// Reads each input straight into its buffer.
    pub fn load(&mut self, call: &mut Call) -> Result<()> {
        for ((input, (word, source)), seed) in
            self.inputs.iter().zip(self.sources.drain(..)).zip(0..)
        {
            source.fill(call.buffer_mut(&input.parameter.name)?, seed).context(word)?;
        }
        Ok(())
    }

    pub fn save(&self, call: &Call, staged: &mut Staged) -> Result<()> {
        self.sinks.iter().try_for_each(|(name, sink)| sink.save(call.buffer(name)?, staged))
    }

    fn add(&mut self, parameter: &Parameter, bindings: &Bindings) -> Result<()> {
        let name = &parameter.name;
        let value = find(&bindings.values, name);
        match parameter.role {
            Role::Scalar => {
                let given = value.map(|text| Scalar::parse(parameter.ty, text)).transpose()?;
                let scalar = given.or(parameter.default);
                let scalar =
                    scalar.with_context(|| format!("it has no value; add {name}=VALUE"))?;
                self.scalars.push((name.clone(), scalar));
            }
            Role::Input => {
                let word = value.with_context(|| format!("it has no value; add {name}=FILE"))?;
                let channels = find(&bindings.channels, name).copied();
                let source = Source::open(word, parameter, channels).context(word.clone())?;
                self.inputs.push(Operand::new(parameter, bindings, source.extents())?);
                self.sources.push((word.clone(), source));
            }
            Role::Output => {
                if let Some(path) = value {
                    self.sinks.push((name.clone(), Sink::new(path).context(path.clone())?));
                }
                self.outputs.push(Operand::new(parameter, bindings, None)?);
            }
        }
        Ok(())
    }
}

impl Operand {
    fn new(parameter: &Parameter, bindings: &Bindings, of_file: Option<&[i32]>) -> Result<Operand> {
        let numbers = |flag, lists| match find(lists, &parameter.name) {
            Some(List(numbers)) if numbers.len() != parameter.rank => {
                bail!("{flag} needs {} numbers, not {}", parameter.rank, numbers.len())
            }
            found => Ok(found.map(|List(numbers)| &numbers[..])),
        };
        let extents = numbers("--extent", &bindings.extent)?;
        let mins = numbers("--min", &bindings.min)?;
        let strides = numbers("--stride", &bindings.stride)?.map(Vec::from);
        if let Some((given, found)) = extents.zip(of_file) {
            ensure!(
                given == found,
                "--extent is {}, but the file's is {}",
                list(given),
                list(found)
            );
        }
        let bounds = match (extents.or(of_file).or((parameter.rank == 0).then_some(&[])), mins) {
            (Some(extents), Some(mins)) => Some(Shape::dense(extents)?.with_mins(mins)?),
            (Some(extents), None) if parameter.role == Role::Input => {
                Some(parameter.shape(extents)?)
            }
            (Some(extents), None) => Some(Shape::dense(extents)?),
            (None, Some(_)) => bail!("--min needs --extent too"),
            (None, None) => None,
        };
        Ok(Operand { parameter: parameter.clone(), bounds, strides })
    }

    /// The layout of an input, which is dense unless it was given strides or its description has some.
    pub fn shape(&self) -> Result<Shape> {
        let bounds = self.known_bounds();
        let dense = self.parameter.shape(&bounds.extents())?.with_mins(&bounds.mins())?;
        Ok(dense.with_strides(self.strides.as_ref().unwrap_or(&dense.strides()))?)
    }

    pub fn region(&self) -> Region {
        let (extents, mins) = (self.known_bounds().extents(), self.known_bounds().mins());
        Region { extents, mins: Some(mins), strides: self.strides.clone() }
    }

    pub fn known_bounds(&self) -> &Shape {
        self.bounds.as_ref().expect("sizes are settled first")
    }
}

fn find<'a, T>(entries: &'a [Named<T>], name: &str) -> Option<&'a T> {
    entries.iter().find(|entry| entry.name == name).map(|entry| &entry.value)
}

fn check_names<T>(
    pipeline: &Runnable,
    entries: &[Named<T>],
    suits: fn(Role) -> bool,
    advice: &str,
) -> Result<()> {
    for (index, Named { name, .. }) in entries.iter().enumerate() {
        let parameter = pipeline.parameter(name)?;
        ensure!(
            suits(parameter.role),
            "{parameter} was given a flag that is not for its kind: {advice}"
        );
        ensure!(find(&entries[..index], name).is_none(), "`{name}` is given twice");
    }
    Ok(())
}
