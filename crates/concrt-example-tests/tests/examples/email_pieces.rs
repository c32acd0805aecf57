//! Where the input of `email_pipeline` is cut into pieces makes no difference to its output.

#[path = "../../../../examples/email_pipeline/text.rs"]
mod text;

use std::io::{self, Read, Write};

use concrt_testing::watchdog;
use text::{Dictionary, Reader, push_uppercase};

use crate::support::example;

/// An input that returns one chunk for each read.
struct ChunkedInput<'a>(std::slice::Chunks<'a, u8>);

impl Read for ChunkedInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.next().unwrap_or_default().read(buffer)
    }
}

/// Checks the output for `input` under reads of many sizes. An error must appear at the end of
/// `expected`, in brackets.
#[track_caller]
fn assert_output(input: impl AsRef<[u8]>, expected: &str) {
    let dictionary = format!("darn=dear\nstraße=road\nοδος=way\n{}=long", "y".repeat(4095));
    let dictionary = Dictionary::parse(&dictionary).unwrap();
    let mut sizes = vec![61, 100_000];
    sizes.extend(4090..4104);
    if input.as_ref().len() < 100 {
        sizes.extend(1..=9);
    }
    for size in sizes {
        let mut reader = Reader::new(ChunkedInput(input.as_ref().chunks(size)));
        let mut censored = String::new();
        let error = loop {
            match reader.next_piece() {
                Ok(Some(piece)) => dictionary.censor(piece, &mut String::new(), &mut censored),
                Ok(None) => break String::new(),
                Err(error) => break format!("[{error}]"),
            }
        };
        let mut output = String::new();
        push_uppercase(&censored, &mut output);
        assert_eq!(output + &error, expected, "in reads of {size} bytes");
    }
}

#[test]
fn a_read_may_end_inside_a_word_or_a_character() {
    let _watchdog = watchdog();
    assert_output(
        "darn\r\n«Straße»\u{3000}οδοσ\u{a0}ßς🙂 darned darn",
        "DEAR\r\n«ROAD»\u{3000}WAY\u{a0}SSΣ🙂 DARNED DEAR",
    );
}

#[test]
fn only_the_first_character_is_a_byte_order_mark() {
    let _watchdog = watchdog();
    assert_output("\u{feff}\u{feff}a \u{feff}b", "\u{feff}A \u{feff}B");
}

#[test]
fn a_word_of_4096_bytes_is_not_censored() {
    let _watchdog = watchdog();
    for end in ["", " ", "\u{3000}"] {
        assert_output(format!("a {}{end}", "y".repeat(4095)), &format!("A LONG{end}"));
        assert_output(
            format!("a {}!{end}", "y".repeat(4095)),
            &format!("A {}!{end}", "Y".repeat(4095)),
        );
    }
}

#[test]
fn the_end_of_a_long_word_is_not_a_word() {
    let _watchdog = watchdog();
    for long in ["!".repeat(4096), "!".repeat(8192), "—".repeat(1366)] {
        assert_output(format!("{long}darn darn"), &format!("{long}DARN DEAR"));
    }
}

#[test]
fn an_error_comes_after_every_finished_word_and_every_cut_of_a_long_one() {
    let _watchdog = watchdog();
    assert_output(b"oh darn caf\xe9 au lait", "OH DEAR [invalid UTF-8 byte sequence E9 read]");
    assert_output(b"cut \xe4\xbd", "CUT [invalid UTF-8 byte sequence E4 BD read (unexpected EOF)]");
    // Each cut is at the end of the character that reaches 4096 bytes.
    assert_output(
        [b"a ", "你".repeat(3000).as_bytes(), b"\xff"].concat(),
        &format!("A {}[invalid UTF-8 byte sequence FF read]", "你".repeat(2 * 1366)),
    );
}

#[test]
fn many_pieces_come_out_in_order_before_an_error() {
    let _watchdog = watchdog();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    // Stretches of long words are quick to censor, so later pieces finish before earlier ones.
    let stretch = |n| format!("{n} darn é ").repeat(20_000) + &"x".repeat(400_000) + "\n";
    let text: String = (0..5).map(stretch).collect();
    file.write_all(&[text.as_bytes(), b"lost\xff lost "].concat()).unwrap();
    let output = example("email_pipeline").arg(file.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout == text.replace("darn", "dear").to_uppercase().as_bytes());
}

#[test]
fn a_finished_word_comes_out_while_the_next_character_is_incomplete() {
    let _watchdog = watchdog();
    let mut child = crate::support::spawn_piped("email_pipeline");
    let mut input = child.stdin.take().unwrap();
    let mut results = child.stdout.take().unwrap();
    for (part, expected) in
        [(&b"darn caf\xc3"[..], "DEAR "), (b"\xa9 da", "CAFÉ "), (b"rn ", "DEAR ")]
    {
        input.write_all(part).unwrap();
        let mut result = vec![0; expected.len()];
        results.read_exact(&mut result).unwrap();
        assert_eq!(result, expected.as_bytes());
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}
