//! Why a pipeline could not be loaded, compiled or run.

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pipeline could not be loaded, compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are not a well-formed pipeline.
    #[error("not a valid pipeline file: {0}")]
    Format(String),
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
}
