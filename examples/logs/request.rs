//! One line of the combined log format:
//! `client identity user [time] "request" status bytes "referrer" "agent"`.
//!
//! Apache's `vhost_combined` has `host:port` before that, and its `combinedio` has two numbers after
//! it. Neither is stored.

use std::net::IpAddr;

use jiff::Timestamp;
use smol_str::SmolStr;

/// In bytes, without the line end.
pub const LONGEST_LINE: usize = 64 << 10;

pub struct Request {
    pub client: SmolStr,
    /// In seconds since 1970.
    pub time: i64,
    pub status: u16,
    pub bytes: i64,
    /// The client's visits are numbered from 1.
    pub visit: u32,
    pub begins_visit: bool,
    /// The three quoted fields in one allocation, and the lengths of the first two.
    quoted: Box<str>,
    lengths: [u32; 2],
}

#[derive(Default)]
pub struct Parser<'a> {
    /// A busy server writes the same time many times over.
    latest_time: Option<(&'a str, Timestamp)>,
}

impl<'a> Parser<'a> {
    fn time(&mut self, written: &'a str) -> Option<Timestamp> {
        if self.latest_time.is_none_or(|(latest, _)| latest != written) {
            self.latest_time =
                Some((written, Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", written).ok()?));
        }
        self.latest_time.map(|(_, time)| time)
    }

    /// Parses a line, or says what is wrong with it.
    pub fn parse(&mut self, line: &'a str) -> Result<Request, &'static str> {
        if line.len() > LONGEST_LINE {
            return Err("the line is too long: the limit is 65536 bytes");
        }
        let line = line.trim_ascii();
        // The user's name may have spaces and brackets, but its quotes are escaped.
        let end =
            memchr::memchr_iter(b']', line.as_bytes()).find(|&end| line[end..].starts_with("] \""));
        let (before, rest) =
            line.split_at(end.ok_or("there is no [time] before a quoted request")?);
        let (names, time) = before.rsplit_once('[').ok_or("the time has no opening bracket")?;
        let names = names.trim_ascii_end();
        let client = client(names)
            .or_else(|| client(after_virtual_host(names)?))
            .ok_or("the line does not begin with a client, an identity and a user")?;
        let time = self.time(time).ok_or("the time is not valid")?;

        let (request, rest) = quoted(&rest[1..]).ok_or("the request has no closing quote")?;
        let (status, rest) = word(rest);
        let status =
            number(status).filter(|_| status.len() == 3).ok_or("the status is not three digits")?;
        let (bytes, rest) = word(rest);
        let bytes =
            if bytes == "-" { 0 } else { number(bytes).ok_or("the size is not a number")? };
        let (referrer, rest) =
            quoted(rest).ok_or("the referrer is missing or has no closing quote")?;
        let (agent, mut rest) =
            quoted(rest).ok_or("the user agent is missing or has no closing quote")?;
        // nginx's packages add the forwarded address.
        while !rest.is_empty() && !is_traffic(rest) {
            (_, rest) = quoted(rest).ok_or("there is unquoted text after the user agent")?;
        }

        Ok(Request {
            client: client.into(),
            time: time.as_second(),
            status: status as u16,
            bytes,
            visit: 0,
            begins_visit: false,
            quoted: [request, referrer, agent].concat().into(),
            lengths: [request.len() as u32, referrer.len() as u32],
        })
    }
}

impl Request {
    pub fn client(&self) -> SmolStr {
        self.client.clone()
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.quoted.len()
    }

    /// The request, the referrer and the user agent, with the escapes that the server gave them.
    pub fn quoted(&self) -> [&str; 3] {
        let (request, rest) = self.quoted.split_at(self.lengths[0] as usize);
        let (referrer, agent) = rest.split_at(self.lengths[1] as usize);
        [request, referrer, agent]
    }
}

/// The client in `client identity user`, unless `names` has anything before that.
fn client(names: &str) -> Option<&str> {
    let (client, rest) = names.split_once(' ')?;
    let (identity, user) = rest.split_once(' ')?;
    // Behind a prefix, the true client would be taken for the identity or for a part of the user.
    // Few servers ask for the identity, so it is a dash where the user may have spaces.
    let has_prefix = match identity {
        "-" => user.contains(' ') && user.split(' ').any(|word| word == "-"),
        _ => user.contains(' ') || is_address(identity),
    };
    (!has_prefix && (is_address(client) || is_host_name(client))).then_some(client)
}

fn after_virtual_host(names: &str) -> Option<&str> {
    let (host, rest) = names.split_once(' ')?;
    let (name, port) = host.rsplit_once(':')?;
    (port.parse::<u16>().is_ok() && (is_address(name) || is_host_name(name))).then_some(rest)
}

/// An IPv6 address may have its zone, and nginx writes `unix:` for a client on a Unix socket.
fn is_address(text: &str) -> bool {
    text.split('%').next().is_some_and(|it| it.parse::<IpAddr>().is_ok()) || text == "unix:"
}

fn is_host_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
        && text.rsplit('.').next().is_some_and(|last| number(last).is_none())
}

/// Whether `text` is just the bytes received and the bytes sent.
fn is_traffic(text: &str) -> bool {
    let (received, rest) = word(text);
    let (sent, rest) = word(rest);
    number(received).is_some() && number(sent).is_some() && rest.is_empty()
}

/// Splits a space and a word off `text`. The word is empty if there is none.
fn word(text: &str) -> (&str, &str) {
    let Some(text) = text.strip_prefix(' ') else { return ("", text) };
    text.split_at(text.bytes().position(|byte| byte == b' ').unwrap_or(text.len()))
}

/// Splits a space and a field in quotes off `text`. A backslash escapes the next character.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let (text, mut end) = (text.strip_prefix(" \"")?, 0);
    loop {
        end += memchr::memchr2(b'"', b'\\', text.as_bytes().get(end..)?)?;
        if text.as_bytes()[end] == b'"' {
            return Some((&text[..end], &text[end + 1..]));
        }
        end += 2;
    }
}

fn number(digits: &str) -> Option<i64> {
    digits.parse().ok().filter(|_| digits.starts_with(|first: char| first.is_ascii_digit()))
}
