use super::*;
use std::alloc::{Layout, System};
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MB: usize = 1 << 20;

#[derive(Default)]
struct Counting {
    calls: AtomicUsize,
    bytes: AtomicUsize,
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.calls.fetch_add(1, Relaxed);
        self.bytes.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        self.bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn counted(resources: Resources) -> (Scratch, Arc<Counting>) {
    let counts = Arc::new(Counting::default());
    (Scratch::new(&Resources { allocator: Some(counts.clone()), ..resources }), counts)
}

#[test]
fn live_blocks_are_aligned_and_disjoint_and_runs_stop_allocating() {
    let (scratch, counts) = counted(Resources::default());
    let run = || {
        let (mut local, mut live, mut seed) =
            (scratch.local(), Vec::<(*mut u8, usize)>::new(), 1u32);
        for _ in 0..2000 {
            seed = seed.wrapping_mul(1664525).wrapping_add(1013904223);
            let random = seed as usize >> 8;
            if random % 20 < live.len() {
                local.free(live.swap_remove(random % 20).0);
                continue;
            }
            let bytes = (random % MB) >> (random % 17);
            let start = local.allocate(bytes);
            assert!(!start.is_null() && start.addr() % 64 == 0);
            let apart = |&(other, size): &(*mut u8, usize)| {
                other.addr() + size.max(1) <= start.addr() || start.addr() + bytes <= other.addr()
            };
            assert!(live.iter().all(apart));
            live.push((start, bytes));
        }
    };
    (0..3).for_each(|_| run());
    let calls = counts.calls.load(Relaxed);
    run();
    assert_eq!(counts.calls.load(Relaxed), calls);
    drop(scratch);
    assert_eq!(counts.bytes.load(Relaxed), 0);
}

#[test]
fn fresh_memory_is_zero_whatever_another_pipeline_left() {
    for _ in 0..3 {
        let scratch = Scratch::new(&Resources::default());
        let mut local = scratch.local();
        // SAFETY: the block has that many initialized bytes.
        let bytes = unsafe { std::slice::from_raw_parts_mut(local.allocate(5000), 5000) };
        assert_eq!(bytes, [0; 5000]);
        bytes.fill(7);
    }
}

#[test]
fn freed_memory_is_split_and_merged() {
    let scratch = Scratch::new(&Resources::default());
    let mut local = scratch.local();
    let whole = local.allocate(4 * MB);
    local.free(whole);
    let parts = [MB; 3].map(|bytes| local.allocate(bytes));
    assert!(parts.iter().all(|part| (whole.addr()..whole.addr() + 3 * MB).contains(&part.addr())));
    parts.into_iter().for_each(|part| local.free(part));
    assert_eq!(local.allocate(5 * MB), whole);
}

#[test]
fn equal_blocks_start_at_different_offsets_in_their_pages() {
    let scratch = Scratch::new(&Resources::default());
    let mut local = scratch.local();
    let offsets: HashSet<_> = (0..16).map(|_| local.allocate(8192).addr() % 4096).collect();
    assert_eq!(offsets.len(), 16);
}

#[test]
fn the_limit_counts_what_is_in_use_and_an_abandoned_block_is_reclaimed() {
    let scratch = Scratch::new(&Resources { memory_limit: 3 * MB, ..Resources::default() });
    for _ in 0..2 {
        let mut local = scratch.local();
        assert!(!local.allocate(2 * MB).is_null());
        assert!(local.allocate(2 * MB).is_null());
        assert!(!local.allocate(MB / 2).is_null());
    }
}

#[test]
fn impossible_sizes_give_null() {
    let scratch = Scratch::new(&Resources::default());
    for bytes in [usize::MAX, isize::MAX as usize, 1 << 60] {
        assert!(scratch.local().allocate(bytes).is_null());
    }
}

#[test]
fn no_more_than_the_bound_is_kept() {
    let (scratch, counts) = counted(Resources { retained_memory: MB, ..Resources::default() });
    scratch.local().allocate(MB / 2);
    assert_ne!(counts.bytes.load(Relaxed), 0);
    scratch.local().allocate(2 * MB);
    assert_eq!(counts.bytes.load(Relaxed), 0);
}
