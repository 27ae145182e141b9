//! The contract between generated code and the runtime.
//!
//! Every generated function takes a [`Context`] first, and passes that same pointer to whatever it
//! calls. A context belongs to one thread: a [`Task`] uses the one it is given, never its parent's.
//! No function here unwinds.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// A compiled pipeline. As in Halide's `_argv` functions, each argument is the address of a scalar
/// or of a [`Descriptor`]. It gives zero or an error code.
pub type Entry = unsafe extern "C" fn(context: *const Context, argv: *const *const c_void) -> i32;

/// Runs the iterations `start..end` of a parallel loop, and gives zero or an error code.
pub type Task = unsafe extern "C" fn(
    context: *const Context,
    closure: *const c_void,
    start: i64,
    end: i64,
) -> i32;

/// What generated code can ask for. Every field is one pointer wide.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    /// Gives initialized memory aligned to 64 bytes, or null.
    pub allocate: unsafe extern "C" fn(*const Context, bytes: i64) -> *mut u8,
    /// Takes back what `allocate` gave through the same context. Null is ignored.
    pub free: unsafe extern "C" fn(*const Context, block: *mut u8),
    /// Covers `0..count` with calls of the task, and gives zero or the code of the first failure.
    /// The closure is opaque.
    pub parallel:
        unsafe extern "C" fn(*const Context, task: Task, closure: *const c_void, count: i64) -> i32,
    /// Performs any other service. The request is constant bytes, described at [`Request`]. Each
    /// argument takes one word for each lane, which holds its bits, zero-extended. The result is
    /// in the low bits.
    pub service: unsafe extern "C" fn(*const Context, request: *const u8, words: *const u64) -> u64,
    /// For each import, a C function to call directly, or null to ask `service` instead.
    /// Code that is linked ahead of time calls its imports by name, and ignores this.
    pub imports: *const *const c_void,
    /// Never null. A long loop may poll it, and fail with [`code::CANCELLED`] once it is set.
    pub cancelled: *const AtomicBool,
    /// Never null. Code that is compiled for profiling keeps the number of its current Func here.
    pub activity: *const AtomicU32,
}

/// Scratch memory may be read this many bytes past its end.
pub const SCRATCH_SLACK: usize = 64;

/// The [`Context::activity`] of code that is checking its arguments or waiting for its tasks.
pub const NO_FUNC: u32 = u32::MAX;

/// What a request asks for.
///
/// A request is a u32 that counts the words, a u32 that counts the remaining bytes, one of these
/// as a u32, and its fields. Numbers are little-endian u32 with no alignment, types are the bits of
/// an [`ElementType`], and a string is its length followed by its UTF-8.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Any number of pieces: each is a [`Piece`] and its field.
    Print,
    /// Likewise.
    Report,
    Lock,
    Unlock,
    /// The event's code, the type, the index in the tuple, the name and the tag.
    Trace,
    /// The slot.
    Recall,
    /// The slot, and whether the entry can be evicted by its key.
    Remember,
    /// The path.
    DebugToFile,
    /// The position of the import.
    Import,
    /// The [`Step`](super::device::Step), and then any code that it loads.
    Device,
    /// The slot.
    Borrow,
}

/// A part of a message.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// A string follows.
    Text,
    /// A type follows; the next word is a value of it.
    Value,
    /// The next word is a type.
    TypeName,
}

/// Halide's `halide_buffer_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub device: u64,
    pub device_interface: *const c_void,
    /// The element at the mins, or null in a bounds query.
    pub host: *mut u8,
    pub flags: u64,
    pub ty: ElementType,
    pub rank: i32,
    pub dims: *mut Dim,
    pub padding: *mut c_void,
}

/// The bits of [`Descriptor::flags`] that say which side has the newer copy.
pub const HOST_DIRTY: u64 = 1;
pub const DEVICE_DIRTY: u64 = 2;

/// Halide's `halide_dimension_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dim {
    pub min: i32,
    pub extent: i32,
    /// In elements.
    pub stride: i32,
    pub flags: u32,
}

/// Halide's `halide_type_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ElementType {
    /// One of the constants below.
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

/// The values of Halide's `halide_error_code_t` that matter outside generated code.
pub mod code {
    pub const GENERIC: i32 = -1;
    /// Halide has no code of its own for this.
    pub const CANCELLED: i32 = GENERIC;
    pub const CONSTRAINTS_SHRINK_REGION: i32 = -7;
    pub const OUT_OF_MEMORY: i32 = -11;
    pub const BUFFER_IS_NULL: i32 = -12;
    pub const DEBUG_TO_FILE_FAILED: i32 = -13;
    pub const DEVICE_MALLOC_FAILED: i32 = -16;
    pub const GPU_DEVICE_ERROR: i32 = -29;
    pub const TRACE_FAILED: i32 = -30;
    pub const INCOMPATIBLE_DEVICE: i32 = -42;
    pub const BAD_DIMENSIONS: i32 = -43;
    pub const DEVICE_DIRTY: i32 = -44;
}

impl ElementType {
    pub const INT: u8 = 0;
    pub const UINT: u8 = 1;
    pub const FLOAT: u8 = 2;
    pub const HANDLE: u8 = 3;
    pub const BFLOAT: u8 = 4;

    pub fn from_bits(bits: u32) -> ElementType {
        ElementType { code: bits as u8, bits: (bits >> 8) as u8, lanes: (bits >> 16) as u16 }
    }

    pub fn to_bits(self) -> u32 {
        u32::from(self.code) | u32::from(self.bits) << 8 | u32::from(self.lanes) << 16
    }

    /// The size of one lane.
    pub fn bytes(self) -> usize {
        usize::from(self.bits).div_ceil(8)
    }
}
