//! Finds files with equal contents. One pipeline walks the trees, and a second hashes the files
//! that have the same size as another.

mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::Parser;
use concrt::BoxError;
use concrt::prelude::*;
use concrt_example_support::{exit_code, termination_signals, with_path};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};

use crate::walk::{Followed, Place, visit};

/// Paths that have something in common, such as their size.
type Groups<K> = BTreeMap<K, BTreeSet<PathBuf>>;

/// Prints each group of files with equal contents, one path to a line and the largest files first.
///
/// Symbolic links are followed, and a file is listed once, under its real path. Empty files are
/// left out. What cannot be read is reported on standard error, and the search goes on.
#[derive(Parser)]
struct Arguments {
    /// The folders to search
    #[arg(value_name = "FOLDER", default_value = ".")]
    folders: Vec<PathBuf>,
}

fn main() -> ExitCode {
    exit_code("duplicate_files", run(Arguments::parse()))
}

fn run(Arguments { folders }: Arguments) -> Result<(), BoxError> {
    let roots: Vec<_> = folders.iter().map(|path| Place::root(path)).collect::<Result<_, _>>()?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in termination_signals() {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let groups = find_duplicates(roots, &is_interrupted);
    if is_interrupted.load(Relaxed) {
        return Err("interrupted".into());
    }

    let here = Path::new(".").canonicalize()?;
    let mut output = BufWriter::new(io::stdout());
    for group in groups?.values().rev().filter(|group| group.len() > 1) {
        for path in group {
            let path = path.strip_prefix(&here).unwrap_or(path);
            // Quotes keep a strange name on its line, and keep it from controlling a terminal.
            match path.to_str().filter(|name| !name.contains(char::is_control)) {
                Some(name) => writeln!(output, "{name}")?,
                None => writeln!(output, "{path:?}")?,
            }
        }
        writeln!(output)?;
    }
    Ok(output.flush()?)
}

/// Groups the files below `roots` by size and hash. Stops early once `is_interrupted` is set.
fn find_duplicates(
    roots: Vec<Place>,
    is_interrupted: &AtomicBool,
) -> Result<Groups<(u64, [u8; 32])>, BoxError> {
    let width = concrt::resource::budget();
    let progress = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let mut reported = BTreeSet::new();
    let mut report = |problem: io::Error| {
        if reported.insert(problem.to_string()) {
            progress.suspend(|| writeln!(io::stderr(), "duplicate_files: {problem}"))?;
        }
        Ok(())
    };

    progress.set_style(ProgressStyle::with_template("{spinner} {human_pos} files")?);
    let followed = Followed::default();
    let step = |place, more: &mut _| Ok(visit(place, more, &followed).transpose());
    let by_size = Pipeline::expand(roots, width, step)
        .name("walk")
        .take_while(|_| !is_interrupted.load(Relaxed))
        .on_error(&mut report)
        .inspect(|_| progress.inc(1))
        .fold(Groups::new(), add_to_group)?;

    let candidates: Vec<_> = by_size
        .into_iter()
        .filter(|(size, paths)| *size > 0 && paths.len() > 1)
        .flat_map(|(size, paths)| paths.into_iter().map(move |path| (size, path)))
        .collect();
    progress.set_style(ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec}")?);
    progress.set_length(candidates.iter().map(|(size, _)| size).sum());
    progress.reset();
    let by_contents = Pipeline::new(candidates)
        .par_map(width, |(size, path)| {
            let digest = hash(&path, &progress, is_interrupted).map_err(with_path(&path))?;
            Ok(((size, digest), path))
        })
        .name("hash")
        .unordered()
        .take_while(|_| !is_interrupted.load(Relaxed))
        .on_error(report)
        .fold(Groups::new(), add_to_group)?;
    Ok(by_contents)
}

fn add_to_group<K: Ord>(mut groups: Groups<K>, (key, path): (K, PathBuf)) -> Groups<K> {
    groups.entry(key).or_default().insert(path);
    groups
}

/// Hashes a file in pieces, so that even a huge one can be interrupted.
fn hash(path: &Path, progress: &ProgressBar, is_interrupted: &AtomicBool) -> io::Result<[u8; 32]> {
    let mut file = progress.wrap_read(File::open(path)?);
    let mut hasher = Sha256::new();
    while io::copy(&mut (&mut file).take(1 << 20), &mut hasher)? > 0 {
        if is_interrupted.load(Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    Ok(hasher.finalize().into())
}
