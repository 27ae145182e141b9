//! What is wrong with an argument is said before anything is compiled.

use crate::{BLUR, blur_input, compile_with, load};
use hlpipe::{Args, Buffer, Options, Region, Result, Role, Type, args};

fn refusal(pipeline: &str, args: Args) -> String {
    let compiled = compile_with(pipeline, Options { lazy: true, ..Options::default() });
    let message = compiled.run(args).unwrap_err().to_string();
    assert_eq!(compiled.variant_count(), 0);
    message
}

#[test]
fn parameters_are_listed_with_their_types_and_ranks() {
    let parameters = load("formats/extparams.v21").parameters();
    let mut listed: Vec<_> = parameters.iter().map(|p| (&*p.name, p.role, p.ty, p.rank)).collect();
    listed.sort_by_key(|entry| entry.0);
    let expected = [
        ("input", Role::Input, Type::I32, 1),
        ("k", Role::Scalar, Type::I32, 0),
        ("pair.0", Role::Output, Type::I32, 1),
        ("pair.1", Role::Output, Type::I32, 1),
    ];
    assert_eq!(listed, expected);
}

#[test]
fn names_must_each_occur_once() {
    let input = blur_input();
    assert_eq!(
        refusal(BLUR, args! { "Inptu" => &input }),
        "the pipeline has no argument `Inptu`; did you mean `input`?"
    );
    assert_eq!(
        refusal(BLUR, args! { "x" => 1 }),
        "the pipeline has no argument `x`; it has `input`, `blur`"
    );
    assert_eq!(
        refusal(BLUR, args! { "input" => &input, "input" => &input }),
        "the input `input` (u8, 2 dimensions) was given twice"
    );
    assert_eq!(
        refusal(BLUR, args! { "input" => &input }),
        "the output `blur` (u8, 2 dimensions) is missing"
    );
}

#[test]
fn kinds_types_and_ranks_must_match() -> Result<()> {
    let (input, region) = (blur_input(), || Region::new(&[11, 5]));
    for (args, fault) in [
        (args! { "input" => 3u8, "blur" => region() }, "was given a scalar"),
        (args! { "input" => Buffer::<i8>::new(&[1, 1])?, "blur" => region() }, "was given i8"),
        (args! { "input" => &input, "blur" => Region::new(&[1]) }, "a buffer of rank 1"),
        (args! { "input" => &input, "blur" => &input }, "pass it with `&mut`"),
        (args! { "input" => region(), "blur" => region() }, "was given a region, not a buffer"),
        (args! { "input" => &input, "blur" => region().with_mins(&[0]) }, "was given 1 mins"),
    ] {
        let message = refusal(BLUR, args);
        assert!(message.ends_with(fault), "{message}");
    }
    assert_eq!(
        refusal(
            "formats/lut.v21",
            args! { "offset" => 1, "gain" => 0.5, "lut" => Region::new(&[1]) }
        ),
        "the scalar `gain` (f32) was given f64"
    );
    Ok(())
}

#[test]
fn declared_facts_must_suit_the_pipeline() {
    let refusal =
        |options| crate::backend::compile_with(&load(BLUR), options).unwrap_err().to_string();
    let shapes = [("input".into(), vec![])].into();
    assert!(refusal(Options { shapes, ..Options::default() }).ends_with("a shape of rank 0"));
    let scalars = [("blur".into(), 1.into())].into();
    assert!(refusal(Options { scalars, ..Options::default() }).ends_with("was given a scalar"));
}
