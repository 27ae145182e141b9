//! Carves blocks out of a few large chunks.
//!
//! A block takes the lowest addresses that fit, and freed neighbours merge. A page that was never
//! written costs nothing, so chunks can be generous while the resident size follows the live peak.

use super::super::Resources;
use super::Allocator;
use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;

const LINE: usize = 64;
const SMALLEST_CHUNK: usize = 256 << 10;
/// A thread gives back any larger block at once: a lock is nothing beside the work of filling it.
const LARGEST_SPARE: usize = 256 << 10;

pub struct Arena {
    chunks: Vec<Chunk>,
    allocator: Option<Allocator>,
    /// How many more bytes may be in use.
    allowance: usize,
    retained_memory: usize,
    separate_blocks: bool,
}

/// Memory that is in use until it is given back.
pub struct Block {
    pub start: *mut u8,
    pub size: usize,
    /// Whether a thread should keep it for its next allocation.
    pub is_worth_keeping: bool,
}

// SAFETY: a block is plain memory, which any thread may use.
unsafe impl Send for Block {}

struct Chunk {
    memory: NonNull<u8>,
    layout: Layout,
    allocator: Option<Allocator>,
    /// The addresses that blocks may have.
    usable: Range<usize>,
    /// Sorted, and never adjacent.
    free: Vec<Range<usize>>,
    /// The end of the highest block so far.
    high_water: usize,
}

// SAFETY: a chunk owns its memory, and its allocator may be called on any thread.
unsafe impl Send for Chunk {}

impl Arena {
    pub fn new(resources: &Resources) -> Arena {
        Arena {
            chunks: Vec::new(),
            allocator: resources.allocator.clone(),
            allowance: resources.memory_limit,
            retained_memory: resources.retained_memory,
            separate_blocks: resources.separate_blocks,
        }
    }

    pub fn take(&mut self, bytes: usize) -> Option<Block> {
        let size = if self.separate_blocks { Some(bytes.max(1)) } else { block_size(bytes) };
        let size = size.filter(|&size| size <= self.allowance)?;
        let found = self.chunks.iter_mut().find_map(|chunk| chunk.take(size));
        let start = found.or_else(|| self.grow(size)?.take(size))?;
        self.allowance -= size;
        Some(Block {
            start,
            size,
            is_worth_keeping: size <= LARGEST_SPARE && !self.separate_blocks,
        })
    }

    pub fn give_back(&mut self, block: Block) {
        let start = block.start.addr();
        let chunk = self.chunks.iter_mut().find(|chunk| chunk.usable.contains(&start));
        chunk.expect("a chunk outlives its blocks").give_back(start..start + block.size);
        self.allowance += block.size;
        if self.separate_blocks {
            self.chunks.retain(|chunk| !chunk.is_unused());
        }
    }

    /// Frees the unused chunks if too much memory is resident.
    pub fn trim(&mut self) {
        let resident = self.chunks.iter().map(|chunk| chunk.high_water - chunk.usable.start);
        if resident.sum::<usize>() > self.retained_memory {
            self.chunks.retain(|chunk| !chunk.is_unused());
        }
    }

    /// Adds a chunk. It replaces the unused ones, which are too small, and has at least their room,
    /// so that repeated runs soon stop growing the arena.
    fn grow(&mut self, size: usize) -> Option<&mut Chunk> {
        let unused = self.chunks.extract_if(.., |chunk| chunk.is_unused());
        let replaced = unused.map(|chunk| chunk.usable.len()).sum();
        let generous = size.saturating_mul(2).max(replaced).max(SMALLEST_CHUNK);
        let skew = self.chunks.len() * 9 % 64 * LINE;
        // Asked for more alignment, the system's allocator writes the zeros itself, on every page.
        let loose = |room: usize| {
            let layout = Layout::from_size_align(room.checked_add(LINE + skew)?, 8).ok()?;
            Chunk::new(layout, room, skew, &self.allocator)
        };
        let chunk = if self.separate_blocks {
            Chunk::new(Layout::from_size_align(size, LINE).ok()?, size, 0, &self.allocator)?
        } else {
            loose(generous).or_else(|| loose(size))?
        };
        self.chunks.push(chunk);
        self.chunks.last_mut()
    }
}

/// An odd number of cache lines, and for a large block a quarter of a page more. Otherwise
/// neighbouring blocks would often start at one offset in their pages, and compete for cache sets.
fn block_size(bytes: usize) -> Option<usize> {
    let lines = bytes.div_ceil(LINE) | 1;
    (if lines > 64 { lines + 16 } else { lines }).checked_mul(LINE)
}

impl Chunk {
    /// The layout must hold `room` bytes that start `skew` past its first whole cache line.
    fn new(
        layout: Layout,
        room: usize,
        skew: usize,
        allocator: &Option<Allocator>,
    ) -> Option<Chunk> {
        // SAFETY: the size is not zero.
        let memory = NonNull::new(unsafe {
            match allocator {
                Some(allocator) => allocator.alloc_zeroed(layout),
                None => std::alloc::alloc_zeroed(layout),
            }
        })?;
        let start = memory.addr().get().next_multiple_of(LINE) + skew;
        if allocator.is_none() {
            prefer_huge_pages(start..start + room);
        }
        let (allocator, usable) = (allocator.clone(), start..start + room);
        let free = Vec::from([usable.clone()]);
        Some(Chunk { memory, layout, allocator, usable, free, high_water: start })
    }

    fn take(&mut self, size: usize) -> Option<*mut u8> {
        let position = self.free.iter().position(|gap| gap.len() >= size)?;
        let gap = &mut self.free[position];
        let start = self.memory.as_ptr().with_addr(gap.start);
        gap.start += size;
        self.high_water = self.high_water.max(gap.start);
        if gap.start == gap.end {
            self.free.remove(position);
        }
        Some(start)
    }

    fn give_back(&mut self, block: Range<usize>) {
        let position = self.free.partition_point(|gap| gap.start < block.start);
        self.free.insert(position, block);
        self.free.dedup_by(|later, earlier| {
            let adjacent = earlier.end == later.start;
            if adjacent {
                earlier.end = later.end;
            }
            adjacent
        });
    }

    fn is_unused(&self) -> bool {
        self.free.first() == Some(&self.usable)
    }
}

/// Walking down the rows of an image otherwise misses the TLB at every step.
fn prefer_huge_pages(addresses: Range<usize>) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, end) =
        (addresses.start.next_multiple_of(HUGE_PAGE), addresses.end / HUGE_PAGE * HUGE_PAGE);
    if cfg!(target_os = "linux") && start < end {
        const MADV_HUGEPAGE: i32 = 14;
        unsafe extern "C" {
            fn madvise(start: usize, bytes: usize, advice: i32) -> i32;
        }
        // SAFETY: the pages are ours, and this advice changes neither their contents nor their access.
        unsafe { madvise(start, end - start, MADV_HUGEPAGE) };
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: the memory came from this allocator with this layout, and no block is left in it.
        unsafe {
            match &self.allocator {
                Some(allocator) => allocator.dealloc(self.memory.as_ptr(), self.layout),
                None => std::alloc::dealloc(self.memory.as_ptr(), self.layout),
            }
        }
    }
}
