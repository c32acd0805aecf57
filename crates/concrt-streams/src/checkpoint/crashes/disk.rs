//! A disk in memory that can crash at any change, and then loses what has not been synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::super::disk::{Access, Disk, File, parent};
use crate::shelf::lock;

/// What becomes of the changes that have not been synced.
#[derive(Clone, Copy, Debug)]
pub(super) enum Loss {
    /// Only the process is killed, so they all stay, and are still not synced.
    None,
    All,
    /// Each is kept or lost by chance, and a write may be torn.
    Some(u8),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// The change with this number and all later ones fail.
    Crash(usize),
    /// Only the change with this number fails, as on a disk that is full for a moment.
    Error(usize),
}

/// A value as the program sees it and as it is on the disk, with the changes between the two.
#[derive(Clone, Default)]
struct Cached<T, C> {
    current: T,
    durable: T,
    unsynced: Vec<C>,
}

trait Change<T>: Clone {
    fn apply(&self, value: &mut T);

    /// Returns what is left of the change if it is interrupted.
    fn torn(&self, _: &mut TestRng) -> Self {
        self.clone()
    }
}

impl<T: Clone, C: Change<T>> Cached<T, C> {
    fn change(&mut self, change: C) {
        change.apply(&mut self.current);
        self.unsynced.push(change);
    }

    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    fn lose_power(&mut self, mut chance: Option<&mut TestRng>) {
        for change in self.unsynced.drain(..) {
            let Some(chance) = &mut chance else { break };
            match chance.next_u32() % 3 {
                0 => change.apply(&mut self.durable),
                1 => change.torn(chance).apply(&mut self.durable),
                _ => {}
            }
        }
        self.current = self.durable.clone();
    }
}

#[derive(Clone)]
enum FileChange {
    Write(usize, Vec<u8>),
    SetLength(usize),
}

impl Default for FileChange {
    fn default() -> Self {
        Self::SetLength(0)
    }
}

impl Change<Vec<u8>> for FileChange {
    fn apply(&self, contents: &mut Vec<u8>) {
        match *self {
            Self::Write(offset, ref bytes) => {
                contents.resize(contents.len().max(offset + bytes.len()), 0);
                contents[offset..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::SetLength(length) => contents.resize(length, 0),
        }
    }

    /// The file gets its new length, but some of the bytes are garbage.
    fn torn(&self, chance: &mut TestRng) -> Self {
        let mut torn = self.clone();
        if let Self::Write(_, bytes) = &mut torn {
            let whole = chance.next_u32() as usize % (bytes.len() + 1);
            bytes[whole..].fill(b'?');
        }
        torn
    }
}

/// The names in a directory, each with the index of its file, or `None` for a directory.
type Names = BTreeMap<PathBuf, Option<usize>>;

/// Adds a name, and takes one away in the same instant if it is a rename.
#[derive(Clone, Default)]
struct NameChange {
    from: Option<PathBuf>,
    to: PathBuf,
    file: Option<usize>,
}

impl Change<Names> for NameChange {
    fn apply(&self, names: &mut Names) {
        self.from.as_ref().map(|from| names.remove(from));
        names.insert(self.to.clone(), self.file);
    }
}

#[derive(Clone, Default)]
pub(super) struct State {
    files: Vec<Cached<Vec<u8>, FileChange>>,
    directories: BTreeMap<PathBuf, Cached<Names, NameChange>>,
    pub(super) fault: Option<Fault>,
    /// The path whose syncs do nothing.
    pub(super) unsynced: Option<&'static str>,
    /// What each change since the latest restart was.
    pub(super) changes: Vec<String>,
}

impl State {
    /// Counts a change, and fails it if that is planned.
    fn attempt(&mut self, act: &str, path: &Path) -> io::Result<()> {
        let number = self.changes.len();
        self.changes.push(format!("{act} {}", path.display()));
        match self.fault {
            Some(Fault::Crash(first)) if number >= first => Err(io::Error::other("crashed")),
            Some(Fault::Error(only)) if number == only => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn find(&self, path: &Path) -> io::Result<Option<usize>> {
        if path == Path::new("/") {
            return Ok(None);
        }
        self.find(parent(path))?;
        let names = self.directories.get(parent(path)).map(|names| &names.current);
        names.and_then(|names| names.get(path)).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn add_name(&mut self, from: Option<&Path>, to: &Path, file: Option<usize>) -> io::Result<()> {
        self.find(parent(to))?;
        self.attempt(if from.is_some() { "rename to" } else { "create" }, to)?;
        let change = NameChange { from: from.map(Into::into), to: to.into(), file };
        self.directories.entry(parent(to).into()).or_default().change(change);
        Ok(())
    }

    fn syncs(&self, path: &Path) -> bool {
        self.unsynced.is_none_or(|unsynced| path != Path::new(unsynced))
    }
}

#[derive(Clone, Default)]
pub(super) struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    /// Returns a disk that has these files, and their directories.
    pub(super) fn with_files(files: &[(&str, &str)]) -> Self {
        let disk = Self::default();
        for (path, text) in files {
            disk.create_directory(parent(path.as_ref())).unwrap();
            let file = disk.open(path.as_ref(), Access::Create).unwrap();
            file.write_all_at(0, text.as_bytes()).unwrap();
        }
        disk.state().files.iter_mut().for_each(Cached::sync);
        disk.state().directories.values_mut().for_each(Cached::sync);
        disk
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// Returns a copy of the disk, as a new process finds it after this `loss`.
    pub(super) fn restarted(&self, loss: Loss, fault: Option<Fault>) -> Self {
        let mut state = State { fault, changes: Vec::new(), ..self.state().clone() };
        let mut chance = match loss {
            Loss::None => return Self(Arc::new(state.into())),
            Loss::All => None,
            Loss::Some(seed) => Some(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])),
        };
        state.files.iter_mut().for_each(|file| file.lose_power(chance.as_mut()));
        state.directories.values_mut().for_each(|names| names.lose_power(chance.as_mut()));
        let all = Vec::from_iter(state.directories.keys().cloned());
        for directory in all {
            if state.find(&directory).is_err() {
                state.directories.remove(&directory);
            }
        }
        Self(Arc::new(state.into()))
    }

    pub(super) fn text(&self, path: &str) -> Option<String> {
        let state = self.state();
        Some(String::from_utf8_lossy(&state.files[state.find(path.as_ref()).ok()??].current).into())
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut state = self.state();
        if access == Access::Create && state.find(path).is_err() {
            let index = state.files.len();
            state.add_name(None, path, Some(index))?;
            state.files.push(Cached::default());
        }
        let index = state.find(path)?.expect("it is a file");
        Ok(Arc::new(SimulatedFile { disk: self.clone(), path: path.into(), index }))
    }

    fn try_lock(&self, _: &Path) -> io::Result<Option<Box<dyn Send>>> {
        Ok(Some(Box::new(())))
    }

    fn is_same_file(&self, path: &Path, other: &Path) -> bool {
        path == other
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        let file = state.find(from)?;
        state.add_name(Some(from), to, file)
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.find(path).map(drop).or_else(|_| state.add_name(None, path, None))
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.attempt("sync", path)?;
        if state.syncs(path) {
            state.directories.entry(path.into()).or_default().sync();
        }
        Ok(())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    path: PathBuf,
    index: usize,
}

impl File for SimulatedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.state().files[self.index].current.len() as u64)
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.attempt("cut", &self.path)?;
        state.files[self.index].change(FileChange::SetLength(length as usize));
        Ok(())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let state = self.disk.state();
        let contents = &state.files[self.index].current;
        io::Read::read(&mut contents.get(offset as usize..).unwrap_or_default(), buffer)
    }

    /// A write that fails writes half of its bytes.
    fn write_all_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.state();
        let is_down =
            matches!(state.fault, Some(Fault::Crash(first)) if state.changes.len() > first);
        let outcome = state.attempt("write", &self.path);
        let written = if outcome.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        if !is_down {
            state.files[self.index].change(FileChange::Write(offset as usize, written.into()));
        }
        outcome
    }

    /// After a sync that fails, Linux forgets that the pages were still to be written.
    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state();
        let outcome = state.attempt("sync", &self.path);
        if outcome.is_ok() && state.syncs(&self.path) {
            state.files[self.index].sync();
        } else if outcome.is_err() && matches!(state.fault, Some(Fault::Error(_))) {
            state.files[self.index].unsynced.clear();
        }
        outcome
    }
}
