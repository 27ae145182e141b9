//! NumPy's `.npy` files, whose last axis is Halide's dimension 0.

use super::Elements;
use anyhow::{Context, Result, bail, ensure};
use hlpipe::ir::{Kind, Type};
use hlpipe::{Parameter, View, ViewMut};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

/// A file whose header has been read.
pub struct Reader {
    pub extents: Vec<i32>,
    order: Order,
    foreign_byte_order: bool,
    data: BufReader<File>,
}

impl Reader {
    pub fn open(path: &Path, parameter: &Parameter) -> Result<Reader> {
        let mut data = BufReader::with_capacity(1 << 16, File::open(path)?);
        let header = read_header(&mut data)?;
        let dtype = header.dtype();
        let unknown = || format!("Halide has no type like its {}", dtype.descr());
        let DType::Plain(code) = &dtype else { bail!(unknown()) };
        let ty = match (code.type_char(), code.size_field()) {
            (TypeChar::Bool, 1) => Type::BOOL,
            (TypeChar::Int, size @ (1 | 2 | 4 | 8)) => Type::new(Kind::Int, 8 * size as u8),
            (TypeChar::Uint, size @ (1 | 2 | 4 | 8)) => Type::new(Kind::UInt, 8 * size as u8),
            (TypeChar::Float, size @ (2 | 4 | 8)) => Type::new(Kind::Float, 8 * size as u8),
            (TypeChar::RawData, 2) => Type::BF16,
            _ => bail!(unknown()),
        };
        let rank = header.shape().len();
        ensure!((ty, rank) == (parameter.ty, parameter.rank), "it holds {rank}-dimensional {ty}");
        let extents = header.shape().iter().rev().map(|&extent| i32::try_from(extent));
        let extents = extents.collect::<Result<_, _>>().ok().context("an extent passes 2^31")?;
        let foreign_byte_order =
            ![Endianness::of_machine(), Endianness::Irrelevant].contains(&code.endianness());
        Ok(Reader { extents, order: header.order(), foreign_byte_order, data })
    }

    pub fn read_into(mut self, mut buffer: ViewMut) -> Result<()> {
        let (rank, size) = (self.extents.len(), buffer.ty().bytes());
        if self.order == Order::Fortran {
            buffer =
                (0..rank / 2).try_fold(buffer, |buffer, d| buffer.transpose(d, rank - 1 - d))?;
        }
        let outcome = buffer.read_from(Elements(|run: &mut [u8]| {
            self.data.read_exact(run)?;
            if self.foreign_byte_order {
                run.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            Ok(())
        }));
        match outcome {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("the file is shorter than its header says")
            }
            outcome => Ok(outcome?),
        }
    }
}

/// Reads from the first block alone, which holds the whole header of any array of numbers.
fn read_header(file: &mut impl BufRead) -> Result<NpyHeader> {
    const BINARY_PREFIX: usize = 12;
    let block = file.fill_buf()?;
    // The parser's time is exponential in the nesting, and only records nest.
    let text = block.iter().skip(BINARY_PREFIX).take_while(|&&byte| byte != b'\n');
    let brackets = text.filter(|byte| b"([{".contains(byte)).count();
    ensure!(brackets <= 2, "not a .npy file of plain numbers");
    let mut rest = block;
    let header = NpyHeader::from_reader(&mut rest).context("not a valid .npy file")?;
    let length = block.len() - rest.len();
    file.consume(length);
    Ok(header)
}

pub fn write(buffer: View, out: &mut impl Write) -> Result<()> {
    let ty = buffer.ty();
    let letter = match ty.kind {
        _ if ty.is_bool() => 'b',
        Kind::Int => 'i',
        Kind::UInt => 'u',
        Kind::Float => 'f',
        Kind::BFloat => 'V',
        _ => bail!("a .npy file cannot hold the type {ty}"),
    };
    let size = ty.bytes();
    let byte_order = if size == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
    let dtype = DType::Plain(format!("{byte_order}{letter}{size}").parse()?);
    let shape: Vec<_> = buffer.shape().dims().iter().rev().map(|dim| dim.extent as u64).collect();
    WriteOptions::new_header_only()
        .dtype(dtype)
        .shape(&shape)
        .writer(&mut *out)
        .write_header_only()?;
    Ok(buffer.write_to(out)?)
}
