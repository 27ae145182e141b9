//! A pipeline that is ready to run, whichever back end made its code.

mod arguments;
mod call;
mod device;
mod frame;
mod options;
mod precompiled;
mod profile;
mod regions;
mod variants;

pub use arguments::{Arg, Args, Region};
pub use call::{Call, Outputs};
pub use device::{DeviceArg, DeviceBuffer};
pub use options::{Options, Variants, loop_nest};
pub use precompiled::Precompiled;
pub use profile::{FuncProfile, Profile};

use crate::buffer::Shape;
use crate::ir::Program;
use crate::ir::program::Import;
use crate::lower::{Facts, lower};
use crate::runtime::Runtime;
use crate::runtime::abi::Context;
use crate::signature::{Parameter, Role};
use crate::{Error, Host, Pipeline, Result, Scheduling, Target};
use frame::Frame;
use indexmap::IndexMap;
use profile::Profiling;
use std::borrow::Cow;
use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::AtomicBool;
use variants::{Variant, VariantTable};

/// A compiled pipeline. It owns its code and its scratch memory, and many threads can run it at once.
pub struct Compiled {
    parameters: Vec<Parameter>,
    variants: VariantTable,
    runtime: Runtime,
    profiling: Option<Profiling>,
}

/// A way to make a [`Program`] callable.
///
/// # Safety
/// The code that it gives must do what the program says, and nothing else.
pub unsafe trait Backend: Send + Sync {
    fn load(&self, program: &Program, target: &Target) -> Result<Box<dyn Code>>;

    /// Lowers a scheduled pipeline and loads it. A back end that caches or profiles does this itself.
    fn build(&self, pipeline: &Pipeline, facts: &Facts, options: &Options) -> Result<Built> {
        if options.profile {
            return Err(Error::Unsupported("profiling with this back end".into()));
        }
        let program = lower(pipeline, facts, &options.target)?;
        Ok(Built { code: self.load(&program, &options.target)?, imports: program.imports })
    }
}

/// A loaded program, and what it needs from the host.
pub struct Built {
    pub code: Box<dyn Code>,
    pub imports: Vec<Import>,
}

/// A program that a [`Backend`] has loaded.
pub trait Code: Send + Sync {
    /// Calls the program's [`Entry`](crate::runtime::abi::Entry).
    ///
    /// # Safety
    /// The context is valid and supplies the program's imports. Each argument is a scalar of its
    /// type or a true descriptor, and no output overlaps another buffer.
    unsafe fn call(&self, context: *const Context, argv: *const *const c_void) -> i32;
}

impl Compiled {
    /// Compiles a pipeline with any back end.
    pub fn new(
        pipeline: &Pipeline,
        mut options: Options,
        backend: Box<dyn Backend>,
    ) -> Result<Self> {
        let mut pipeline = Cow::Borrowed(pipeline);
        if options.profile {
            // A schedule may add Funcs, and every variant must have the same ones.
            pipeline = Cow::Owned(options.scheduled(&pipeline)?.into_owned());
            options.scheduling = Scheduling::File;
        }
        let pipeline = &*pipeline;
        let mut runtime = Runtime::new(options.host.resources());
        let profiling =
            options.profile.then(|| Profiling::start(pipeline, &options)).transpose()?;
        runtime.profiler = profiling.as_ref().map(|profiling| profiling.profiler.clone());
        let variants = VariantTable::new(pipeline, options, backend)?;
        if !variants.options.lazy && variants.options.variants != Variants::PerShape {
            variants.compile(variants.options.facts(pipeline)?)?;
        }
        Ok(Compiled { parameters: pipeline.parameters(), variants, runtime, profiling })
    }

    /// Wraps code that was made earlier, which takes these parameters and calls these imports.
    pub(crate) fn from_code(
        parameters: Vec<Parameter>,
        imports: &[Import],
        code: Box<dyn Code>,
        host: Host,
    ) -> Result<Self> {
        let (runtime, hooks) = (Runtime::new(host.resources()), host.link(imports, 0)?);
        let options = Options { host, ..Options::default() };
        let variants = VariantTable::of_one(Variant { code, hooks }, options);
        Ok(Compiled { parameters, variants, runtime, profiling: None })
    }

    /// Runs the pipeline once. After a failure, outputs may be partly written.
    pub fn run(&self, args: Args) -> Result<()> {
        self.bind(args)?.run()
    }

    /// Runs the pipeline into new buffers. Each output that `args` leaves out gets these extents,
    /// or none if it has no dimensions.
    pub fn realize(&self, args: Args, extents: &[i32]) -> Result<Outputs> {
        let absent = |parameter: &Parameter| {
            let extents = if parameter.rank == 0 { &[] } else { extents };
            (parameter.role == Role::Output).then(|| Region::new(extents))
        };
        let mut call = Call::new(self, args.arrange(&self.parameters, absent)?)?;
        call.run()?;
        call.into_outputs()
    }

    /// Prepares a call that can be run many times: it matches names, compiles if need be, and
    /// allocates each output that is given as a [`Region`].
    pub fn bind<'a>(&'a self, args: Args<'a>) -> Result<Call<'a>> {
        Call::new(self, args.arrange(&self.parameters, |_| None)?)
    }

    /// Computes nothing, but gives the shapes that a run would need, by name: those of the outputs,
    /// which may have grown, and of each input that is left out or given as a [`Region`].
    pub fn query(&self, args: Args) -> Result<IndexMap<String, Shape>> {
        let absent = |parameter: &Parameter| {
            (parameter.role == Role::Input).then(|| Region::new(&vec![0; parameter.rank]))
        };
        let args = args.arrange(&self.parameters, absent)?;
        let answers = self.answer(&args, &self.outputs().collect::<Vec<_>>())?.into_iter();
        Ok(answers.map(|(index, shape)| (self.parameters[index].name.clone(), shape)).collect())
    }

    /// Compiles now the code that a call with these arguments needs, even under [`Variants::Fixed`].
    pub fn precompile(&self, args: Args) -> Result<()> {
        let frame = Frame::new(&self.parameters, &args.arrange(&self.parameters, |_| None)?)?;
        self.variants.compile(self.variants.facts(&self.parameters, &frame)).map(drop)
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// How many versions of the code have been compiled.
    pub fn variant_count(&self) -> usize {
        self.variants.count()
    }

    /// What all the runs so far have spent on each Func, if [`Options::profile`] was set.
    ///
    /// ```
    /// # #[cfg(feature = "llvm")] {
    /// use hlpipe::{Buffer, Options, Pipeline, args, jit};
    ///
    /// let options = Options { profile: true, ..Options::default() };
    /// let blur = jit::compile_with(&Pipeline::load("examples/blur.hlpipe")?, options)?;
    /// blur.realize(args! { "input" => Buffer::<u8>::new(&[640, 480, 3])? }, &[640, 480, 3])?;
    /// for func in blur.profile().unwrap().funcs {
    ///     println!("{} takes {} s and {} bytes", func.name, func.seconds, func.peak_bytes);
    /// }
    /// # }
    /// # Ok::<(), hlpipe::Error>(())
    /// ```
    pub fn profile(&self) -> Option<Profile> {
        self.profiling.as_ref().map(Profiling::report)
    }

    /// Forgets the results of Funcs that were memoized with this eviction key.
    pub fn evict(&self, key: u64) {
        self.runtime.evict(key);
    }

    /// The positions of the outputs.
    fn outputs(&self) -> impl Iterator<Item = usize> {
        (0..self.parameters.len()).filter(|&index| self.parameters[index].role == Role::Output)
    }

    /// # Safety
    /// The frame's buffers are alive, and unless this is a query its outputs are borrowed exclusively.
    #[inline]
    unsafe fn call(&self, variant: &Variant, frame: &mut Frame, cancel: &AtomicBool) -> Result<()> {
        let argv = frame.argv();
        // SAFETY: the frame has the program's parameters and describes true buffers, and the hooks
        // were linked for this program. It checks everything else itself.
        let entry = |context| unsafe { variant.code.call(context, argv) };
        Ok(self.runtime.run(&variant.hooks, cancel, entry)?)
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Compiled").field("parameters", &self.parameters).finish_non_exhaustive()
    }
}
