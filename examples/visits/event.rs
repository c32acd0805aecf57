//! Turns a line of JSON into an event.

use std::borrow::Cow;

use concrt::streams::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

pub const LONGEST_LINE: usize = 16 << 20;
/// How many bytes are kept of a line that is too long.
const EXCERPT: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub user: SmolStr,
    pub time: Timestamp,
    /// The number of the event's line, from 1.
    pub line: usize,
    /// The line itself, if it may be needed for the file of late lines.
    pub text: Box<[u8]>,
}

pub struct BadLine {
    pub cause: String,
    pub text: Box<[u8]>,
}

/// What a line has, or `None` if it is blank.
pub type Parsed = Option<Result<Event, Box<BadLine>>>;

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    user: Cow<'a, str>,
    time: Value,
}

impl Event {
    /// Parses `line`. [`on_line`] gives the event its number later.
    pub fn parse(line: &[u8], keeps_text: bool) -> Parsed {
        let bad = |cause, text: &[u8]| Box::new(BadLine { cause, text: text.into() });
        if line.len() > LONGEST_LINE {
            let cause = format!("it is longer than the limit of {LONGEST_LINE} bytes");
            return Some(Err(bad(cause, &line[..EXCERPT])));
        }
        let fields = match line.trim_ascii_start().first()? {
            b'{' => parse_fields(line),
            _ => Err("it is not a JSON object in UTF-8".into()),
        };
        let text = if keeps_text { line.into() } else { Box::default() };
        let event = |(user, time)| Self { user, time, line: 0, text };
        Some(fields.map(event).map_err(|cause| bad(cause, line)))
    }
}

/// Gives an event or a bad line the `number` of its line.
pub fn on_line(number: usize, parsed: Parsed) -> Option<Result<Event, (usize, Box<BadLine>)>> {
    Some(parsed?.map(|event| Event { line: number, ..event }).map_err(|bad| (number, bad)))
}

fn parse_fields(line: &[u8]) -> Result<(SmolStr, Timestamp), String> {
    // The parser sees one line at a time, so its own line number would mislead.
    let Fields { user, time } = serde_json::from_slice(line)
        .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
    let millis = match time {
        Value::Number(number) => number.as_f64().map(|millis| millis.floor() as i64),
        Value::String(text) => {
            let time = text.parse::<jiff::Timestamp>().ok();
            time.map(|time| time.as_nanosecond().div_euclid(1_000_000) as i64)
        }
        _ => None,
    };
    let time = Timestamp::from_millis(millis.ok_or(
        "`time` must be a number of milliseconds, or a text like 2026-03-02T09:00:00Z with its offset",
    )?);
    if !time.is_in_range() {
        return Err(
            "`time` is outside the years 1678 to 2261; a number must be milliseconds".into()
        );
    }
    Ok((user.into(), time))
}
