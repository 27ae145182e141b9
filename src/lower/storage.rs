//! The memory that a program uses.

use crate::ir::{EmbeddedId, Expr, Exprs, Memory, Pipeline, Source, Type, Var, id};
use std::ops::{Index, IndexMut};

id! {
    /// A position in [`Storages`].
    StorageId
}

/// One buffer, or one realization of a Func.
pub struct Storage {
    pub source: Source,
    /// One for each value of the tuple. All hold the same region.
    pub memories: Vec<Memory>,
    /// A dimension whose coordinates wrap round, and after how many.
    pub fold: Option<(usize, Expr)>,
}

/// The elements of one value of a storage.
pub struct Array {
    pub name: String,
    pub ty: Type,
    pub storage: StorageId,
    pub backing: Backing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    /// Allocated by the program. It may be read up to [`SCRATCH_SLACK`] bytes past its end.
    Scratch,
    /// The caller's memory, whose handle this variable holds.
    Argument(Var),
    Embedded(EmbeddedId),
}

pub use crate::runtime::abi::SCRATCH_SLACK;
pub const CACHE_LINE: usize = 64;

/// Scratch memory of at most this many bytes lives on the stack, or in registers.
const LARGEST_STACK_ARRAY: usize = 4096;

#[derive(Default)]
pub struct Storages {
    storages: Vec<Storage>,
    arrays: Vec<Array>,
}

impl Storages {
    /// Makes a storage, given where each value of its tuple lives.
    pub fn add(
        &mut self,
        pipeline: &Pipeline,
        source: Source,
        backing: impl Fn(usize) -> Backing,
    ) -> StorageId {
        let storage = StorageId::new(self.storages.len());
        let (name, types) = (pipeline.name_of(source), pipeline.types_of(source));
        let memories = (0..types.len()).map(|i| Memory::new(self.arrays.len() + i)).collect();
        self.arrays.extend(types.iter().enumerate().map(|(i, &ty)| {
            let name = if types.len() == 1 { name.to_owned() } else { format!("{name}.{i}") };
            Array { name, ty, storage, backing: backing(i) }
        }));
        self.storages.push(Storage { source, memories, fold: None });
        storage
    }

    /// Scratch memory for copies of some elements of `original`.
    pub fn add_temporary(&mut self, original: Memory) -> Memory {
        let &Array { ref name, ty, storage, .. } = &self[original];
        self.arrays.push(Array {
            name: format!("{name}.register"),
            ty,
            storage,
            backing: Backing::Scratch,
        });
        Memory::new(self.arrays.len() - 1)
    }

    /// Makes a memory that goes by the name of another.
    pub fn add_beside(&mut self, other: Memory, ty: Type, backing: Backing) -> Memory {
        let Array { name, storage, .. } = &self[other];
        self.arrays.push(Array { name: name.clone(), ty, storage: *storage, backing });
        Memory::new(self.arrays.len() - 1)
    }

    /// The size of an allocation, if it is small enough for the stack.
    pub fn stack_bytes(&self, exprs: &Exprs, memory: Memory, elements: Expr) -> Option<usize> {
        let bytes =
            usize::try_from(exprs.as_int(elements)?).ok()?.checked_mul(self[memory].ty.bytes())?;
        (bytes <= LARGEST_STACK_ARRAY).then_some(bytes)
    }
}

impl Index<StorageId> for Storages {
    type Output = Storage;

    fn index(&self, id: StorageId) -> &Storage {
        &self.storages[id.index()]
    }
}

impl IndexMut<StorageId> for Storages {
    fn index_mut(&mut self, id: StorageId) -> &mut Storage {
        &mut self.storages[id.index()]
    }
}

impl Index<Memory> for Storages {
    type Output = Array;

    fn index(&self, memory: Memory) -> &Array {
        &self.arrays[memory.index()]
    }
}
