//! Writes to standard error, and draws the live view there.

use std::fs::File;
use std::io::{self, IsTerminal, Write};

use terminal_size::{Height, Width, terminal_size_of};

use crate::observe::profile::analysis::Profile;
use crate::observe::profile::table::Table;
use crate::observe::profile::text::{COLUMNS, split_at_column};

/// The size to assume for a log file, and for a terminal that does not report its size.
const DEFAULT_SIZE: (Width, Height) = (Width(COLUMNS as u16), Height(50));
/// The lines to allow for a table beside its rows and notes: a title, a heading, and up to two of
/// advice.
const EXTRA_LINES: usize = 4;

const ERASE_BELOW: &str = "\x1b[J";
/// Moves the cursor down one line in the same column, and scrolls if necessary.
const CURSOR_DOWN: &str = "\x1bD";
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

/// Duplicates the handle of standard error. Writing through `stderr()` could deadlock, since a
/// program may hold its lock while it waits for a network.
fn duplicate_stderr() -> io::Result<File> {
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned();
    #[cfg(not(windows))]
    let handle = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned();
    handle.map(File::from)
}

/// Writes `text` in one piece, so that it does not mix with other output. Errors are ignored.
pub(super) fn write(text: &str) {
    _ = duplicate_stderr().and_then(|mut file| file.write_all(text.as_bytes()));
}

pub(super) fn warn(message: &str) {
    write(&format!("concrt: {message}\n"));
}

fn is_terminal() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Buffers the text of the tables. The console is used under a lock, so its owner takes the text
/// and writes it after unlocking.
///
/// The live view is drawn below the cursor. So drawing it erases nothing that the program has
/// written, and a progress bar keeps its line.
#[derive(Default)]
pub(super) struct Console {
    /// Whether the live view is on the terminal.
    is_drawn: bool,
    buffer: String,
}

impl Console {
    pub(super) fn buffered_len(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn take_buffer(&mut self) -> String {
        std::mem::take(&mut self.buffer)
    }

    /// Erases the live view, and adds `text` and an empty line as permanent output.
    pub(super) fn print(&mut self, text: &str) {
        // A progress bar may have left the cursor anywhere in its line.
        let start = if is_terminal() { "\n" } else { "" };
        let erase = if std::mem::take(&mut self.is_drawn) { ERASE_BELOW } else { "" };
        self.buffer += &format!("{erase}{start}{text}\n\n");
    }

    /// Shows as many of the `profiles` as fit. On a terminal they replace the previous live view.
    pub(super) fn show_live(&mut self, profiles: &[Profile]) {
        let size = terminal_size_of(io::stderr()).filter(|_| is_terminal());
        let (Width(columns), Height(height)) = size.unwrap_or(DEFAULT_SIZE);
        // The cursor keeps one line.
        let max_lines = usize::from(height).saturating_sub(1);
        let lines = fit_profiles(profiles, max_lines, columns.into());
        if is_terminal() {
            self.draw(&lines);
        } else if !lines.is_empty() {
            self.print(&lines.join("\n"));
        }
    }

    /// Replaces the live view by `lines`, and leaves the cursor where it was.
    fn draw(&mut self, lines: &[String]) {
        let was_drawn = self.is_drawn;
        self.is_drawn = !lines.is_empty();
        if !was_drawn && !self.is_drawn {
            return;
        }
        // The saved cursor position does not follow scrolling. So scroll first, by moving down as
        // many lines as the view needs and up again.
        let count = lines.len().max(1);
        let make_room = format!("{}\x1b[{count}A", CURSOR_DOWN.repeat(count));
        let view = lines.join("\r\n");
        self.buffer += &format!("{make_room}{SAVE_CURSOR}\r\n{ERASE_BELOW}{view}{RESTORE_CURSOR}");
    }
}

/// Returns the lines of as many of the `profiles` as fit into `max_lines`.
fn fit_profiles(profiles: &[Profile], max_lines: usize, columns: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for profile in profiles {
        let room = max_lines.saturating_sub(lines.len());
        // A row may bring notes with it, so rows are left out until the whole table fits.
        let table = (1..=room.saturating_sub(EXTRA_LINES).min(profile.rows.len().max(1)))
            .rev()
            .map(|max_rows| fit_table(&Table { profile, max_rows }.to_string(), columns))
            .find(|table| table.len() <= room);
        let Some(table) = table else { break };
        lines.extend(table);
        lines.push(String::new());
    }
    // The last table needs no empty line after it.
    lines.pop();
    lines
}

/// Cuts the lines of `table` so that none wraps. Rows lose their last columns, and the advice
/// continues on a second line.
fn fit_table(table: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> =
        table.lines().map(|line| whole_words(line, columns).to_owned()).collect();
    let advice = table.lines().last().unwrap_or_default();
    let rest = advice[whole_words(advice, columns).len()..].trim_start();
    if !rest.is_empty() {
        lines.push(whole_words(rest, columns).to_owned());
    }
    lines
}

/// Returns the start of `line` that fits into `columns` columns. Only a first word is ever split.
fn whole_words(line: &str, columns: usize) -> &str {
    let (start, rest) = split_at_column(line, columns);
    let splits_a_word = rest.starts_with(|c| c != ' ');
    match start.rfind(' ') {
        Some(space) if splits_a_word => &start[..space],
        _ => start,
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use crate::Pipeline;
    #[test]
    fn the_live_view_fits_the_terminal_although_every_stage_has_a_note() {
        let mut pipeline = Pipeline::new(0..10);
        for _ in 0..12 {
            pipeline = pipeline.par_map(2, |n| n).auto_width();
        }
        let mut network = None;
        pipeline.with_network(|wired| network = Some(wired)).for_each(drop).unwrap();
        let lines = super::fit_profiles(&[network.unwrap().profile()], 16, 100);
        assert!((13..=16).contains(&lines.len()), "{lines:#?}");
    }

    #[test]
    fn a_narrow_terminal_loses_whole_columns_and_no_advice() {
        let lines = super::fit_table("a  10% 100%\nb  1%\nMake it parallel.", 10);
        assert_eq!(lines, ["a  10%", "b  1%", "Make it", "parallel."]);
    }
}
