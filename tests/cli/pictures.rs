//! Picture files, and the rules that convert them.

use crate::Folder;
use crate::npy::Npy;
use image::{DynamicImage, GrayAlphaImage, ImageBuffer, Luma, Rgb, RgbImage};

/// 3 wide and 2 high, with no two samples alike.
fn colours() -> RgbImage {
    RgbImage::from_fn(3, 2, |x, y| Rgb([0, 100, 200].map(|c| c + (x + 10 * y) as u8)))
}

fn open(folder: &Folder, name: &str) -> DynamicImage {
    image::open(folder.path(name)).unwrap()
}

#[test]
fn a_picture_is_indexed_by_x_y_and_channel() {
    let folder = Folder::new();
    colours().save(folder.path("in.png")).unwrap();
    folder.hlpipe("run @cli/copy input=in.png out=out.npy").succeeds();
    let planes = [0u8, 100, 200].map(|c| [0, 1, 2, 10, 11, 12].map(|xy| c + xy));
    assert_eq!(Npy::load(folder.path("out.npy")), Npy::new("|u1", &[3, 2, 3], &planes));
}

#[test]
fn lossless_formats_keep_every_sample() {
    let folder = Folder::new();
    colours().save(folder.path("in.png")).unwrap();
    for name in ["out.png", "out.tif", "out.ppm", "out.pnm", "OUT.TIFF"] {
        folder.hlpipe(&format!("run @cli/copy input=in.png out={name}")).succeeds();
        folder.hlpipe(&format!("run @cli/copy input={name} out=back.png")).succeeds();
        assert_eq!(open(&folder, "back.png"), colours().into(), "{name}");
    }
    assert!(std::fs::read(folder.path("out.pnm")).unwrap().starts_with(b"P6"));
}

#[test]
fn sixteen_bits_survive() {
    let folder = Folder::new();
    let grey = ImageBuffer::from_fn(3, 2, |x, y| Luma([(1 + 20001 * x + 300 * y) as u16]));
    grey.save(folder.path("in.png")).unwrap();
    for name in ["out.png", "out.tif", "out.pgm"] {
        folder.hlpipe(&format!("run @cli/copy_grey input=in.png out={name}")).succeeds();
        assert_eq!(open(&folder, name), grey.clone().into(), "{name}");
    }
}

#[test]
fn white_is_the_same_in_every_type() {
    let folder = Folder::new();
    RgbImage::from_raw(2, 1, vec![255, 255, 255, 51, 51, 51])
        .unwrap()
        .save(folder.path("in.png"))
        .unwrap();
    folder.hlpipe("run @cli/copy_grey input=in.png out=u16.npy").succeeds();
    assert_eq!(Npy::load(folder.path("u16.npy")), Npy::new("<u2", &[1, 2], &[65535u16, 13107]));
    folder.hlpipe("run @cli/copy_floats input=in.png out=f32.npy").succeeds();
    assert_eq!(Npy::load(folder.path("f32.npy")), Npy::new("<f4", &[3, 1, 2], &[[1f32, 0.2]; 3]));

    Npy::new("<f4", &[1, 1, 4], &[-1f32, 0.2, 1.0, 7.0]).save(folder.path("in.npy"));
    folder.hlpipe("run @cli/copy_floats input=in.npy out=out.png").succeeds();
    assert_eq!(open(&folder, "out.png").as_luma16().unwrap().as_raw(), &[0, 13107, 65535, 65535]);
}

#[test]
fn grey_becomes_colour_and_alpha_stays_unless_channels_are_given() {
    let folder = Folder::new();
    GrayAlphaImage::from_raw(1, 1, vec![7, 9]).unwrap().save(folder.path("in.png")).unwrap();
    for (flag, want) in
        [("", &[7, 7, 7, 9][..]), ("--channels input=3", &[7, 7, 7]), ("--channels input=1", &[7])]
    {
        folder.hlpipe(&format!("run @cli/copy input=in.png out=out.npy {flag}")).succeeds();
        assert_eq!(Npy::load(folder.path("out.npy")).bytes, want);
    }
}

#[test]
fn a_palette_is_looked_up() {
    let folder = Folder::new();
    std::fs::copy(crate::data("cli/palette.png"), folder.path("in.png")).unwrap();
    folder.hlpipe("run @cli/copy input=in.png out=out.png").succeeds();
    assert_eq!(open(&folder, "out.png").as_bytes(), [40, 50, 60, 10, 20, 30]);
}

#[test]
fn a_photograph_is_turned_upright() {
    let folder = Folder::new();
    std::fs::copy(crate::data("cli/on_its_side.jpg"), folder.path("IN.JPG")).unwrap();
    folder.hlpipe("run @cli/copy input=IN.JPG out=out.jpeg").succeeds();
    assert_eq!(image::image_dimensions(folder.path("IN.JPG")).unwrap(), (16, 8));
    let upright = open(&folder, "out.jpeg").into_luma8();
    assert_eq!(upright.dimensions(), (8, 16));
    assert!(upright[(4, 2)][0] < 10 && upright[(4, 13)][0] > 245);
}

#[test]
fn a_picture_that_is_cut_short_is_refused() {
    let folder = Folder::new();
    for name in ["in.jpg", "in.png", "in.tif", "in.ppm"] {
        let line = format!("run @cli/copy input=random --extent input=64,64,3 out={name}");
        folder.hlpipe(&line).succeeds();
        let whole = std::fs::read(folder.path(name)).unwrap();
        std::fs::write(folder.path(name), &whole[..whole.len() / 2]).unwrap();
        folder.hlpipe(&format!("run @cli/copy input={name} out=out.npy")).fails(1, name);
    }
}

#[test]
fn what_a_picture_cannot_hold_is_refused() {
    let folder = Folder::new();
    let copy = "run @cli/copy input=zeros --extent out=2,2,4";
    folder.hlpipe(&format!("{copy} out=out.jpg")).fails(1, "cannot hold 4 channels; use .png");
    folder
        .hlpipe("run @cli/rounded_up out=out.png --extent out=8,8")
        .fails(1, "not 2-dimensional i32");
    assert!(folder.files().is_empty());
}

#[test]
fn the_example_blurs_its_picture() {
    let folder = Folder::new();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    let words = ["run", "{}/blur.hlpipe", "input={}/picture.jpg", "blur=out.png"];
    folder.hlpipe_with(words.map(|word| word.replace("{}", examples))).succeeds();

    let sharp = image::open(format!("{examples}/picture.jpg")).unwrap().into_rgb8();
    let blurred = open(&folder, "out.png").into_rgb8();
    assert_eq!(blurred.dimensions(), sharp.dimensions());
    let taps = || (0..7).zip([1, 6, 15, 20, 15, 6, 1]);
    let near = |at: u32, tap: u32, extent: u32| (at + tap).saturating_sub(3).min(extent - 1);
    for (x, y, pixel) in blurred.enumerate_pixels().step_by(97) {
        let green =
            |i, j| u32::from(sharp[(near(x, i, sharp.width()), near(y, j, sharp.height()))][1]);
        let sum: u32 =
            taps().flat_map(|(i, u)| taps().map(move |(j, v)| u * v * green(i, j))).sum();
        assert_eq!(u32::from(pixel[1]), (sum + 2048) >> 12, "at {x}, {y}");
    }
}
