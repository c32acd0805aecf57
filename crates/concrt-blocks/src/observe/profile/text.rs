//! Names as a terminal is to show them.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// `name` in at most `columns`, with nothing in it that a terminal would obey. A default name loses
/// its directories, and one that is still too long its middle.
pub(super) fn fit(name: &str, columns: usize) -> String {
    let name = inert(&without_directories(name));
    if width(&name) <= columns {
        return name;
    }
    let room = columns.saturating_sub(2);
    let head = prefix(name.chars(), room / 2);
    let tail = prefix(name.chars().rev(), room - room / 2);
    head.into_iter().chain("..".chars()).chain(tail.into_iter().rev()).collect()
}

pub(super) fn width(text: &str) -> usize {
    text.width()
}

pub(super) fn without_directories(name: &str) -> String {
    let default = name.split_once('@').filter(|(_, site)| site.contains(".rs:"));
    let short = |(kind, site): (&str, &str)| {
        format!("{kind}@{}", site.rsplit(['/', '\\']).next().unwrap_or(site))
    };
    default.map_or_else(|| name.to_owned(), short)
}

/// Escapes control characters, and those that break a line or turn it round.
pub(super) fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => inert.extend(c.escape_default()),
            false => inert.push(c),
        }
    }
    inert
}

/// The start of `line` that fits into `columns`, and the rest.
pub(super) fn split(line: &str, columns: usize) -> (&str, &str) {
    line.split_at(prefix(line.chars(), columns).into_iter().map(char::len_utf8).sum())
}

/// A character without width counts as a column, since it may widen the one before.
fn prefix(chars: impl Iterator<Item = char>, mut columns: usize) -> Vec<char> {
    let fits = |c: &char| {
        columns.checked_sub(c.width().unwrap_or(0).max(1)).map(|left| columns = left).is_some()
    };
    chars.take_while(fits).collect()
}
