//! Connects one program to the host.

use super::externs::{Body, Extern};
use super::{ExternParameter, Host, Stage, debug_file, stage};
use crate::ir::Type;
use crate::ir::program::Import;
use crate::runtime::abi::{Descriptor, code};
use crate::runtime::device::Stream;
use crate::runtime::{Failure, Hooks, TraceEvent};
use crate::{Error, Result};
use std::ffi::c_void;
use std::io::Write;

/// A host that has each of a program's imports.
pub struct Linked {
    id: u64,
    /// This also keeps the libraries loaded.
    host: Host,
    imports: Vec<(Import, Body)>,
    /// Of each import that is a C function, or else zero.
    addresses: Vec<usize>,
}

impl Host {
    /// Finds each import. The id tells this program from the others of its pipeline.
    pub(crate) fn link(&self, imports: &[Import], id: u64) -> Result<Linked> {
        let resolve = |import: &Import| Ok((import.clone(), self.resolve(import)?));
        let imports = imports.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        let address = |(_, body): &(_, Body)| if let Body::Foreign(at) = body { *at } else { 0 };
        let addresses = imports.iter().map(address).collect();
        Ok(Linked { id, host: self.clone(), imports, addresses })
    }

    fn resolve(&self, import: &Import) -> Result<Body> {
        let call = || signature(&import.name, &import.parameters, import.result);
        let Some(Extern { parameters, result, body }) = self.externs.get(&*import.name) else {
            let found = self.libraries.iter().find_map(|library| library.find(&import.name));
            return found.map(|address| Body::Foreign(address.expose_provenance())).ok_or_else(
                || {
                    Error::Extern(format!(
                        "the pipeline calls {}, which the host has not registered",
                        call()
                    ))
                },
            );
        };
        if (parameters, result) != (&import.parameters, &import.result) {
            let registered = signature(&import.name, parameters, *result);
            return Err(Error::Extern(format!(
                "the pipeline calls {}, but the host registered {registered}",
                call()
            )));
        }
        Ok(body.clone())
    }
}

fn signature(name: &str, parameters: &[ExternParameter], result: Type) -> String {
    let describe = |parameter: &ExternParameter| match parameter {
        ExternParameter::Scalar(ty) => ty.to_string(),
        ExternParameter::Text => "text".into(),
        ExternParameter::Input => "input".into(),
        ExternParameter::Output => "output".into(),
    };
    format!(
        "`{name}({}) -> {result}`",
        parameters.iter().map(describe).collect::<Vec<_>>().join(", ")
    )
}

impl Linked {
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl Hooks for Linked {
    fn program(&self) -> u64 {
        self.id
    }

    fn cuda_stream(&self) -> Result<Stream, Failure> {
        Ok(self.host.cuda_stream)
    }

    fn imports(&self) -> *const *const c_void {
        self.addresses.as_ptr().cast()
    }

    unsafe fn import(&self, index: usize, words: &[u64]) -> Result<u64, Failure> {
        let (Import { name, parameters, .. }, body) = &self.imports[index];
        let outcome = match body {
            Body::Function(function) => return Ok(function(words)),
            // SAFETY: the words are what the parameters say.
            Body::Stage(stage) => unsafe { Stage::enter(parameters, words, &**stage) },
            Body::Foreign(_) => Err(Error::Unsupported("calling C from this back end".into())),
        };
        outcome.map(|()| 0).map_err(|error| {
            let (code, cause) = match error {
                Error::Run { code, message } => (code, message),
                other => (code::GENERIC, other.to_string()),
            };
            Failure::new(code, format!("the extern function `{name}` failed: {cause}"))
        })
    }

    fn print(&self, text: &str) {
        match &self.host.print {
            Some(print) => print(text),
            // A closed output is no reason to stop computing.
            None => _ = std::io::stdout().write_all(text.as_bytes()),
        }
    }

    fn trace(&self, event: &TraceEvent) -> Result<i32, Failure> {
        match &self.host.trace {
            Some(trace) => trace(event).map_err(|error| {
                Failure::new(code::TRACE_FAILED, format!("cannot write the trace: {error}"))
            })?,
            None => self.print(&format!("{event}\n")),
        }
        Ok(event.id)
    }

    unsafe fn debug_to_file(&self, path: &str, buffer: &Descriptor) -> Result<(), Failure> {
        let Some(directory) = &self.host.debug_directory else { return Ok(()) };
        // SAFETY: the caller's promise, and only bytes are read.
        let view = unsafe { stage::raw_view(buffer) }.map_err(std::io::Error::other);
        view.and_then(|view| debug_file::write(directory, path, &view)).map_err(|error| {
            Failure::new(code::DEBUG_TO_FILE_FAILED, format!("cannot write `{path}`: {error}"))
        })
    }
}
