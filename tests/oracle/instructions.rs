//! Expansions keep to the shapes for which x86 has one instruction.

use crate::expansions::MODERN;
use crate::support::{Builder, Term};
use hlpipe::ir::{Intrinsic, Op, Tail};
use hlpipe::{Options, Type, jit};

/// The assembly of a vectorized operation on two inputs.
fn assembly(
    ty: Type,
    operation: impl for<'a> Fn(&'a Builder, Term<'a>, Term<'a>) -> Term<'a>,
) -> String {
    let builder = Builder::default();
    let [x] = builder.vars(["x"]);
    let [a, b] = ["a", "b"].map(|name| builder.input(name, ty, 1).at(&[x]));
    let f = builder.func("f", &[x], &[operation(&builder, a, b)]);
    f.split("x", "xo", "xi", 32, Tail::RoundUp).vectorize("xi");
    let options = Options { target: MODERN.parse().unwrap(), ..Options::default() };
    jit::assembly(&builder.finish(&[&f]), &options).unwrap()
}

#[test]
fn fixed_point_arithmetic() {
    use Intrinsic::*;
    let cases = [
        (RoundingHalvingAdd, Type::U8, None, "vpavgb"),
        (HalvingSub, Type::U16, None, "vpavgw"),
        (Absd, Type::U8, None, "vpsubusb"),
        (MulShiftRight, Type::I16, Some(16), "vpmulhw"),
        (MulShiftRight, Type::U16, Some(18), "vpmulhuw"),
        (RoundingMulShiftRight, Type::I32, Some(31), "vpmuldq"),
        (RoundingMulShiftRight, Type::I16, Some(15), "vpmulhw"),
    ];
    for (op, ty, count, instruction) in cases {
        let text = assembly(ty, |builder, a, b| {
            let count = count.map(|n| builder.i32(n).cast(ty.with_kind(hlpipe::Kind::UInt)));
            builder.make(
                Op::Intrinsic(op),
                ty,
                &[a, b].into_iter().chain(count).collect::<Vec<_>>(),
            )
        });
        assert!(text.contains(instruction), "{op:?} in {ty} has no {instruction}:\n{text}");
    }
}

#[test]
fn saturating_casts_are_packs() {
    let cases = [(Type::I16, Type::U8, "vpackuswb"), (Type::I32, Type::I16, "vpackssdw")];
    for (from, to, instruction) in cases {
        let text = assembly(from, |_, a, _| a.apply(Op::Intrinsic(Intrinsic::SaturatingCast), to));
        assert!(text.contains(instruction) && !text.contains("vpmins"), "{from} to {to}:\n{text}");
    }
}

#[test]
fn a_short_table_is_permuted_in_registers() {
    let text = assembly(Type::U8, |builder, a, _| {
        builder.input("table", Type::U8, 1).at(&[a.cast(Type::I32)])
    });
    assert!(text.contains("vpshufb") && !text.contains("vpinsrb"), "{text}");
}

#[test]
fn bytes_are_weighted_in_pairs() {
    let text = assembly(Type::U8, |_, a, b| a.cast(Type::U16) * 27 + b.cast(Type::U16) * 14);
    assert!(text.contains("vpmaddubsw"), "{text}");
}

#[test]
fn division_stays_in_vectors() {
    assert!(assembly(Type::U16, |_, a, _| a / 9).contains("vpmulhuw"));
    assert!(assembly(Type::I32, |_, a, _| a / 9).contains("vpmuludq"));
    assert!(assembly(Type::I16, |_, a, b| a / b).contains("vdivps"));
    assert!(
        assembly(Type::U32, |builder, a, _| a / builder.scalar("p", Type::U32))
            .contains("vpmuludq")
    );
}
