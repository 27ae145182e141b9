//! Output files that appear whole and together, or not at all.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Temporary files, each beside the path that it is to replace. Dropping this deletes them.
#[derive(Default)]
pub struct Staged(Vec<(NamedTempFile, PathBuf)>);

impl Staged {
    /// Opens a file that [`Staged::commit`] will move to `path`.
    pub fn create(&mut self, path: &Path) -> Result<File> {
        self.try_create(path).with_context(|| cannot_write(path))
    }

    /// Like [`Staged::create`], and has `contents` fill the file.
    pub fn write(
        &mut self,
        path: &Path,
        contents: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
    ) -> Result<()> {
        let mut file = BufWriter::with_capacity(1 << 16, self.create(path)?);
        contents(&mut file).and_then(|()| Ok(file.flush()?)).with_context(|| cannot_write(path))
    }

    pub fn commit(self) -> Result<()> {
        for (file, path) in self.0 {
            file.persist(&path).map_err(|e| e.error).with_context(|| cannot_write(&path))?;
        }
        Ok(())
    }

    fn try_create(&mut self, path: &Path) -> Result<File> {
        // A link is written through, as it would be by any other program.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        ensure!(path.is_file() || !path.exists(), "it is not a plain file");
        ensure!(self.0.iter().all(|(_, other)| *other != path), "it is named twice");
        let folder = path.parent().filter(|folder| folder.is_dir());
        let folder = folder.context("its folder does not exist")?;
        // `tempfile_in` would make the file private to its owner.
        let file = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        if let Ok(old) = path.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        let handle = file.as_file().try_clone()?;
        self.0.push((file, path));
        Ok(handle)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
