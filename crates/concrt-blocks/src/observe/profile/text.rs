//! Makes names safe to print, and fits text into a terminal's columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The maximum width of a profile's lines.
pub(super) const COLUMNS: usize = 100;

/// Returns `time` as a whole percentage of `elapsed`, at most 100.
pub(super) fn percent(time: f64, elapsed: f64) -> f64 {
    (100.0 * time / elapsed).min(100.0).round()
}

/// Returns `name` with control characters escaped, in at most `columns` columns. A default name
/// loses its directories. A name that is still too long has its middle replaced by `..`.
pub(super) fn fit(name: &str, columns: usize) -> String {
    let name = escape_controls(&without_directories(name));
    if width(&name) <= columns {
        return name;
    }
    let room = columns.saturating_sub(2);
    let head = take_columns(name.chars(), room / 2);
    let tail = take_columns(name.chars().rev(), room - room / 2);
    head.into_iter().chain("..".chars()).chain(tail.into_iter().rev()).collect()
}

/// Returns how many columns `text` takes on a terminal.
pub(super) fn width(text: &str) -> usize {
    text.width()
}

/// Shortens a default name such as `map@src/main.rs:7` to `map@main.rs:7`. Other names are returned
/// unchanged.
pub(super) fn without_directories(name: &str) -> String {
    match name.split_once('@') {
        Some((kind, site)) if site.contains(".rs:") => {
            format!("{kind}@{}", site.rsplit(['/', '\\']).next().unwrap_or(site))
        }
        _ => name.to_owned(),
    }
}

/// Escapes control characters, and the Unicode characters that break a line or change its
/// direction.
pub(super) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Splits `line` into the start that fits into `columns` columns, and the rest.
pub(super) fn split_at_column(line: &str, columns: usize) -> (&str, &str) {
    line.split_at(take_columns(line.chars(), columns).into_iter().map(char::len_utf8).sum())
}

/// Takes characters for as long as they fit into `columns` columns. A zero-width character counts
/// as one column, since it may widen the character before it.
fn take_columns(chars: impl Iterator<Item = char>, mut columns: usize) -> Vec<char> {
    let mut taken = Vec::new();
    for c in chars {
        let Some(left) = columns.checked_sub(c.width().unwrap_or(0).max(1)) else { break };
        columns = left;
        taken.push(c);
    }
    taken
}
