//! Reads the fields of FlatBuffer tables, verifying each as it goes.
//!
//! `flatc` cannot generate Rust for a schema with vectors of unions, so a [`Field`] says what a slot
//! holds. Nothing is read through the crate's unchecked accessors.

use super::limits;
use crate::{Error, Result};
use flatbuffers::{
    InvalidFlatbuffer, Vector, Verifiable, Verifier, VerifierOptions, field_index_to_field_offset,
};
use std::cell::RefCell;
use std::marker::PhantomData;

/// Calls `read` with the root table of a FlatBuffer.
pub fn with_root<R>(bytes: &[u8], read: impl FnOnce(Table) -> Result<R>) -> Result<R> {
    let options = VerifierOptions {
        max_depth: usize::MAX,
        max_tables: usize::MAX,
        max_apparent_size: bytes.len().saturating_mul(limits::READS_PER_BYTE),
        ignore_missing_null_terminator: false,
    };
    let file = File { bytes, verifier: RefCell::new(Verifier::new(&options, bytes)) };
    let foreign =
        |_| Error::Format("it does not begin as a serialized Halide pipeline does".into());
    read(Table { file: &file, position: file.follow(0).map_err(foreign)? })
}

struct File<'a> {
    bytes: &'a [u8],
    verifier: RefCell<Verifier<'a, 'a>>,
}

/// A table of the file.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a File<'a>,
    position: usize,
}

/// A slot of a table that holds a `T`.
pub struct Field<T> {
    pub slot: u16,
    pub name: &'static str,
    holds: PhantomData<T>,
}

/// How something is stored in a slot, and what reading it gives. An absent one is zero or empty.
pub trait Stored {
    type Value<'a>;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<Self::Value<'a>>;
}

/// An enum that is stored as a byte.
pub trait Coded: Copy + PartialEq + 'static {
    const NAME: &'static str;
    /// Where several codes mean the same, the first is written.
    const CODES: &'static [(u8, Self)];

    fn code(self) -> u8 {
        Self::CODES.iter().find(|entry| entry.1 == self).expect("a pipeline holds only these").0
    }

    fn from_code(code: u8) -> Result<Self> {
        let found = Self::CODES.iter().find(|entry| entry.0 == code).map(|entry| entry.1);
        found.ok_or_else(|| Error::Format(format!("{code} is not a known {}", Self::NAME)))
    }
}

pub struct Text;
pub struct Texts;
pub struct Bytes;
/// Text for people, in which a byte that is not UTF-8 is replaced. In a name it is an error.
pub struct Prose;
pub struct Proses;
pub struct Child;
pub struct Children;
pub struct Enum<E>(PhantomData<E>);
/// A table whose kind is in this slot, and whose offset is in the next.
pub struct Union<E>(PhantomData<E>);
/// As [`Union`], with a vector in each slot.
pub struct Unions<E>(PhantomData<E>);

impl<T> Clone for Field<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Field<T> {}

impl<T> Field<T> {
    pub const fn new(slot: u16, name: &'static str) -> Self {
        Field { slot, name, holds: PhantomData }
    }
}

impl<'a> Table<'a> {
    pub fn get<T: Stored>(self, field: Field<T>) -> Result<T::Value<'a>> {
        T::read(self, field.slot)
    }

    /// A table that must be there.
    pub fn child(self, field: Field<Child>) -> Result<Table<'a>> {
        let name = field.name;
        self.get(field)?.ok_or_else(|| Error::Format(format!("{name} is missing")))
    }

    pub fn has<T>(self, field: Field<T>) -> Result<bool> {
        Ok(self.find(field.slot)?.is_some())
    }

    /// Where a slot's value lies.
    fn find(self, slot: u16) -> Result<Option<usize>> {
        self.file.verify(|verifier| {
            let mut table = verifier.visit_table(self.position)?;
            let position = table.deref(field_index_to_field_offset(slot));
            table.finish();
            position
        })
    }

    /// Where the offset in a slot points.
    fn target(self, slot: u16) -> Result<Option<usize>> {
        self.find(slot)?.map(|position| self.file.follow(position)).transpose()
    }

    /// Reads what each offset of a vector points to.
    fn list<T>(self, slot: u16, read: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
        let Some(start) = self.target(slot)? else { return Ok(Vec::new()) };
        let length = self.file.vector::<Vector<u32>>(start, 4)?.len();
        (0..length).step_by(4).map(|offset| read(self.file.follow(start + 4 + offset)?)).collect()
    }
}

impl<'a> File<'a> {
    fn verify<R>(
        &self,
        check: impl FnOnce(&mut Verifier<'a, 'a>) -> Result<R, InvalidFlatbuffer>,
    ) -> Result<R> {
        check(&mut self.verifier.borrow_mut()).map_err(|error| match error {
            InvalidFlatbuffer::ApparentSizeTooLarge => Error::Limit(format!(
                "the file shares its parts so that it stands for over {} times its size",
                limits::READS_PER_BYTE
            )),
            other => Error::Format(other.to_string().trim_end().to_owned()),
        })
    }

    fn follow(&self, position: usize) -> Result<usize> {
        let offset = self.verify(|verifier| verifier.get_uoffset(position))?;
        Ok(position.saturating_add(offset as usize))
    }

    /// The contents of a vector or string whose elements have this size.
    fn vector<V: Verifiable>(&self, position: usize, size: usize) -> Result<&'a [u8]> {
        let length = self.verify(|verifier| {
            V::run_verifier(verifier, position)?;
            verifier.get_uoffset(position)
        })?;
        Ok(&self.bytes[position + 4..][..length as usize * size])
    }

    fn text(&self, position: usize) -> Result<&'a str> {
        str::from_utf8(self.vector::<Vector<u8>>(position, 1)?)
            .map_err(|_| Error::Format(format!("the string at byte {position} is not UTF-8")))
    }
}

macro_rules! scalars {
    ($($scalar:ty),*) => {$(
        impl Stored for $scalar {
            type Value<'a> = $scalar;

            fn read(table: Table, slot: u16) -> Result<$scalar> {
                let mut bytes = [0; size_of::<$scalar>()];
                if let Some(position) = table.find(slot)? {
                    table.file.verify(|verifier| verifier.in_buffer::<$scalar>(position))?;
                    bytes.copy_from_slice(&table.file.bytes[position..][..size_of::<$scalar>()]);
                }
                Ok(<$scalar>::from_le_bytes(bytes))
            }
        }
    )*};
}
scalars!(u8, i32, i64, u64, f64);

impl Stored for bool {
    type Value<'a> = bool;

    fn read(table: Table, slot: u16) -> Result<bool> {
        Ok(u8::read(table, slot)? != 0)
    }
}

impl<E: Coded> Stored for Enum<E> {
    type Value<'a> = E;

    fn read(table: Table, slot: u16) -> Result<E> {
        E::from_code(u8::read(table, slot)?)
    }
}

impl Stored for Text {
    type Value<'a> = &'a str;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<&'a str> {
        table.target(slot)?.map_or(Ok(""), |position| table.file.text(position))
    }
}

impl Stored for Texts {
    type Value<'a> = Vec<&'a str>;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<Vec<&'a str>> {
        table.list(slot, |position| table.file.text(position))
    }
}

impl Stored for Bytes {
    type Value<'a> = &'a [u8];

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<&'a [u8]> {
        table.target(slot)?.map_or(Ok(&[]), |position| table.file.vector::<Vector<u8>>(position, 1))
    }
}

impl Stored for Prose {
    type Value<'a> = String;

    fn read(table: Table, slot: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(Bytes::read(table, slot)?).into_owned())
    }
}

impl Stored for Proses {
    type Value<'a> = Vec<String>;

    fn read(table: Table, slot: u16) -> Result<Vec<String>> {
        let bytes = |position| table.file.vector::<Vector<u8>>(position, 1);
        table.list(slot, |position| Ok(String::from_utf8_lossy(bytes(position)?).into_owned()))
    }
}

impl Stored for Child {
    type Value<'a> = Option<Table<'a>>;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<Option<Table<'a>>> {
        Ok(table.target(slot)?.map(|position| Table { position, ..table }))
    }
}

impl Stored for Children {
    type Value<'a> = Vec<Table<'a>>;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<Vec<Table<'a>>> {
        table.list(slot, |position| Ok(Table { position, ..table }))
    }
}

/// A member of a union. It is `None` where the file has no table, or one that stands for none.
pub type Tagged<'a, E> = Option<(E, Table<'a>)>;

impl<E> Stored for Union<E>
where
    Option<E>: Coded,
{
    type Value<'a> = Tagged<'a, E>;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<Tagged<'a, E>> {
        Ok(Enum::<Option<E>>::read(table, slot)?.zip(Child::read(table, slot + 1)?))
    }
}

impl<E> Stored for Unions<E>
where
    Option<E>: Coded,
{
    type Value<'a> = Vec<Tagged<'a, E>>;

    fn read<'a>(table: Table<'a>, slot: u16) -> Result<Vec<Tagged<'a, E>>> {
        let (tags, tables) = (Bytes::read(table, slot)?, Children::read(table, slot + 1)?);
        if tags.len() != tables.len() {
            return Err(Error::Format("a vector of unions has the wrong number of tags".into()));
        }
        let member = |(&tag, table)| Ok(Option::<E>::from_code(tag)?.zip(Some(table)));
        tags.iter().zip(tables).map(member).collect()
    }
}
