//! The code cache, `--timings`, `--profile` and `--emit html`.

use crate::npy::Npy;
use crate::{Folder, data};
use hlpipe::Pipeline;
use serde_json::Value;
use std::fs;

const SUM: &str = "@cli/valid_sum input=random --extent out=3000,20";

#[test]
fn a_second_process_loads_the_code_of_the_first() {
    let folder = Folder::with_cache("cache");
    let passes = |line: String| {
        let outcome = folder.hlpipe(&format!("{line} --timings"));
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
        ["frontend: definitions", "lower: widen", "codegen: emit", "codegen: link"]
            .map(|pass| outcome.stderr.contains(pass))
    };
    assert_eq!(passes(format!("run {SUM} out=first.npy")), [true; 4]);
    assert_eq!(passes(format!("run {SUM} out=second.npy")), [true, false, false, true]);
    assert_eq!(Npy::load(folder.path("first.npy")), Npy::load(folder.path("second.npy")));
    assert_eq!(passes(format!("bench {SUM}")), [true; 4]);
}

#[test]
fn a_cache_that_cannot_be_used_is_a_warning() {
    let folder = Folder::with_cache("file");
    fs::write(folder.path("file"), "").unwrap();
    folder.hlpipe(&format!("run {SUM} out=out.npy")).fails(0, "warning: no code is cached");
}

#[test]
fn a_profile_is_a_table_and_json_and_part_of_the_page() {
    let folder = Folder::new();
    folder.hlpipe(&format!("run --profile {SUM} out=out.npy")).fails(0, "Peak memory");
    folder.hlpipe(&format!("run {SUM} out=out.npy --profile=p.json")).succeeds();
    let profile: Value = serde_json::from_slice(&fs::read(folder.path("p.json")).unwrap()).unwrap();
    let rows = &profile["funcs"][0];
    assert_eq!((&rows["name"], &rows["allocations"]), (&"rows".into(), &1.0.into()));
    assert!(rows["peak_bytes"].as_u64().unwrap() >= 3000 * 21 * 2);

    folder.hlpipe("compile @cli/valid_sum --emit html --profile p.json").succeeds();
    let page = fs::read_to_string(folder.path("valid_sum.html")).unwrap();
    for part in ["rows → out", "Peak memory", "compute rows", "produce rows", "hlpipe.entry"] {
        assert!(page.contains(part), "no {part:?}");
    }
    assert_eq!(page.matches("<details").count(), page.matches("</details>").count());
    folder.hlpipe("compile @cli/copy --emit html --profile p.json").fails(1, "another pipeline");
    folder.hlpipe("compile @cli/copy --emit html --profile out.npy").fails(1, "not a profile");
}

#[test]
fn names_stay_text_in_the_page() {
    let folder = Folder::new();
    let mut pipeline = Pipeline::load(data("cli/valid_sum.hlpipe")).unwrap();
    let rows = pipeline.funcs.iter_mut().find(|func| func.name == "rows").unwrap();
    rows.name = "<blink a=\"&\">".into();
    pipeline.save(folder.path("odd.hlpipe")).unwrap();
    folder
        .hlpipe("run odd.hlpipe input=zeros --extent out=9,9 out=o.npy --profile=p.json")
        .succeeds();
    folder.hlpipe("compile odd.hlpipe --emit html --profile p.json").succeeds();
    let page = fs::read_to_string(folder.path("odd.html")).unwrap();
    assert!(page.contains("&lt;blink a=&quot;&amp;&quot;&gt;") && !page.contains("<blink"));
}
