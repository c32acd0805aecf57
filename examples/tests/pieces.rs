//! Where the input of `email_pipeline` is cut into pieces makes no difference to its output.

mod support;
#[path = "../email/text.rs"]
mod text;

use std::io::{self, Read, Write};
use std::process::Stdio;

use concrt_testing::watchdog;
use support::example;
use text::{Dictionary, Reader, push_uppercase};

/// An input that arrives one chunk to a read.
struct Reads<'a>(std::slice::Chunks<'a, u8>);

impl Read for Reads<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.next().unwrap_or_default().read(buffer)
    }
}

/// Checks the output, with any error after it in brackets, under reads of many sizes.
#[track_caller]
fn gives(input: impl AsRef<[u8]>, expected: &str) {
    let dictionary = format!("darn=dear\nstraße=road\nοδος=way\n{}=long", "y".repeat(4095));
    let dictionary = Dictionary::parse(&dictionary).unwrap();
    for size in
        (1..=9).filter(|_| input.as_ref().len() < 100).chain([61, 100_000]).chain(4090..4104)
    {
        let mut reader = Reader::new(Reads(input.as_ref().chunks(size)));
        let (mut censored, mut output) = (String::new(), String::new());
        let error = loop {
            match reader.next_piece() {
                Ok(Some(piece)) => dictionary.censor(piece, &mut String::new(), &mut censored),
                Ok(None) => break String::new(),
                Err(error) => break format!("[{error}]"),
            }
        };
        push_uppercase(&censored, &mut output);
        assert_eq!(output + &error, expected, "in reads of {size} bytes");
    }
}

#[test]
fn a_read_may_end_inside_a_word_or_a_character() {
    let _watchdog = watchdog();
    gives(
        "darn\r\n«Straße»\u{3000}οδοσ\u{a0}ßς🙂 darned darn",
        "DEAR\r\n«ROAD»\u{3000}WAY\u{a0}SSΣ🙂 DARNED DEAR",
    );
}

#[test]
fn only_the_first_character_is_a_byte_order_mark() {
    let _watchdog = watchdog();
    gives("\u{feff}\u{feff}a \u{feff}b", "\u{feff}A \u{feff}B");
}

#[test]
fn a_word_of_4096_bytes_is_not_censored() {
    let _watchdog = watchdog();
    for end in ["", " ", "\u{3000}"] {
        gives(format!("a {}{end}", "y".repeat(4095)), &format!("A LONG{end}"));
        gives(format!("a {}!{end}", "y".repeat(4095)), &format!("A {}!{end}", "Y".repeat(4095)));
    }
}

#[test]
fn the_end_of_a_long_word_is_not_a_word() {
    let _watchdog = watchdog();
    for long in ["!".repeat(4096), "!".repeat(8192), "—".repeat(1366)] {
        gives(format!("{long}darn darn"), &format!("{long}DARN DEAR"));
    }
}

#[test]
fn an_error_comes_after_every_finished_word_and_every_cut_of_a_long_one() {
    let _watchdog = watchdog();
    gives(b"oh darn caf\xe9 au lait", "OH DEAR [invalid UTF-8 byte sequence E9 read]");
    gives(b"cut \xe4\xbd", "CUT [invalid UTF-8 byte sequence E4 BD read (unexpected EOF)]");
    // Each cut is at the end of the character that reaches 4096 bytes.
    gives(
        [b"a ", "你".repeat(3000).as_bytes(), b"\xff"].concat(),
        &format!("A {}[invalid UTF-8 byte sequence FF read]", "你".repeat(2 * 1366)),
    );
}

#[test]
fn many_pieces_come_out_in_order_before_an_error() {
    let (_watchdog, mut file) = (watchdog(), tempfile::NamedTempFile::new().unwrap());
    // Stretches of long words are quick to censor, so later pieces finish before earlier ones.
    let stretch = |n| format!("{n} darn é ").repeat(20_000) + &"x".repeat(400_000) + "\n";
    let text = String::from_iter((0..5).map(stretch));
    file.write_all(&[text.as_bytes(), b"lost\xff lost "].concat()).unwrap();
    let output = example("email_pipeline").arg(file.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout == text.replace("darn", "dear").to_uppercase().as_bytes());
}

#[test]
fn a_finished_word_comes_out_while_the_next_character_is_incomplete() {
    let (_watchdog, mut command) = (watchdog(), example("email_pipeline"));
    let mut child = command.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut results) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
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
