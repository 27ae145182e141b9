//! Buffers of more than 2^32 elements. Pages that are never written cost nothing.

use crate::hosted;
use crate::support::{Builder, Func};
use hlpipe::ir::Tail;
use hlpipe::{Buffer, Host, Result, Type, args};

const SIDE: i32 = 66_000;
const STEP: i32 = 4399;

fn vectorize(func: &Func, name: &str) {
    func.split(name, "outer", "lanes", 8, Tail::GuardWithIf).vectorize("lanes");
}

/// Zeros, but for 16 numbered elements on the diagonal.
fn diagonal() -> Result<Buffer<u8>> {
    let mut buffer = Buffer::new(&[SIDE, SIDE])?;
    (0..16).for_each(|i| buffer[[i * STEP, i * STEP]] = i as u8 + 1);
    Ok(buffer)
}

#[test]
fn strided_loads_and_gathers_reach_the_far_end() -> Result<()> {
    let b = Builder::default();
    let ([x], input) = (b.vars(["x"]), b.input("input", Type::U8, 2));
    let place = b.input("places", Type::I32, 1).at(&[x]).clamp(0, SIDE - 1);
    let out = b.func("out", &[x], &[input.at(&[x * STEP, x * STEP]), input.at(&[place, place])]);
    vectorize(&out, "x");
    let places = Buffer::from_fn(&[16], |at| (15 - at[0]) * STEP)?;
    let args = args! { "input" => diagonal()?, "places" => places };
    let mut outputs = hosted(&b.finish(&[&out]), Host::new()).realize(args, &[16])?;
    assert!(outputs.take::<u8>("out.0")?.to_vec().into_iter().eq(1..=16));
    assert!(outputs.take::<u8>("out.1")?.to_vec().into_iter().eq((1..=16).rev()));
    Ok(())
}

#[test]
fn dense_vectors_do_too() -> Result<()> {
    let b = Builder::default();
    let ([x, y], input) = (b.vars(["x", "y"]), b.input("input", Type::U8, 2));
    let out = b.func("out", &[x, y], &[input.at(&[x + y * STEP, y * STEP])]);
    vectorize(out.parallel("y"), "x");
    let out = hosted(&b.finish(&[&out]), Host::new())
        .realize(args! { "input" => diagonal()? }, &[10, 16])?;
    let expected = Buffer::from_fn(&[10, 16], |at| if at[0] == 0 { at[1] as u8 + 1 } else { 0 })?;
    assert_eq!(out.single::<u8>()?.to_vec(), expected.to_vec());
    Ok(())
}

#[test]
fn scratch_memory_and_outputs_may_be_as_large() -> Result<()> {
    let b = Builder::default();
    let ([x, y], r) = (b.vars(["x", "y"]), b.rvar("r", 0, 16));
    let (undefined, at) = (b.make(hlpipe::ir::Op::Undef, Type::U8, &[]), [r * STEP, r * STEP]);
    let sparse = b.func("sparse", &[x, y], &[undefined]);
    vectorize(sparse.compute_root().update(&at, &[(r + 1).cast(Type::U8)]).independent("r"), "r");
    let out = b.func("out", &[x, y], &[undefined]);
    vectorize(out.update(&at, &[sparse.at(&at) * 2]).independent("r"), "r");
    let out =
        hosted(&b.finish(&[&out]), Host::new()).realize(args! {}, &[SIDE, SIDE])?.single::<u8>()?;
    assert!((0..16).map(|i| out[[i * STEP, i * STEP]]).eq((2..=32).step_by(2)));
    Ok(())
}
