//! Writes the files of `debug_to_file`: NumPy, MATLAB level 5, TIFF, or else ImageStack's `.tmp`.
//!
//! In each, a header is followed by the elements with dimension 0 innermost.

use crate::buffer::View;
use crate::ir::{Kind, Type};
use std::io::{self, BufWriter, Error, Write};
use std::path::Path;

/// The types that `.tmp` numbers, in order, each with MATLAB's numbers for its class and its data.
const TYPES: [(Type, u32, u32); 10] = [
    (Type::F32, 7, 7),
    (Type::F64, 6, 9),
    (Type::U8, 9, 2),
    (Type::I8, 8, 1),
    (Type::U16, 11, 4),
    (Type::I16, 10, 3),
    (Type::U32, 13, 6),
    (Type::I32, 12, 5),
    (Type::U64, 15, 13),
    (Type::I64, 14, 12),
];

pub fn write(directory: &Path, path: &str, view: &View) -> io::Result<()> {
    let (directory, path) = (directory.canonicalize()?, directory.join(path));
    // Resolving the parent settles `..` and links, and the rename below never follows a link.
    let parent = path.parent().map(Path::canonicalize).transpose()?;
    let parent = parent.filter(|parent| parent.starts_with(&directory));
    let Some((parent, name)) = parent.zip(path.file_name()) else {
        return Err(Error::other(format!("it is not inside {}", directory.display())));
    };
    let ty = if view.ty().is_bool() { Type::U8 } else { view.ty() };
    let extents = view.shape().extents();
    let bytes = view.shape().len().saturating_mul(ty.bytes());
    let (header, padding) = match path.extension().and_then(|extension| extension.to_str()) {
        Some("npy") => (npy(ty, &extents), 0),
        Some("tif" | "tiff") => (tiff(ty, &extents, bytes), 0),
        Some("mat") => {
            let name = path.file_stem().unwrap_or_default().as_encoded_bytes();
            (mat(ty, &extents, bytes, name), bytes.wrapping_neg() % 8)
        }
        _ => (tmp(ty, &extents), 0),
    };
    let header = header.ok_or_else(|| {
        Error::other(format!("its format cannot hold {ty} elements over {}", view.shape()))
    })?;
    let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(&parent)?);
    file.write_all(&header)?;
    view.write_to(&mut file)?;
    file.write_all(&[0; 8][..padding])?;
    file.into_inner()?.persist(parent.join(name))?;
    Ok(())
}

fn npy(ty: Type, extents: &[i32]) -> Option<Vec<u8>> {
    let letter = match ty.kind {
        Kind::Int => 'i',
        Kind::Float => 'f',
        Kind::BFloat => 'V',
        _ => 'u',
    };
    let shape: String = extents.iter().rev().map(|extent| format!("{extent},")).collect();
    let size = ty.bytes();
    let text =
        format!("{{'descr': '<{letter}{size}', 'fortran_order': False, 'shape': ({shape})}}");
    // The ten bytes before the text, the text and its newline fill whole blocks of 64.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    let length = u16::try_from(width + 1).ok()?.to_le_bytes();
    Some([b"\x93NUMPY\x01\x00", &length[..], format!("{text:width$}\n").as_bytes()].concat())
}

fn tmp(ty: Type, extents: &[i32]) -> Option<Vec<u8>> {
    let code = TYPES.iter().position(|known| known.0 == ty)?;
    Some([words(&four(extents)?), words(&[code as u32])].concat())
}

fn mat(ty: Type, extents: &[i32], bytes: usize, name: &[u8]) -> Option<Vec<u8>> {
    let &(_, class, data) = TYPES.iter().find(|known| known.0 == ty)?;
    let element = |tag: u32, contents: &[u8]| {
        let padding = &[0; 8][..contents.len().wrapping_neg() % 8];
        [&words(&[tag, contents.len() as u32]), contents, padding].concat()
    };
    let mut extents: Vec<u32> = extents.iter().map(|&extent| extent as u32).collect();
    extents.resize(extents.len().max(2), 1);
    let matrix = [
        element(6, &words(&[class, 1])),
        element(5, &words(&extents)),
        element(1, name),
        words(&[data, u32::try_from(bytes).ok()?]),
    ]
    .concat();
    let size = u32::try_from(matrix.len() + bytes.next_multiple_of(8)).ok()?;
    let title = format!("{:124}\0\x01IM", "MATLAB 5.0 MAT-file");
    Some([title.into_bytes(), words(&[14, size]), matrix].concat())
}

/// One strip for each channel. As in Halide, a third dimension of more than four is a depth.
fn tiff(ty: Type, extents: &[i32], bytes: usize) -> Option<Vec<u8>> {
    const SHORT: u16 = 3;
    const LONG: u16 = 4;
    const HEADER: u32 = 8;
    let [width, height, third, fourth] = four(extents)?;
    let (depth, channels) = if fourth == 1 && third <= 4 { (1, third) } else { (third, fourth) };
    let samples = usize::from(u16::try_from(channels).ok()?);
    let strip = u32::try_from(bytes).ok()?.checked_div(channels)?;
    let format = match ty.kind {
        Kind::UInt => 1,
        Kind::Int => 2,
        Kind::Float => 3,
        _ => return None,
    };
    let encode = |first_strip: u32| {
        let starts = (0..channels).map(|channel| first_strip.checked_add(channel * strip));
        let fields = [
            (256, LONG, vec![width]),
            (257, LONG, vec![height]),
            (258, SHORT, vec![ty.bits.into(); samples]),
            (259, SHORT, vec![1]), // Not compressed.
            (262, SHORT, vec![if channels >= 3 { 2 } else { 1 }]), // RGB, or grey.
            (273, LONG, starts.collect::<Option<_>>()?),
            (277, SHORT, vec![channels]),
            (278, LONG, vec![height]),
            (279, LONG, vec![strip; samples]),
            (284, SHORT, vec![channels.min(2)]), // Planar, unless there is only one plane.
            (339, SHORT, vec![format; samples]),
            (32997, LONG, vec![depth]),
        ];
        let mut directory = [&b"II*\0"[..], &words(&[HEADER]), &[fields.len() as u8, 0]].concat();
        let (end, mut long_values) = (directory.len() + 12 * fields.len() + 4, Vec::new());
        for (tag, kind, values) in fields {
            let size = if kind == SHORT { 2 } else { 4 };
            let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size));
            let mut value: Vec<u8> = bytes.collect();
            if value.len() > 4 {
                let offset = words(&[(end + long_values.len()) as u32]);
                long_values.extend(std::mem::replace(&mut value, offset));
            }
            value.resize(4, 0);
            directory.extend(words(&[tag | u32::from(kind) << 16, values.len() as u32]));
            directory.extend(value);
        }
        Some([directory, words(&[0]), long_values].concat())
    };
    encode(encode(0)?.len() as u32)
}

fn four(extents: &[i32]) -> Option<[u32; 4]> {
    (extents.len() <= 4).then(|| std::array::from_fn(|d| extents.get(d).map_or(1, |&e| e as u32)))
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
