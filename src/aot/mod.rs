//! Compiles pipelines ahead of time: with Halide's C interface, or into a Rust crate by [`build`].
//!
//! ```
//! use hlpipe::{Pipeline, aot};
//!
//! let pipeline = Pipeline::load("examples/blur.hlpipe")?;
//! let options = aot::Options::default();
//! let blur = aot::compile(&pipeline, "blur", &options)?;
//! let (header, archive) = (blur.emit(aot::Output::Header)?, blur.emit(aot::Output::StaticLibrary)?);
//! assert_eq!([header.name, archive.name], ["blur.h", "blur.a"]);
//! # Ok::<(), hlpipe::Error>(())
//! ```

mod c;
mod exports;
mod link;
mod rust;
mod signature;

pub use rust::build;

use crate::codegen::object::{Contents, Format, Variant};
use crate::ir::Program;
use crate::lower::{self, Facts};
use crate::{Error, GpuApi, Pipeline, Result, Scheduling, Target};
use signature::Signature;
use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;

/// The object file of `src/c_runtime`, for this platform.
const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hlpipe_runtime.o"));

/// How to compile ahead of time.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// All for one platform. The first call chooses the one that uses most of its CPU's features.
    /// None means this machine, or for [`build`] any machine of the crate's platform.
    pub targets: Vec<Target>,
    pub scheduling: Scheduling,
    /// The runtime's object file, for a platform other than this one.
    pub runtime: Option<Vec<u8>>,
}

/// Something that can be made of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// It has the runtime inside if there is one for the platform, which takes a C compiler.
    Object,
    Header,
    StaticLibrary,
    /// This takes a C compiler.
    SharedLibrary,
    /// The C++ file that tells Halide's RunGen of the pipeline.
    Registration,
    Assembly,
    Llvm,
    /// The loop nest for the best target.
    Stmt,
    /// Its schedule, as Halide's directives.
    Schedule,
    /// The kernels as CUDA would get them.
    Ptx,
    /// The kernels as Vulkan would get them, or OpenCL if the target names it.
    Spirv,
}

/// An output, under the name that Halide gives it.
#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub contents: Vec<u8>,
}

/// A pipeline that is lowered for its targets. The same one always gives the same bytes.
pub struct Library<'a> {
    pipeline: &'a Pipeline,
    name: &'a str,
    /// The best come first.
    targets: Vec<Target>,
    runtime: Option<&'a [u8]>,
    facts: Facts,
    /// The pipeline as it is scheduled for each target.
    scheduled: Vec<Cow<'a, Pipeline>>,
    programs: Vec<Program>,
    code: OnceCell<Vec<u8>>,
}

/// Prepares the C function `name`. If there are several inputs, most outputs need their order, from
/// a [description](Pipeline::describe) or from [`Pipeline::with_input_order`].
pub fn compile<'a>(
    pipeline: &'a Pipeline,
    name: &'a str,
    options: &'a Options,
) -> Result<Library<'a>> {
    c::check_name(name)?;
    let targets = rank(options.targets.clone())?;
    let is_native = targets[0].platform() == Target::host().platform();
    let runtime = options.runtime.as_deref().or(is_native.then_some(RUNTIME));
    // As in Halide, an input is dense in dimension 0 unless its author says otherwise.
    let mut facts = crate::Options::default().facts(pipeline)?;
    facts.shapes.retain(|id, _| !pipeline.declared.buffers.get(id).is_some_and(|b| b.has_layout));
    let scheduled: Vec<_> =
        targets.iter().map(|target| options.scheduling.apply(pipeline, &facts, target)).collect();
    let programs =
        scheduled.iter().zip(&targets).map(|(each, target)| lower::lower(each, &facts, target));
    let programs = programs.collect::<Result<_>>()?;
    Ok(Library {
        pipeline,
        name,
        targets,
        runtime,
        facts,
        scheduled,
        programs,
        code: OnceCell::new(),
    })
}

fn rank(mut targets: Vec<Target>) -> Result<Vec<Target>> {
    if targets.is_empty() {
        targets.push(Target::host());
    }
    // These choose the signature and the contents of the files, or the results.
    let shared = |target: &Target| {
        let words = ["user_context", "no_runtime", "strict_float"];
        (target.platform(), target.gpu, words.map(|word| target.has(word)))
    };
    if let Some(other) = targets.iter().find(|other| shared(other) != shared(&targets[0])) {
        return Err(Error::Invalid(format!(
            "{} and {other} cannot share a library: they must agree in their platform and GPU, and in \
             user_context, no_runtime and strict_float",
            targets[0]
        )));
    }
    targets.sort_by_key(|target| Reverse(target.cpu_features().len()));
    Ok(targets)
}

impl Library<'_> {
    pub fn emit(&self, output: Output) -> Result<File> {
        let (name, target) = (self.name, &self.targets[0]);
        let extension = match (output, target.has("windows")) {
            (Output::Object, false) => "o",
            (Output::Object, true) => "obj",
            (Output::Header, _) => "h",
            (Output::StaticLibrary, false) => "a",
            (Output::StaticLibrary, true) => "lib",
            (Output::SharedLibrary, false) if target.has("osx") => "dylib",
            (Output::SharedLibrary, false) => "so",
            (Output::SharedLibrary, true) => "dll",
            (Output::Registration, _) => "registration.cpp",
            (Output::Assembly, _) => "s",
            (Output::Llvm, _) => "ll",
            (Output::Stmt, _) => "stmt",
            (Output::Schedule, _) => "schedule",
            (Output::Ptx, _) => "ptx",
            (Output::Spirv, _) => "spv",
        };
        let file = format!("{name}.{extension}");
        let contents = match output {
            Output::Object if self.runtime.is_none() || target.has("no_runtime") => {
                self.code()?.to_vec()
            }
            Output::Object => link::merge(&self.objects()?)?,
            Output::Header => c::header(name, &self.signature()?).into(),
            Output::StaticLibrary => link::archive(target, &self.objects()?)?,
            Output::SharedLibrary => link::shared(target, &file, &self.objects()?)?,
            Output::Registration => c::registration(name).into(),
            Output::Assembly => self.text(Format::Assembly)?,
            Output::Llvm => self.text(Format::Llvm)?,
            Output::Stmt => lower::loop_nest(&self.scheduled[0], &self.facts, target)?.into(),
            Output::Schedule => self.scheduled[0].schedule_text().into(),
            Output::Ptx => self.kernels(GpuApi::Cuda)?,
            Output::Spirv if target.gpu == Some(GpuApi::OpenCl) => self.kernels(GpuApi::OpenCl)?,
            Output::Spirv => self.kernels(GpuApi::Vulkan)?,
        };
        Ok(File { name: file, contents })
    }

    fn kernels(&self, api: GpuApi) -> Result<Vec<u8>> {
        let mut target = self.targets[0].clone();
        target.gpu = Some(api);
        match &lower::kernels(&self.scheduled[0], &self.facts, &target)?[..] {
            [] => Err(Error::Invalid("the schedule puts nothing on a GPU".into())),
            kernels => crate::gpu::compile(kernels, &target),
        }
    }

    fn signature(&self) -> Result<Signature> {
        Signature::new(self.pipeline, &self.targets[0])
    }

    /// The name and the bytes of each object file that a library needs.
    fn objects(&self) -> Result<Vec<(String, &[u8])>> {
        let mut objects = vec![(format!("{}.o", self.name), self.code()?)];
        if !self.targets[0].has("no_runtime") {
            let runtime = self.runtime.ok_or_else(|| {
                Error::Invalid(format!(
                    "this hlpipe has no runtime for {}; give it one with --runtime, or add \
                     -no_runtime to the target",
                    self.targets[0].platform()
                ))
            })?;
            link::check_runtime(runtime, objects[0].1, self.name)?;
            objects.push(("hlpipe_runtime.o".into(), runtime));
        }
        Ok(objects)
    }

    /// The pipeline's own object file.
    fn code(&self) -> Result<&[u8]> {
        if let Some(code) = self.code.get() {
            return Ok(code);
        }
        let code = self.with_interface(&self.signature()?, Format::Object)?;
        Ok(self.code.get_or_init(|| code))
    }

    /// Code can be read even if its C functions cannot be made.
    fn text(&self, format: Format) -> Result<Vec<u8>> {
        match self.signature() {
            Ok(signature) => self.with_interface(&signature, format),
            Err(_) => Contents { variants: &self.variants(None), interface: None }.write(format),
        }
    }

    fn with_interface(&self, signature: &Signature, format: Format) -> Result<Vec<u8>> {
        c::check_imports(self.name, self.programs.iter().flat_map(|program| &program.imports))?;
        let interface = exports::interface(self.pipeline, self.name, signature, &self.targets);
        Contents { variants: &self.variants(Some(signature)), interface: Some(&interface) }
            .write(format)
    }

    fn variants(&self, signature: Option<&Signature>) -> Vec<Variant> {
        let variant = |(index, (program, target)): (usize, (&Program, &Target))| Variant {
            program: signature.map_or_else(|| program.clone(), |s| s.arrange(program)),
            target: target.clone(),
            symbol: format!("hlpipe_{}_{index}", self.name),
        };
        self.programs.iter().zip(&self.targets).enumerate().map(variant).collect()
    }
}
