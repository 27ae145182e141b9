//! Memory between pages that fault when they are touched.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

/// A multiple of any page size, and more than a vector or a few rows reach.
const GUARD: usize = 64 << 10;

/// Puts each allocation right against a guard. Only one end can touch it.
#[derive(Clone, Copy, Debug, Default)]
pub enum Guard {
    Before,
    #[default]
    After,
}

impl Guard {
    /// The size of the mapping, and where in it the allocation starts.
    fn plan(self, layout: Layout) -> (usize, usize) {
        let size = layout.pad_to_align().size();
        let room = size.next_multiple_of(GUARD);
        (room + 2 * GUARD, GUARD + if matches!(self, Guard::After) { room - size } else { 0 })
    }
}

// SAFETY: each allocation is in a mapping of its own, at a multiple of its alignment from a page.
unsafe impl GlobalAlloc for Guard {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, start) = self.plan(layout);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: the mapping is new, and the part that is opened lies inside it.
        unsafe {
            let base = libc::mmap(null_mut(), size, libc::PROT_NONE, flags, -1, 0);
            let open = || {
                libc::mprotect(
                    base.add(GUARD),
                    size - 2 * GUARD,
                    libc::PROT_READ | libc::PROT_WRITE,
                )
            };
            if base == libc::MAP_FAILED || open() != 0 {
                null_mut()
            } else {
                base.add(start).cast()
            }
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        let (size, start) = self.plan(layout);
        // SAFETY: this is the mapping that `alloc` made for the same layout.
        unsafe { libc::munmap(memory.sub(start).cast(), size) };
    }
}

/// Bytes against a guard, which start as zeros.
pub struct Guarded {
    guard: Guard,
    memory: *mut u8,
    layout: Layout,
}

impl Guarded {
    pub fn new(guard: Guard, elements: usize, element_size: usize) -> Guarded {
        let layout = Layout::from_size_align(elements * element_size, element_size).unwrap();
        // SAFETY: this allocator takes any size, zero included.
        let memory = unsafe { guard.alloc(layout) };
        assert!(!memory.is_null(), "no memory for {layout:?}");
        Guarded { guard, memory, layout }
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is owned, and a new mapping is initialized.
        unsafe { std::slice::from_raw_parts(self.memory, self.layout.size()) }
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.memory, self.layout.size()) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: the memory came from this guard with this layout.
        unsafe { self.guard.dealloc(self.memory, self.layout) }
    }
}
