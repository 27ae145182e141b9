//! The results of memoized Funcs. When it is full, the least recently used goes first.

use super::abi::SCRATCH_SLACK;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// Roughly what an entry costs beyond its key and its bytes.
const OVERHEAD: usize = 128 + ALIGNMENT + SCRATCH_SLACK;
const ALIGNMENT: usize = 64;

pub struct Cache {
    entries: HashMap<Arc<[u64]>, Entry>,
    by_last_use: BTreeMap<u64, Arc<[u64]>>,
    clock: u64,
    free_bytes: usize,
    capacity: usize,
}

struct Entry {
    bytes: Arc<Bytes>,
    last_use: u64,
    eviction_key: Option<u64>,
}

/// A result, which is aligned and padded as scratch memory is.
pub struct Bytes {
    padded: Vec<u8>,
    start: usize,
    length: usize,
}

impl Bytes {
    fn copy_of(bytes: &[u8]) -> Option<Bytes> {
        let mut padded = Vec::<u8>::new();
        padded.try_reserve_exact(ALIGNMENT + bytes.len() + SCRATCH_SLACK).ok()?;
        let start = padded.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        padded.resize(start, 0);
        padded.extend_from_slice(bytes);
        padded.resize(padded.len() + SCRATCH_SLACK, 0);
        Some(Bytes { padded, start, length: bytes.len() })
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.padded[self.start..][..self.length]
    }
}

impl Cache {
    pub fn new(capacity: usize) -> Cache {
        let (entries, by_last_use) = Default::default();
        Cache { entries, by_last_use, clock: 0, free_bytes: capacity, capacity }
    }

    pub fn recall(&mut self, key: &[u64]) -> Option<Arc<Bytes>> {
        let entry = self.entries.get_mut(key)?;
        let key = self.by_last_use.remove(&entry.last_use)?;
        self.clock += 1;
        entry.last_use = self.clock;
        self.by_last_use.insert(self.clock, key);
        Some(entry.bytes.clone())
    }

    /// Keeps a copy of the bytes, unless there is no room for them.
    pub fn remember(&mut self, key: &[u64], bytes: &[u8], eviction_key: Option<u64>) {
        self.forget(key);
        let cost = cost(key, bytes);
        let Some(copy) = (cost <= self.capacity).then(|| Bytes::copy_of(bytes)).flatten() else {
            return;
        };
        while self.free_bytes < cost
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.forget(&oldest);
        }
        self.free_bytes -= cost;
        self.clock += 1;
        let key = Arc::<[u64]>::from(key);
        self.by_last_use.insert(self.clock, key.clone());
        self.entries.insert(key, Entry { bytes: copy.into(), last_use: self.clock, eviction_key });
    }

    pub fn evict(&mut self, eviction_key: u64) {
        let marked = self.entries.iter().filter(|(_, e)| e.eviction_key == Some(eviction_key));
        for key in marked.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.forget(&key);
        }
    }

    fn forget(&mut self, key: &[u64]) {
        if let Some(entry) = self.entries.remove(key) {
            self.by_last_use.remove(&entry.last_use);
            self.free_bytes += cost(key, &entry.bytes);
        }
    }
}

fn cost(key: &[u64], bytes: &[u8]) -> usize {
    size_of_val(key) + bytes.len() + OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn present(cache: &Cache) -> Vec<u64> {
        cache.by_last_use.values().map(|key| key[0]).collect()
    }

    #[test]
    fn the_least_recently_used_makes_room() {
        let mut cache = Cache::new(3 * cost(&[0], &[0; 100]));
        for key in 1..=3 {
            cache.remember(&[key], &[key as u8; 100], None);
        }
        assert_eq!(**cache.recall(&[1]).unwrap(), [1; 100]);
        cache.remember(&[4], &[4; 100], None);
        assert_eq!(present(&cache), [3, 1, 4]);
        cache.remember(&[5], &[5; 1000], None);
        assert_eq!(present(&cache), [3, 1, 4], "what can never fit displaces nothing");
    }

    #[test]
    fn eviction_takes_only_its_own_key() {
        let mut cache = Cache::new(1 << 20);
        for (key, eviction_key) in [(1, Some(7)), (2, None), (3, Some(8)), (4, Some(7))] {
            cache.remember(&[key], &[], eviction_key);
        }
        cache.evict(7);
        assert_eq!(present(&cache), [2, 3]);
        assert_eq!(cache.free_bytes, (1 << 20) - 2 * cost(&[0], &[]));
    }
}
