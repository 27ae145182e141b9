//! Describes a [`Target`] to LLVM, and runs LLVM's passes and code generator.

use crate::timings::timed;
use crate::{Error, Result, Target};
use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    self, CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine, TargetTriple,
};
use inkwell::values::FunctionValue;
use std::ffi::CStr;
use std::sync::Once;

/// SROA keeps small stack arrays in registers. DCE drops what a fused instruction looked through.
/// There is no CSE: lowering has done it, and it would undo [`super::narrow`].
const PASSES: &str = "function(sroa,dce)";

/// The code generator's settings, which LLVM takes only as a command line for the whole process.
/// Loop strength reduction is slow, and only undoes the addressing that lowering chose. The other
/// passes find nothing in our code that a processor which runs out of order would notice.
const COMMAND_LINE: [&CStr; 8] = [
    c"hlpipe",
    c"-disable-lsr",
    c"-disable-post-ra",
    c"-disable-mergeicmps",
    c"-disable-constant-hoisting",
    c"-disable-early-taildup",
    c"-x86-cmov-converter=false",
    c"-x86-machine-combiner=false",
];

/// How hard to try for fast code.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Least,
    Full,
}

/// A code generator, for use by one thread.
pub struct Machine<'a> {
    pub target: &'a Target,
    /// LLVM's name of the CPU whose costs guide the choice of instructions.
    pub tuning: String,
    effort: Effort,
    llvm: TargetMachine,
}

impl<'a> Machine<'a> {
    pub fn new(target: &'a Target, effort: Effort) -> Result<Machine<'a>> {
        let unsupported = || Error::Unsupported(format!("code generation for {}", target.triple));
        initialize(target).ok_or_else(unsupported)?;
        let triple = TargetTriple::create(&target.triple.to_string());
        let level = match effort {
            Effort::Least => OptimizationLevel::None,
            Effort::Full => OptimizationLevel::Default,
        };
        let (cpu, features) = (cpu(target), features(target));
        let llvm = targets::Target::from_triple(&triple)
            .map_err(|_| unsupported())?
            .create_target_machine(&triple, cpu, &features, level, RelocMode::PIC, CodeModel::Small)
            .ok_or_else(unsupported)?;
        Ok(Machine { target, tuning: tuning(target), effort, llvm })
    }

    pub fn module<'c>(&self, context: &'c Context) -> Module<'c> {
        let module = context.create_module("hlpipe");
        module.set_triple(&self.llvm.get_triple());
        module.set_data_layout(&self.llvm.get_target_data().get_data_layout());
        module
    }

    /// Makes a function keep this machine's features in a module that is made for another.
    pub fn pin(&self, context: &Context, function: FunctionValue) {
        let features = features(self.target);
        for (key, value) in [("target-cpu", cpu(self.target)), ("target-features", &features)] {
            function
                .add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
        }
    }

    pub fn optimize(&self, module: &Module) {
        if cfg!(debug_assertions)
            && let Err(fault) = module.verify()
        {
            panic!("invalid LLVM IR: {}\n{}", fault.to_string(), module.to_string());
        }
        if self.effort == Effort::Full {
            let options = PassBuilderOptions::create();
            timed("codegen: LLVM passes", || module.run_passes(PASSES, &self.llvm, options))
                .expect("the passes exist");
        }
    }

    pub fn emit(&self, module: &Module, format: FileType) -> Vec<u8> {
        let pass = match self.effort {
            Effort::Least => "codegen: emit cold code",
            Effort::Full => "codegen: emit",
        };
        let buffer = timed(pass, || self.llvm.write_to_memory_buffer(module, format));
        buffer.expect("both architectures write both formats").as_slice().to_vec()
    }

    /// Whether a gather instruction beats loading lane by lane. AMD's are microcoded, and on
    /// Intel's before Alder Lake, which is the first with AVX-VNNI, a security fix made them slow.
    pub fn has_fast_gather(&self) -> bool {
        self.target.features.avx_vnni && !self.tuning.starts_with("znver")
    }
}

pub fn initialize(target: &Target) -> Option<()> {
    static SETTINGS: Once = Once::new();
    static X86: Once = Once::new();
    static ARM: Once = Once::new();
    SETTINGS.call_once(|| {
        let words = COMMAND_LINE.map(CStr::as_ptr);
        // SAFETY: the words are static strings, and no machine exists yet to read the settings.
        unsafe { LLVMParseCommandLineOptions(words.len() as i32, words.as_ptr(), c"".as_ptr()) }
    });
    let config =
        InitializationConfig { asm_parser: false, disassembler: false, ..Default::default() };
    match () {
        _ if target.is_x86() => X86.call_once(|| targets::Target::initialize_x86(&config)),
        _ if target.is_arm() => ARM.call_once(|| targets::Target::initialize_aarch64(&config)),
        _ => return None,
    }
    Some(())
}

/// The level of the architecture, to which [`features`] adds.
fn cpu(target: &Target) -> &'static str {
    match () {
        _ if target.is_arm() => "generic",
        _ if target.features.avx512 => "x86-64-v4",
        _ if target.features.avx2 => "x86-64-v3",
        _ => "x86-64",
    }
}

fn features(target: &Target) -> String {
    let features = target.features;
    let names = [
        (features.sse41, "+sse4.1"),
        (features.avx, "+avx"),
        (features.fma, "+fma"),
        (features.f16c, "+f16c"),
        (features.avx_vnni, "+avxvnni"),
        (features.avx512_vbmi, "+avx512vbmi"),
        (features.avx512_vnni, "+avx512vnni"),
        (features.arm_dot_prod, "+dotprod"),
    ];
    names
        .iter()
        .filter(|(present, _)| *present)
        .map(|(_, name)| *name)
        .collect::<Vec<_>>()
        .join(",")
}

pub fn tuning(target: &Target) -> String {
    let asked = |name: &&str| target.is_x86() && target.has(&format!("tune_{name}"));
    match ["generic", "znver1", "znver2", "znver3", "znver4", "znver5"].into_iter().find(asked) {
        Some(name) => name.into(),
        None if target.tune_for_host => TargetMachine::get_host_cpu_name().to_string(),
        None if target.has("avx512_zen5") => "znver5".into(),
        None if target.features.avx2 => cpu(target).into(),
        None => "generic".into(),
    }
}
