//! Files and errors, as the examples that read users' files need them.
#![expect(clippy::missing_errors_doc, reason = "they are those of the file system")]

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use concrt::BoxError;
use same_file::Handle;

/// Puts the name of a file before an error.
pub fn about(name: impl AsRef<Path>) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{:?}: {error}", name.as_ref()))
}

/// Opens a file, or for `-` standard input.
pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(about(path))?)
    })
}

/// Creates a file, or for `-` gives standard output. It will not overwrite one of `inputs`.
pub fn create<'a>(
    path: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> io::Result<Box<dyn Write + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdout()));
    }
    spare_inputs(path, inputs)?;
    Ok(Box::new(File::create(path).map_err(about(path))?))
}

/// Fails if `path` is one of `inputs`, under whatever name.
pub fn spare_inputs<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    // Only plain files are compared, since opening a named pipe would wait for its other end.
    let handle = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok())?;
    let mut inputs = inputs
        .into_iter()
        .map(|input| if input == "-" { Handle::stdin().ok() } else { handle(input) });
    if let output @ Some(_) = handle(path)
        && inputs.any(|input| input == output)
    {
        return Err(about(path)(io::Error::other("the output would overwrite an input")));
    }
    Ok(())
}

/// Prints an error as one line. A reader of the output that has seen enough, like `head`, is none.
pub fn exit(program: impl Display, outcome: Result<(), BoxError>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let io_error =
        error.downcast_ref::<concrt::Error>().and_then(concrt::Error::downcast_ref::<io::Error>);
    if io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("{program}: {error}");
    ExitCode::FAILURE
}
