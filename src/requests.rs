//! Encodes what a [`Program`](crate::ir::Program) asks of the runtime, as `Context::service` takes it.

use crate::ir::kernel::DeviceOp;
use crate::ir::program::{ImportId, Piece, Service, type_code};
use crate::runtime::abi::{self, Request};
use crate::runtime::device::Step;

/// The request for a service whose arguments take this many words.
///
/// # Panics
/// For `Allocate`, `Free` and `Activity`, which have entries of their own in the context.
pub fn service(service: &Service, words: usize) -> Vec<u8> {
    let start = |request| Writer::new(request, words);
    let writer = match service {
        Service::Allocate | Service::Free | Service::Activity { .. } | Service::Kernel(_) => {
            panic!("{service:?} is not a request")
        }
        Service::Print(pieces) => start(Request::Print).pieces(pieces),
        Service::Report(pieces) => start(Request::Report).pieces(pieces),
        Service::Lock => start(Request::Lock),
        Service::Unlock => start(Request::Unlock),
        Service::Trace { name, event, ty, value_index, tag } => start(Request::Trace)
            .number(*event as u32)
            .number(type_code(*ty))
            .size(*value_index)
            .text(name)
            .text(tag),
        Service::Borrow { slot } => start(Request::Borrow).size(*slot),
        Service::Recall { slot } => start(Request::Recall).size(*slot),
        Service::Remember { slot, evictable } => {
            start(Request::Remember).size(*slot).number(u32::from(*evictable))
        }
        Service::DebugToFile { path } => start(Request::DebugToFile).text(path),
        Service::Device(op) => {
            use DeviceOp::*;
            let (step, code) = match op {
                Load(code) => (Step::Load, &code[..]),
                Adopt => (Step::Adopt, &[][..]),
                Declare => (Step::Declare, &[][..]),
                Discard => (Step::Discard, &[][..]),
                Acquire => (Step::Acquire, &[][..]),
                Release => (Step::Release, &[][..]),
                Launch => (Step::Launch, &[][..]),
                Finish => (Step::Finish, &[][..]),
            };
            let mut writer = start(Request::Device).number(step as u32);
            writer.body.extend(code);
            writer
        }
    };
    writer.finish()
}

/// The request that calls an import with this many arguments.
pub fn import(import: ImportId, words: usize) -> Vec<u8> {
    Writer::new(Request::Import, words).size(import.index()).finish()
}

struct Writer {
    words: usize,
    body: Vec<u8>,
}

impl Writer {
    fn new(request: Request, words: usize) -> Writer {
        Writer { words, body: Vec::new() }.number(request as u32)
    }

    fn number(mut self, number: u32) -> Writer {
        self.body.extend(number.to_le_bytes());
        self
    }

    fn size(self, size: usize) -> Writer {
        self.number(u32::try_from(size).expect("the size of a file is limited"))
    }

    fn text(self, text: &str) -> Writer {
        let mut writer = self.size(text.len());
        writer.body.extend(text.as_bytes());
        writer
    }

    fn pieces(self, pieces: &[Piece]) -> Writer {
        pieces.iter().fold(self, |writer, piece| match piece {
            Piece::Text(text) => writer.number(abi::Piece::Text as u32).text(text),
            Piece::Value(ty) => writer.number(abi::Piece::Value as u32).number(type_code(*ty)),
            Piece::TypeName => writer.number(abi::Piece::TypeName as u32),
        })
    }

    fn finish(self) -> Vec<u8> {
        let header = Writer { words: 0, body: Vec::new() }.size(self.words).size(self.body.len());
        [header.body, self.body].concat()
    }
}
