//! Standard error, and the live view on it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};

/// A handle of its own, since a program may hold the lock on `stderr()` while it waits for a network.
fn open() -> io::Result<File> {
    #[cfg(windows)]
    let own = std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned();
    #[cfg(not(windows))]
    let own = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned();
    own.map(File::from)
}

/// In one piece, so that it does not mix with other output.
fn write(text: &str) {
    _ = open().and_then(|mut file| file.write_all(text.as_bytes()));
}

pub(super) fn warn(message: &str) {
    write(&format!("concrt: {message}\n"));
}

/// With a line for the cursor, it fits the smallest usual terminal.
pub(super) const LIVE_LINES: usize = 23;

const ERASE_BELOW: &str = "\x1b[J";
/// Down one line in the same column, scrolling if need be.
const DOWN: &str = "\x1bD";
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// The live view lies below the cursor. So drawing it erases nothing that the program has written,
/// and a progress bar keeps its line.
#[derive(Default)]
pub(super) struct Console {
    is_drawn: bool,
}

impl Console {
    pub(super) fn is_terminal() -> bool {
        io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// Writes text that stays, and an empty line after it.
    pub(super) fn print(&mut self, text: &str) {
        // A progress bar may have left the cursor anywhere in its line.
        let start = if Self::is_terminal() { "\n" } else { "" };
        let erase = if std::mem::take(&mut self.is_drawn) { ERASE_BELOW } else { "" };
        write(&format!("{erase}{start}{text}\n\n"));
    }

    /// Replaces the live view.
    pub(super) fn draw(&mut self, view: &str) {
        let lines = view.lines().count().max(1);
        if std::mem::replace(&mut self.is_drawn, !view.is_empty()) || self.is_drawn {
            let make_room = format!("{}\x1b[{lines}A", DOWN.repeat(lines));
            let view = format!("{WRAP_OFF}{}{WRAP_ON}", view.replace('\n', "\r\n"));
            write(&format!("{make_room}{SAVE_CURSOR}\r\n{ERASE_BELOW}{view}{RESTORE_CURSOR}"));
        }
    }
}
