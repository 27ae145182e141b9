//! Whole pipelines against known answers. bench/README.md gives a case's form and the tolerances.

#[cfg(feature = "llvm")]
use crate::aot::{ARM, HOST, Platform, has_neon_inner_loop};
use crate::npy::Npy;
use crate::{Folder, data, words};
use serde_json::Value;
use std::path::PathBuf;

/// A module for each case, with a test for exact code, generic code, an automatic schedule, bytecode,
/// and any others.
macro_rules! cases {
    ($folder:literal, $suffix:literal, $others:tt: $($name:ident)*) => {$(
        mod $name {
            use super::*;

            fn case() -> Case {
                Case::load(data($folder).join(concat!(stringify!($name), $suffix)))
            }

            #[test]
            fn exact() {
                case().check(&Folder::new(), env!("CARGO_BIN_EXE_hlpipe"), "");
            }

            #[test]
            fn generic() {
                case().check(&Folder::new(), env!("CARGO_BIN_EXE_hlpipe"), "--generic");
            }

            #[test]
            fn automatic() {
                case().check(&Folder::new(), env!("CARGO_BIN_EXE_hlpipe"), "--generic --schedule=auto");
            }

            /// Without LLVM, the others are this.
            #[test]
            #[cfg(feature = "llvm")]
            fn bytecode() {
                case().check(&Folder::new(), env!("CARGO_BIN_EXE_hlpipe"), "--backend bytecode");
            }

            #[cfg(feature = "llvm")]
            items! $others;
        }
    )*};
}

#[cfg(feature = "llvm")]
macro_rules! items {
    ($($item:item)*) => { $($item)* };
}

cases!("workloads", ".cpu.tiny", (
    #[test]
    fn ahead_of_time() {
        case().check_from_c(&HOST);
    }

    #[test]
    #[ignore = "needs a compiler and an emulator for AArch64"]
    fn on_aarch64() {
        assert!(has_neon_inner_loop(&case().check_from_c(&ARM).path("pipeline.s")));
    }
):
    bilateral_grid box_blur camera_raw conv_relu gaussian harris hist_equalise iir_blur
    lanczos_resize local_laplacian matmul matmul_int8 nl_means stencil_chain unsharp yuv_to_rgb
);

cases!("cases", "", ():
    double_to_half_rounds_once hoisted_storage_unused_by_update long_chain_of_switchable_steps
    mirrored_window_predicated_loads nested_async_producers nested_vector_minimum_of_shared_row
    offset_overflows_bounds_check predicated_stores_under_round_up
    reversed_masked_load_at_buffer_start sliding_through_resampling
    subtract_wrapped_product_vectorized update_without_pure_step_on_rvar
);

struct Case {
    folder: PathBuf,
    spec: Value,
}

impl Case {
    fn load(folder: PathBuf) -> Case {
        let spec = serde_json::from_slice(&std::fs::read(folder.join("case.json")).unwrap());
        Case { folder, spec: spec.unwrap() }
    }

    /// Runs a program that has hlpipe's command line.
    fn check(&self, folder: &Folder, program: &str, flags: &str) {
        let mut line: Vec<_> = words(program).collect();
        line.extend(["run".to_owned(), self.path("pipeline.hlpipe")]);
        let bind = |entry: &Value, value: &str| format!("{}={value}", text(entry, "name"));
        line.extend(self.entries("inputs").map(|i| bind(i, &self.path(text(i, "file")))));
        line.extend(self.entries("scalars").map(|scalar| bind(scalar, text(scalar, "value"))));
        line.extend(self.entries("outputs").map(|o| bind(o, &format!("{}.npy", text(o, "name")))));
        for buffer in self.entries("inputs").chain(self.entries("outputs")) {
            for key in ["min", "extent", "stride"] {
                let Some(list) = buffer[key].as_array() else { continue };
                let list: Vec<_> = list.iter().map(Value::to_string).collect();
                line.extend([format!("--{key}"), bind(buffer, &list.join(","))]);
            }
        }

        let outcome = folder.run_with(line.into_iter().chain(words(flags)));
        if self.spec["refuses"] == true {
            return outcome.fails(1, "input");
        }
        outcome.succeeds();
        for output in self.entries("outputs") {
            let file = format!("{}.npy", text(output, "name"));
            let expected = Npy::load(self.folder.join("expected").join(&file));
            compare(&Npy::load(folder.path(&file)), &expected, &self.spec);
        }
    }

    /// Gives the folder, which has the assembly too.
    #[cfg(feature = "llvm")]
    fn check_from_c(&self, platform: &Platform) -> Folder {
        let inputs = self.entries("scalars").chain(self.entries("inputs"));
        let inputs = inputs.map(|input| text(input, "name")).collect::<Vec<_>>().join(",");
        let (folder, pipeline) = (Folder::new(), self.path("pipeline.hlpipe"));
        platform.library(&folder, "", &format!("{pipeline} --inputs {inputs} --emit asm"));
        self.check(&folder, &platform.program(&folder, "^tests/c/run_case.c pipeline.a"), "");
        folder
    }

    fn entries(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.spec[key].as_array().unwrap().iter()
    }

    fn path(&self, file: &str) -> String {
        self.folder.join(file).display().to_string()
    }
}

fn text<'a>(entry: &'a Value, key: &str) -> &'a str {
    entry[key].as_str().unwrap()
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
