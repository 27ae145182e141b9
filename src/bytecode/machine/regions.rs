//! The memory that a thread may reach, and the handles by which it does.
//!
//! A handle is a number: its high bits choose a region, and the rest a byte. A program may do any
//! arithmetic on one, since each access looks it up afresh.

use std::cell::RefCell;
use std::sync::Arc;

const OFFSET_BITS: u32 = 44;
const MOST_REGIONS: usize = 1 << (64 - OFFSET_BITS);
/// A table of more regions than this is not kept, and a copy of it counts as scratch memory.
pub const FREE_REGIONS: usize = 1024;
/// A region starts this far into its handles, so that one may stray a long way to either side.
const MARGIN: u64 = 1 << 42;
/// A handle is aligned as its address is, up to this.
const PAGE: u64 = 4096;

/// Memory that stays valid for as long as it is in a table.
#[derive(Clone, Copy)]
pub struct Region {
    /// The handle of its first byte.
    start: u64,
    memory: *mut u8,
    /// Counts of bytes.
    readable: u64,
    writable: u64,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    ReadOnly,
    Writable,
    /// This thread allocated it, and so may free it.
    Heap,
    Freed,
}

pub struct Regions(Vec<Region>);

thread_local! {
    /// Empty tables, kept so that a run need not allocate one.
    static SPARES: RefCell<Vec<Vec<Region>>> = const { RefCell::new(Vec::new()) };
}

impl Regions {
    /// The first region is that of null, and then comes one for each block.
    ///
    /// # Safety
    /// The data outlives the table.
    pub unsafe fn of_data(data: &[Arc<[u8]>]) -> Regions {
        let mut regions = Regions::empty();
        for block in [&[][..]].into_iter().chain(data.iter().map(|block| &**block)) {
            // SAFETY: the caller's promise.
            unsafe { regions.add(block.as_ptr().cast_mut(), block.len(), Origin::ReadOnly) };
        }
        regions
    }

    /// The same memory for another thread, which cannot free any.
    ///
    /// # Safety
    /// This table does not change while the copy lives.
    pub unsafe fn lend(&self) -> Regions {
        let mut copy = Regions::empty();
        copy.0.extend(self.0.iter().map(|&region| match region.origin {
            Origin::Heap => Region { origin: Origin::Writable, ..region },
            _ => region,
        }));
        copy
    }

    fn empty() -> Regions {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        Regions(spare.ok().flatten().unwrap_or_default())
    }

    /// Gives the handle of the memory, unless there are too many regions or it is too large.
    ///
    /// # Safety
    /// The memory is initialized, and may be used as its origin says until it leaves the table.
    pub unsafe fn add(&mut self, memory: *mut u8, bytes: usize, origin: Origin) -> Option<u64> {
        let (id, readable) = (self.0.len(), bytes as u64);
        (id < MOST_REGIONS && readable <= MARGIN).then(|| {
            let start = ((id as u64) << OFFSET_BITS) + MARGIN + memory.addr() as u64 % PAGE;
            let writable = if origin == Origin::ReadOnly { 0 } else { readable };
            self.0.push_mut(Region { start, memory, readable, writable, origin }).start
        })
    }

    /// Removes what this thread allocated at a handle, and gives its address.
    pub fn free(&mut self, handle: u64) -> Option<*mut u8> {
        let region = self.0.get_mut((handle >> OFFSET_BITS) as usize);
        let region = region.filter(|it| it.origin == Origin::Heap && it.start == handle)?;
        let memory = region.memory;
        *region = Region { readable: 0, writable: 0, origin: Origin::Freed, ..*region };
        while self.0.pop_if(|last| last.origin == Origin::Freed).is_some() {}
        Some(memory)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.0.truncate(count);
    }

    /// The handle of the start of the region at a position.
    pub fn handle(&self, id: usize) -> u64 {
        self.0.get(id).map_or(0, |region| region.start)
    }

    #[inline(always)]
    pub fn find(&self, handle: u64) -> Option<&Region> {
        self.0.get((handle >> OFFSET_BITS) as usize)
    }

    /// The address of this many bytes at a handle, if they may all be read.
    #[inline(always)]
    pub fn readable(&self, handle: u64, bytes: usize) -> Option<*mut u8> {
        self.find(handle)?.readable(handle, bytes)
    }

    #[inline(always)]
    pub fn writable(&self, handle: u64, bytes: usize) -> Option<*mut u8> {
        let region = self.find(handle)?;
        region.within(region.writable, handle, bytes)
    }
}

impl Region {
    #[inline(always)]
    pub fn readable(&self, handle: u64, bytes: usize) -> Option<*mut u8> {
        self.within(self.readable, handle, bytes)
    }

    #[inline(always)]
    fn within(&self, size: u64, handle: u64, bytes: usize) -> Option<*mut u8> {
        let offset = handle.wrapping_sub(self.start);
        (offset.checked_add(bytes as u64)? <= size)
            .then(|| self.memory.wrapping_add(offset as usize))
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        self.0.clear();
        self.0.shrink_to(FREE_REGIONS);
        _ = SPARES.try_with(|spares| spares.borrow_mut().push(std::mem::take(&mut self.0)));
    }
}
