//! One thread's part in a run.

use super::Executable;
use super::link::Linked;
use super::regions::{FREE_REGIONS, Origin, Region, Regions};
use super::step::{Frame, Step};
use crate::ir::deeper;
use crate::ir::program::{Piece, Service};
use crate::requests;
use crate::runtime::abi::{Context, code};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

pub struct Thread<'a> {
    pub regions: Regions,
    pub executable: &'a Executable,
    /// The function that is running, and the region of its first local array.
    pub function: &'a Linked,
    pub first_local: usize,
    /// What the function gives when a kernel ends it.
    pub status: i32,
    pub holds_lock: bool,
    /// In a bounds query, which nothing can cancel, how many more jumps it may make.
    pub fuel: Option<u32>,
    /// It is part of something larger, so the runtime must get back this very pointer.
    context: *const Context,
}

impl<'a> Thread<'a> {
    /// # Safety
    /// The context belongs to this thread, outlives the result, and supplies the module's externs.
    pub unsafe fn new(
        executable: &'a Executable,
        context: *const Context,
        regions: Regions,
    ) -> Self {
        let function = &executable.functions[0];
        Thread {
            regions,
            executable,
            function,
            first_local: 0,
            status: 0,
            holds_lock: false,
            fuel: None,
            context,
        }
    }

    /// Runs a function in a new frame, once `pass` has put the arguments there. Gives its status.
    pub fn call(&mut self, function: &'a Linked, pass: impl FnOnce(&Regions, Frame)) -> i32 {
        let caller = (self.function, self.first_local);
        (self.function, self.first_local) = (function, self.regions.len());
        let frame = Frame(self.allocate_zeroed(function.frame_bytes));
        let has_room = !frame.0.is_null()
            && function.locals.iter().all(|local| {
                // SAFETY: the array is a part of the frame that no slot overlaps, and it leaves the
                // table before the frame is freed.
                unsafe { self.regions.add(frame.0.add(local.start), local.len(), Origin::Writable) }
                    .is_some()
            });
        let status = if has_room {
            pass(&self.regions, frame);
            deeper(|| self.run(frame))
        } else {
            self.out_of_memory()
        };
        self.regions.truncate(self.first_local);
        self.free(frame.0);
        (self.function, self.first_local) = caller;
        status
    }

    /// Kernels come back here at each jump, so no loop is deaf to cancellation.
    fn run(&mut self, frame: Frame) -> i32 {
        let mut step = self.function.steps.as_ptr();
        // SAFETY: the flag lives as long as the context.
        let cancelled = unsafe { &*self.context().cancelled };
        while !step.is_null() {
            if cancelled.load(Relaxed) {
                return code::CANCELLED;
            }
            if let Some(fuel) = &mut self.fuel {
                let Some(left) = fuel.checked_sub(1) else {
                    self.fault("does not finish a bounds query");
                    break;
                };
                *fuel = left;
            }
            // SAFETY: the step is one of the function's, for which the frame was made.
            step = unsafe { ((*step).kernel)(step, frame, self) };
        }
        self.status
    }

    /// Ends the function.
    pub fn finish(&mut self, status: i32) -> *const Step {
        self.status = status;
        ptr::null()
    }

    /// Ends the function, which has done something that no compiled pipeline does.
    #[cold]
    pub fn fault(&mut self, deed: &str) -> *const Step {
        self.report(&format!("the bytecode is at fault: function `{}` {deed}", self.function.name));
        self.finish(code::GENERIC)
    }

    #[cold]
    pub fn out_of_memory(&self) -> i32 {
        self.report("out of memory: the virtual machine has no room for a frame");
        code::OUT_OF_MEMORY
    }

    fn report(&self, message: &str) {
        let request = requests::service(&Service::Report(vec![Piece::Text(message.into())]), 0);
        // SAFETY: the message has no values.
        unsafe { self.request(&request, &[]) };
    }

    /// # Safety
    /// The words are what the request says, with addresses in place of handles.
    pub unsafe fn request(&self, request: &[u8], words: &[u64]) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { (self.context().service)(self.context, request.as_ptr(), words.as_ptr()) }
    }

    /// Gives memory that is aligned to a line and lasts as long as the context, or null.
    pub fn allocate(&self, bytes: i64) -> *mut u8 {
        // SAFETY: any size may be asked for.
        unsafe { (self.context().allocate)(self.context, bytes) }
    }

    pub fn allocate_zeroed(&self, bytes: usize) -> *mut u8 {
        let memory = self.allocate(bytes as i64);
        if !memory.is_null() {
            // SAFETY: it was just allocated.
            unsafe { memory.write_bytes(0, bytes) };
        }
        memory
    }

    /// The memory is in no region.
    pub fn free(&self, memory: *mut u8) {
        // SAFETY: the runtime ignores what this context did not allocate.
        unsafe { (self.context().free)(self.context, memory) }
    }

    /// Covers `0..count` with calls of a function, on any threads. `pass` gets the start and the end.
    pub fn parallel(&self, function: &Linked, count: i64, pass: &dyn Fn(Frame, [i64; 2])) -> i32 {
        type Body<'a> = &'a dyn Fn(*const Context, [i64; 2]) -> i32;
        unsafe extern "C" fn task(
            context: *const Context,
            body: *const std::ffi::c_void,
            start: i64,
            end: i64,
        ) -> i32 {
            // SAFETY: this is the closure below, which outlives the loop.
            unsafe { (*body.cast::<Body>())(context, [start, end]) }
        }
        let body: Body = &|context, part| {
            // SAFETY: the context is the task's own, and `self` is only read until the loop ends.
            let mut thread = unsafe { Thread::new(self.executable, context, self.regions.lend()) };
            if thread.regions.len() <= FREE_REGIONS {
                return thread.call(function, |_, frame| pass(frame, part));
            }
            let charge = thread.allocate((thread.regions.len() * size_of::<Region>()) as i64);
            if charge.is_null() {
                return thread.out_of_memory();
            }
            let status = thread.call(function, |_, frame| pass(frame, part));
            thread.free(charge);
            status
        };
        // SAFETY: the body only reads what it shares, so any threads may call it.
        unsafe { (self.context().parallel)(self.context, task, (&raw const body).cast(), count) }
    }

    fn context(&self) -> &Context {
        // SAFETY: the promise made to `new`.
        unsafe { &*self.context }
    }
}

impl Drop for Thread<'_> {
    /// The context may go on to run another part of a loop.
    fn drop(&mut self) {
        if self.holds_lock {
            // SAFETY: the word is not used.
            unsafe { self.request(&requests::service(&Service::Unlock, 1), &[0]) };
        }
    }
}
