//! Loads object files into this process, through ORC.
//!
//! ORC looks undefined symbols up in the process. Those are only the C library functions that this
//! back end or LLVM chose: no name from a pipeline is a symbol of loaded code.

use super::plan::LOADED_ENTRY;
use crate::runtime::abi::Entry;
use crate::{Error, Result};
use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::{
    LLVMOrcCreateLLJIT, LLVMOrcDisposeLLJIT, LLVMOrcLLJITAddObjectFile,
    LLVMOrcLLJITGetMainJITDylib, LLVMOrcLLJITLookup, LLVMOrcLLJITRef,
};
use std::ffi::{CStr, CString};
use std::{mem, ptr};

/// Machine code in this process, which is freed with this.
#[derive(Debug)]
pub struct Code {
    entry: Entry,
    _owner: Jit,
}

#[derive(Debug)]
struct Jit(LLVMOrcLLJITRef);

// SAFETY: an LLJIT is tied to no thread.
unsafe impl Send for Jit {}
// SAFETY: nothing can be done through a shared reference.
unsafe impl Sync for Jit {}

impl Code {
    /// The entry point, which is valid while this lives.
    pub fn entry(&self) -> Entry {
        self.entry
    }

    /// The objects are those of one plan's units, compiled for this machine.
    pub(super) fn link(objects: &[Vec<u8>]) -> Result<Code> {
        let mut jit = ptr::null_mut();
        // SAFETY: a null builder asks for the defaults.
        check(unsafe { LLVMOrcCreateLLJIT(&mut jit, ptr::null_mut()) })?;
        let jit = Jit(jit);
        for object in objects {
            // SAFETY: the JIT is live, and takes ownership of a copy of the bytes.
            check(unsafe {
                let (bytes, name) = (object.as_ptr().cast(), c"".as_ptr());
                let copy = LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes, object.len(), name);
                LLVMOrcLLJITAddObjectFile(jit.0, LLVMOrcLLJITGetMainJITDylib(jit.0), copy)
            })?;
        }
        let symbol = CString::new(LOADED_ENTRY).expect("it holds no zero");
        let mut address = 0;
        // SAFETY: the JIT is live, and the symbol ends in a zero.
        check(unsafe { LLVMOrcLLJITLookup(jit.0, &mut address, symbol.as_ptr()) })?;
        // SAFETY: the symbol was found, and every plan gives it this signature.
        let entry = unsafe { mem::transmute::<usize, Entry>(address as usize) };
        Ok(Code { entry, _owner: jit })
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        let freed = check(unsafe { LLVMOrcDisposeLLJIT(self.0) });
        debug_assert!(freed.is_ok(), "{freed:?}");
    }
}

/// Consumes what an ORC function has just returned.
fn check(error: LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error is consumed once, and its message is copied before it is freed.
    let cause = unsafe {
        let message = LLVMGetErrorMessage(error);
        let cause = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        cause
    };
    Err(Error::Load(cause))
}
