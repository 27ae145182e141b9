//! What a back end runs: structured loops over values in SSA form.
//!
//! Lowering has already placed, shared and hoisted every value, so a back end translates each
//! instruction where it stands. Types are bools, integers, `f32`, `f64` and handles; `f16` occurs
//! only as the source or result of a `Cast` or `Reinterpret`, on targets that convert it in hardware.

use super::kernel::{DeviceOp, KernelOp};
use super::{Math, Prim, Type, id};
use crate::runtime::TraceKind;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::sync::Arc;

id! {
    /// The result of one instruction, or a parameter. It is visible to the end of its block.
    Value
}
id! {
    /// A position in [`Program::functions`].
    FunctionId
}
id! {
    /// A position in [`Program::data`].
    DataId
}
id! {
    /// A position in [`Program::imports`].
    ImportId
}

/// A lowered pipeline.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// Callees come before their callers. The last is the entry point, whose parameters are the
    /// pipeline's arguments: scalars by value, and buffers as handles to their descriptors. So
    /// that the two can be told apart, a scalar that is a handle comes as a u64.
    pub functions: Vec<Function>,
    /// Read-only bytes: embedded buffers, and strings with their terminating zero.
    pub data: Vec<Arc<[u8]>>,
    pub imports: Vec<Import>,
}

/// Code that gives zero, or the error code of its first failure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// For people only; not unique.
    pub name: String,
    pub parameters: Vec<Value>,
    /// The type of each value.
    pub types: Vec<Type>,
    pub body: Block,
    /// It has no loops worth optimizing.
    pub cold: bool,
}

/// A C function that the host must supply. Its parameters and result are scalars.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Import {
    pub name: Arc<str>,
    pub parameters: Vec<Parameter>,
    pub result: Type,
}

/// What an import is given, in enough detail to refuse a file that calls it wrongly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Parameter {
    /// A value. A handle of this kind may hold any bits at all.
    Scalar(Type),
    /// A zero-terminated string.
    Text,
    /// A valid descriptor of a buffer that the callee may only read.
    Input,
    /// A valid descriptor of a buffer that the callee fills.
    Output,
}

pub type Block = Vec<Inst>;

/// One step. Memory is addressed by handles, and is aligned only to its element size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// The bits of each lane, or one entry for all of them.
    Constant {
        result: Value,
        bits: SmallVec<[u64; 1]>,
    },
    /// The address of constant data, aligned to 64 bytes.
    Data {
        result: Value,
        data: DataId,
    },
    Compute {
        result: Value,
        prim: Prim,
        operands: SmallVec<[Value; 3]>,
    },
    /// A scalar call of the C math library, on `f32` or `f64`.
    Math {
        result: Value,
        function: Math,
        operands: SmallVec<[Value; 3]>,
    },
    /// Picks from the concatenated lanes of the sources. These differ in width, and may be scalars,
    /// as may the result: this also broadcasts, extracts, inserts and concatenates.
    Shuffle {
        result: Value,
        sources: Vec<Value>,
        lanes: Arc<[u32]>,
    },
    /// For each index, that lane of the table, modulo its length. Indices are as wide as its elements.
    /// The table has [`Target::permuted_lanes`](crate::Target::permuted_lanes), or just fills a register.
    Permute {
        result: Value,
        table: Value,
        indices: Value,
    },
    /// Combines runs of adjacent lanes, in any order, down to the result's width.
    Reduce {
        result: Value,
        prim: Prim,
        source: Value,
    },

    /// `pointer + count * size` for an i64 count. It wraps, and may leave the allocation.
    Offset {
        result: Value,
        pointer: Value,
        count: Value,
        size: u8,
    },
    /// Consecutive elements, never bools. Masked-off lanes touch no memory, and read as zero.
    Load {
        result: Value,
        pointer: Value,
        mask: Option<Value>,
    },
    /// For each lane, the element at `pointer + offset * size`, for its i32 offset. The size is the
    /// element's own, except on x86 targets, where it may be half that.
    Gather {
        result: Value,
        pointer: Value,
        offsets: Value,
        size: u8,
    },
    Store {
        pointer: Value,
        value: Value,
        mask: Option<Value>,
    },
    /// Stores whole registers at an address that is aligned to one, without keeping them in the cache.
    Stream {
        pointer: Value,
        value: Value,
    },
    /// Atomically combines a scalar into memory by `Add`, or an integer `Min`, `Max`, `And`, `Or` or `Xor`.
    Atomic {
        prim: Prim,
        pointer: Value,
        value: Value,
    },
    Prefetch {
        pointer: Value,
    },
    /// Stack memory, aligned to 64 bytes and zeroed when the function starts. Each execution of one
    /// instruction gives the same bytes.
    Stack {
        result: Value,
        bytes: usize,
    },

    /// A zeroed descriptor on the stack, with this type and rank.
    Describe {
        result: Value,
        element: Type,
        rank: usize,
    },
    GetField {
        result: Value,
        descriptor: Value,
        field: Field,
    },
    SetField {
        descriptor: Value,
        field: Field,
        value: Value,
    },

    /// Runs the body with the i64 counter in `start..end`, which is never empty.
    Loop {
        counter: Value,
        start: Value,
        end: Value,
        body: Block,
    },
    If {
        condition: Value,
        likely: bool,
        then: Block,
        otherwise: Block,
        results: Vec<Merge>,
    },
    /// Calls a function, and fails if it does.
    Call {
        function: FunctionId,
        arguments: Vec<Value>,
    },
    /// Covers `0..count`, which is never empty, with calls on any threads, and fails if one does.
    /// The function takes the i64 start and end of a non-empty part, and then the arguments, which
    /// are scalars.
    Parallel {
        function: FunctionId,
        count: Value,
        arguments: Vec<Value>,
    },
    Import {
        result: Value,
        import: ImportId,
        arguments: Vec<Value>,
    },
    Service {
        result: Option<Value>,
        service: Service,
        arguments: Vec<Value>,
    },
    /// Ends its block, and fails with this non-zero i32. The runtime reclaims what is still allocated.
    Fail {
        code: Value,
    },
}

/// A result of an `If`, and where each branch leaves it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Merge {
    pub result: Value,
    pub then: Value,
    pub otherwise: Value,
}

/// A part of a buffer's descriptor, which is Halide's `halide_buffer_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    /// A handle to the element at the mins.
    Host,
    /// A u64 that is zero unless the buffer is on a device.
    Device,
    /// A u32: `halide_type_t`, as [`type_code`] packs it.
    Type,
    /// This and the rest are i32.
    Rank,
    Min(usize),
    Extent(usize),
    Stride(usize),
}

/// The bits of Halide's `halide_type_t` for a type.
pub fn type_code(ty: Type) -> u32 {
    use super::Kind;
    let code = match ty.kind {
        Kind::Int | Kind::Index => 0,
        Kind::UInt => 1,
        Kind::Float => 2,
        Kind::Handle => 3,
        Kind::BFloat => 4,
    };
    code | u32::from(ty.bits) << 8 | u32::from(ty.lanes) << 16
}

/// Something that the runtime does for generated code. Arguments are listed in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// `[bytes: i64]` gives a handle aligned to 64 bytes, or null. The memory is initialized, and
    /// holds zeros or this pipeline's own earlier data.
    Allocate,
    /// `[handle]`
    Free,
    /// `[]` tells the profiler which Func this context now computes, by its position in the pipeline.
    Activity { func: Option<usize> },
    /// `[values...]` prints a message.
    Print(Vec<Piece>),
    /// `[values...]` reports the message of a failure; a `Fail` follows.
    Report(Vec<Piece>),
    /// `[handle]` takes the lock that guards this address. No lock is taken while one is held.
    Lock,
    /// `[handle]`
    Unlock,
    /// `[parent: i32, value, coordinates: i32...]` reports an event and gives its i32 id. Only loads
    /// and stores have the value, as the bits of `ty`; in a vector access, it and each coordinate are vectors.
    Trace { name: Arc<str>, event: TraceKind, ty: Type, value_index: usize, tag: Arc<str> },
    /// `[handle, bytes: i64, key...]` copies out what was remembered under this slot and these
    /// scalars, and gives whether there was anything.
    Recall { slot: usize },
    /// `[bytes: i64, key...]` gives a handle to read the same through, or null. It lasts until this
    /// function returns, or borrows from the slot again.
    Borrow { slot: usize },
    /// `[handle, bytes: i64, eviction key: u64, key...]` remembers a copy. The eviction key is
    /// meaningful only if `evictable`.
    Remember { slot: usize, evictable: bool },
    /// `[descriptor]` writes a buffer to a file, and gives an i32 that is zero on success.
    DebugToFile { path: Arc<str> },
    /// If this fails, so does the run, and later ones do nothing.
    Device(DeviceOp),
    /// Only in a [`Kernel`](super::kernel::Kernel), where no runtime is involved.
    Kernel(KernelOp),
}

/// A part of a message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(Arc<str>),
    /// The next argument, a scalar, as Halide prints this type.
    Value(Type),
    /// The next argument, a [`type_code`], as a type's name.
    TypeName,
}

impl Inst {
    /// Visits each value that the instruction uses or defines, in its blocks too.
    pub fn visit_values(&mut self, visit: &mut impl FnMut(&mut Value)) {
        use Inst::*;
        let mut blocks: SmallVec<[&mut Block; 2]> = SmallVec::new();
        let mut each = |values: &mut dyn Iterator<Item = &mut Value>| values.for_each(&mut *visit);
        match self {
            Constant { result, .. }
            | Data { result, .. }
            | Stack { result, .. }
            | Describe { result, .. } => visit(result),
            Prefetch { pointer: value } | Fail { code: value } => visit(value),
            Compute { result, operands, .. } | Math { result, operands, .. } => {
                each(&mut operands.iter_mut().chain([result]))
            }
            Shuffle { result, sources: values, .. }
            | Import { result, arguments: values, .. }
            | Parallel { count: result, arguments: values, .. } => {
                each(&mut values.iter_mut().chain([result]));
            }
            Reduce { result: a, source: b, .. }
            | Atomic { pointer: a, value: b, .. }
            | Stream { pointer: a, value: b }
            | GetField { result: a, descriptor: b, .. }
            | SetField { descriptor: a, value: b, .. } => each(&mut [a, b].into_iter()),
            Offset { result, pointer, count: by, .. }
            | Permute { result, table: pointer, indices: by }
            | Gather { result, pointer, offsets: by, .. } => {
                each(&mut [pointer, by, result].into_iter())
            }
            Load { result: value, pointer, mask } | Store { pointer, value, mask } => {
                each(&mut [pointer, value].into_iter().chain(mask))
            }
            Call { arguments, .. } => each(&mut arguments.iter_mut()),
            Service { result, arguments, .. } => each(&mut arguments.iter_mut().chain(result)),
            Loop { counter, start, end, body } => {
                each(&mut [start, end, counter].into_iter());
                blocks.push(body);
            }
            If { condition, then, otherwise, results, .. } => {
                let merged = results
                    .iter_mut()
                    .flat_map(|merge| [&mut merge.then, &mut merge.otherwise, &mut merge.result]);
                each(&mut [condition].into_iter().chain(merged));
                blocks.extend([then, otherwise]);
            }
        }
        for inst in blocks.into_iter().flatten() {
            super::deeper(|| inst.visit_values(visit));
        }
    }
}

impl Function {
    /// Makes a value for an instruction or a parameter to define.
    pub fn value(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value::new(self.types.len() - 1)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.types[value.index()]
    }
}
