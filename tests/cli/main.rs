//! Tests of the binary, as a user runs it. `make data` writes the pipelines that they read.

#[cfg(feature = "llvm")]
mod aot;
mod arrays;
mod cases;
mod commands;
#[cfg(feature = "llvm")]
mod measurements;
mod npy;
#[cfg(feature = "image")]
mod pictures;
mod refusals;
mod tune;

use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path)
}

/// `@path` stands for `tests/data/path.hlpipe`, and `^path` for a path in the repository.
fn words(line: &str) -> impl Iterator<Item = String> {
    line.split_whitespace().map(|word| match word.split_at_checked(1) {
        Some(("@", name)) => data(&format!("{name}.hlpipe")).display().to_string(),
        Some(("^", path)) => format!("{}/{path}", env!("CARGO_MANIFEST_DIR")),
        _ => word.to_owned(),
    })
}

/// An empty working directory, and the `HLPIPE_CACHE` of what runs there.
struct Folder(TempDir, &'static str);

/// How a process ended.
#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Folder {
        Folder::with_cache("off")
    }

    fn with_cache(setting: &'static str) -> Folder {
        Folder(TempDir::new().unwrap(), setting)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Runs the binary with a line of [`words`].
    fn hlpipe(&self, line: &str) -> Outcome {
        self.hlpipe_with(words(line))
    }

    fn hlpipe_with(&self, words: impl IntoIterator<Item = String>) -> Outcome {
        self.run_with([env!("CARGO_BIN_EXE_hlpipe").into()].into_iter().chain(words))
    }

    /// Runs any program.
    #[cfg(feature = "llvm")]
    fn run(&self, line: &str) -> Outcome {
        self.run_with(words(line))
    }

    fn run_with(&self, mut words: impl Iterator<Item = String>) -> Outcome {
        let mut command = Command::new(words.next().unwrap());
        let output =
            command.args(words).current_dir(&self.0).env("HLPIPE_CACHE", self.1).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Outcome {
    /// Gives the standard output.
    #[track_caller]
    fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn fails(self, status: i32, phrase: &str) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
    }
}
