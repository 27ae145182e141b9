//! Decodes the constant part of a service call, whose layout is at [`Request`].

use super::abi::{ElementType, Piece, Request};
use super::device::Step;
use super::format::Value;
use super::trace::{Site, TraceKind};
use std::fmt::Write;

pub enum Service<'a> {
    Print(Message<'a>),
    Report(Message<'a>),
    Lock,
    Unlock,
    Trace(Site<'a>),
    Recall { slot: u64 },
    Borrow { slot: u64 },
    Remember { slot: u64, evictable: bool },
    DebugToFile { path: &'a str },
    Import { index: usize },
    Device(Step, &'a [u8]),
}

/// Gives the service, and how many words go with it.
///
/// # Safety
/// The pointer is to a whole request that outlives the result.
pub unsafe fn decode<'a>(request: *const u8) -> (Service<'a>, usize) {
    // SAFETY: a request starts with two numbers, the second of which counts the rest.
    let (words, mut fields) = unsafe {
        let mut header = Reader(std::slice::from_raw_parts(request, 8));
        (header.size(), Reader(std::slice::from_raw_parts(request.add(8), header.size())))
    };
    let service = match fields.choice(Request::ALL) {
        Request::Print => Service::Print(Message(fields)),
        Request::Report => Service::Report(Message(fields)),
        Request::Lock => Service::Lock,
        Request::Unlock => Service::Unlock,
        Request::Trace => Service::Trace(Site {
            kind: fields.choice(TraceKind::ALL),
            ty: ElementType::from_bits(fields.number()),
            value_index: fields.number(),
            func: fields.text(),
            tag: fields.text(),
        }),
        Request::Recall => Service::Recall { slot: fields.number().into() },
        Request::Borrow => Service::Borrow { slot: fields.number().into() },
        Request::Remember => {
            Service::Remember { slot: fields.number().into(), evictable: fields.number() != 0 }
        }
        Request::DebugToFile => Service::DebugToFile { path: fields.text() },
        Request::Import => Service::Import { index: fields.size() },
        Request::Device => Service::Device(fields.choice(Step::ALL), fields.0),
    };
    (service, words)
}

/// The pieces of a message.
pub struct Message<'a>(Reader<'a>);

impl Message<'_> {
    pub fn format(self, words: &[u64]) -> String {
        let Message(mut pieces) = self;
        let mut words = words.iter();
        let mut word = || *words.next().expect("each value has a word");
        let mut text = String::new();
        while !pieces.0.is_empty() {
            match pieces.choice(Piece::ALL) {
                Piece::Text => text.write_str(pieces.text()),
                Piece::Value => {
                    write!(text, "{}", Value(ElementType::from_bits(pieces.number()), word()))
                }
                Piece::TypeName => write!(text, "{}", ElementType::from_bits(word() as u32)),
            }
            .expect("a string accepts any text");
        }
        text
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self) -> u32 {
        let (bytes, rest) = self.0.split_first_chunk().expect("a request is whole");
        self.0 = rest;
        u32::from_le_bytes(*bytes)
    }

    fn size(&mut self) -> usize {
        self.number() as usize
    }

    fn choice<T: Copy, const N: usize>(&mut self, all: [T; N]) -> T {
        all[self.size()]
    }

    fn text(&mut self) -> &'a str {
        let length = self.size();
        let (text, rest) = self.0.split_at(length);
        self.0 = rest;
        str::from_utf8(text).expect("a request's strings are UTF-8")
    }
}

impl Request {
    const ALL: [Request; 11] = {
        use Request::*;
        [Print, Report, Lock, Unlock, Trace, Recall, Remember, DebugToFile, Import, Device, Borrow]
    };
}

impl Piece {
    const ALL: [Piece; 3] = [Piece::Text, Piece::Value, Piece::TypeName];
}
