//! Starts the examples, and checks how they end.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

/// Returns the command for an example that cargo has built along with this test program.
pub fn example(name: &str) -> Command {
    // The test program is in `target/PROFILE/deps`, and the examples in `target/PROFILE/examples`.
    let test_program = std::env::current_exe().unwrap();
    Command::new(test_program.ancestors().nth(2).unwrap().join("examples").join(name))
}

/// Starts an example on its standard input, with pipes for all three standard streams.
pub fn spawn_piped(name: &str) -> Child {
    let mut command = example(name);
    command.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// Runs a command that must succeed with nothing on standard error, and returns its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    output.stdout
}

/// Runs a command that must exit with code 1, and print one line that contains `cause`.
#[track_caller]
pub fn assert_fails_with(command: &mut Command, cause: &str) {
    assert_reports_failure(&command.output().unwrap(), cause);
}

/// Checks that a program has exited with code 1, and has printed one line that contains `cause`.
#[track_caller]
pub fn assert_reports_failure(Output { status, stderr, .. }: &Output, cause: &str) {
    let error = String::from_utf8_lossy(stderr);
    let is_clear = error.lines().count() == 1 && error.contains(cause);
    assert!(status.code() == Some(1) && is_clear, "{status}: {error}");
}

/// Pipes `megabytes` of the repeated `pattern` through an example, which must succeed and print
/// something. Returns the example's peak of memory up to the last write, in kilobytes.
#[cfg(target_os = "linux")]
pub fn peak_kilobytes_on(name: &str, pattern: &[u8; 5], megabytes: usize) -> usize {
    use std::io::{self, Write};

    let mut child = spawn_piped(name);
    let mut input = child.stdin.take().unwrap();
    let mut output = child.stdout.take().unwrap();
    let reader = std::thread::spawn(move || io::copy(&mut output, &mut io::sink()).unwrap());
    let megabyte = pattern.repeat(200_000);
    for _ in 0..megabytes {
        input.write_all(&megabyte).unwrap();
    }
    let peak = concrt_testing::peak_kilobytes(child.id()).unwrap();
    drop(input);
    assert!(child.wait().unwrap().success() && reader.join().unwrap() > 0, "{name}");
    peak
}

/// A temporary folder for a test's files.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file in the folder, and returns its path.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }
}
