//! Damages the bytes of real files.

use crate::support::Dice;
use std::fs;

/// The file of one workload, with a few of its bytes changed.
pub fn damaged(seed: u64) -> Vec<u8> {
    let folders =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/workloads")).unwrap();
    let mut paths: Vec<_> =
        folders.map(|folder| folder.unwrap().path().join("pipeline.hlpipe")).collect();
    paths.sort();
    let dice = &mut Dice::new(seed);
    let mut bytes = fs::read(dice.pick(&paths)).unwrap();
    for _ in 0..dice.pick(&[1, 2, 4, 8, 16]) {
        // Most of a file is zeros: padding, and the high bytes of small numbers.
        let places = std::iter::repeat_with(|| dice.int(0..=bytes.len() as i32 - 9) as usize);
        let [at, from] = *places.filter(|&at| bytes[at] != 0).take(2).collect::<Vec<_>>() else {
            unreachable!()
        };
        match dice.int(0..=99) {
            0..40 => bytes[at] ^= 1 << dice.int(0..=7),
            40..60 => bytes[at] = bytes[at].wrapping_add_signed(dice.pick(&[-4, -1, 1, 4])),
            60..75 => bytes[at] = dice.bits() as u8,
            75..88 => bytes[at & !3..][..4]
                .copy_from_slice(&dice.pick(&[0, -1, i32::MAX, i32::MIN]).to_le_bytes()),
            88..99 => bytes.copy_within(from & !3..(from & !3) + 8, at & !3),
            _ => return bytes[..at].to_vec(),
        }
    }
    bytes
}
