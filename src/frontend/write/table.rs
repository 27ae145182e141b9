//! Builds FlatBuffer tables from the same [`Field`]s that reading uses.

use crate::frontend::flat::*;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

/// Something that has been written, which a table can point to.
pub type Offset = WIPOffset<UnionWIPOffset>;

/// A member of a union, or `None` for its undefined one.
pub type Member<E> = Option<(E, Offset)>;

/// Writes a table. Halide's loader needs every string, vector and child that it reads to be there.
macro_rules! table {
    ($builder:expr, { $($field:path => $value:expr),* $(,)? }) => {{
        let mut slots = Vec::new();
        $(
            let value = $value;
            $field.put(&mut $builder, &mut slots, value);
        )*
        $crate::frontend::write::table::finish(&mut $builder, slots)
    }};
}
pub(super) use table;

/// What goes in one slot.
pub enum Slot {
    Byte(u8),
    Word(i32),
    Long(u64),
    Offset(Offset),
}

/// A way of storing that takes a `V`.
pub trait Put<V> {
    /// The contents of the field's slots.
    fn slots(builder: &mut FlatBufferBuilder, value: V) -> impl IntoIterator<Item = Slot>;
}

impl<T> Field<T> {
    pub fn put<V>(self, builder: &mut FlatBufferBuilder, slots: &mut Vec<(u16, Slot)>, value: V)
    where
        T: Put<V>,
    {
        slots.extend((self.slot..).zip(T::slots(builder, value)));
    }
}

/// Defaults are written too, or `-0.0` would come back as `0.0`.
pub fn finish(builder: &mut FlatBufferBuilder, slots: Vec<(u16, Slot)>) -> Offset {
    let start = builder.start_table();
    for (slot, contents) in slots {
        let slot = field_index_to_field_offset(slot);
        match contents {
            Slot::Byte(value) => builder.push_slot_always(slot, value),
            Slot::Word(value) => builder.push_slot_always(slot, value),
            Slot::Long(value) => builder.push_slot_always(slot, value),
            Slot::Offset(value) => builder.push_slot_always(slot, value),
        }
    }
    builder.end_table(start).as_union_value()
}

macro_rules! put {
    ($([$($generics:tt)*] $stored:ty, |$builder:pat_param, $value:ident: $from:ty| $slots:expr;)*) => {$(
        impl<$($generics)*> Put<$from> for $stored {
            fn slots($builder: &mut FlatBufferBuilder, $value: $from) -> impl IntoIterator<Item = Slot> {
                $slots
            }
        }
    )*};
}

put! {
    [] bool, |_, value: bool| [Slot::Byte(value.into())];
    [] u8, |_, value: u8| [Slot::Byte(value)];
    [] i32, |_, value: i32| [Slot::Word(value)];
    [] i64, |_, value: i64| [Slot::Long(value as u64)];
    [] u64, |_, value: u64| [Slot::Long(value)];
    [] f64, |_, value: f64| [Slot::Long(value.to_bits())];
    [E: Coded] Enum<E>, |_, value: E| [Slot::Byte(value.code())];
    [] Child, |_, value: Offset| [Slot::Offset(value)];
    [V: AsRef<[Offset]>] Children, |builder, value: V| [vector(builder, value.as_ref())];
    [V: AsRef<[u8]>] Bytes, |builder, value: V| [vector(builder, value.as_ref())];
    [V: AsRef<str>] Text, |builder, value: V| [Slot::Offset(text(builder, value))];
    [V: AsRef<str>] Prose, |builder, value: V| [Slot::Offset(text(builder, value))];
    [V: IntoIterator<Item: AsRef<str>>] Texts, |builder, value: V| [texts(builder, value)];
    [V: IntoIterator<Item: AsRef<str>>] Proses, |builder, value: V| [texts(builder, value)];
}

impl<E> Put<Member<E>> for Union<E>
where
    Option<E>: Coded,
{
    fn slots(builder: &mut FlatBufferBuilder, value: Member<E>) -> impl IntoIterator<Item = Slot> {
        let (tag, table) = member(builder, value);
        [Slot::Byte(tag), Slot::Offset(table)]
    }
}

impl<E> Put<Vec<Member<E>>> for Unions<E>
where
    Option<E>: Coded,
{
    fn slots(
        builder: &mut FlatBufferBuilder,
        values: Vec<Member<E>>,
    ) -> impl IntoIterator<Item = Slot> {
        let (tags, tables): (Vec<u8>, Vec<Offset>) =
            values.into_iter().map(|value| member(builder, value)).unzip();
        [vector(builder, &tags), vector(builder, &tables)]
    }
}

fn member<E>(builder: &mut FlatBufferBuilder, value: Member<E>) -> (u8, Offset)
where
    Option<E>: Coded,
{
    let (tag, table) = value.unzip();
    (tag.code(), table.unwrap_or_else(|| finish(builder, Vec::new())))
}

fn vector<T: flatbuffers::Push<Output: 'static>>(
    builder: &mut FlatBufferBuilder,
    items: &[T],
) -> Slot {
    Slot::Offset(builder.create_vector(items).as_union_value())
}

fn text(builder: &mut FlatBufferBuilder, text: impl AsRef<str>) -> Offset {
    builder.create_string(text.as_ref()).as_union_value()
}

fn texts(builder: &mut FlatBufferBuilder, items: impl IntoIterator<Item: AsRef<str>>) -> Slot {
    let offsets: Vec<Offset> = items.into_iter().map(|item| text(builder, item)).collect();
    vector(builder, &offsets)
}
