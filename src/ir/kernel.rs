//! What a GPU runs, and how a [`Program`](super::Program) asks for that.

use super::Type;
use super::program::Function;
use std::sync::Arc;

/// The code of one thread in a grid of blocks.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its parameters are the block's and then the thread's three coordinates as i64, a handle to
    /// each array, and the launch's arguments. It is scalar, cannot fail, and calls nothing but
    /// [`KernelOp`]s. Only offsets from those handles are used as pointers.
    pub function: Function,
    /// The shape of a block, fastest first.
    pub threads: [u32; 3],
    pub arrays: Vec<Array>,
}

/// Memory that a kernel uses. It has fewer than 2^31 elements.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    /// An unsigned integer of at least 8 bits, `f32` or `f64`. If it is swapped, an integer.
    pub element: Type,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// The launch supplies it.
    Device { written: bool },
    /// Each block has this many elements.
    Shared(usize),
    /// Each thread has this many, which start as zeros.
    Private(usize),
}

/// A step that only a kernel takes. Arguments are listed in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KernelOp {
    /// `[handles...]` waits for the whole block, and shows each thread what the others stored there.
    Barrier,
    /// `[handle]` gives the 32 or 64 bits of an element. A `Swap` follows in the same block.
    Watch,
    /// `[handle, bits]` replaces the element if it is still what `Watch` gave, or else goes back there.
    Swap,
}

/// What the host asks of a device. A slot names a buffer, which has a copy on each side.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceOp {
    /// `[api]` gives the code of the program's kernels, before any other step.
    Load(Arc<[u8]>),
    /// `[slot, descriptor]` names an argument.
    Adopt,
    /// `[slot, host memory or null, element size, factors of the length...]` names a dense array.
    Declare,
    /// `[slot]` says that the contents no longer matter.
    Discard,
    /// `[slot, whether it will be written, handle]` brings the host's copy up to date.
    Acquire,
    /// `[slot]` ends a declaration.
    Release,
    /// `[kernel, blocks x3, threads x3, count, (slot, written) x count, arguments...]` starts a
    /// kernel. Its arguments are these, after where in each buffer the element at the mins lies.
    Launch,
    /// Waits for the device, and copies back the outputs that do not live on it.
    Finish,
}

impl Kernel {
    /// The parameters that are coordinates, those that are arrays, and the launch's arguments.
    pub fn parameters(&self) -> [&[super::program::Value]; 3] {
        let (coordinates, rest) = self.function.parameters.split_at(6);
        let (arrays, arguments) = rest.split_at(self.arrays.len());
        [coordinates, arrays, arguments]
    }
}
