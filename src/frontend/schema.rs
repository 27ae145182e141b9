//! The slots and enum numbers of Halide's `halide_ir.fbs`, for reading and for writing.
//!
//! Tables that only Halide's lowering makes have no fields here, since their tag is enough to refuse
//! them. Neither have fields that cannot affect what a pipeline does, unless Halide's loader needs them.

use super::flat::*;
use crate::ir::{Alignment, Kind, LoopKind, LoopRole, MemoryType, Partition, Tail};

/// Declares a module of [`Field`]s for each table.
macro_rules! tables {
    ($($table:ident { $($(#[$doc:meta])* $slot:literal $field:ident: $holds:ty,)* })*) => {$(
        pub mod $table {
            use super::*;
            $($(#[$doc])* pub const $field: Field<$holds> =
                Field::new($slot, concat!(stringify!($table), ".", stringify!($field)));)*
        }
    )*};
}

/// Gives the variants of an enum their codes.
macro_rules! codes {
    ($($name:ident { $($code:literal $variant:ident),* })*) => {$(
        impl Coded for $name {
            const NAME: &'static str = stringify!($name);
            const CODES: &'static [(u8, Self)] = &[$(($code, $name::$variant)),*];
        }
    )*};
}

/// Declares enums that only the file has.
macro_rules! enums {
    ($($name:ident { $($code:literal $variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }
        codes! { $name { $($code $variant),* } }
    )*};
}

/// Declares the tags of unions, each of which has a member that stands for none.
macro_rules! unions {
    ($($name:ident, undefined $undefined:literal { $($code:literal $variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }
        impl Coded for Option<$name> {
            const NAME: &'static str = stringify!($name);
            const CODES: &'static [(u8, Self)] =
                &[$(($code, Some($name::$variant)),)* ($undefined, None), (0, None)];
        }
    )*};
}

unions! {
    ExprTag, undefined 32 {
        1 IntImm, 2 UIntImm, 3 FloatImm, 4 StringImm, 5 Cast, 6 Reinterpret, 7 Add, 8 Sub, 9 Mul,
        10 Div, 11 Mod, 12 Min, 13 Max, 14 Eq, 15 Ne, 16 Lt, 17 Le, 18 Gt, 19 Ge, 20 And, 21 Or,
        22 Not, 23 Select, 24 Load, 25 Ramp, 26 Broadcast, 27 Let, 28 Call, 29 Variable, 30 Shuffle,
        31 VectorReduce
    }
    StmtTag, undefined 18 {
        1 LetStmt, 2 AssertStmt, 3 ProducerConsumer, 4 For, 5 Store, 6 Provide, 7 Allocate, 8 Free,
        9 Realize, 10 Block, 11 IfThenElse, 12 Evaluate, 13 Prefetch, 14 Acquire, 15 Fork, 16 Atomic,
        17 HoistedStorage
    }
}

enums! {
    CallType {
        0 Image, 1 Extern, 2 ExternCPlusPlus, 3 PureExtern, 4 Halide, 5 Intrinsic, 6 PureIntrinsic
    }
    SplitType { 0 Split, 1 Rename, 2 Fuse, 3 Purify }
    ExternArgumentType { 0 Undefined, 1 Func, 2 Buffer, 3 Expr, 4 ImageParam }
    // Only written, so those that are never chosen are left out.
    Device { 0 None, 1 Host, 2 DefaultGpu }
    PrefetchStrategy { 1 GuardWithIf }
}

codes! {
    Kind { 0 Int, 1 UInt, 2 Float, 3 Handle, 4 BFloat }
    LoopKind {
        0 Serial, 1 Parallel, 2 Vectorized, 3 Unrolled, 4 Extern, 5 GpuBlock, 6 GpuThread, 7 GpuLane
    }
    LoopRole { 0 Pure, 1 IndependentReduction, 2 Reduction }
    Partition { 0 Auto, 1 Never, 2 Always }
    // `Auto`, 8, is resolved before a file is saved.
    Tail {
        0 RoundUp, 1 GuardWithIf, 2 Predicate, 3 PredicateLoads, 4 PredicateStores, 5 ShiftInwards,
        6 ShiftInwardsAndBlend, 7 RoundUpAndBlend
    }
    // 3 is `Auto`.
    Alignment { 0 Start, 1 End, 2 None, 3 None }
    // 6 to 8 are `LockedCache`, `VTCM` and `AMXTile`; 9 is shared memory that is filled asynchronously.
    MemoryType {
        0 Auto, 1 Heap, 2 Stack, 3 Register, 4 GpuShared, 5 GpuTexture, 6 Accelerator, 7 Accelerator,
        8 Accelerator, 9 GpuShared
    }
}

pub type Expression = Union<ExprTag>;
pub type Expressions = Unions<ExprTag>;

/// The variable of a loop level that is the root.
pub const ROOT: &str = "__root";
/// The variable of a loop level that was never given a value.
pub const UNSET_LEVEL: &str = "__undefined_loop_level_var_name";
/// The variable of the loop of one iteration that ends every stage's list.
pub const OUTERMOST: &str = "__outermost";

tables! {
    pipeline {
        0 FUNCS: Children,
        1 OUTPUT_NAMES: Texts,
        2 REQUIREMENTS: Unions<StmtTag>,
        4 FUNC_NAMES: Texts,
        5 PARAMETERS: Children,
        6 EXTERNAL_PARAMETERS: Children,
        7 BUFFERS: Children,
        8 HALIDE_VERSION: Text,
        9 SERIALIZATION_VERSION: Text,
    }
    assert_stmt {
        0 CONDITION: Expression,
        2 MESSAGE: Expression,
    }

    func {
        0 NAME: Text,
        1 ORIGIN_NAME: Text,
        2 OUTPUT_TYPES: Children,
        3 REQUIRED_TYPES: Children,
        4 REQUIRED_DIMS: i32,
        5 ARGS: Texts,
        6 SCHEDULE: Child,
        7 INIT_DEF: Child,
        8 UPDATES: Children,
        9 DEBUG_FILE: Text,
        10 OUTPUT_BUFFERS_NAMES: Texts,
        11 EXTERN_ARGUMENTS: Children,
        12 EXTERN_FUNCTION_NAME: Text,
        14 EXTERN_DEVICE: Enum<Device>,
        15 EXTERN_PROXY_EXPR: Expression,
        17 TRACE_LOADS: bool,
        18 TRACE_STORES: bool,
        19 TRACE_REALIZATIONS: bool,
        20 TRACE_TAGS: Proses,
        /// Since Halide 22.
        24 GLOBAL_WRAPPER: Child,
    }
    extern_argument {
        0 TYPE: Enum<ExternArgumentType>,
        1 FUNC_INDEX: i32,
        2 BUFFER_NAME: Text,
        3 EXPR: Expression,
        5 IMAGE_PARAM_NAME: Text,
    }
    definition {
        0 IS_INIT: bool,
        1 PREDICATE: Expression,
        3 VALUES: Expressions,
        5 ARGS: Expressions,
        7 SCHEDULE: Child,
        8 SPECIALIZATIONS: Children,
        9 SOURCE_LOCATION: Text,
    }
    specialization {
        0 CONDITION: Expression,
        2 DEFINITION: Child,
        3 FAILURE_MESSAGE: Text,
    }
    reduction_domain {
        0 DEFINED: bool,
        1 DOMAIN: Children,
        2 PREDICATE: Expression,
    }
    reduction_variable {
        0 VAR: Text,
        1 MIN: Expression,
        3 EXTENT: Expression,
    }

    func_schedule {
        0 STORE_LEVEL: Child,
        1 COMPUTE_LEVEL: Child,
        2 HOIST_STORAGE_LEVEL: Child,
        3 STORAGE_DIMS: Children,
        4 BOUNDS: Children,
        5 ESTIMATES: Children,
        6 WRAPPERS: Children,
        7 MEMORY_TYPE: Enum<MemoryType>,
        8 MEMOIZED: bool,
        9 ASYNC: bool,
        10 RING_BUFFER: Expression,
        12 EVICTION_KEY: Expression,
        /// Since Halide 22.
        14 TYPE_CHANGE_CHECKS: Children,
        /// In Halide 17, which has no ring buffers.
        10 EVICTION_KEY_17: Expression,
    }
    type_change_check {
        0 CONDITION: Expression,
        2 MESSAGE: Prose,
    }
    loop_level {
        0 FUNC_NAME: Text,
        1 STAGE_INDEX: i32,
        2 VAR_NAME: Text,
        3 IS_RVAR: bool,
        4 LOCKED: bool,
    }
    storage_dim {
        0 VAR: Text,
        1 ALIGNMENT: Expression,
        3 BOUND: Expression,
        5 FOLD_FACTOR: Expression,
        7 FOLD_FORWARD: bool,
    }
    bound {
        0 VAR: Text,
        1 MIN: Expression,
        3 EXTENT: Expression,
        5 MODULUS: Expression,
        7 REMAINDER: Expression,
    }
    wrapper_ref {
        0 FUNC_NAME: Text,
        1 FUNC_INDEX: i32,
    }

    stage_schedule {
        0 RVARS: Children,
        1 SPLITS: Children,
        2 DIMS: Children,
        3 PREFETCHES: Children,
        4 FUSE_LEVEL: Child,
        5 FUSED_PAIRS: Children,
        6 TOUCHED: bool,
        7 ALLOW_RACE_CONDITIONS: bool,
        8 ATOMIC: bool,
        9 OVERRIDE_ASSOCIATIVITY_TEST: bool,
    }
    split {
        0 OLD_VAR: Text,
        1 OUTER: Text,
        2 INNER: Text,
        3 FACTOR: Expression,
        5 EXACT: bool,
        6 TAIL: Enum<Tail>,
        7 TYPE: Enum<SplitType>,
    }
    dim {
        0 VAR: Text,
        1 FOR_TYPE: Enum<LoopKind>,
        2 DEVICE: Enum<Device>,
        3 DIM_TYPE: Enum<LoopRole>,
        4 PARTITION_POLICY: Enum<Partition>,
    }
    prefetch {
        0 NAME: Text,
        1 AT: Text,
        2 FROM: Text,
        3 OFFSET: Expression,
        5 STRATEGY: Enum<PrefetchStrategy>,
        6 PARAM_NAME: Text,
    }
    fuse_level {
        0 LEVEL: Child,
        1 ALIGN_NAMES: Texts,
        2 ALIGN_STRATEGIES: Bytes,
    }

    parameter {
        0 DEFINED: bool,
        1 IS_BUFFER: bool,
        2 TYPE: Child,
        3 DIMENSIONS: i32,
        4 NAME: Text,
        5 HOST_ALIGNMENT: i32,
        6 CONSTRAINTS: Children,
    }
    constraint {
        0 MIN: Expression,
        2 EXTENT: Expression,
        4 STRIDE: Expression,
        6 MIN_ESTIMATE: Expression,
        8 EXTENT_ESTIMATE: Expression,
    }
    external_parameter {
        0 IS_BUFFER: bool,
        1 TYPE: Child,
        2 DIMENSIONS: i32,
        3 NAME: Text,
    }
    buffer {
        0 DEFINED: bool,
        1 NAME: Text,
        2 TYPE: Child,
        3 DIMENSIONS: i32,
        4 DIMS: Children,
        5 DATA: Bytes,
    }
    buffer_dimension {
        0 MIN: i32,
        1 EXTENT: i32,
        2 STRIDE: i32,
    }

    types {
        0 CODE: Enum<Kind>,
        1 BITS: u8,
        2 LANES: i32,
    }
    immediate {
        0 INT: i64,
        0 UINT: u64,
        0 FLOAT: f64,
        0 STRING: Prose,
        1 TYPE: Child,
    }
    // Every node that is an operator: those with one to three operands and no name.
    operator {
        0 FIRST: Expression,
        2 SECOND: Expression,
        4 THIRD: Expression,
        /// Of a `Cast` or `Reinterpret`.
        2 TYPE: Child,
    }
    binding {
        0 NAME: Text,
        1 VALUE: Expression,
        3 BODY: Expression,
    }
    call {
        0 NAME: Text,
        1 ARGS: Expressions,
        3 CALL_TYPE: Enum<CallType>,
        4 FUNC_INDEX: i32,
        5 VALUE_INDEX: i32,
        6 IMAGE_NAME: Text,
        7 PARAM_NAME: Text,
        8 TYPE: Child,
    }
    variable {
        0 NAME: Text,
        1 TYPE: Child,
        2 PARAM_NAME: Text,
        3 IMAGE_NAME: Text,
        4 REDUCTION_DOMAIN: Child,
    }
}
