//! Files from two versions of Halide give the values that Halide computes.

use crate::{blur_input, compile, failure, sum};
use hlpipe::{Buffer, Compiled, Result, View, args};

fn both_versions(name: &str) -> [Compiled; 2] {
    [19, 21].map(|version| compile(&format!("formats/{name}.v{version}")))
}

#[test]
fn a_stencil() -> Result<()> {
    for blur in both_versions("blur") {
        let mut output = Buffer::<u8>::new(&[11, 5])?;
        blur.run(args! { "input" => &blur_input(), "blur" => &mut output })?;
        assert_eq!(sum(&output), 7333);
    }
    Ok(())
}

#[test]
fn a_factored_reduction() -> Result<()> {
    for squares in both_versions("rfactor") {
        for (width, expected) in [(10, [385, 505]), (3, [14, 29])] {
            let input = Buffer::from_fn(&[width, 2], |at| at[0] + 1 + at[1])?;
            let sums = squares.realize(args! { "input" => &input }, &[2])?.single::<i32>()?;
            assert_eq!(sums.to_vec(), expected);
        }
    }
    Ok(())
}

#[test]
fn an_embedded_table() -> Result<()> {
    for lut in both_versions("lut") {
        let values = lut.realize(args! { "offset" => -1, "gain" => 0.5f32 }, &[10])?;
        let expected = [-5.0, -5.0, -4.5, -3.0, -0.5, 3.0, 7.5, 13.0, 19.5, 19.5];
        assert_eq!(values.single::<f32>()?.to_vec(), expected);
    }
    Ok(())
}

#[test]
fn a_tuple_with_a_specialization_and_a_requirement() -> Result<()> {
    for pair in both_versions("extparams") {
        let input = View::new(&[-7, -1, 0, 1, 7], &[5])?;
        let divide = |k: i32| {
            let mut outputs = pair.realize(args! { "input" => &input, "k" => k }, &[5])?;
            Ok([outputs.take::<i32>("pair.0")?.to_vec(), outputs.take::<i32>("pair.1")?.to_vec()])
        };
        assert_eq!(divide(-3)?, [[3, 1, 0, 0, -2], [2, 2, 0, 1, 1]]);
        assert_eq!(divide(2)?, [[-4, -1, 0, 0, 3], [1, 1, 0, 1, 1]]);
        assert_eq!(divide(0)?, [[0; 5]; 2]);
        assert_eq!(failure(divide(7)).0, -27);
    }
    Ok(())
}
