//! Why a pipeline could not be loaded, compiled or run.

use crate::runtime::Failure;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pipeline could not be loaded, compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io { path: std::path::PathBuf, source: std::io::Error },
    /// The bytes are not a well-formed pipeline.
    #[error("not a valid pipeline file: {0}")]
    Format(String),
    /// The bytes are not well-formed bytecode.
    #[error("not a valid bytecode file: {0}")]
    Bytecode(String),
    /// A definition or its schedule has no meaning. The message names the Func.
    #[error("{0}")]
    Invalid(String),
    /// The pipeline is larger than a documented limit.
    #[error("limit exceeded: {0}")]
    Limit(String),
    /// The pipeline is valid, but needs something that hlpipe lacks.
    #[error("not implemented: {0}")]
    Unsupported(String),
    /// The system would not let machine code be loaded.
    #[error("cannot load machine code: {0}")]
    Load(String),
    /// A shape is impossible, or does not suit its memory, or there is no memory for it.
    #[error("{0}")]
    Buffer(String),
    /// An argument or option is unknown, missing, repeated, or of the wrong type or rank.
    #[error("{0}")]
    Argument(String),
    /// The pipeline calls a function that the host does not supply in that form.
    #[error("{0}")]
    Extern(String),
    /// The pipeline failed as it ran, or refused its arguments' shapes or values.
    #[error("{message}")]
    Run {
        /// Halide's `halide_error_code_t`, or the result of an extern stage.
        code: i32,
        message: String,
    },
    /// The caller stopped the run.
    #[error("the run was cancelled")]
    Cancelled,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        match failure {
            Failure::Cancelled => Error::Cancelled,
            Failure::Error { code, message } => Error::Run { code, message },
        }
    }
}
