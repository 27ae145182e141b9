//! The commands and flags round a plain run.

use crate::Folder;
use crate::npy::Npy;
use serde_json::{Value, json};
use std::fs;

#[test]
fn bench_reports_times_and_saves_the_result() {
    let folder = Folder::new();
    let line = "bench @cli/rounded_up --extent out=2,1 --threads 1";
    let times: Value =
        serde_json::from_str(&folder.hlpipe(&format!("{line} --json")).succeeds()).unwrap();
    for key in ["compile_s", "first_run_s", "run_s"] {
        assert!(times[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert!(folder.files().is_empty());
    assert!(folder.hlpipe(&format!("{line} out=out.npy")).succeeds().contains("first run"));
    assert_eq!(Npy::load(folder.path("out.npy")).numbers(), [0.0, 1.0]);
}

#[test]
fn each_file_of_a_batch_stands_alone() {
    let folder = Folder::new();
    let small = Npy::new("<u2", &[1, 2], &[1u16, 2]);
    let large = Npy::new("<u2", &[2, 3], &[3u16, 4, 5, 6, 7, 8]);
    small.save(folder.path("a.npy"));
    large.save(folder.path("c.npy"));
    let line = "run @cli/copy_grey input={} out={stem}_out.npy --each a.npy b.npy c.npy";
    folder.hlpipe(line).fails(1, "1 of 3 files failed");
    assert_eq!(Npy::load(folder.path("a_out.npy")), small);
    assert_eq!(Npy::load(folder.path("c_out.npy")), large);
}

#[test]
fn a_batch_never_writes_one_file_twice() {
    let folder = Folder::new();
    folder.hlpipe("run @cli/copy_grey input={} out=out.npy --each a.npy b.npy").fails(1, "{stem}");
}

#[test]
fn info_gives_arguments_stages_and_needed_regions() {
    let folder = Folder::new();
    let info = folder.hlpipe("info @cli/valid_sum --extent out=10,20 --json").succeeds();
    let info: Value = serde_json::from_str(&info).unwrap();
    let region = json!({"min": [-1, 0], "extent": [12, 21]});
    let input = json!({"name": "input", "kind": "input", "type": "u16", "dimensions": 2, "default": null, "region": region});
    assert_eq!(info["arguments"][0], input);
    assert_eq!(
        (&info["funcs"][1]["name"], &info["funcs"][1]["compute"]),
        (&json!("rows"), &json!("root"))
    );

    let text = folder.hlpipe("info @cli/valid_sum --extent out=10,20").succeeds();
    assert!(text.contains("min -1,0 extent 12,21"), "{text}");
}

#[test]
fn info_draws_the_schedule() {
    let text = Folder::new().hlpipe("info @../../examples/blur").succeeds();
    let want = "
  compute blur
    for c
      parallel yo
        for yi
          compute rows
";
    assert!(text.split_once("Loop nest").unwrap().1.starts_with(want), "{text}");
}

#[test]
#[cfg(feature = "llvm")]
fn compile_writes_each_form_asked_for() {
    let folder = Folder::new();
    folder.hlpipe("compile @cli/valid_sum --emit stmt,llvm,asm -o made --name sum3").succeeds();
    let read = |name: &str| fs::read_to_string(folder.path("made").join(name)).unwrap();
    assert!(read("sum3.stmt").contains("rows"));
    assert!(read("sum3.ll").contains("define "));
    assert!(read("sum3.s").contains(".text"));
    folder.hlpipe("compile @cli/valid_sum --emit asm --name ../up").fails(1, "--name");
}

#[test]
fn bytecode_is_written_listed_and_run() {
    let folder = Folder::new();
    folder.hlpipe("compile @cli/valid_sum --emit bytecode").succeeds();
    let listing = folder.hlpipe("disassemble valid_sum.hlbc").succeeds();
    assert!(listing.starts_with("input \"input\"") && listing.contains(" = add %"), "{listing}");

    let rest = "input=random --extent input=40,30";
    folder.hlpipe(&format!("run valid_sum.hlbc out=stored.npy {rest}")).succeeds();
    folder.hlpipe(&format!("run @cli/valid_sum out=direct.npy {rest}")).succeeds();
    let read = |name| fs::read(folder.path(name)).unwrap();
    assert!(read("stored.npy") == read("direct.npy"));

    fs::write(folder.path("cut.hlbc"), &read("valid_sum.hlbc")[..100]).unwrap();
    folder.hlpipe(&format!("run cut.hlbc out=cut.npy {rest}")).fails(1, "damaged or cut short");
}

#[test]
fn traces_and_debug_files_go_where_they_are_told() {
    let folder = Folder::new();
    fs::create_dir(folder.path("debug")).unwrap();
    let line = "run @cli/debugged out=out.npy --extent out=4 --trace trace.bin";
    folder.hlpipe(line).succeeds();
    assert_eq!(folder.files(), ["debug", "out.npy", "trace.bin"]);

    folder.hlpipe(&format!("{line} --debug-dir debug")).succeeds();
    assert_eq!(Npy::load(folder.path("debug/squares.npy")).numbers(), [0.0, 1.0, 4.0, 9.0]);
    // A packet is its size, an id, a type and the event; a store has one coordinate, then the value.
    let trace: Vec<i32> =
        bytemuck::pod_collect_to_vec(&fs::read(folder.path("trace.bin")).unwrap());
    let starts = std::iter::successors(Some(0), |&at| Some(at + *trace.get(at)? as usize / 4));
    let stores =
        starts.filter(|at| trace.get(at + 3) == Some(&1)).map(|at| [trace[at + 7], trace[at + 8]]);
    assert_eq!(Vec::from_iter(stores), [[0, 1], [1, 2], [2, 5], [3, 10]]);
}

#[test]
fn only_a_linked_library_can_be_called() {
    let folder = Folder::new();
    let mut cc = std::process::Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args([folder.path("twice.so"), crate::data("cli/twice.c")]);
    assert!(cc.status().unwrap().success());

    let line = "run @cli/calls_twice out=out.npy --extent out=3";
    folder.hlpipe(line).fails(1, "twice");
    folder.hlpipe(&format!("{line} --link twice.so --backend bytecode")).fails(1, "calling C");
    if cfg!(feature = "llvm") {
        folder.hlpipe(&format!("{line} --link twice.so")).succeeds();
        assert_eq!(Npy::load(folder.path("out.npy")).numbers(), [0.0, 2.0, 4.0]);
    }
}

#[test]
fn help_has_examples_and_completions_know_the_flags() {
    let folder = Folder::new();
    for command in ["", "run", "bench", "info", "compile", "disassemble"] {
        assert!(
            folder.hlpipe(&format!("{command} --help")).succeeds().contains("Examples:\n  hlpipe")
        );
    }
    assert!(folder.hlpipe("completions bash").succeeds().contains("--max-memory"));
}
