//! Keeps machine code on disk, so that the next process need not compile it.
//!
//! An entry is one file, named by its key. It starts with a hash of the rest under that key, so one
//! that is damaged, cut short or misnamed is a miss. Files appear by renaming and never change, so
//! processes need no lock.

#![cfg_attr(not(feature = "llvm"), allow(dead_code))]

use crate::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Metadata};
use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Of entries, and of those still being written. No other file is ever removed.
const SUFFIX: &str = ".hlcode";

/// A folder of compiled pipelines, for [`Options::cache`](crate::Options::cache).
///
/// Code is found again only for the same pipeline, facts, target, CPU and build of the program.
/// Any number of processes can share the folder. Nothing that goes wrong in it fails a compile.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// use hlpipe::{CodeCache, Options};
///
/// let cache = CodeCache::open(folder.path().join("code"))?.limit(16 << 20);
/// let options = Options { cache: Some(cache), ..Options::default() };
/// # Ok::<(), hlpipe::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CodeCache {
    folder: PathBuf,
    limit: u64,
    build: &'static [u8],
}

/// A hash of everything that an entry depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Key(blake3::Hash);

impl CodeCache {
    /// The cache that the command line uses: in the folder `HLPIPE_CACHE`, or none if that is `off`,
    /// and by default in `hlpipe` under the user's cache folder.
    pub fn from_env() -> Result<Option<CodeCache>> {
        folder_for(std::env::var_os("HLPIPE_CACHE")).map(CodeCache::open).transpose()
    }

    /// Uses a folder, which is made if need be. What it holds will be run, so it is refused if
    /// another user can write to it. The program must have been linked with a build id.
    pub fn open(folder: impl AsRef<Path>) -> Result<CodeCache> {
        let open = |folder: &Path| {
            let build = buildid::build_id()
                .ok_or_else(|| io::Error::other("the program was linked with no build id"))?;
            let mut builder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(folder)?;
            let folder = folder.canonicalize()?;
            check_private(&folder.metadata()?)?;
            Ok(CodeCache { folder, limit: 64 << 20, build })
        };
        let path = folder.as_ref();
        open(path).map_err(|source| Error::Io { path: path.to_owned(), source })
    }

    /// Keeps at most this many bytes, by default 64 MiB. The entries used least recently go first.
    pub fn limit(self, bytes: u64) -> CodeCache {
        CodeCache { limit: bytes, ..self }
    }

    pub(crate) fn key(&self, inputs: impl Hash) -> Key {
        let mut transcript = Transcript(Vec::new());
        (self.build, inputs).hash(&mut transcript);
        Key(blake3::hash(&transcript.0))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        let mut file = File::open(self.path(key)).ok()?;
        let metadata = file.metadata().ok().filter(|metadata| metadata.len() <= self.limit)?;
        check_private(&metadata).ok()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (_, body) =
            bytes.split_first_chunk().filter(|(seal, body)| key.seal(body) == **seal)?;
        // This only puts off its eviction.
        _ = file.set_modified(SystemTime::now());
        postcard::from_bytes(body).ok()
    }

    pub(crate) fn put(&self, key: Key, value: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_allocvec(value).map_err(io::Error::other)?;
        let bytes = [key.seal(&body).as_bytes(), &body[..]].concat();
        let room = self.limit.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.shrink_to(room)?;
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(&bytes)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        // Another process may remove any file at any time.
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok().filter(|e| e.file_name().to_string_lossy().ends_with(SUFFIX))?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?.filter_map(describe).collect();
        entries.sort();
        let mut newer = 0;
        for (_, size, path) in entries.into_iter().rev() {
            newer = size.saturating_add(newer);
            if newer > bytes {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{}{SUFFIX}", key.0))
    }
}

impl Key {
    fn seal(self, body: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), body)
    }
}

fn folder_for(setting: Option<OsString>) -> Option<PathBuf> {
    match setting.filter(|setting| !setting.is_empty()) {
        Some(setting) => (setting != "off").then(|| setting.into()),
        None => Some(dirs::cache_dir()?.join("hlpipe")),
    }
}

fn check_private(metadata: &Metadata) -> io::Result<()> {
    let is_private = cfg_select! {
        unix => {{
            use std::os::unix::fs::MetadataExt;
            // SAFETY: the call has no precondition.
            metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
        }}
        _ => { metadata.is_dir() || metadata.is_file() }
    };
    is_private.then_some(()).ok_or_else(|| io::Error::other("another user can write to it"))
}

/// The bytes that a value gives to a hasher. `Hash` promises that unequal values give different ones.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a value only writes to its hasher")
    }
}

#[cfg(test)]
mod tests;
