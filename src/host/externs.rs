//! Registers the functions that a pipeline may call.

use super::library::Library;
use super::{ExternParameter, Host, Stage};
use crate::Result;
use crate::buffer::Element;
use crate::ir::Type;
use std::ffi::c_void;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Extern {
    pub parameters: Vec<ExternParameter>,
    pub result: Type,
    pub body: Body,
}

#[derive(Clone)]
pub(super) enum Body {
    Function(Arc<OnWords>),
    Stage(Arc<OnStage>),
    /// The address of a C function.
    Foreign(usize),
}

type OnWords = dyn Fn(&[u64]) -> u64 + Send + Sync;
type OnStage = dyn Fn(&mut Stage) -> Result<()> + Send + Sync;

impl Host {
    /// Registers a function of up to eight scalars. A file that calls it with other types is refused.
    pub fn function<A, F: ScalarFunction<A>>(self, name: &str, function: F) -> Host {
        let (parameters, result) = F::signature();
        let body = Body::Function(Arc::new(move |words| function.call(words)));
        self.register(name, &parameters, result, body)
    }

    /// Registers an extern stage, which takes what `define_extern` lists and then its outputs. A file
    /// that gives it anything else is refused. See [`Stage`] for what it must do.
    pub fn stage(
        self,
        name: &str,
        parameters: &[ExternParameter],
        stage: impl Fn(&mut Stage) -> Result<()> + Send + Sync + 'static,
    ) -> Host {
        self.register(name, parameters, Type::I32, Body::Stage(Arc::new(stage)))
    }

    /// Registers a C function or extern stage. A file that calls it with other types is refused.
    ///
    /// # Safety
    /// The function has this signature, outlives the pipeline, and does not unwind. It is safe to
    /// call on several threads at once, with any values of these types, and with valid buffers of any
    /// type and shape.
    pub unsafe fn c_function(
        self,
        name: &str,
        parameters: &[ExternParameter],
        result: Type,
        function: *const c_void,
    ) -> Host {
        self.register(name, parameters, result, Body::Foreign(function.expose_provenance()))
    }

    /// Registers each function that a shared library defines, but none that it takes from another.
    ///
    /// # Safety
    /// Loading runs the library's initializers. A library does not say what its functions take, so
    /// every pipeline that is compiled with this host must be trusted to call them rightly.
    pub unsafe fn library(mut self, path: impl AsRef<Path>) -> Result<Host> {
        // SAFETY: the caller's promise.
        self.libraries.push(Arc::new(unsafe { Library::open(path.as_ref()) }?));
        Ok(self)
    }

    fn register(
        mut self,
        name: &str,
        parameters: &[ExternParameter],
        result: Type,
        body: Body,
    ) -> Host {
        self.externs.insert(name.into(), Extern { parameters: parameters.to_vec(), result, body });
        self
    }
}

/// A closure whose parameters, which are the tuple `A`, and whose result are all [`Element`]s.
pub trait ScalarFunction<A>: Send + Sync + 'static {
    /// The parameters and the result.
    fn signature() -> (Vec<ExternParameter>, Type);

    /// Takes the bits of each argument, and gives those of the result.
    fn call(&self, words: &[u64]) -> u64;
}

macro_rules! scalar_function {
    ($($A:ident $index:tt)*) => {
        impl<Closure, R: Element, $($A: Element),*> ScalarFunction<($($A,)*)> for Closure
        where
            Closure: Fn($($A),*) -> R + Send + Sync + 'static,
        {
            fn signature() -> (Vec<ExternParameter>, Type) {
                (vec![$(ExternParameter::Scalar($A::TYPE)),*], R::TYPE)
            }

            fn call(&self, _words: &[u64]) -> u64 {
                self($($A::from_word(_words[$index])),*).to_word()
            }
        }
    };
}

scalar_function!();
scalar_function!(A 0);
scalar_function!(A 0 B 1);
scalar_function!(A 0 B 1 C 2);
scalar_function!(A 0 B 1 C 2 D 3);
scalar_function!(A 0 B 1 C 2 D 3 E 4);
scalar_function!(A 0 B 1 C 2 D 3 E 4 F 5);
scalar_function!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
scalar_function!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
