//! Helpers for files, errors and signals that the programs in `examples/` share.

mod escaped;
mod files;
#[cfg(feature = "signals")]
mod signals;

use std::io;
use std::process::ExitCode;

use concrt::BoxError;

pub use escaped::Escaped;
pub use files::{check_not_an_input, create_output, open_input, with_path};
#[cfg(feature = "signals")]
pub use signals::termination_signals;

/// Returns the exit code for a program's `outcome`, and prints any error as one line.
///
/// A broken pipe counts as a success, because the reader of the
/// output, such as `head`, wants no more.
pub fn exit_code(program: &str, outcome: Result<(), BoxError>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if io_cause(&error).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("{program}: {error}");
    ExitCode::FAILURE
}

/// Returns the I/O error that `error` is, or that a network has failed with.
pub fn io_cause(error: &BoxError) -> Option<&io::Error> {
    error.downcast_ref().or_else(|| error.downcast_ref::<concrt::Error>()?.downcast_ref())
}
