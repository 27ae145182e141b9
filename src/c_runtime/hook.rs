//! Functions that a program can replace, when it is linked or as it runs.

use crate::runtime::lock;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Mutex;

/// Defines weak C functions.
///
/// Each name then stands for whichever definition the linker chose, and `name::ours` for this one.
/// Stable Rust has no weak linkage, so the symbol is an alias in assembly.
macro_rules! weak {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        unsafe extern "C" {
            $(#[$doc])*
            #[allow(dead_code, reason = "some are only for the program")]
            pub fn $name($($arg: $ty),*) $(-> $result)?;
        }

        pub mod $name {
            #[allow(unused_imports, reason = "some bodies need nothing")]
            use super::*;

            pub unsafe extern "C" fn ours($($arg: $ty),*) $(-> $result)? $body

            #[cfg(not(target_vendor = "apple"))]
            std::arch::global_asm!(
                concat!(".weak ", stringify!($name)),
                concat!(".set ", stringify!($name), ", {}"),
                sym ours,
            );
            #[cfg(target_vendor = "apple")]
            std::arch::global_asm!(
                concat!(".globl _", stringify!($name)),
                concat!(".weak_definition _", stringify!($name)),
                concat!(".set _", stringify!($name), ", {}"),
                sym ours,
            );
        }
    )*};
}

/// Whether the linker chose our definition of a function.
macro_rules! is_ours {
    ($name:ident) => {
        // The optimizer would take two functions to have two addresses.
        std::hint::black_box($name as *const ()) == $name::ours as *const ()
    };
}

/// The pointer that a pipeline's caller gives it, to be passed to each hook.
pub type UserContext = *mut c_void;

thread_local! {
    /// That of the call that this thread is working on.
    pub static USER_CONTEXT: Cell<UserContext> = const { Cell::new(std::ptr::null_mut()) };
}

pub fn in_context<T>(context: UserContext, work: impl FnOnce() -> T) -> T {
    let outer = USER_CONTEXT.replace(context);
    let result = work();
    USER_CONTEXT.set(outer);
    result
}

/// A function that the program may set.
pub struct Handler<F> {
    default: F,
    custom: Mutex<Option<F>>,
}

impl<F: Copy> Handler<F> {
    pub const fn new(default: F) -> Handler<F> {
        Handler { default, custom: Mutex::new(None) }
    }

    pub fn get(&self) -> F {
        lock(&self.custom).unwrap_or(self.default)
    }

    /// Gives the earlier function. Null restores the default.
    pub fn set(&self, custom: Option<F>) -> F {
        std::mem::replace(&mut *lock(&self.custom), custom).unwrap_or(self.default)
    }
}
