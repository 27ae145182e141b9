//! The instruction set. Its one table drives the encoder, the decoder, the verifier and the disassembler.
//!
//! Stored files depend on these numbers: add to the table, but never change or reuse a row.

/// Declares an enum whose members have numbers in a file, and names in a listing.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident: $($number:literal $member:ident $text:literal),* $(,)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($member = $number),*
        }

        impl $name {
            pub fn from_number(number: impl Into<i64>) -> Option<$name> {
                match number.into() {
                    $($number => Some($name::$member),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $($name::$member => $text),*
                }
            }
        }
    };
}

macro_rules! opcodes {
    ($($number:literal $member:ident $mnemonic:literal $operands:literal $rule:ident,)*) => {
        numbered!(
            /// What an instruction does. `docs/bytecode.md` defines each.
            Opcode: $($number $member $mnemonic),*
        );

        impl Opcode {
            /// One letter for the encoding of each operand. See [`Operand`](super::module::Operand).
            pub fn operands(self) -> &'static [u8] {
                match self {
                    $(Opcode::$member => $operands),*
                }
            }

            pub fn rule(self) -> Rule {
                match self {
                    $(Opcode::$member => Rule::$rule),*
                }
            }
        }
    };
}

opcodes! {
    0x00 Return         "return"          b""        Own,
    0x01 Fail           "fail"            b"s"       Own,
    0x02 Branch         "br"              b"b"       Own,
    0x03 BranchUnless   "br_unless"       b"sb"      Own,
    0x04 Loop           "loop"            b"ossb"    Own,
    0x05 Call           "call"            b"fS"      Own,
    0x06 Parallel       "parallel"        b"fsS"     Own,
    0x07 CallImport     "call_import"     b"RFS"     Own,

    0x10 Data           "data"            b"oi"      Own,
    0x11 Local          "local"           b"oi"      Own,
    0x12 Allocate       "allocate"        b"rs"      Own,
    0x13 Free           "free"            b"s"       Own,
    0x14 Address        "address"         b"ossii"   Access,
    0x15 Load           "load"            b"ossii"   Access,
    0x16 LoadSplat      "load_splat"      b"ossii"   Access,
    0x17 LoadMasked     "load_masked"     b"ossiis"  Access,
    0x18 Gather         "gather"          b"ossiis"  Access,
    0x19 Store          "store"           b"ssiis"   Access,
    0x1a StoreMasked    "store_masked"    b"ssiiss"  Access,
    0x1b Atomic         "atomic"          b"ssiisi"  Access,

    0x20 Constant       "constant"        b"oc"      Own,
    0x21 Move           "move"            b"os"      Own,
    0x22 Splat          "splat"           b"os"      Own,
    0x23 Shuffle        "shuffle"         b"oSI"     Own,
    0x24 Select         "select"          b"osss"    Own,
    0x25 CompareInts    "cmp_i"           b"opss"    Own,
    0x26 CompareFloats  "cmp_f"           b"oPss"    Own,

    0x30 ResizeSigned   "resize_s"        b"os"      IntToInt,
    0x31 ResizeUnsigned "resize_u"        b"os"      IntToInt,
    0x32 FromSigned     "from_int_s"      b"os"      IntToFloat,
    0x33 FromUnsigned   "from_int_u"      b"os"      IntToFloat,
    0x34 ToSigned       "to_int_s"        b"os"      FloatToInt,
    0x35 ToUnsigned     "to_int_u"        b"os"      FloatToInt,
    0x36 ResizeFloat    "resize_f"        b"os"      FloatToFloat,

    0x40 Add            "add"             b"oss"     Numbers,
    0x41 Sub            "sub"             b"oss"     Numbers,
    0x42 Mul            "mul"             b"oss"     Numbers,
    0x43 MulAdd         "mul_add"         b"osss"    Numbers,
    0x44 Neg            "neg"             b"os"      Numbers,
    0x45 Abs            "abs"             b"os"      Numbers,
    0x46 Div            "div"             b"oss"     Numbers,
    0x47 Min            "min"             b"oss"     Numbers,
    0x48 Max            "max"             b"oss"     Numbers,

    0x50 DivUnsigned    "div_u"           b"oss"     Ints,
    0x51 Rem            "rem"             b"oss"     Ints,
    0x52 RemUnsigned    "rem_u"           b"oss"     Ints,
    0x53 MinUnsigned    "min_u"           b"oss"     Ints,
    0x54 MaxUnsigned    "max_u"           b"oss"     Ints,
    0x55 AddSat         "add_sat"         b"oss"     Ints,
    0x56 AddSatUnsigned "add_sat_u"       b"oss"     Ints,
    0x57 SubSat         "sub_sat"         b"oss"     Ints,
    0x58 SubSatUnsigned "sub_sat_u"       b"oss"     Ints,
    0x59 And            "and"             b"oss"     Ints,
    0x5a Or             "or"              b"oss"     Ints,
    0x5b Xor            "xor"             b"oss"     Ints,
    0x5c Shl            "shl"             b"oss"     Ints,
    0x5d Shr            "shr"             b"oss"     Ints,
    0x5e ShrUnsigned    "shr_u"           b"oss"     Ints,
    0x5f ShlBy          "shl_by"          b"osi"     Ints,
    0x60 ShrBy          "shr_by"          b"osi"     Ints,
    0x61 ShrByUnsigned  "shr_by_u"        b"osi"     Ints,
    0x62 Popcount       "popcount"        b"os"      Ints,
    0x63 LeadingZeros   "leading_zeros"   b"os"      Ints,
    0x64 TrailingZeros  "trailing_zeros"  b"os"      Ints,

    0x68 MulHigh        "mul_high"        b"oss"     Own,
    0x69 MulHighUnsigned "mul_high_u"     b"oss"     Own,
    0x6a Dot            "dot"             b"oss"     Own,
    0x6b DotUnsigned    "dot_u"           b"oss"     Own,
    0x6c DotMixed       "dot_us"          b"oss"     Own,

    0x70 Fma            "fma"             b"osss"    Floats,
    0x71 Sqrt           "sqrt"            b"os"      Floats,
    0x72 Floor          "floor"           b"os"      Floats,
    0x73 Ceil           "ceil"            b"os"      Floats,
    0x74 Trunc          "trunc"           b"os"      Floats,
    0x75 Round          "round"           b"os"      Floats,
}

/// Which types an opcode's slots may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// They all have one type, which is an integer or a float.
    Numbers,
    Ints,
    Floats,
    /// The input and the output have the same lanes.
    IntToInt,
    IntToFloat,
    FloatToInt,
    FloatToFloat,
    /// The first two inputs, a handle and an index, are scalar i64s. The rest is the opcode's own.
    Access,
    Own,
}

numbered!(
    /// The type of one lane. Integers carry no sign. A bool is an i8, and a handle is an i64.
    Element:
    0x00 I8 "i8", 0x01 I16 "i16", 0x02 I32 "i32", 0x03 I64 "i64",
    0x04 F16 "f16", 0x05 F32 "f32", 0x06 F64 "f64",
);

numbered!(
    /// How a constant's lanes are stored.
    Encoding: 0 Dense "dense", 1 Splat "splat",
);

numbered!(
    IntPredicate:
    0 Eq "eq", 1 Ne "ne", 2 Slt "slt", 3 Sle "sle", 4 Sgt "sgt", 5 Sge "sge",
    6 Ult "ult", 7 Ule "ule", 8 Ugt "ugt", 9 Uge "uge",
);

numbered!(
    /// With a NaN, an ordered predicate is false and an unordered one is true.
    FloatPredicate:
    0 False "false", 1 Oeq "oeq", 2 Ogt "ogt", 3 Oge "oge", 4 Olt "olt", 5 Ole "ole", 6 One "one",
    7 Ord "ord", 8 Ueq "ueq", 9 Ugt "ugt", 10 Uge "uge", 11 Ult "ult", 12 Ule "ule", 13 Une "une",
    14 Uno "uno", 15 True "true",
);

numbered!(
    /// What an import is.
    ImportKind:
    0 Extern "extern", 1 Math "math", 2 Print "print", 3 Report "report", 4 Lock "lock",
    5 Unlock "unlock", 6 Trace "trace", 7 Recall "recall", 8 Remember "remember",
    9 DebugToFile "debug_to_file",
);

numbered!(
    /// A function of the C math library.
    MathFunction:
    0 Sin "sin", 1 Cos "cos", 2 Tan "tan", 3 Asin "asin", 4 Acos "acos", 5 Atan "atan",
    6 Atan2 "atan2", 7 Sinh "sinh", 8 Cosh "cosh", 9 Tanh "tanh", 10 Asinh "asinh",
    11 Acosh "acosh", 12 Atanh "atanh", 13 Exp "exp", 14 Log "log", 15 Pow "pow",
);

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Element::I8 => 1,
            Element::I16 | Element::F16 => 2,
            Element::I32 | Element::F32 => 4,
            Element::I64 | Element::F64 => 8,
        }
    }

    pub fn is_integer(self) -> bool {
        self <= Element::I64
    }

    /// Whether float arithmetic takes it. An f16 can only be moved about.
    pub fn is_float(self) -> bool {
        self >= Element::F32
    }
}
