//! Plays the part of generated code, so that each service is tested from its request to the host.

mod externs;
mod files;
mod services;

use super::ExternParameter::{Input, Output, Scalar, Text};
use super::*;
use crate::ir::Type;
use crate::ir::program::{Import, ImportId, Piece, Service, type_code};
use crate::runtime::Runtime;
use crate::runtime::abi::{Context, Descriptor, Dim, ElementType};
use crate::{Error, Result, requests};
use std::ffi::c_void;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::{fs, ptr};

/// A host that is linked to some imports.
struct Rig {
    runtime: Runtime,
    hooks: Linked,
    cancel: AtomicBool,
}

/// The context of a generated function.
#[derive(Clone, Copy)]
struct Guest(*const Context);

impl Rig {
    fn new(host: Host, imports: &[Import]) -> Rig {
        let (runtime, hooks) = (Runtime::new(host.resources()), host.link(imports, 0).unwrap());
        Rig { runtime, hooks, cancel: AtomicBool::new(false) }
    }

    fn run(&self, entry: impl FnOnce(Guest) -> i32) -> Result<()> {
        Ok(self.runtime.run(&self.hooks, &self.cancel, |context| entry(Guest(context)))?)
    }

    /// What one service gives.
    fn ask(&self, service: Service, words: &[u64]) -> Result<u64> {
        let mut result = 0;
        self.run(|guest| {
            result = guest.ask(&service, words);
            0
        })?;
        Ok(result)
    }

    /// What the first import gives.
    fn call(&self, words: &[u64]) -> Result<u64> {
        let mut result = 0;
        self.run(|guest| {
            result = guest.request(&requests::import(ImportId::new(0), words.len()), words);
            0
        })?;
        Ok(result)
    }
}

impl Guest {
    fn ask(self, service: &Service, words: &[u64]) -> u64 {
        self.request(&requests::service(service, words.len()), words)
    }

    fn request(self, request: &[u8], words: &[u64]) -> u64 {
        // SAFETY: the context is alive, and each test passes the words that its request needs.
        unsafe { ((*self.0).service)(self.0, request.as_ptr(), words.as_ptr()) }
    }

    fn allocate(self, bytes: i64) -> *mut u8 {
        // SAFETY: the context is alive.
        unsafe { ((*self.0).allocate)(self.0, bytes) }
    }

    /// Stops each part at its first failure.
    fn parallel<F: Fn(Guest, i64) -> i32 + Sync>(self, count: i64, body: F) -> i32 {
        unsafe extern "C" fn task<F: Fn(Guest, i64) -> i32>(
            context: *const Context,
            closure: *const c_void,
            start: i64,
            end: i64,
        ) -> i32 {
            // SAFETY: the closure is the `F` below.
            let body = unsafe { &*closure.cast::<F>() };
            (start..end).map(|i| body(Guest(context), i)).find(|&code| code != 0).unwrap_or(0)
        }
        // SAFETY: the context is alive, and the body may be called on any thread.
        unsafe { ((*self.0).parallel)(self.0, task::<F>, ptr::from_ref(&body).cast(), count) }
    }
}

fn import(name: &str, parameters: &[ExternParameter], result: Type) -> [Import; 1] {
    [Import { name: name.into(), parameters: parameters.to_vec(), result }]
}

fn describe<T>(ty: Type, host: *mut T, dims: &mut [Dim]) -> Descriptor {
    Descriptor {
        device: 0,
        device_interface: ptr::null(),
        host: host.cast(),
        flags: 0,
        ty: ElementType::from_bits(type_code(ty)),
        rank: dims.len() as i32,
        dims: dims.as_mut_ptr(),
        padding: ptr::null_mut(),
    }
}

fn dim(min: i32, extent: i32, stride: i32) -> Dim {
    Dim { min, extent, stride, flags: 0 }
}

fn word<T: ?Sized>(reference: &T) -> u64 {
    ptr::from_ref(reference).cast::<u8>().expose_provenance() as u64
}

fn failure<T: std::fmt::Debug>(result: Result<T>) -> (i32, String) {
    match result {
        Err(Error::Run { code, message }) => (code, message),
        other => panic!("expected a failed run, not {other:?}"),
    }
}
