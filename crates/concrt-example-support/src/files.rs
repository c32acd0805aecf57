//! Opens the files that a user names on the command line. The name `-` means standard input or
//! standard output, and every error names its file.
#![expect(clippy::missing_errors_doc, reason = "the errors are those of the file system")]

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use same_file::Handle;

/// Returns a function for `map_err` that puts `path` before an error's message.
pub fn with_path(path: impl AsRef<Path>) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{:?}: {error}", path.as_ref()))
}

/// Opens a file, or standard input if `path` is `-`.
pub fn open_input(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    if path.is_dir() {
        return Err(with_path(path)(io::ErrorKind::IsADirectory.into()));
    }
    Ok(Box::new(File::open(path).map_err(with_path(path))?))
}

/// Creates a file, or returns standard output if `path` is `-`. Refuses to overwrite any of
/// `inputs`.
pub fn create_output<'a>(
    path: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> io::Result<Box<dyn Write + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdout()));
    }
    check_not_an_input(path, inputs)?;
    Ok(Box::new(File::create(path).map_err(with_path(path))?))
}

/// Fails if `output` is the same file as one of `inputs`, even under another name.
pub fn check_not_an_input<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> io::Result<()> {
    let Some(output_file) = regular_file(output) else { return Ok(()) };
    for input in inputs {
        let input_file = if input == "-" { Handle::stdin().ok() } else { regular_file(input) };
        if input_file.as_ref() == Some(&output_file) {
            return Err(with_path(output)(io::Error::other(
                "the output would overwrite an input or another output",
            )));
        }
    }
    Ok(())
}

/// Identifies the file at `path` only if it is a regular file, since opening a named pipe would
/// wait for the pipe's other end.
fn regular_file(path: &Path) -> Option<Handle> {
    if path.is_file() { Handle::from_path(path).ok() } else { None }
}
