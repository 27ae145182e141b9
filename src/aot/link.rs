//! Joins object files into one, or into a library.

use crate::{Error, Result, Target};
use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use object::{Object, ObjectSymbol};
use std::io::{self, Cursor};
use std::process::Command;

/// The name and the bytes of each.
type Objects<'a> = [(String, &'a [u8])];

pub fn archive(target: &Target, objects: &Objects) -> Result<Vec<u8>> {
    let kind = match () {
        _ if target.has("osx") => ArchiveKind::Darwin,
        _ if target.has("windows") => ArchiveKind::Coff,
        _ => ArchiveKind::Gnu,
    };
    let members = objects.iter().cloned();
    let members =
        members.map(|(name, bytes)| NewArchiveMember::new(bytes, &DEFAULT_OBJECT_READER, name));
    let mut archive = Cursor::new(Vec::new());
    write_archive_to_stream(&mut archive, &members.collect::<Vec<_>>(), kind, false, None)
        .map_err(|error| Error::Invalid(format!("cannot make a static library: {error}")))?;
    Ok(archive.into_inner())
}

pub fn merge(objects: &Objects) -> Result<Vec<u8>> {
    link("merged", objects, &["-r", "-nostdlib"])
}

/// Everything in the runtime that a program can call is kept and exported.
pub fn shared(target: &Target, name: &str, objects: &Objects) -> Result<Vec<u8>> {
    let own_name = format!("-Wl,-soname,{name}");
    // The runtime's threads outlive any call, so their code must stay loaded.
    let elf = ["-shared", &own_name, "-Wl,--gc-sections,-z,nodelete", "-lpthread", "-ldl", "-lm"];
    match () {
        _ if target.has("linux") => link(name, objects, &elf),
        _ if target.has("osx") => {
            link(name, objects, &["-dynamiclib", "-install_name", &format!("@rpath/{name}")])
        }
        _ => Err(Error::Unsupported(format!("linking a shared library for {}", target.platform()))),
    }
}

/// Refuses a runtime that no linker would join to the code, or that would call the pipeline in
/// place of a function of the C library.
pub fn check_runtime(runtime: &[u8], code: &[u8], name: &str) -> Result<()> {
    let kind = |file: &object::File| (file.format(), file.architecture());
    let code = object::File::parse(code).ok().as_ref().map(kind);
    let runtime = object::File::parse(runtime).ok().filter(|runtime| Some(kind(runtime)) == code);
    let runtime = runtime
        .ok_or_else(|| Error::Invalid("the runtime is not an object file for the target".into()))?;
    let mut called = runtime.symbols().filter(|symbol| symbol.is_undefined());
    if called.any(|symbol| symbol.name().is_ok_and(|called| called.trim_start_matches('_') == name))
    {
        return Err(Error::Argument(format!(
            "the runtime calls the C library's {name:?}; give another --name"
        )));
    }
    Ok(())
}

/// Runs the C compiler that `CC` names. Paths are relative, so that none gets into the result.
fn link(output: &str, objects: &Objects, flags: &[&str]) -> Result<Vec<u8>> {
    let command = std::env::var("CC").unwrap_or_default();
    let mut words = command.split_whitespace();
    let compiler = words.next().unwrap_or("cc");
    let run = || {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new(compiler);
        command.args(words).current_dir(&folder).args(["-o", output]);
        for (name, bytes) in objects {
            std::fs::write(folder.path().join(name), bytes)?;
            command.arg(name);
        }
        let outcome = command.args(flags).output()?;
        if !outcome.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&outcome.stderr).trim_end()));
        }
        std::fs::read(folder.path().join(output))
    };
    run().map_err(|error| {
        Error::Invalid(format!("cannot link with `{compiler}` (CC names another): {error}"))
    })
}
