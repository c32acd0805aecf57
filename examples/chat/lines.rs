//! Cuts what a client sends into lines, in bounded memory.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::tcp::OwnedReadHalf;

/// In bytes, without the line's end.
pub const LONGEST_LINE: usize = 4096;

pub enum Input {
    Line(String),
    TooLong,
    /// It is no UTF-8, or has control characters, which could command the terminals of others.
    NotText,
    End,
}

pub struct Lines {
    reader: BufReader<OwnedReadHalf>,
    /// The rest of a line that was too long is still to come.
    is_skipping: bool,
}

impl Lines {
    pub fn new(reader: OwnedReadHalf) -> Self {
        Self { reader: BufReader::new(reader), is_skipping: false }
    }

    /// A line that is too long is reported at once, though it may never end.
    pub async fn next(&mut self) -> io::Result<Input> {
        const MOST: usize = LONGEST_LINE + "\r\n".len();
        loop {
            let mut bytes = Vec::new();
            let count = (&mut self.reader).take(MOST as u64).read_until(b'\n', &mut bytes).await?;
            let is_cut = count == MOST && !bytes.ends_with(b"\n");
            if count == 0 {
                return Ok(Input::End);
            } else if !std::mem::replace(&mut self.is_skipping, is_cut) {
                return Ok(decode(&bytes));
            }
        }
    }
}

fn decode(line: &[u8]) -> Input {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    match str::from_utf8(line) {
        _ if line.len() > LONGEST_LINE => Input::TooLong,
        Ok(text) if !text.contains(|c: char| c.is_control() && c != '\t') => {
            Input::Line(text.trim_start_matches('\u{feff}').into())
        }
        _ => Input::NotText,
    }
}
