//! All that a job does to the file system, behind a seam at which tests simulate crashes.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use fs4::{FileExt, TryLockError};

use crate::shelf::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Reading and writing.
    Write,
    /// Like `Write`, and a missing file is created.
    Create,
}

/// After a crash, the contents of a file are sure only as of its latest sync, and the names in a
/// directory only as of the directory's.
pub(super) trait Disk: Send + Sync {
    /// Opens a regular file, and leaves its contents as they are.
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    /// Locks the file at `path` until the result is dropped, unless somebody else has the lock.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send>>>;
    fn is_same_file(&self, path: &Path, other: &Path) -> bool;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes a directory, unless there is one.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
}

pub(super) trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, length: u64) -> io::Result<()>;
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    fn write_all_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// Reads a file from an offset on.
pub(super) struct Reader(pub(super) Arc<dyn File>, pub(super) u64);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(self.1, buffer).inspect(|&count| self.1 += count as u64)
    }
}

/// Returns the directory that has the name `path`.
pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        // Opening a named pipe would wait for its other end.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        }
        Ok(Arc::new(OsFile { file: options(access).open(path)?, seeking: Mutex::default() }))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send>>> {
        let file = options(Access::Create).open(path)?;
        match FileExt::try_lock(&file) {
            Ok(()) => Ok(Some(Box::new(Locked(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn is_same_file(&self, path: &Path, other: &Path) -> bool {
        same_file::is_same_file(path, other).unwrap_or(false)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path).or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) })
    }

    /// Windows has no documented way to sync a directory.
    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        if cfg!(unix) { fs::File::open(path)?.sync_all() } else { Ok(()) }
    }
}

fn options(access: Access) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(access != Access::Read).create(access == Access::Create);
    options
}

struct Locked(fs::File);

impl Drop for Locked {
    /// Closing would not unlock the file while a child process that is starting shares it.
    fn drop(&mut self) {
        _ = FileExt::unlock(&self.0);
    }
}

struct OsFile {
    file: fs::File,
    /// Held from a seek to the end of the read or write that needs it.
    seeking: Mutex<()>,
}

impl OsFile {
    fn at<R>(&self, offset: u64, f: impl FnOnce(&fs::File) -> io::Result<R>) -> io::Result<R> {
        let _seeking = lock(&self.seeking);
        (&self.file).seek(SeekFrom::Start(offset))?;
        f(&self.file)
    }
}

impl File for OsFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.at(offset, |mut file| file.read(buffer))
    }

    fn write_all_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.at(offset, |mut file| file.write_all(bytes))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
