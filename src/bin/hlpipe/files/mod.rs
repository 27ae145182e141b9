//! Where the elements of buffers come from, and where they go.

mod npy;
#[cfg(feature = "image")]
mod picture;
mod random;
mod staged;

pub use staged::Staged;

use anyhow::{Result, bail, ensure};
use hlpipe::{Parameter, View, ViewMut};
use std::path::{Path, PathBuf};

/// The contents of an input, before they are in its buffer.
pub enum Source {
    Zeros,
    Random,
    Npy(npy::Reader),
    #[cfg(feature = "image")]
    Picture(picture::Reader),
}

/// The file of an output.
pub struct Sink {
    path: PathBuf,
    format: Format,
}

enum Format {
    Npy,
    /// With its extension, in lower case.
    #[cfg(feature = "image")]
    Picture(String),
}

impl Source {
    /// `value` is a path, `zeros` or `random`.
    pub fn open(value: &str, parameter: &Parameter, channels: Option<i32>) -> Result<Source> {
        let path = Path::new(value);
        let source = match value {
            "zeros" => Source::Zeros,
            "random" => Source::Random,
            _ => match Format::of(path)? {
                Format::Npy => Source::Npy(npy::Reader::open(path, parameter)?),
                #[cfg(feature = "image")]
                Format::Picture(_) => {
                    return picture::Reader::open(path, parameter, channels).map(Source::Picture);
                }
            },
        };
        ensure!(channels.is_none(), "--channels is only for pictures");
        Ok(source)
    }

    /// None if it can have any size.
    pub fn extents(&self) -> Option<&[i32]> {
        match self {
            Source::Zeros | Source::Random => None,
            Source::Npy(file) => Some(&file.extents),
            #[cfg(feature = "image")]
            Source::Picture(file) => Some(&file.extents),
        }
    }

    /// The buffer holds zeros, and has the parameter's type and these extents.
    pub fn fill(self, buffer: ViewMut, seed: u64) -> Result<()> {
        match self {
            Source::Zeros => Ok(()),
            Source::Random => random::fill(buffer, seed),
            Source::Npy(file) => file.read_into(buffer),
            #[cfg(feature = "image")]
            Source::Picture(file) => file.read_into(buffer),
        }
    }
}

impl Sink {
    pub fn new(path: impl Into<PathBuf>) -> Result<Sink> {
        let path = path.into();
        Ok(Sink { format: Format::of(&path)?, path })
    }

    pub fn save(&self, buffer: View, staged: &mut Staged) -> Result<()> {
        staged.write(&self.path, |file| match &self.format {
            Format::Npy => npy::write(buffer, file),
            #[cfg(feature = "image")]
            Format::Picture(extension) => picture::write(buffer, extension, file),
        })
    }
}

impl Format {
    fn of(path: &Path) -> Result<Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match extension.as_str() {
            "npy" => Ok(Format::Npy),
            #[cfg(feature = "image")]
            "png" | "jpg" | "jpeg" | "tif" | "tiff" | "pgm" | "ppm" | "pnm" => {
                Ok(Format::Picture(extension))
            }
            _ if cfg!(feature = "image") => {
                bail!("unknown kind of file; use .npy, .png, .jpg, .tif, .pgm or .ppm")
            }
            _ => bail!("this build lacks the `image` feature; use .npy"),
        }
    }
}

/// A stream that a function fills, with as many whole elements as are asked for at a time.
struct Elements<F>(F);

impl<F: FnMut(&mut [u8]) -> std::io::Result<()>> std::io::Read for Elements<F> {
    fn read(&mut self, run: &mut [u8]) -> std::io::Result<usize> {
        (self.0)(run).map(|()| run.len())
    }
}
