//! `.npy` files as plain data, so that tests can make odd ones.

use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub struct Npy {
    pub descr: String,
    pub fortran_order: bool,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl Npy {
    pub fn new<T: bytemuck::Pod>(descr: &str, shape: &[u64], elements: &[T]) -> Npy {
        let bytes = bytemuck::cast_slice(elements).to_vec();
        Npy { descr: descr.into(), fortran_order: false, shape: shape.into(), bytes }
    }

    pub fn load(path: impl AsRef<Path>) -> Npy {
        let file = std::fs::read(path).unwrap();
        let mut rest = &file[..];
        let header = npyz::NpyHeader::from_reader(&mut rest).unwrap();
        Npy {
            descr: header.dtype().descr().trim_matches('\'').into(),
            fortran_order: header.order() == npyz::Order::Fortran,
            shape: header.shape().into(),
            bytes: rest.into(),
        }
    }

    pub fn save(&self, path: impl AsRef<Path>) {
        let order = if self.fortran_order { "True" } else { "False" };
        let shape: String = self.shape.iter().map(|extent| format!("{extent},")).collect();
        let descr = &self.descr;
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape})}}");
        std::fs::write(path, file_of(&header, &self.bytes)).unwrap();
    }

    /// The elements of a little-endian file.
    pub fn numbers(&self) -> Vec<f64> {
        fn each<T: bytemuck::Pod>(bytes: &[u8], widen: impl Fn(T) -> f64) -> Vec<f64> {
            bytemuck::pod_collect_to_vec(bytes).into_iter().map(widen).collect()
        }
        match &self.descr[1..] {
            "u1" => each::<u8>(&self.bytes, f64::from),
            "u2" => each::<u16>(&self.bytes, f64::from),
            "i4" => each::<i32>(&self.bytes, f64::from),
            "f4" => each::<f32>(&self.bytes, f64::from),
            other => panic!("no test reads {other} as numbers"),
        }
    }
}

/// A version 1 file with any header.
pub fn file_of(header: &str, data: &[u8]) -> Vec<u8> {
    let length = u16::try_from(header.len() + 1).unwrap().to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), b"\n", data].concat()
}
