//! `debug_to_file`.

use crate::support::{Builder, Func};
use crate::{failure, hosted};
use hlpipe::{Host, Pipeline, Result, Type, args};
use std::fs;

/// Writes `f(x, y) = x + 10 * y`, of which the output needs `1..4` by `0..2`.
fn writing(path: &str, schedule: impl Fn(&Func, &Func)) -> Pipeline {
    let b = Builder::default();
    let [x, y] = b.vars(["x", "y"]);
    let f = b.func("f", &[x, y], &[(x + y * 10).cast(Type::U8)]);
    let out = b.func("out", &[x, y], &[f.at(&[x + 1, y])]);
    f.compute_root().func().debug_file = Some(path.into());
    schedule(&f, &out);
    b.finish(&[&out])
}

/// The extents, the type's code and the elements of the `.tmp` file.
fn written(schedule: impl Fn(&Func, &Func)) -> (Vec<i32>, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let host = Host::new().debug_directory(folder.path());
    hosted(&writing("f.tmp", schedule), host).realize(args! {}, &[3, 2]).unwrap();
    let bytes = fs::read(folder.path().join("f.tmp")).unwrap();
    (bytemuck::pod_collect_to_vec(&bytes[..20]), bytes[20..].to_vec())
}

#[test]
fn the_file_holds_the_region_in_the_order_of_the_dimensions() {
    let whole = (vec![3, 2, 1, 1, 2], vec![1, 2, 3, 11, 12, 13]);
    assert_eq!(written(|_, _| {}), whole);
    assert_eq!(written(|f, _| _ = f.reorder_storage(&["y", "x"]).align_storage("y", 8)), whole);
}

#[test]
fn in_a_loop_the_last_realization_stays() {
    assert_eq!(
        written(|f, out| _ = f.compute_at(out, "y")),
        (vec![3, 1, 1, 1, 2], vec![11, 12, 13])
    );
}

#[test]
fn a_func_that_could_slide_is_written_whole() {
    let b = Builder::default();
    let [x] = b.vars(["x"]);
    let f = b.func("f", &[x], &[x.cast(Type::U8)]);
    let out = b.func("out", &[x], &[f.at(&[x]) + f.at(&[x + 2])]);
    f.compute_at(&out, "x").store_root().func().debug_file = Some("f.tmp".into());
    let folder = tempfile::tempdir().unwrap();
    let host = Host::new().debug_directory(folder.path());
    hosted(&b.finish(&[&out]), host).realize(args! {}, &[4]).unwrap();
    assert_eq!(fs::read(folder.path().join("f.tmp")).unwrap()[20..], [3, 4, 5]);
}

#[test]
fn nothing_is_written_outside_the_directory_that_the_host_names() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (inside, outside) = (folder.path().join("inside"), folder.path().join("f.tmp"));
    fs::create_dir(&inside).unwrap();
    for path in ["../f.tmp", outside.to_str().unwrap()] {
        let pipeline = writing(path, |_, _| {});
        let confined = hosted(&pipeline, Host::new().debug_directory(&inside));
        assert_eq!(failure(confined.realize(args! {}, &[3, 2])).0, -13);
    }
    hosted(&writing(outside.to_str().unwrap(), |_, _| {}), Host::new())
        .realize(args! {}, &[3, 2])?;
    assert!(!outside.exists());
    Ok(())
}
