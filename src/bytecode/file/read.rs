//! Decodes a module. Whether its parts agree with each other is for the verifier to say.

use super::{MAGIC, ROLES, VERSION, parameter, piece};
use crate::bytecode::module::{Function, Import, Instruction, Module, SlotType, type_of_code};
use crate::bytecode::opcodes::{Element, Encoding, ImportKind, MathFunction, Opcode};
use crate::ir::program::{self, Piece, Service};
use crate::ir::{Dimension, Type};
use crate::runtime::TraceKind;
use crate::signature::Parameter;
use crate::{Error, Result, Scalar};

pub fn read(bytes: &[u8]) -> Result<Module> {
    let invalid = |why: &str| Error::Bytecode(why.into());
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| invalid("it has no magic number"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(|| invalid("it is cut short"))?;
    let version = u32::from_le_bytes(*version);
    if !(1..=VERSION).contains(&version) {
        let why = format!("it has version {version}, and this hlpipe reads up to {VERSION}");
        return Err(Error::Bytecode(why));
    }
    let (body, checksum) = rest.split_last_chunk().ok_or_else(|| invalid("it is cut short"))?;
    let end = bytes.len() - checksum.len();
    if crc32fast::hash(&bytes[..end]) != u32::from_le_bytes(*checksum) {
        return Err(invalid("its checksum is wrong, so it is damaged or cut short"));
    }
    let mut file = Reader(body);
    file.module().map_err(|Expected(what)| {
        Error::Bytecode(format!("{what} was expected before byte {}", end - file.0.len()))
    })
}

/// The bytes that are still to be read.
struct Reader<'a>(&'a [u8]);

struct Expected(&'static str);

type Read<T> = Result<T, Expected>;

impl<'a> Reader<'a> {
    fn module(&mut self) -> Read<Module> {
        let module = Module {
            parameters: self.list(Reader::parameter)?,
            data: self.list(|file| Ok(file.bytes()?.into()))?,
            imports: self.list(Reader::import)?,
            functions: self.list(Reader::function)?,
        };
        if self.0.is_empty() { Ok(module) } else { Err(Expected("the checksum")) }
    }

    fn parameter(&mut self) -> Read<Parameter> {
        let name = self.text()?.into();
        let role = self.choice("a role", |number| ROLES.get(usize::from(number)).copied())?;
        let (ty, alignment) = (self.scalar_type()?, self.size()?);
        let fixed = self.list(|file| {
            Ok(Dimension {
                min: file.optional()?,
                extent: file.optional()?,
                stride: file.optional()?,
            })
        })?;
        let default = self.optional()?.map(|bits: i64| Scalar::from_bits(ty, bits as u64));
        Ok(Parameter { name, role, ty, rank: fixed.len(), alignment, fixed, default })
    }

    fn optional<T: TryFrom<i64>>(&mut self) -> Read<Option<T>> {
        match self.list(Reader::signed)?[..] {
            [] => Ok(None),
            [number] => number.try_into().map(Some).map_err(|_| Expected("a smaller number")),
            _ => Err(Expected("at most one number")),
        }
    }

    fn import(&mut self) -> Read<Import> {
        Ok(Import::Service(match self.choice("a kind of import", ImportKind::from_number)? {
            ImportKind::Extern => {
                return Ok(Import::Extern(program::Import {
                    name: self.text()?.into(),
                    parameters: self.list(Reader::extern_parameter)?,
                    result: self.scalar_type()?,
                }));
            }
            ImportKind::Math => {
                return self.choice("a math function", MathFunction::from_number).map(Import::Math);
            }
            ImportKind::Print => Service::Print(self.list(Reader::piece)?),
            ImportKind::Report => Service::Report(self.list(Reader::piece)?),
            ImportKind::Lock => Service::Lock,
            ImportKind::Unlock => Service::Unlock,
            ImportKind::Trace => Service::Trace {
                name: self.text()?.into(),
                event: self.choice("an event", |number| {
                    TraceKind::ALL.get(usize::from(number)).copied()
                })?,
                ty: self.ty()?,
                value_index: self.size()?,
                tag: self.text()?.into(),
            },
            ImportKind::Recall => Service::Recall { slot: self.size()? },
            ImportKind::Remember => Service::Remember {
                slot: self.size()?,
                evictable: self.choice("0 or 1", |number| bool::try_from(number).ok())?,
            },
            ImportKind::DebugToFile => Service::DebugToFile { path: self.text()?.into() },
        }))
    }

    fn extern_parameter(&mut self) -> Read<program::Parameter> {
        match self.byte()? {
            parameter::SCALAR => self.scalar_type().map(program::Parameter::Scalar),
            parameter::TEXT => Ok(program::Parameter::Text),
            parameter::INPUT => Ok(program::Parameter::Input),
            parameter::OUTPUT => Ok(program::Parameter::Output),
            _ => Err(Expected("a kind of parameter")),
        }
    }

    fn piece(&mut self) -> Read<Piece> {
        match self.byte()? {
            piece::TEXT => Ok(Piece::Text(self.text()?.into())),
            piece::VALUE => self.scalar_type().map(Piece::Value),
            piece::TYPE_NAME => Ok(Piece::TypeName),
            _ => Err(Expected("a piece of a message")),
        }
    }

    fn function(&mut self) -> Read<Function> {
        let (name, parameters) = (self.text()?.into(), self.size()?);
        let slots: Vec<SlotType> = self.list(Reader::slot_type)?;
        let locals = self.list(Reader::size)?;
        let code = self.list(|file| file.instruction(&slots))?;
        Ok(Function { name, parameters, slots, locals, code })
    }

    fn slot_type(&mut self) -> Read<SlotType> {
        let element = self.choice("a type of slot", Element::from_number)?;
        let lanes = u16::try_from(self.size()?).ok().filter(|&lanes| lanes > 0);
        Ok(SlotType { element, lanes: lanes.ok_or(Expected("from 1 to 65535 lanes"))? })
    }

    fn instruction(&mut self, slots: &[SlotType]) -> Read<Instruction> {
        let opcode = self.choice("an opcode that this hlpipe knows", Opcode::from_number)?;
        let Instruction { mut result, mut inputs, mut numbers, .. } =
            Instruction::new(opcode, None, &[], &[]);
        let slot = |file: &mut Self| {
            Some(file.size()?).filter(|&slot| slot < slots.len()).ok_or(Expected("a slot"))
        };
        for letter in opcode.operands() {
            match letter {
                b'o' | b'r' => result = Some(slot(self)?),
                b'R' => match self.list(slot)?[..] {
                    [] => {}
                    [only] => result = Some(only),
                    _ => return Err(Expected("at most one result")),
                },
                b's' => inputs.push(slot(self)?),
                b'S' => inputs.extend(self.list(slot)?),
                b'i' => numbers.push(self.signed()?),
                b'I' => numbers.extend(self.list(Reader::signed)?),
                b'c' => numbers.extend(self.constant(slots[result.expect("it comes first")])?),
                _ => numbers.push(self.size()? as i64),
            }
        }
        Ok(Instruction { opcode, result, inputs, numbers })
    }

    fn constant(&mut self, ty: SlotType) -> Read<Vec<i64>> {
        let stored = match self.choice("an encoding of a constant", Encoding::from_number)? {
            Encoding::Dense => ty,
            Encoding::Splat => ty.scalar(),
        };
        let bits = |lane: &[u8]| lane.iter().rfold(0, |bits, &byte| bits << 8 | i64::from(byte));
        Ok(self.take(stored.bytes())?.chunks(ty.element.bytes()).map(bits).collect())
    }

    /// Each item takes at least a byte, so a false count cannot take much memory.
    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        (0..self.size()?).map(|_| read(self)).collect()
    }

    fn text(&mut self) -> Read<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Expected("UTF-8"))
    }

    fn bytes(&mut self) -> Read<&'a [u8]> {
        let count = self.size()?;
        self.take(count)
    }

    fn scalar_type(&mut self) -> Read<Type> {
        Some(self.ty()?).filter(|ty| !ty.is_vector()).ok_or(Expected("a scalar type"))
    }

    fn ty(&mut self) -> Read<Type> {
        let code = u32::from_le_bytes(bytemuck::pod_read_unaligned(self.take(4)?));
        type_of_code(code).ok_or(Expected("a type"))
    }

    fn choice<T>(&mut self, what: &'static str, find: impl Fn(u8) -> Option<T>) -> Read<T> {
        find(self.byte()?).ok_or(Expected(what))
    }

    fn byte(&mut self) -> Read<u8> {
        Ok(self.take(1)?[0])
    }

    fn take(&mut self, count: usize) -> Read<&'a [u8]> {
        self.0.split_off(..count).ok_or(Expected("more data"))
    }

    fn size(&mut self) -> Read<usize> {
        let number = leb128::read::unsigned(&mut self.0).ok().and_then(|n| u32::try_from(n).ok());
        number.map(|n| n as usize).ok_or(Expected("a number of up to 32 bits"))
    }

    fn signed(&mut self) -> Read<i64> {
        leb128::read::signed(&mut self.0).map_err(|_| Expected("a number of up to 64 bits"))
    }
}
