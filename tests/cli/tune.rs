//! `hlpipe tune`, and the flags that choose a schedule.

use crate::{Folder, data};
use std::process::{Command, Stdio};

const BLUR: &str = "workloads/box_blur.cpu.tiny/pipeline";
const ARGUMENTS: &str = "input=random --extent out=200,90";
const DESCRIPTION: &str = r#"{"inputs": [{"name": "input"}]}"#;

/// Checks that `tuned.hlpipe` computes what the original does.
fn assert_same_results(folder: &Folder) {
    folder.hlpipe(&format!("run @{BLUR} out=original.npy {ARGUMENTS}")).succeeds();
    folder.hlpipe(&format!("run tuned.hlpipe out=tuned.npy {ARGUMENTS}")).succeeds();
    let read = |name| std::fs::read(folder.path(name)).unwrap();
    assert!(read("original.npy") == read("tuned.npy"));
}

fn schedule(folder: &Folder, source: &str) -> String {
    folder.hlpipe(&format!("compile {source} --emit schedule --name shown")).succeeds();
    std::fs::read_to_string(folder.path("shown.schedule")).unwrap()
}

#[test]
fn a_tuned_file_gives_the_same_results() {
    let folder = Folder::new();
    let summary = folder.hlpipe(&format!("tune @{BLUR} {ARGUMENTS} --budget 2s -o tuned.hlpipe"));
    assert!(summary.succeeds().contains(" 0 gave other results"));
    assert_same_results(&folder);
}

#[test]
fn without_time_the_schedule_is_kept() {
    let folder = Folder::new();
    folder.hlpipe(&format!("tune @{BLUR} {ARGUMENTS} --budget 0s -o tuned.hlpipe")).succeeds();
    let original = schedule(&folder, &format!("@{BLUR}"));
    assert_eq!(schedule(&folder, "tuned.hlpipe"), original);
    assert_ne!(schedule(&folder, &format!("@{BLUR} --schedule auto")), original);
}

#[test]
fn the_description_goes_with_the_tuned_file() {
    let folder = Folder::new();
    folder.hlpipe(&format!("tune @{BLUR} {ARGUMENTS} --budget 0s -o plain.hlpipe")).succeeds();
    assert!(!folder.path("plain.hlpipe.json").exists());
    std::fs::write(folder.path("plain.hlpipe.json"), DESCRIPTION).unwrap();
    folder.hlpipe(&format!("tune plain.hlpipe {ARGUMENTS} --budget 0s -o tuned.hlpipe")).succeeds();
    assert_eq!(std::fs::read_to_string(folder.path("tuned.hlpipe.json")).unwrap(), DESCRIPTION);
}

#[test]
fn an_interrupted_search_leaves_its_best() {
    let folder = Folder::new();
    let mut child = Command::new(env!("CARGO_BIN_EXE_hlpipe"))
        .arg("tune")
        .arg(data(&format!("{BLUR}.hlpipe")))
        .args(format!("{ARGUMENTS} --budget 1h -o tuned.hlpipe").split(' '))
        .current_dir(folder.path(""))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !folder.path("tuned.hlpipe").exists() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_same_results(&folder);
}

#[test]
fn bad_requests_are_refused_before_the_search() {
    let folder = Folder::new();
    let tune = |flags: &str| folder.hlpipe(&format!("tune @{BLUR} {ARGUMENTS} {flags}"));
    tune("--budget soon -o tuned.hlpipe").fails(2, "--budget");
    tune("--budget 1h -o missing/tuned.hlpipe").fails(1, "missing/tuned.hlpipe");
    assert!(folder.files().is_empty());
}
