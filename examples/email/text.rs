//! What `email_pipeline` does to text. The plain loop that it is measured against shares all of it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use utf8_chars::BufReadCharsExt;

/// Large enough that sending a piece costs next to nothing beside the work on it.
const PIECE: usize = 256 * 1024;
/// A word of this many bytes may be cut and is never censored, so memory is flat on any input.
const LONG_WORD: usize = 4096;

/// Text that ends after spacing, at a cut in a long word, or where the input does.
#[derive(Clone, Default)]
pub struct Piece {
    pub text: String,
    starts_in_a_word: bool,
}

/// Cuts an input into pieces.
pub struct Reader<R> {
    input: BufReader<R>,
    piece: Piece,
    /// What has been read since the last cut.
    unfinished: String,
    is_at_start: bool,
    is_at_end: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        let input = BufReader::with_capacity(PIECE, input);
        let (piece, unfinished) = Default::default();
        Self { input, piece, unfinished, is_at_start: true, is_at_end: false }
    }

    /// Waits for one character, and gives the words that came with it, up to any invalid byte.
    /// The piece is empty if no word has ended.
    pub fn next_piece(&mut self) -> io::Result<Option<&Piece>> {
        if self.is_at_end {
            return Ok(None);
        }
        let Piece { text, starts_in_a_word } = &mut self.piece;
        if let Some(last) = text.chars().next_back() {
            *starts_in_a_word = !last.is_whitespace();
        }
        text.clone_from(&self.unfinished);
        let is_first = std::mem::take(&mut self.is_at_start);
        match self.input.read_char_raw().map_err(io::Error::other)? {
            Some('\u{feff}') if is_first => {}
            Some(next) => text.push(next),
            None => self.is_at_end = true,
        }
        if !self.is_at_end {
            let arrived =
                self.input.buffer().utf8_chunks().next().map_or("", |chunk| chunk.valid());
            text.push_str(arrived);
            self.input.consume(arrived.len());
            self.unfinished = text.split_off(last_cut(text));
        }
        Ok(Some(&self.piece))
    }
}

/// A long word is cut at the same places however its bytes arrive.
fn last_cut(text: &str) -> usize {
    let mut cut = text.trim_end_matches(|c: char| !c.is_whitespace()).len();
    while text.len() - cut >= LONG_WORD {
        cut = text.ceil_char_boundary(cut + LONG_WORD);
    }
    cut
}

/// Replacements, each under its bare word in upper case.
pub struct Dictionary(HashMap<String, String>);

impl Dictionary {
    pub fn parse(dictionary: &str) -> io::Result<Self> {
        let dictionary = dictionary.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = dictionary.split(['\n', '\r']).zip(1..);
        let entry = |(line, number): (&str, u64)| match line.split_once('=') {
            Some((word, replacement)) if bare(word).split_whitespace().count() == 1 => {
                Ok((bare(word).to_uppercase(), replacement.trim().to_owned()))
            }
            _ => Err(io::Error::other(format!("line {number} is not word=replacement: {line:?}"))),
        };
        let entries = lines.filter(|(line, _)| !line.trim().is_empty()).map(entry);
        entries.collect::<io::Result<_>>().map(Self)
    }

    /// Adds the piece to `result`, with its words replaced. `keys` is room to work in.
    pub fn censor(&self, piece: &Piece, keys: &mut String, result: &mut String) {
        // One pass makes keys of all the ASCII words, and leaves every byte in its place.
        keys.clone_from(&piece.text);
        keys.make_ascii_uppercase();
        let (mut copied, mut end) = (0, 0);
        for word in keys.split_inclusive(char::is_whitespace) {
            let start = end;
            end += word.len();
            if let Some(replacement) = self.replacement(bare(word))
                && (start > 0 || !piece.starts_in_a_word)
                && word.trim_end().len() < LONG_WORD
            {
                let word = &piece.text[start..end];
                result.push_str(&piece.text[copied..start]);
                result.push_str(&word.replacen(bare(word), replacement, 1));
                copied = end;
            }
        }
        result.push_str(&piece.text[copied..]);
    }

    fn replacement(&self, key: &str) -> Option<&String> {
        if key.is_ascii() { self.0.get(key) } else { self.0.get(&key.to_uppercase()) }
    }
}

/// Adds `text` to `result` in upper case. `str::to_uppercase` gives the same, but is slow from the
/// first character that is not ASCII.
pub fn push_uppercase(mut text: &str, result: &mut String) {
    let start = result.len();
    while let Some(ascii) = text.bytes().position(|byte| !byte.is_ascii()) {
        let end = text.ceil_char_boundary(ascii + 1);
        result.push_str(&text[..ascii]);
        result.extend(text[ascii..end].chars().flat_map(char::to_uppercase));
        text = &text[end..];
    }
    result.push_str(text);
    result[start..].make_ascii_uppercase();
}

/// A word without the punctuation and spacing around it.
fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}
