//! Compiles a pipeline into a Rust crate, from its build script.

use super::signature::Signature;
use super::{Options, compile, link};
use crate::codegen::object::{Contents, Format, Variant};
use crate::ir::program::{self, Import};
use crate::{Error, Parameter, Pipeline, Result, Role, Target, Type};
use std::env;
use std::path::{Path, PathBuf};

/// Compiles a pipeline's file into the crate whose build script calls this.
///
/// It writes `NAME.rs` in `OUT_DIR`, for `include!`. That defines the safe function `NAME`, which takes
/// the inputs in their declared order and then the outputs, and `NAME_with`, which makes such a
/// function for a [`Host`](crate::Host). They need the crate `hlpipe`, but not its feature `llvm`.
///
/// ```no_run
/// hlpipe::aot::build("blur.hlpipe", "blur", Default::default())?;
/// # Ok::<(), hlpipe::Error>(())
/// ```
pub fn build(path: impl AsRef<Path>, name: &str, mut options: Options) -> Result<()> {
    let path = path.as_ref();
    // Cargo would run the script every time if it watched a file that is missing.
    let description = Some(path.with_added_extension("json")).filter(|path| path.exists());
    for path in description.iter().map(PathBuf::as_path).chain([path]) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    let (folder, platform) = (PathBuf::from(cargo("OUT_DIR")?), platform()?);
    if options.targets.is_empty() {
        let levels = ["-avx512_zen4", "-avx512_skylake", "-avx2", ""];
        let levels = if platform.is_x86() { &levels[..] } else { &["-arm_dot_prod", ""] };
        let targets = levels.iter().map(|features| format!("{platform}{features}").parse());
        options.targets = targets.collect::<Result<_>>()?;
    }
    if let Some(other) = options.targets.iter().find(|target| target.platform() != platform) {
        return Err(Error::Invalid(format!("the crate is built for {platform}, not for {other}")));
    }

    let pipeline = Pipeline::load(path)?;
    let library = compile(&pipeline, name, &options)?;
    let signature = library.signature()?;
    let mut variants = library.variants(Some(&signature));
    // Another crate, or another version of this one, may have a pipeline of the same name.
    let owner = identifier(&(cargo("CARGO_PKG_NAME")? + "_" + &cargo("CARGO_PKG_VERSION")?));
    variants.iter_mut().for_each(|variant| variant.symbol += &format!("_{owner}"));
    let code = Contents { variants: &variants, interface: None }.write(Format::Object)?;

    let archive = format!("libhlpipe_{name}.a");
    let files = [
        (archive.clone(), link::archive(&platform, &[(format!("{name}.o"), &code)])?),
        (format!("{name}.rs"), functions(name, &signature, &variants)?.into()),
    ];
    for (file, contents) in files {
        let path = folder.join(file);
        std::fs::write(&path, contents).map_err(|source| Error::Io { path, source })?;
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static:+verbatim={archive}");
    Ok(())
}

fn cargo(variable: &str) -> Result<String> {
    env::var(variable).map_err(|_| Error::Invalid(format!("only a build script has {variable}")))
}

fn platform() -> Result<Target> {
    let triple = cargo("TARGET")?;
    let target = triple.parse().ok().map(Target::baseline);
    let known = target.and_then(|target| target.to_string().parse().ok());
    known.ok_or_else(|| Error::Unsupported(format!("code generation for {triple}")))
}

/// Names from the file appear only as string literals, and as plain letters.
fn functions(name: &str, signature: &Signature, variants: &[Variant]) -> Result<String> {
    let (mut names, mut types, mut parameters) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (parameter, _)) in signature.parameters.iter().enumerate() {
        let Parameter { name, role, ty, rank, .. } = parameter;
        let letters = identifier(name);
        let letters = letters.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        // The number keeps it from being a keyword, or another's name.
        names.push(format!("{}_{index}", if letters.is_empty() { "argument" } else { letters }));
        types.push(rust_type(parameter)?);
        let ty = type_literal(*ty);
        parameters.push(format!(
            "::hlpipe::Parameter::new({name:?}, ::hlpipe::Role::{role:?}, {ty}, {rank})"
        ));
    }
    let typed = join(names.iter().zip(&types), |(name, ty)| format!("{name}: {ty}"));
    let args = join(&names, |name| format!("{name}.into()"));
    let (names, types, parameters) = (names.join(", "), types.join(", "), parameters.join(", "));
    let declarations: String = variants
        .iter()
        .map(|variant| format!("fn {}(_: *const Context, _: Argv) -> i32; ", variant.symbol))
        .collect();
    let variants = join(variants, |Variant { program, target, symbol }| {
        let imports = join(&program.imports, import_literal);
        format!("({:?}, {symbol}, &[{imports}])", target.cpu_features().join("-"))
    });
    let version = env!("CARGO_PKG_VERSION");
    Ok(format!(
        r#"// Made by hlpipe. Do not edit.

/// Runs the pipeline. After a failure, outputs may be partly written.
#[allow(non_snake_case, clippy::too_many_arguments)]
pub fn r#{name}({typed}) -> ::hlpipe::Result<()> {{
    type Run = Box<dyn Fn({types}) -> ::hlpipe::Result<()> + Send + Sync>;
    static RUN: ::std::sync::OnceLock<Run> = ::std::sync::OnceLock::new();
    let run = match RUN.get() {{
        Some(run) => run,
        None => {{
            let run = {name}_with(&::hlpipe::Host::new())?;
            RUN.get_or_init(|| Box::new(run))
        }}
    }};
    run({names})
}}

/// Gives the pipeline with this host's threads, memory and functions.
#[allow(non_snake_case, unsafe_code, clippy::type_complexity)]
pub fn {name}_with(
    host: &::hlpipe::Host,
) -> ::hlpipe::Result<impl Fn({types}) -> ::hlpipe::Result<()> + Send + Sync + use<>> {{
    use ::hlpipe::runtime::abi::Context;
    type Argv = *const *const ::std::ffi::c_void;
    unsafe extern "C" {{ {declarations}}}
    let parameters = vec![{parameters}];
    // SAFETY: hlpipe made the code and these lists together.
    let code = unsafe {{ ::hlpipe::Precompiled::new(host, {version:?}, parameters, &[{variants}]) }}?;
    Ok(move |{typed}| code.run(&mut [{args}]))
}}
"#
    ))
}

fn rust_type(parameter: &Parameter) -> Result<String> {
    let element = match parameter.ty {
        Type::F16 | Type::BF16 => format!("::hlpipe::{}", parameter.ty),
        Type::HANDLE => return Err(Error::Unsupported(format!("a safe type for {parameter}"))),
        other => other.to_string(),
    };
    Ok(match parameter.role {
        Role::Scalar => element,
        Role::Input => format!("::hlpipe::View<'_, {element}>"),
        Role::Output => format!("::hlpipe::ViewMut<'_, {element}>"),
    })
}

fn type_literal(ty: Type) -> String {
    let Type { kind, bits, .. } = ty;
    format!("::hlpipe::Type::new(::hlpipe::Kind::{kind:?}, {bits})")
}

fn import_literal(Import { name, parameters, result }: &Import) -> String {
    let parameters = join(parameters, |parameter| match parameter {
        program::Parameter::Scalar(ty) => {
            format!("::hlpipe::host::ExternParameter::Scalar({})", type_literal(*ty))
        }
        other => format!("::hlpipe::host::ExternParameter::{other:?}"),
    });
    let result = type_literal(*result);
    format!(
        "::hlpipe::ir::program::Import {{ name: {name:?}.into(), parameters: vec![{parameters}], \
         result: {result} }}"
    )
}

fn identifier(name: &str) -> String {
    name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

fn join<T>(items: impl IntoIterator<Item = T>, write: impl FnMut(T) -> String) -> String {
    items.into_iter().map(write).collect::<Vec<_>>().join(", ")
}
