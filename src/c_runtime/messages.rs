//! Printing, and reporting errors.

use crate::hook::{Handler, USER_CONTEXT, UserContext};
use std::ffi::{CStr, CString, c_char};
use std::io::{self, Write};

type Print = unsafe extern "C" fn(UserContext, *const c_char);

static PRINT: Handler<Print> = Handler::new(halide_default_print);
static ERROR: Handler<Print> = Handler::new(halide_default_error);

pub fn print(text: &str) {
    // SAFETY: the text ends in a zero.
    unsafe { halide_print(USER_CONTEXT.get(), c_text(text).as_ptr()) }
}

pub fn error(message: &str) {
    // SAFETY: the text ends in a zero.
    unsafe { halide_error(USER_CONTEXT.get(), c_text(message).as_ptr()) }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).expect("it holds no zero")
}

weak! {
    fn halide_print(context: UserContext, text: *const c_char) {
        // SAFETY: the handler takes what this function does.
        unsafe { PRINT.get()(context, text) }
    }

    fn halide_error(context: UserContext, message: *const c_char) {
        // SAFETY: the handler takes what this function does.
        unsafe { ERROR.get()(context, message) }
    }

    fn halide_set_custom_print(print: Option<Print>) -> Print {
        PRINT.set(print)
    }

    fn halide_set_error_handler(handler: Option<Print>) -> Print {
        ERROR.set(handler)
    }

    fn halide_default_print(_context: UserContext, text: *const c_char) {
        // SAFETY: the caller passes a C string.
        let (text, mut output) = (unsafe { CStr::from_ptr(text) }, io::stdout().lock());
        // A closed output is no reason to stop computing.
        _ = output.write_all(text.to_bytes()).and_then(|()| output.flush());
    }

    /// Unlike Halide's, this returns.
    fn halide_default_error(context: UserContext, message: *const c_char) {
        // SAFETY: the caller passes a C string.
        let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
        let line = format!("Error: {}\n", message.trim_end());
        if is_ours!(halide_print) && PRINT.get() as *const () == halide_default_print::ours as _ {
            _ = io::stderr().write_all(line.as_bytes());
        } else {
            // SAFETY: the text ends in a zero.
            unsafe { halide_print(context, c_text(&line).as_ptr()) }
        }
    }
}
