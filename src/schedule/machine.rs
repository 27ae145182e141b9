//! What the cost model knows about a machine.
//!
//! Costs are in slots: the time that one simple instruction takes on a core that runs about three
//! in each cycle.

use super::choices::Weights;
use crate::Target;
use std::sync::LazyLock;

/// A machine that is not this one is taken to be like this.
const TYPICAL: Host = Host { cores: 8, caches: [32 << 10, 512 << 10] };

static HOST: LazyLock<Host> = LazyLock::new(|| {
    let [l1, l2] = TYPICAL.caches;
    Host {
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        caches: [
            cache_size::l1_cache_size().unwrap_or(l1),
            cache_size::l2_cache_size().unwrap_or(l2),
        ],
    }
});

/// The slots that it takes to move a byte to or from each cache, and then memory.
const BYTE_COSTS: [f64; 4] = [0.0, 0.025, 0.15, 0.35];

#[derive(Clone, Copy)]
struct Host {
    cores: usize,
    /// The bytes of the two levels that each core has to itself.
    caches: [usize; 2],
}

pub struct Machine {
    pub vector_bytes: f64,
    pub registers: f64,
    /// The CPU's, not a pool's: a schedule decides how floats round, and the thread count must not.
    pub cores: f64,
    /// The bytes of each level that one core can count on.
    caches: [f64; 3],
    pub is_gpu: bool,
    pub has_strict_floats: bool,
    pub weights: Weights,
}

impl Machine {
    pub fn new(target: &Target, weights: Weights) -> Machine {
        let Host { cores, caches } = if target.tune_for_host { *HOST } else { TYPICAL };
        let [l1, l2] = caches.map(|bytes| bytes as f64);
        Machine {
            vector_bytes: target.vector_bytes() as f64,
            registers: if target.is_arm() || target.features.avx512 { 32.0 } else { 16.0 },
            cores: cores as f64,
            // The last level is shared, often with cores that cannot be seen, so its size says little.
            caches: [l1, l2 * 0.75, l2 * 8.0],
            is_gpu: target.gpu.is_some(),
            has_strict_floats: target.features.strict_float,
            weights,
        }
    }

    /// How many elements of this size fill a vector.
    pub fn lanes(&self, bytes: f64) -> f64 {
        self.vector_bytes / bytes
    }

    /// The cost of moving one byte of a working set of this size. What fits a cache is served by it.
    pub fn byte_cost(&self, working_set: f64) -> f64 {
        let missed = |level: usize| (working_set / self.caches[level] - 1.0).clamp(0.0, 1.0);
        let cost = |level| missed(level) * (BYTE_COSTS[level + 1] - BYTE_COSTS[level]);
        (0..3).map(cost).sum::<f64>() * self.weights.memory
    }

    /// The same for a Func that is computed whole, and so passes between cores.
    pub fn shared_byte_cost(&self, bytes: f64) -> f64 {
        self.byte_cost(bytes).max(BYTE_COSTS[2] * self.weights.memory)
    }

    /// How much longer work takes for being cut into only this many tasks.
    pub fn imbalance(&self, tasks: f64) -> f64 {
        (self.cores / tasks).max(1.0 + (self.cores - 1.0) / (2.0 * tasks.min(16.0 * self.cores)))
    }
}
