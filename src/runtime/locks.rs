//! Locks for updates that no atomic instruction can make. Each is held for only a few instructions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Addresses share this many locks, as a power of two.
const BITS: u32 = 12;

pub struct Locks(Box<[AtomicBool]>);

/// Unlocks when dropped.
pub struct Guard<'a>(&'a AtomicBool);

impl Locks {
    pub fn new() -> Locks {
        Locks((0..1 << BITS).map(|_| AtomicBool::new(false)).collect())
    }

    pub fn acquire(&self, address: u64) -> Guard<'_> {
        // Fibonacci hashing puts neighbouring addresses on different cache lines.
        let lock = &self.0[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize];
        let mut attempts = 0u32;
        while lock.swap(true, Acquire) {
            attempts = attempts.saturating_add(1);
            if attempts < 64 { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
        Guard(lock)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}
