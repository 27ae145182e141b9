//! Which code is compiled for which arguments.

use crate::{BLUR, blur_input, compile, compile_with, failure, sum};
use hlpipe::{Buffer, Compiled, Dimension, Options, Region, Result, Shape, Variants, View, args};

/// The usual input, in another layout.
fn laid_out(strides: [i32; 2]) -> Buffer<u8> {
    let dense = blur_input();
    let mut input = Buffer::with_shape(dense.shape().with_strides(&strides).unwrap()).unwrap();
    input.fill_with(|at| dense[[at[0], at[1]]]);
    input
}

fn blurred_sum(blur: &Compiled, input: View<u8>) -> Result<u32> {
    Ok(sum(&blur.realize(args! { "input" => input }, &[11, 5])?.single()?))
}

#[test]
fn each_new_layout_is_compiled_once() -> Result<()> {
    let blur = compile(BLUR);
    for (strides, variants) in [
        ([1, 20], 1),
        ([1, -13], 1),
        ([3, 39], 2),
        ([3, 50], 2),
        ([7, 1], 3),
        ([-1, 13], 4),
        ([9, 200], 4),
    ] {
        assert_eq!(blurred_sum(&blur, laid_out(strides).view())?, 7333, "{strides:?}");
        assert_eq!(blur.variant_count(), variants, "{strides:?}");
    }
    let constant = View::with_shape(&[2], Shape::dense(&[13, 7])?.with_strides(&[0, 0])?)?;
    assert_eq!(blurred_sum(&blur, constant)?, 2 * 11 * 5);
    Ok(())
}

#[test]
fn a_lazy_pipeline_compiles_only_what_is_called() -> Result<()> {
    let blur = compile_with(BLUR, Options { lazy: true, ..Options::default() });
    assert_eq!(blurred_sum(&blur, laid_out([2, 26]).view())?, 7333);
    assert_eq!(blur.variant_count(), 1);
    Ok(())
}

#[test]
fn a_fixed_pipeline_takes_only_layouts_compiled_ahead() -> Result<()> {
    let blur = compile_with(BLUR, Options { variants: Variants::Fixed, ..Options::default() });
    let input = laid_out([2, 26]);
    assert_eq!(
        blurred_sum(&blur, input.view()).unwrap_err().to_string(),
        "no code was compiled ahead for this layout; `input` has strides [2, 26]"
    );
    blur.precompile(args! { "input" => &input, "blur" => Region::new(&[11, 5]) })?;
    assert_eq!(blurred_sum(&blur, input.view())?, 7333);
    Ok(())
}

#[test]
fn exact_shapes_cost_one_compilation_for_each_new_value() -> Result<()> {
    let options = Options { variants: Variants::PerShape, ..Options::default() };
    let lut = compile_with("formats/lut.v21", options.clone());
    let mut call = lut.bind(args! { "offset" => 0, "gain" => 1f32, "lut" => Region::new(&[1]) })?;
    for (offset, value, variants) in [(0, -10.0, 1), (4, 6.0, 2), (0, -10.0, 2)] {
        call.set("offset", offset)?;
        call.run()?;
        assert_eq!(
            (call.buffer("lut")?.typed::<f32>()?[[0]], lut.variant_count()),
            (value, variants)
        );
    }
    let padded = compile_with("cli/rounded_up", options).realize(args! {}, &[3, 1])?;
    assert_eq!(padded.single::<i32>()?.to_vec(), [0, 1, 2]);
    Ok(())
}

#[test]
fn declared_facts_are_checked() -> Result<()> {
    let width = Dimension { extent: Some(13), ..Dimension::default() };
    let shapes = [("input".into(), vec![width, Dimension::default()])].into();
    let blur = compile_with(BLUR, Options { shapes, ..Options::default() });
    assert_eq!(blurred_sum(&blur, blur_input().view())?, 7333);
    assert_eq!(failure(blurred_sum(&blur, Buffer::new(&[14, 7])?.view())).0, -8);
    Ok(())
}
