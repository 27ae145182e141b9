//! A shared library of extern functions.

use crate::{Error, Result};
use std::error::Error as _;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

pub struct Library {
    loaded: libloading::Library,
    /// Canonical.
    path: PathBuf,
}

impl Library {
    /// # Safety
    /// The library's initializers and finalizers are safe to run.
    pub unsafe fn open(path: &Path) -> Result<Library> {
        let refuse =
            |cause: String| Error::Extern(format!("cannot load {}: {cause}", path.display()));
        let path = path.canonicalize().map_err(|error| refuse(error.to_string()))?;
        // SAFETY: the caller's promise.
        let loaded = unsafe { libloading::Library::new(&path) }
            .map_err(|error| refuse(error.source().unwrap_or(&error).to_string()))?;
        Ok(Library { loaded, path })
    }

    /// The address of something that the library itself defines.
    pub fn find(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: the symbol is read only as an address.
        let address = *unsafe { self.loaded.get::<*const c_void>(name.as_bytes()) }.ok()?;
        self.defines(address).then_some(address)
    }

    /// `dlsym` also searches a library's dependencies, where it would find `system`.
    #[cfg(unix)]
    fn defines(&self, address: *const c_void) -> bool {
        use std::ffi::{CStr, OsStr};
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: `dladdr` takes any address. On success, it gives a name that lives as long as
        // the library that holds the address, which ours keeps loaded.
        let file = unsafe {
            let mut info = std::mem::zeroed::<libc::Dl_info>();
            if libc::dladdr(address, &mut info) == 0 || info.dli_fname.is_null() {
                return false;
            }
            Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
        };
        file == self.path || file.canonicalize().is_ok_and(|file| file == self.path)
    }

    /// `GetProcAddress` searches only the library's own exports.
    #[cfg(not(unix))]
    fn defines(&self, _: *const c_void) -> bool {
        true
    }
}
