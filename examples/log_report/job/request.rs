//! Parses one line of the combined log format:
//! `client identity user [time] "request" status bytes "referrer" "agent"`.
//!
//! Apache's `vhost_combined` has `host:port` before that, and its `combinedio` has two numbers
//! after it. Neither is stored.

use std::borrow::Cow;
use std::cell::RefCell;
use std::net::IpAddr;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::BadLine;

/// The limit on a line's length, in bytes and without the line ending.
pub const LONGEST_LINE: usize = 64 << 10;

pub struct Request {
    pub client: SmolStr,
    /// Seconds since 1970.
    pub time: i64,
    pub status: u16,
    pub bytes: i64,
    /// The number of the client's visit, from 1. `assign_visit` sets this and `begins_visit`.
    pub visit: u32,
    pub begins_visit: bool,
    /// The request, the referrer and the user agent, in one allocation.
    quoted: Box<str>,
    /// The lengths of the request and the referrer in `quoted`.
    lengths: [u32; 2],
}

/// Parses a line, or returns `None` if it is blank. Bytes that are not UTF-8 become U+FFFD.
pub fn parse_line(bytes: &[u8]) -> Option<Result<Request, BadLine>> {
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
    // Logs that were joined together may have a byte-order mark on any line.
    let line = text.trim_start_matches('\u{feff}');
    if bytes.len() > LONGEST_LINE {
        return Some(Err(BadLine::new("the line is too long: the limit is 65536 bytes", &text)));
    }
    let is_blank = line.trim_ascii().is_empty();
    (!is_blank).then(|| parse(line).map_err(|cause| BadLine::new(cause, line)))
}

/// Returns a time in seconds since 1970.
fn parse_time(written: &str) -> Option<i64> {
    thread_local! {
        /// The latest time, as written and as parsed. A busy server writes one on many lines.
        static LATEST: RefCell<(String, Option<i64>)> = RefCell::default();
    }
    LATEST.with_borrow_mut(|(latest, time)| {
        if latest != written {
            written.clone_into(latest);
            *time =
                Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", written).ok().map(Timestamp::as_second);
        }
        *time
    })
}

/// Parses a line, or says what is wrong with it.
fn parse(line: &str) -> Result<Request, &'static str> {
    let line = line.trim_ascii();
    // Find the end of the time. The user's name may have spaces and brackets, but its quotes
    // are escaped, so it cannot contain `] "`.
    let end =
        memchr::memchr_iter(b']', line.as_bytes()).find(|&end| line[end..].starts_with("] \""));
    let (before, rest) = line.split_at(end.ok_or("there is no [time] before a quoted request")?);
    let (names, time) = before.rsplit_once('[').ok_or("the time has no opening bracket")?;
    let names = names.trim_ascii_end();
    let client = parse_client(names)
        .or_else(|| parse_client(after_virtual_host(names)?))
        .ok_or("the line does not begin with a client, an identity and a user")?;
    let time = parse_time(time).ok_or("the time is not valid")?;

    let (request, rest) = split_quoted(&rest[1..]).ok_or("the request has no closing quote")?;
    let (status, rest) = split_word(rest);
    let status = parse_number(status)
        .filter(|_| status.len() == 3)
        .ok_or("the status is not three digits")?;
    let (bytes, rest) = split_word(rest);
    let bytes =
        if bytes == "-" { 0 } else { parse_number(bytes).ok_or("the size is not a number")? };
    let (referrer, rest) =
        split_quoted(rest).ok_or("the referrer is missing or has no closing quote")?;
    let (agent, mut rest) =
        split_quoted(rest).ok_or("the user agent is missing or has no closing quote")?;
    // Skip further quoted fields, such as the forwarded address that nginx's packages add.
    while !rest.is_empty() && !is_byte_counts(rest) {
        (_, rest) = split_quoted(rest).ok_or("there is unquoted text after the user agent")?;
    }

    Ok(Request {
        client: client.into(),
        time,
        status: status as u16,
        bytes,
        visit: 0,
        begins_visit: false,
        quoted: [request, referrer, agent].concat().into(),
        lengths: [request.len() as u32, referrer.len() as u32],
    })
}

impl Request {
    pub fn client(&self) -> SmolStr {
        self.client.clone()
    }

    /// Estimates the memory that the request takes, in bytes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.quoted.len()
    }

    /// Returns the request, the referrer and the user agent, still escaped as the server wrote
    /// them.
    pub fn quoted(&self) -> [&str; 3] {
        let (request, rest) = self.quoted.split_at(self.lengths[0] as usize);
        let (referrer, agent) = rest.split_at(self.lengths[1] as usize);
        [request, referrer, agent]
    }
}

/// Returns the client from `client identity user`, or `None` if `names` seems to have a prefix.
fn parse_client(names: &str) -> Option<&str> {
    let (client, rest) = names.split_once(' ')?;
    let (identity, user) = rest.split_once(' ')?;
    // After a prefix, the true client would be mistaken for the identity or for a part of the user.
    // Few servers log an identity, so a user with spaces is accepted only if the identity is `-`.
    let has_prefix = match identity {
        "-" => user.contains(' ') && user.split(' ').any(|word| word == "-"),
        _ => user.contains(' ') || is_address(identity),
    };
    (!has_prefix && (is_address(client) || is_host_name(client))).then_some(client)
}

/// Returns the rest of `names`, if it begins with `host:port`.
fn after_virtual_host(names: &str) -> Option<&str> {
    let (host, rest) = names.split_once(' ')?;
    let (name, port) = host.rsplit_once(':')?;
    (port.parse::<u16>().is_ok() && (is_address(name) || is_host_name(name))).then_some(rest)
}

/// An IPv6 address may have its zone, and nginx writes `unix:` for a client on a Unix socket.
fn is_address(text: &str) -> bool {
    text.split('%').next().is_some_and(|address| address.parse::<IpAddr>().is_ok())
        || text == "unix:"
}

fn is_host_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
        && text.rsplit('.').next().is_some_and(|last| parse_number(last).is_none())
}

/// Whether `text` is only the two numbers that `combinedio` adds: the bytes received and sent.
fn is_byte_counts(text: &str) -> bool {
    let (received, rest) = split_word(text);
    let (sent, rest) = split_word(rest);
    parse_number(received).is_some() && parse_number(sent).is_some() && rest.is_empty()
}

/// Splits a space and a word off `text`. The word is empty if there is none.
fn split_word(text: &str) -> (&str, &str) {
    let Some(text) = text.strip_prefix(' ') else { return ("", text) };
    text.split_at(text.bytes().position(|byte| byte == b' ').unwrap_or(text.len()))
}

/// Splits a space and a field in quotes off `text`. A backslash escapes the next character.
fn split_quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(" \"")?;
    let mut end = 0;
    loop {
        end += memchr::memchr2(b'"', b'\\', text.as_bytes().get(end..)?)?;
        if text.as_bytes()[end] == b'"' {
            return Some((&text[..end], &text[end + 1..]));
        }
        end += 2;
    }
}

/// Parses a number that has no sign.
fn parse_number(digits: &str) -> Option<i64> {
    digits.parse().ok().filter(|_| digits.starts_with(|first: char| first.is_ascii_digit()))
}
