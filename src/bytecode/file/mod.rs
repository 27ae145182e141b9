//! The bytes of a `.hlbc` file, in both directions. `docs/bytecode.md` is their specification.

mod read;
mod write;

use crate::signature::Role;

pub use read::read;
pub use write::write;

const MAGIC: &[u8; 8] = b"\x89HLBC\r\n\x1a";
/// The newest version. Every earlier one stays readable.
const VERSION: u32 = 1;

/// A role's number is its position here.
const ROLES: [Role; 3] = [Role::Scalar, Role::Input, Role::Output];

/// The kinds of an extern function's parameters.
mod parameter {
    pub const SCALAR: u8 = 0;
    pub const TEXT: u8 = 1;
    pub const INPUT: u8 = 2;
    pub const OUTPUT: u8 = 3;
}

/// The kinds of a message's pieces.
mod piece {
    pub const TEXT: u8 = 0;
    pub const VALUE: u8 = 1;
    pub const TYPE_NAME: u8 = 2;
}
