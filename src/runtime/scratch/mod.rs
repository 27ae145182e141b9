//! Memory for a pipeline's intermediate results.
//!
//! Each pipeline has an [`Arena`] of its own, so it never sees another's data, and its pages stay
//! mapped from one run to the next. Each thread keeps the small blocks that it frees until it leaves
//! its parallel loop, so an allocation in an inner loop takes no lock.

mod arena;

use super::{Resources, lock};
use arena::{Arena, Block};
use std::alloc::GlobalAlloc;
use std::sync::{Arc, Mutex};

/// A host's source of memory. It is asked for a few large zeroed blocks.
pub type Allocator = Arc<dyn GlobalAlloc + Send + Sync>;

/// The memory of one pipeline.
pub struct Scratch(Mutex<Shared>);

struct Shared {
    arena: Arena,
    /// Empty lists, kept so that the next threads need not allocate theirs.
    lists: Vec<Lists>,
}

/// One thread's blocks. Dropping it returns them all, freed or not.
pub struct LocalScratch<'a> {
    shared: &'a Mutex<Shared>,
    lists: Option<Lists>,
}

#[derive(Default)]
struct Lists {
    live: Vec<Block>,
    spare: Vec<Block>,
}

impl Scratch {
    pub fn new(resources: &Resources) -> Scratch {
        Scratch(Mutex::new(Shared { arena: Arena::new(resources), lists: Vec::new() }))
    }

    #[inline]
    pub fn local(&self) -> LocalScratch<'_> {
        LocalScratch { shared: &self.0, lists: None }
    }
}

impl LocalScratch<'_> {
    /// Gives initialized memory aligned to 64 bytes, or null.
    pub fn allocate(&mut self, bytes: usize) -> *mut u8 {
        if let Some(Lists { live, spare }) = &mut self.lists {
            let fitting = spare.iter().enumerate().filter(|(_, block)| block.size >= bytes);
            if let Some((tightest, block)) = fitting.min_by_key(|(_, block)| block.size) {
                let start = block.start;
                live.push(spare.swap_remove(tightest));
                return start;
            }
        }
        let Shared { arena, lists } = &mut *lock(self.shared);
        let Lists { live, spare } =
            self.lists.get_or_insert_with(|| lists.pop().unwrap_or_default());
        // They are all too small, and would otherwise pile up.
        spare.drain(..).for_each(|block| arena.give_back(block));
        let Some(block) = arena.take(bytes) else { return std::ptr::null_mut() };
        let start = block.start;
        live.push(block);
        start
    }

    pub fn free(&mut self, start: *mut u8) {
        if let Some(Lists { live, spare }) = &mut self.lists
            && let Some(position) = live.iter().rposition(|block| block.start == start)
        {
            match live.swap_remove(position) {
                block if block.is_worth_keeping => spare.push(block),
                block => lock(self.shared).arena.give_back(block),
            }
        }
    }

    fn release(&self, mut own: Lists) {
        let Shared { arena, lists } = &mut *lock(self.shared);
        own.live.drain(..).chain(own.spare.drain(..)).for_each(|block| arena.give_back(block));
        arena.trim();
        lists.push(own);
    }
}

impl Drop for LocalScratch<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(own) = self.lists.take() {
            self.release(own);
        }
    }
}

#[cfg(test)]
mod tests;
