//! How large a file may be. Each limit is far above what real pipelines need.

use crate::{Error, Result};

/// The most of something that a file may hold.
#[derive(Clone, Copy)]
pub struct Limit {
    pub most: usize,
    what: &'static str,
}

/// The format itself cannot address more.
pub const FILE_BYTES: Limit = Limit { most: (1 << 31) - 1, what: "bytes in a file" };
pub const WRITTEN_BYTES: Limit = Limit { most: 1 << 30, what: "bytes in a file to write" };
pub const FUNCS: Limit = Limit { most: 1 << 17, what: "Funcs" };
pub const ARGUMENTS: Limit = Limit { most: 1 << 16, what: "arguments" };
pub const NODES: Limit = Limit { most: 1 << 24, what: "expression nodes" };
pub const DEPTH: Limit = Limit { most: 100_000, what: "levels in an expression" };
pub const RANK: Limit = Limit { most: 64, what: "dimensions" };
pub const TUPLE: Limit = Limit { most: 1 << 12, what: "values in a tuple" };
pub const SPLITS: Limit = Limit { most: 1 << 10, what: "splits of one stage" };
pub const NESTING: Limit = Limit { most: 200, what: "levels of specializations or wrappers" };

/// How many bytes may be read for each byte of the file. Halide writes trees, which need under a
/// quarter of this, but tables that share their children can stand for exponentially many.
pub const READS_PER_BYTE: usize = 128;

impl Limit {
    pub fn check(self, count: usize) -> Result<usize> {
        if count > self.most {
            return Err(Error::Limit(format!("more than {} {}", self.most, self.what)));
        }
        Ok(count)
    }
}
