//! Bad input gets one message and loses nothing.

use crate::Folder;
use crate::npy::{Npy, file_of};
use std::fs;

/// Holds `in.npy`, which suits `copy_grey`, and an earlier `out.npy`.
fn prepared() -> Folder {
    let folder = Folder::new();
    Npy::new("<u2", &[3, 4], &[1u16; 12]).save(folder.path("in.npy"));
    fs::write(folder.path("out.npy"), "earlier").unwrap();
    folder
}

#[track_caller]
fn refused(folder: &Folder, line: &str, status: i32, phrase: &str) {
    let before = folder.files();
    folder.hlpipe(line).fails(status, phrase);
    assert_eq!(folder.files(), before);
    assert_eq!(fs::read(folder.path("out.npy")).unwrap(), b"earlier");
}

#[test]
fn a_malformed_command_line_is_status_2() {
    for (words, phrase) in [
        ("input", "expected a name, then '='"),
        ("--extent out=4,x", "invalid digit"),
        ("--threads 0", "--threads"),
        ("--target z80", "z80"),
        ("--max-memory lots", "--max-memory"),
    ] {
        refused(&prepared(), &format!("run @cli/copy_grey {words}"), 2, phrase);
    }
}

#[test]
fn a_bad_pipeline_file_is_named() {
    refused(&prepared(), "run absent.hlpipe", 1, "absent.hlpipe");
    refused(&prepared(), "info in.npy", 1, "not a valid pipeline file");
    let folder = prepared();
    folder.hlpipe("compile @cli/copy_grey --emit bytecode").succeeds();
    refused(&folder, "info copy_grey.hlbc", 1, "is bytecode");
}

#[test]
fn bad_names_and_files_are_explained() {
    for (words, phrase) in [
        ("inptu=in.npy out=out.npy", "did you mean `input`?"),
        ("out=out.npy", "add input=FILE"),
        ("input=in.npy", "add out=FILE"),
        ("input=in.npy input=in.npy out=out.npy", "`input` is given twice"),
        ("input=absent.npy out=out.npy", "absent.npy"),
        ("input=in.npy out=out.docx", "use .npy"),
        ("input=in.npy out=absent/out.npy", "its folder does not exist"),
        ("input=random out=out.npy", "--extent"),
    ] {
        refused(&prepared(), &format!("run @cli/copy_grey {words}"), 1, phrase);
    }
}

#[test]
fn bad_shapes_are_explained() {
    for (flags, phrase) in [
        ("--extent out=4", "--extent needs 2 numbers"),
        ("--extent out=4,-3", "negative"),
        ("--extent out=5,3", "input"),
        ("--extent input=5,3", "is 4,3"),
        ("--stride input=1,2", "overlap"),
        ("--min input=2147483647,0", "must fit in an i32"),
        ("--extent out=4,3 --max-memory 20", "--max-memory"),
    ] {
        refused(
            &prepared(),
            &format!("run @cli/copy_grey input=in.npy out=out.npy {flags}"),
            1,
            phrase,
        );
    }
}

#[test]
fn a_scalar_must_fit_its_type() {
    let case = "run @workloads/camera_raw.cpu.tiny/pipeline raw=zeros matrix=zeros out=out.npy";
    refused(&prepared(), &format!("{case} gamma=2 black=40000"), 1, "from -32768 to 32767");
    refused(&prepared(), &format!("{case} gamma=two black=0"), 1, "`gamma`");
}

#[test]
fn bad_npy_files_are_explained() {
    let header = |descr: &str, shape: &str| {
        file_of(
            &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({shape})}}"),
            &[0; 8],
        )
    };
    for (contents, phrase) in [
        (Vec::new(), "not a valid .npy file"),
        (header("'<u2'", "3, 4"), "shorter than its header says"),
        (header("'<f4'", "1, 2"), "holds 2-dimensional f32"),
        (header("'<u2'", "4,"), "holds 1-dimensional u16"),
        (header("'<c8'", "1, 1"), "no type like"),
        (header("'<u2'", "1, 4294967296"), "2^31"),
        (header("[('a', '<u2')]", "1, 1"), "plain numbers"),
        (header(&"(".repeat(50_000), "1, 1"), "plain numbers"),
    ] {
        let folder = prepared();
        fs::write(folder.path("in.npy"), contents).unwrap();
        refused(&folder, "run @cli/copy_grey input=in.npy out=out.npy", 1, phrase);
    }
}

#[test]
fn scratch_memory_counts_towards_the_cap() {
    // Each buffer takes 2 MB, and the stage between them 4 MB.
    let line = "run @cli/valid_sum input=zeros out=out.npy --extent out=1000,1000 --max-memory";
    refused(&prepared(), &format!("{line} 3MB"), 1, "memory");
    prepared().hlpipe(&format!("{line} 8MB")).succeeds();
}

#[test]
fn a_size_that_is_not_plain_must_be_given() {
    let resize =
        "run @workloads/lanczos_resize.cpu.tiny/pipeline input=zeros --extent input=400,300,3";
    for scale in [0.4, 1.6] {
        refused(&prepared(), &format!("{resize} scale={scale} out=out.npy"), 1, "--extent out=");
    }
    let product = "run @workloads/matmul.cpu.tiny/pipeline a=zeros b=zeros out=out.npy";
    refused(
        &prepared(),
        &format!("{product} --extent a=80,90 --extent b=100,80"),
        1,
        "--extent out=",
    );
}

#[test]
fn an_input_with_its_axes_in_the_wrong_order_is_named() {
    let folder = prepared();
    Npy::new("|u1", &[3, 40, 50], &[1u8; 6000]).save(folder.path("planar.npy"));
    let interleaved = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/data/workloads/gaussian.cpu.tiny/pipeline.hlpipe"
    );
    fs::copy(interleaved, folder.path("blur.hlpipe")).unwrap();
    let phrase = "would read 3,40,3 from 0,0,0 of its 50,40,3 from 0,0,0";
    refused(&folder, "run blur.hlpipe input=planar.npy out=out.npy", 1, phrase);
}
