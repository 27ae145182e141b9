//! Whole pipelines against known answers. bench/README.md gives a case's form and the tolerances.

use crate::npy::Npy;
use crate::{Folder, data};
use serde_json::Value;

/// A module for each case, with a test for exact and for generic code.
macro_rules! cases {
    ($folder:literal, $suffix:literal: $($name:ident)*) => {$(
        mod $name {
            #[test]
            fn exact() {
                super::check($folder, concat!(stringify!($name), $suffix), &[]);
            }

            #[test]
            fn generic() {
                super::check($folder, concat!(stringify!($name), $suffix), &["--generic"]);
            }
        }
    )*};
}

cases!("workloads", ".cpu.tiny":
    bilateral_grid box_blur camera_raw conv_relu gaussian harris hist_equalise iir_blur
    lanczos_resize local_laplacian matmul matmul_int8 nl_means stencil_chain unsharp yuv_to_rgb
);

cases!("cases", "":
    double_to_half_rounds_once hoisted_storage_unused_by_update long_chain_of_switchable_steps
    mirrored_window_predicated_loads nested_async_producers nested_vector_minimum_of_shared_row
    offset_overflows_bounds_check predicated_stores_under_round_up
    reversed_masked_load_at_buffer_start sliding_through_resampling
    subtract_wrapped_product_vectorized update_without_pure_step_on_rvar
);

fn check(collection: &str, name: &str, flags: &[&str]) {
    let case = data(collection).join(name);
    let spec: Value =
        serde_json::from_slice(&std::fs::read(case.join("case.json")).unwrap()).unwrap();
    let entries = |key: &str| spec[key].as_array().unwrap();
    let text = |entry: &Value, key: &str| entry[key].as_str().unwrap().to_owned();

    let mut words = vec!["run".to_owned(), case.join("pipeline.hlpipe").display().to_string()];
    for input in entries("inputs") {
        words.push(format!("{}={}", text(input, "name"), case.join(text(input, "file")).display()));
    }
    words.extend(
        entries("scalars").iter().map(|s| format!("{}={}", text(s, "name"), text(s, "value"))),
    );
    words.extend(entries("outputs").iter().map(|o| format!("{0}={0}.npy", text(o, "name"))));
    for buffer in entries("inputs").iter().chain(entries("outputs")) {
        for key in ["min", "extent", "stride"] {
            let Some(list) = buffer[key].as_array() else { continue };
            let list: Vec<_> = list.iter().map(Value::to_string).collect();
            words.push(format!("--{key}={}={}", text(buffer, "name"), list.join(",")));
        }
    }
    words.extend(flags.iter().map(|&flag| flag.to_owned()));

    let folder = Folder::new();
    let outcome = folder.hlpipe_with(words);
    if spec["refuses"] == true {
        return outcome.fails(1, "input");
    }
    outcome.succeeds();
    for output in entries("outputs") {
        let file = text(output, "name") + ".npy";
        compare(
            &Npy::load(folder.path(&file)),
            &Npy::load(case.join("expected").join(&file)),
            &spec,
        );
    }
}

fn compare(got: &Npy, want: &Npy, spec: &Value) {
    assert_eq!((&got.descr, &got.shape), (&want.descr, &want.shape));
    let Some(tolerance) = tolerance(want, spec) else {
        let first = got.bytes.iter().zip(&want.bytes).position(|(got, want)| got != want);
        return assert!(got.bytes == want.bytes, "the first wrong byte is at {first:?}");
    };
    let (got, want) = (got.numbers(), want.numbers());
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.into_iter().zip(want).enumerate() {
        let allowed = tolerance.absolute + tolerance.relative * want.abs();
        assert!((got - want).abs() <= allowed, "element {index} is {got}, not {want}");
    }
}

struct Tolerance {
    absolute: f64,
    relative: f64,
}

/// None if the bits must match.
fn tolerance(want: &Npy, spec: &Value) -> Option<Tolerance> {
    if want.descr == "<f4" {
        let largest = want.numbers().into_iter().map(f64::abs).fold(0.0, f64::max);
        return Some(Tolerance { absolute: 1e-5 * largest, relative: 1e-4 });
    }
    Some(Tolerance { absolute: spec["tolerance"].as_f64()?, relative: 0.0 })
}
