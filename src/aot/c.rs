//! The C and C++ that go with an object. Of a file's names, only plain letters get in, as comments.

use super::signature::Signature;
use crate::codegen::object::is_library_symbol;
use crate::ir::program::Import;
use crate::{Error, Kind, Parameter, Result, Role, Type};

/// Those of C23 and C++23, apart from the ones that [`check_name`] refuses by their form.
const KEYWORDS: &str = "\
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await \
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for \
    friend goto if inline int long main mutable namespace new noexcept not not_eq nullptr operator \
    or or_eq private protected public register reinterpret_cast requires restrict return short \
    signed sizeof static static_assert static_cast struct switch template this thread_local throw \
    true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile \
    while xor xor_eq";

pub fn header(name: &str, signature: &Signature) -> String {
    let declare = |(parameter, _): &(Parameter, _)| {
        let Parameter { role, ty, rank, .. } = parameter;
        let plain = |c: char| if c.is_ascii_alphanumeric() || "$.".contains(c) { c } else { '_' };
        let name: String = parameter.name.chars().map(plain).collect();
        let buffer =
            |role| format!("struct halide_buffer_t * /* {name}: {role} of {ty}, rank {rank} */");
        match role {
            Role::Scalar if name == crate::description::USER_CONTEXT => {
                format!("const void * /* {name} */")
            }
            Role::Scalar => format!("{} /* {name}: {ty} */", type_name(*ty)),
            Role::Input => buffer("input"),
            Role::Output => buffer("output"),
        }
    };
    let parameters = signature.parameters.iter().map(declare).collect::<Vec<_>>().join(",\n    ");
    let runtime = include_str!("runtime.h");
    format!(
        r#"/* Made by hlpipe. Do not edit. */
#ifndef HLPIPE_PIPELINE_{name}_H
#define HLPIPE_PIPELINE_{name}_H

{runtime}
#ifdef __cplusplus
extern "C" {{
#endif

/* Gives zero, or calls halide_error and gives a halide_error_code_t. If a buffer has no memory,
   nothing is computed, and that buffer is given the shape that it needs. */
int {name}(
    {parameters});

/* The same, given the address of each scalar and each buffer. */
int {name}_argv(void **);

const struct halide_filter_metadata_t *{name}_metadata(void);

#ifdef __cplusplus
}}
#endif

#endif
"#
    )
}

pub fn registration(name: &str) -> String {
    format!(
        r#"// Made by hlpipe. Do not edit.

extern "C" {{
struct halide_filter_metadata_t;
int {name}_argv(void **);
const halide_filter_metadata_t *{name}_metadata();
void halide_register_argv_and_metadata(
    int (*)(void **), const halide_filter_metadata_t *, const char *const *);
}}

[[maybe_unused]] static const bool {name}_is_registered =
    (halide_register_argv_and_metadata({name}_argv, {name}_metadata(), nullptr), true);
"#
    )
}

/// How a scalar is passed. As in Halide, a 16-bit float goes as its bits.
pub fn scalar_type(parameter: &Parameter) -> Option<Type> {
    (parameter.role == Role::Scalar).then_some(match parameter.ty {
        Type::BOOL => Type::U8,
        Type::F16 | Type::BF16 => Type::U16,
        other => other,
    })
}

fn type_name(ty: Type) -> String {
    match (ty.kind, ty.bits) {
        (_, 1) => "bool".into(),
        (Kind::Handle, _) => "const void *".into(),
        (Kind::Float, 32) => "float".into(),
        (Kind::Float, 64) => "double".into(),
        (Kind::Int, bits) => format!("int{bits}_t"),
        (_, bits) => format!("uint{bits}_t"),
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let fault = if !is_identifier(name) {
        "is not a C identifier"
    } else if KEYWORDS.split(' ').any(|keyword| keyword == name)
        || ["_", "halide_", "hlpipe_"].iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("_t")
        || is_library_symbol(name)
    {
        "is reserved in C"
    } else {
        return Ok(());
    };
    Err(Error::Argument(format!("the name {name:?} {fault}; give another with --name")))
}

/// An object calls its imports by name.
pub fn check_imports<'a>(name: &str, mut imports: impl Iterator<Item = &'a Import>) -> Result<()> {
    let is_ours = |symbol: &str| {
        symbol.starts_with("hlpipe_")
            || matches!(symbol.strip_prefix(name), Some("" | "_argv" | "_metadata"))
    };
    match imports.find(|import| !is_identifier(&import.name) || is_ours(&import.name)) {
        Some(Import { name: import, .. }) => Err(Error::Invalid(format!(
            "the pipeline calls {import:?}, which cannot be a C function beside {name}"
        ))),
        None => Ok(()),
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
