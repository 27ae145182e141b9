//! Who owns a buffer's memory.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::marker::PhantomData;
use std::ptr::NonNull;

/// Storage through which elements may be written.
pub trait Writable: sealed::Sealed {}

/// The storage of a [`Buffer`](super::Buffer).
pub struct Owned {
    memory: NonNull<u8>,
    layout: Layout,
}

/// The storage of a [`View`](super::View).
#[derive(Clone, Copy)]
pub struct Shared<'a>(pub(super) PhantomData<&'a [u8]>);

/// The storage of a [`ViewMut`](super::ViewMut).
pub struct Exclusive<'a>(pub(super) PhantomData<&'a mut [u8]>);

impl Writable for Owned {}
impl Writable for Exclusive<'_> {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Owned {}
    impl Sealed for super::Exclusive<'_> {}
}

impl Owned {
    /// Zeroed memory with this many bytes before and after an aligned address, and that address.
    pub(super) fn zeroed(before: usize, after: usize, align: usize) -> Option<(Owned, *mut u8)> {
        // Asked for the alignment, the system's allocator would write the zeros itself, on every page.
        let size = before.checked_add(after)?.checked_add(align)?;
        let layout = Layout::array::<u8>(size).ok()?;
        // SAFETY: the size is not zero, since the alignment is not.
        let memory = NonNull::new(unsafe { alloc_zeroed(layout) })?;
        let origin = memory.as_ptr().map_addr(|start| (start + before).next_multiple_of(align));
        Some((Owned { memory, layout }, origin))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the memory came from the global allocator, with this layout.
        unsafe { dealloc(self.memory.as_ptr(), self.layout) }
    }
}
