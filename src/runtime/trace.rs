//! Halide's trace events, with their text and binary forms.

use super::abi::ElementType;
use super::format::Value;
use std::borrow::Cow;
use std::fmt;

/// Something that a traced pipeline did. It displays as the line that Halide prints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceEvent<'a> {
    pub id: i32,
    /// The id of the event that encloses this one, or zero.
    pub parent: i32,
    pub kind: TraceKind,
    /// The Func or input, or for the pipeline's own events its first output.
    pub func: &'a str,
    /// The type of what was loaded or stored, with its lanes.
    pub ty: ElementType,
    /// Which value of a tuple that was.
    pub value_index: u32,
    /// The bits of each lane of a load or store.
    pub values: &'a [u64],
    /// For a load or store, the lanes of each dimension in turn; for a region, each min and extent.
    pub coordinates: Vec<i32>,
    pub tag: Cow<'a, str>,
}

/// Halide's `halide_trace_event_code_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TraceKind {
    Load,
    Store,
    BeginRealization,
    EndRealization,
    Produce,
    EndProduce,
    Consume,
    EndConsume,
    BeginPipeline,
    EndPipeline,
    Tag,
}

/// The part of an event that is known when the program is compiled.
pub struct Site<'a> {
    pub kind: TraceKind,
    pub ty: ElementType,
    pub value_index: u32,
    pub func: &'a str,
    pub tag: &'a str,
}

/// The type that Halide gives an event other than a load or a store.
const NO_VALUE: ElementType = ElementType { code: ElementType::HANDLE, bits: 0, lanes: 0 };

impl<'a> Site<'a> {
    pub fn event(self, id: i32, words: &'a [u64]) -> TraceEvent<'a> {
        let Site { kind, ty, value_index, func, tag } = self;
        let ty = if kind.has_value() { ty } else { NO_VALUE };
        let (values, rest) = words[1..].split_at(ty.lanes.into());
        let (parent, mut tag) = (words[0] as i32, Cow::from(tag));
        let mut coordinates: Vec<i32> = rest.iter().map(|&word| word as i32).collect();
        if kind == TraceKind::Tag {
            // A tag has no coordinates; these are the end of its text, which only the run can know.
            tag.to_mut().extend(coordinates.drain(..).map(|number| format!(" {number}")));
        }
        TraceEvent { id, parent, kind, func, ty, value_index, values, coordinates, tag }
    }
}

impl TraceEvent<'_> {
    /// The event as a `halide_trace_packet_t`. A trace file is a sequence of these.
    pub fn packet(&self) -> Vec<u8> {
        let header = [
            0,
            self.id,
            self.ty.to_bits() as i32,
            self.kind as i32,
            self.parent,
            self.value_index as i32,
            self.coordinates.len() as i32,
        ];
        let numbers = header.iter().chain(&self.coordinates);
        let mut packet: Vec<u8> = numbers.flat_map(|number| number.to_le_bytes()).collect();
        for value in self.values {
            packet.extend(&value.to_le_bytes()[..self.ty.bytes()]);
        }
        for text in [self.func, &self.tag] {
            packet.extend(text.bytes().take_while(|&byte| byte != 0).chain([0]));
        }
        let size = packet.len().next_multiple_of(4);
        packet.resize(size, 0);
        packet[..4].copy_from_slice(&(size as u32).to_le_bytes());
        packet
    }
}

impl fmt::Display for TraceEvent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lanes = usize::from(self.ty.lanes.max(1));
        let list = |items: Vec<String>| {
            let vectors = items.chunks(lanes).map(|vector| format!("<{}>", vector.join(", ")));
            if lanes == 1 { items.join(", ") } else { vectors.collect::<Vec<_>>().join(", ") }
        };
        let coordinates = list(self.coordinates.iter().map(i32::to_string).collect());
        write!(f, "{} {}.{}({coordinates})", self.kind.name(), self.func, self.value_index)?;
        if !self.values.is_empty() {
            // Here a bool is a number.
            let ty = ElementType { bits: self.ty.bits.max(8), ..self.ty };
            let values = self.values.iter().map(|&bits| Value(ty, bits).to_string());
            write!(f, " = {}", list(values.collect()))?;
        }
        if self.tag.is_empty() { Ok(()) } else { write!(f, " tag = \"{}\"", self.tag) }
    }
}

impl TraceKind {
    /// In the order of Halide's codes, which `.hlbc` files also store.
    pub(crate) const ALL: [TraceKind; 11] = [
        TraceKind::Load,
        TraceKind::Store,
        TraceKind::BeginRealization,
        TraceKind::EndRealization,
        TraceKind::Produce,
        TraceKind::EndProduce,
        TraceKind::Consume,
        TraceKind::EndConsume,
        TraceKind::BeginPipeline,
        TraceKind::EndPipeline,
        TraceKind::Tag,
    ];

    pub(crate) fn has_value(self) -> bool {
        matches!(self, TraceKind::Load | TraceKind::Store)
    }

    fn name(self) -> &'static str {
        match self {
            TraceKind::Load => "Load",
            TraceKind::Store => "Store",
            TraceKind::BeginRealization => "Begin realization",
            TraceKind::EndRealization => "End realization",
            TraceKind::Produce => "Produce",
            TraceKind::EndProduce => "End produce",
            TraceKind::Consume => "Consume",
            TraceKind::EndConsume => "End consume",
            TraceKind::BeginPipeline => "Begin pipeline",
            TraceKind::EndPipeline => "End pipeline",
            TraceKind::Tag => "Tag",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_store_as_text_and_as_a_packet() {
        let ty = ElementType { code: ElementType::INT, bits: 16, lanes: 2 };
        let site = Site { kind: TraceKind::Store, ty, value_index: 1, func: "f", tag: "" };
        let event = site.event(9, &[4, 0xffff, 7, 2, 3, 5, 5]);
        assert_eq!(event.to_string(), "Store f.1(<2, 3>, <5, 5>) = <-1, 7>");
        let words = [52, 9, 0x0002_1000, 1, 4, 1, 4, 2, 3, 5, 5, 0x0007_ffff, u32::from(b'f')];
        assert_eq!(event.packet(), words.map(u32::to_le_bytes).concat());
    }
}
