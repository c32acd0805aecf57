//! Standard error, and the live view on it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};

use terminal_size::{Height, Width, terminal_size_of};

use crate::observe::profile::table::COLUMNS;
use crate::observe::profile::text::split;
use crate::observe::profile::{Profile, Table};

/// A handle of its own, since a program may hold the lock on `stderr()` while it waits for a
/// network.
fn open() -> io::Result<File> {
    #[cfg(windows)]
    let own = std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned();
    #[cfg(not(windows))]
    let own = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned();
    own.map(File::from)
}

/// In one piece, so that it does not mix with other output.
pub(super) fn write(text: &str) {
    _ = open().and_then(|mut file| file.write_all(text.as_bytes()));
}

pub(super) fn warn(message: &str) {
    write(&format!("concrt: {message}\n"));
}

fn is_terminal() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// For a log, and a terminal that does not tell.
const USUAL_SIZE: (Width, Height) = (Width(COLUMNS as u16), Height(50));
/// The lines of a table beside its rows: a title, a heading, and up to two of advice.
const FRAME: usize = 4;

const ERASE_BELOW: &str = "\x1b[J";
/// Down one line in the same column, scrolling if need be.
const DOWN: &str = "\x1bD";
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

/// The live view lies below the cursor. So drawing it erases nothing that the program has written,
/// and a progress bar keeps its line.
#[derive(Default)]
pub(super) struct Console {
    is_drawn: bool,
    /// It only gathers text, since it is used under a lock.
    unwritten: String,
}

impl Console {
    pub(super) fn unwritten(&self) -> usize {
        self.unwritten.len()
    }

    pub(super) fn take(&mut self) -> String {
        std::mem::take(&mut self.unwritten)
    }

    /// Adds text that stays, and an empty line after it.
    pub(super) fn print(&mut self, text: &str) {
        // A progress bar may have left the cursor anywhere in its line.
        let start = if is_terminal() { "\n" } else { "" };
        let erase = if std::mem::take(&mut self.is_drawn) { ERASE_BELOW } else { "" };
        self.unwritten += &format!("{erase}{start}{text}\n\n");
    }

    /// Shows as many of these as there is room for. On a terminal they replace those before.
    pub(super) fn show(&mut self, profiles: &[Profile]) {
        let size = terminal_size_of(io::stderr()).filter(|_| is_terminal());
        let (Width(columns), Height(height)) = size.unwrap_or(USUAL_SIZE);
        // One line is the cursor's.
        let (mut lines, room) = (Vec::new(), usize::from(height).saturating_sub(1));
        for profile in profiles {
            let Some(most_rows @ 1..) = room.checked_sub(lines.len() + FRAME) else { break };
            lines.extend(narrowed(&Table { profile, most_rows }.to_string(), columns.into()));
            lines.push(String::new());
        }
        lines.pop();
        if is_terminal() {
            self.draw(&lines);
        } else if !lines.is_empty() {
            self.print(&lines.join("\n"));
        }
    }

    fn draw(&mut self, lines: &[String]) {
        if std::mem::replace(&mut self.is_drawn, !lines.is_empty()) || self.is_drawn {
            let (count, view) = (lines.len().max(1), lines.join("\r\n"));
            let make_room = format!("{}\x1b[{count}A", DOWN.repeat(count));
            self.unwritten +=
                &format!("{make_room}{SAVE_CURSOR}\r\n{ERASE_BELOW}{view}{RESTORE_CURSOR}");
        }
    }
}

/// The lines of `table`, of which none wraps. Rows lose their last columns, and the advice takes
/// two lines.
fn narrowed(table: &str, columns: usize) -> Vec<String> {
    let fit = |line: &str| match split(line, columns) {
        (start, rest) if rest.starts_with(|c| c != ' ') => start.rfind(' ').unwrap_or(start.len()),
        (start, _) => start.len(),
    };
    let mut lines: Vec<String> = table.lines().map(|line| line[..fit(line)].to_owned()).collect();
    let advice = table.lines().last().unwrap_or_default();
    let rest = advice[fit(advice)..].trim_start();
    lines.extend((!rest.is_empty()).then(|| rest[..fit(rest)].to_owned()));
    lines
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    #[test]
    fn a_narrow_terminal_loses_whole_columns_and_no_advice() {
        let lines = super::narrowed("a  10% 100%\nb  1%\nMake it parallel.", 10);
        assert_eq!(lines, ["a  10%", "b  1%", "Make it", "parallel."]);
    }
}
