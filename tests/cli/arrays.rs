//! `.npy` files, scalars, layouts and sizes.

use crate::Folder;
use crate::npy::Npy;

/// Halide's name, NumPy's, a scalar, and its bits.
const TYPES: [(&str, &str, &str, u64); 13] = [
    ("bool", "|b1", "true", 1),
    ("i8", "|i1", "-128", 0x80),
    ("i16", "<i2", "-2", 0xfffe),
    ("i32", "<i4", "2147483647", 0x7fff_ffff),
    ("i64", "<i8", "-9223372036854775807", 0x8000_0000_0000_0001),
    ("u8", "|u1", "255", 0xff),
    ("u16", "<u2", "258", 0x0102),
    ("u32", "<u4", "4294967295", 0xffff_ffff),
    ("u64", "<u8", "18446744073709551615", u64::MAX),
    ("f16", "<f2", "1.5", 0x3e00),
    ("bf16", "<V2", "-2", 0xc000),
    ("f32", "<f4", "-inf", 0xff80_0000),
    ("f64", "<f8", "0.1", 0x3fb9_9999_9999_999a),
];

fn element(descr: &str, bits: u64) -> Vec<u8> {
    bits.to_le_bytes()[..descr[2..].parse().unwrap()].into()
}

/// 4 wide and 3 high.
fn grid() -> Npy {
    Npy::new("<u2", &[3, 4], &Vec::from_iter(1000..1012u16))
}

/// Runs a pipeline from `in.npy` to `out.npy`.
fn run(input: &Npy, pipeline: &str, flags: &str) -> Npy {
    let folder = Folder::new();
    input.save(folder.path("in.npy"));
    folder.hlpipe(&format!("run @cli/{pipeline} input=in.npy out=out.npy {flags}")).succeeds();
    Npy::load(folder.path("out.npy"))
}

#[test]
fn arrays_of_every_type_keep_their_bits() {
    let folder = Folder::new();
    let mut line = String::from("run @cli/every_type");
    for (name, descr, _, bits) in TYPES {
        let bytes = [element(descr, bits), element(descr, 0), element(descr, bits)].concat();
        Npy::new(descr, &[3], &bytes).save(folder.path(&format!("{name}.npy")));
        line +=
            &format!(" input_{name}={name}.npy out_{name}=out_{name}.npy --extent out_{name}=3");
    }
    folder.hlpipe(&line).succeeds();
    for (name, ..) in TYPES {
        let load = |prefix| Npy::load(folder.path(&format!("{prefix}{name}.npy")));
        assert_eq!(load("out_"), load(""));
    }
}

#[test]
fn scalars_of_every_type_reach_outputs_of_no_dimensions() {
    for flag in ["", "--generic"] {
        let folder = Folder::new();
        let values =
            TYPES.map(|(name, _, text, _)| format!("input_{name}={text} out_{name}={name}.npy"));
        folder.hlpipe(&format!("run @cli/every_scalar {} {flag}", values.join(" "))).succeeds();
        for (name, descr, _, bits) in TYPES {
            let want = Npy::new(descr, &[], &element(descr, bits));
            assert_eq!(Npy::load(folder.path(&format!("{name}.npy"))), want);
        }
    }
}

#[test]
fn fortran_order_and_big_endian_mean_the_same() {
    let columns = [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11].map(|i: u16| (1000 + i).to_be_bytes());
    let input = Npy { fortran_order: true, ..Npy::new(">u2", &[3, 4], &columns) };
    assert_eq!(run(&input, "copy_grey", ""), grid());
}

#[test]
fn strides_do_not_change_what_files_mean() {
    for strides in ["1,7", "3,1", "-1,-4", "2,-9"] {
        let flags = format!("--stride input={strides} --stride out=1,5");
        assert_eq!(run(&grid(), "copy_grey", &flags), grid(), "{strides}");
    }
}

#[test]
fn mins_place_buffers() {
    let flags = "--min input=-1,10 --min out=0,11 --extent out=2,2";
    assert_eq!(run(&grid(), "copy_grey", flags).numbers(), [1005.0, 1006.0, 1009.0, 1010.0]);
}

#[test]
fn inputs_may_be_empty_or_have_no_dimensions() {
    let folder = Folder::new();
    Npy::new::<i32>("<i4", &[0], &[]).save(folder.path("in.npy"));
    Npy::new("<i4", &[], &[42]).save(folder.path("start.npy"));
    folder.hlpipe("run @cli/total input=in.npy start=start.npy out=out.npy").succeeds();
    assert_eq!(Npy::load(folder.path("out.npy")), Npy::new("<i4", &[], &[42]));
}

#[test]
fn an_output_may_be_empty() {
    assert_eq!(run(&grid(), "copy_grey", "--extent out=4,0"), Npy::new::<u16>("<u2", &[0, 4], &[]));
}

#[test]
fn a_padded_output_is_cropped_when_saved() {
    for flag in ["", "--generic", "--stride out=1,3"] {
        let folder = Folder::new();
        let line = format!("run @cli/rounded_up out=out.npy --min out=5,1 --extent out=3,2 {flag}");
        folder.hlpipe(&line).succeeds();
        let want = Npy::new("<i4", &[2, 3], &[105, 106, 107, 205, 206, 207]);
        assert_eq!(Npy::load(folder.path("out.npy")), want);
    }
}

#[test]
fn a_stencil_with_no_boundary_gets_the_largest_output_that_its_input_allows() {
    let want = Npy::new::<u16>("<u2", &[2, 2], &[4012, 4016, 4028, 4032]);
    assert_eq!(run(&grid(), "valid_sum", ""), want);
}

#[test]
fn a_size_that_was_worked_out_is_told() {
    let run = "run @cli/valid_sum input=zeros --extent input=4,3 out=out.npy";
    assert_eq!(Folder::new().hlpipe(run).stderr, "note: using --extent out=2,2 --min out=1,0\n");
    assert_eq!(Folder::new().hlpipe(&format!("{run} --extent out=1,1 --min out=1,0")).stderr, "");
}

#[test]
fn generated_inputs_are_as_large_as_the_output_needs() {
    let folder = Folder::new();
    let run = |line: &str| {
        folder.hlpipe(&format!("run {line} out=out.npy")).succeeds();
        Npy::load(folder.path("out.npy"))
    };
    assert_eq!(
        run("@cli/valid_sum input=zeros --extent out=5,2"),
        Npy::new("<u2", &[2, 5], &[0u16; 10])
    );

    let random = run("@cli/copy_floats input=random --extent out=10,10,1");
    assert_eq!(random, run("@cli/copy_floats input=random --extent input=10,10,1"));
    let numbers = random.numbers();
    assert!(numbers.iter().all(|number| (0.0..1.0).contains(number)));
    assert!((40.0..60.0).contains(&numbers.iter().sum::<f64>()));
}
