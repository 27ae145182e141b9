//! The f64 math that kernels carry is close to Rust's.

use crate::support::Builder;
use crate::{apis, options};
use hlpipe::ir::{LoopKind, Math, Op};
use hlpipe::{Buffer, Type, args, jit};

type Reference = fn(f64, f64) -> f64;

const FUNCTIONS: [(Math, Reference); 16] = [
    (Math::Sin, |x, _| x.sin()),
    (Math::Cos, |x, _| x.cos()),
    (Math::Tan, |x, _| x.tan()),
    (Math::Asin, |x, _| x.asin()),
    (Math::Acos, |x, _| x.acos()),
    (Math::Atan, |x, _| x.atan()),
    (Math::Atan2, f64::atan2),
    (Math::Sinh, |x, _| x.sinh()),
    (Math::Cosh, |x, _| x.cosh()),
    (Math::Tanh, |x, _| x.tanh()),
    (Math::Asinh, |x, _| x.asinh()),
    (Math::Acosh, |x, _| x.acosh()),
    (Math::Atanh, |x, _| x.atanh()),
    (Math::Exp, |x, _| x.exp()),
    (Math::Log, |x, _| x.ln()),
    (Math::Pow, f64::powf),
];

#[test]
fn f64_functions_are_accurate() {
    let sizes =
        [0.0, 1e-9, 0.01, 0.3, 0.75, 0.999, 1.0, 1.5, 2.0, 3.0, 3.1, 19.5, 700.0, 12345.678];
    let numbers: Vec<f64> = sizes.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN]).collect();
    let count = numbers.len() as i32;
    let input = Buffer::from_fn(&[count], |at| numbers[at[0] as usize]).unwrap();

    let b = Builder::default();
    let ([x, y], image) = (b.vars(["x", "y"]), b.input("input", Type::F64, 1));
    let values = FUNCTIONS.map(|(function, _)| {
        let arity = if matches!(function, Math::Atan2 | Math::Pow) { 2 } else { 1 };
        b.make(Op::Math(function), Type::F64, &[image.at(&[x]), image.at(&[y])][..arity])
    });
    let out = b.func("out", &[x, y], &values);
    out.gpu(LoopKind::GpuBlock, &["y"]).gpu(LoopKind::GpuThread, &["x"]);
    let pipeline = b.finish(&[&out]);
    assert_eq!(crate::validate(&pipeline), Ok(1));

    for api in apis() {
        let compiled = jit::compile_with(&pipeline, options(api)).unwrap();
        let mut outputs = compiled.realize(args! { "input" => &input }, &[count, count]).unwrap();
        for (index, (function, reference)) in FUNCTIONS.into_iter().enumerate() {
            let results = outputs.take::<f64>(&format!("out.{index}")).unwrap().to_vec();
            let pairs = numbers.iter().flat_map(|&y| numbers.iter().map(move |&x| (x, y)));
            for ((x, y), actual) in pairs.zip(results) {
                let expected = reference(x, y);
                let tolerance = if function == Math::Pow { 1e-12 } else { 1e-13 };
                let is_close =
                    (actual - expected).abs() <= tolerance * expected.abs() + f64::MIN_POSITIVE;
                let is_same = actual == expected || actual.is_nan() && expected.is_nan();
                let is_right = is_same || is_close && expected.is_finite();
                assert!(is_right, "{api}: {function:?}({x}, {y}) is {actual}, not {expected}");
            }
        }
    }
}
