//! Scratch memory from the program's allocator.

use crate::hook::{Handler, USER_CONTEXT, UserContext};
use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;

type Malloc = unsafe extern "C" fn(UserContext, usize) -> *mut u8;
type Free = unsafe extern "C" fn(UserContext, *mut u8);

static MALLOC: Handler<Malloc> = Handler::new(halide_default_malloc);
static FREE: Handler<Free> = Handler::new(halide_default_free);

/// Code that Halide made may call our functions. It needs this alignment, and reads a little to
/// either side of a block.
const MARGIN: usize = 128;

/// `halide_malloc` and `halide_free`.
pub struct Hooked;

/// Whether the program has an allocator of its own.
pub fn is_hooked() -> bool {
    !is_ours!(halide_malloc) || MALLOC.get() as *const () != halide_default_malloc::ours as _
}

// SAFETY: this serves only the arena, which asks for the alignment of a word, and needs bytes that
// have some value, not zeros. C's have: nothing on this side can tell that they were never written.
unsafe impl GlobalAlloc for Hooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: it takes any size.
        unsafe { halide_malloc(USER_CONTEXT.get(), layout.size()) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `halide_malloc`, in the same call of the pipeline.
        unsafe { halide_free(USER_CONTEXT.get(), block) }
    }
}

weak! {
    fn halide_malloc(context: UserContext, bytes: usize) -> *mut u8 {
        // SAFETY: the handler takes what this function does.
        unsafe { MALLOC.get()(context, bytes) }
    }

    fn halide_free(context: UserContext, block: *mut u8) {
        // SAFETY: the handler takes what this function does.
        unsafe { FREE.get()(context, block) }
    }

    fn halide_set_custom_malloc(malloc: Option<Malloc>) -> Malloc {
        MALLOC.set(malloc)
    }

    fn halide_set_custom_free(free: Option<Free>) -> Free {
        FREE.set(free)
    }

    fn halide_default_malloc(_context: UserContext, bytes: usize) -> *mut u8 {
        let Ok(layout) = Layout::from_size_align(bytes.saturating_add(2 * MARGIN), MARGIN) else {
            return std::ptr::null_mut();
        };
        // SAFETY: the size is not zero, and the first margin has room for the layout.
        unsafe {
            let start = std::alloc::alloc(layout);
            if start.is_null() {
                return start;
            }
            start.cast::<Layout>().write(layout);
            start.add(MARGIN)
        }
    }

    fn halide_default_free(_context: UserContext, block: *mut u8) {
        if !block.is_null() {
            // SAFETY: the block came from `halide_default_malloc`.
            unsafe {
                let start = block.sub(MARGIN);
                std::alloc::dealloc(start, start.cast::<Layout>().read());
            }
        }
    }

    /// RunGen calls this. No device memory is ever held, so either choice is met.
    fn halide_reuse_device_allocations(_context: UserContext, _reuse: bool) -> c_int {
        0
    }
}

#[cfg(unix)]
weak! {
    /// RunGen looks for a device interface with this.
    fn halide_get_symbol(name: *const std::ffi::c_char) -> *mut u8 {
        unsafe extern "C" {
            fn dlsym(library: *mut std::ffi::c_void, name: *const std::ffi::c_char) -> *mut std::ffi::c_void;
        }
        const RTLD_DEFAULT: isize = if cfg!(target_vendor = "apple") { -2 } else { 0 };
        // SAFETY: the caller passes a C string.
        unsafe { dlsym(RTLD_DEFAULT as _, name).cast() }
    }
}
