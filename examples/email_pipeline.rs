//! Censors a message and puts it in upper case, word by word:
//!
//! reader agent → censor → format → writer agent

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use concrt::blocks::{Receiver, Sender};
use concrt::prelude::*;
use concrt::{BoxError, ErrorKind};
use concrt_examples::{about, create, exit, open};
use utf8_chars::BufReadCharsExt;

const MESSAGE: &str = "Dear team,\n\nThe darn printer is on fire again. What the heck?\n";
const DICTIONARY: &str = "darn=dear\nheck=dickens\n";
/// A longer word is sent in pieces and never censored, so memory is flat whatever the input.
const LONGEST_WORD: usize = 4096;

/// Censors a message and puts it in upper case.
#[derive(Parser)]
struct Arguments {
    /// The message, or - for standard input [default: a built-in one]
    file: Option<PathBuf>,
    /// A file with one word=replacement to a line [default: a built-in one]
    #[arg(long, value_name = "FILE")]
    dictionary: Option<PathBuf>,
    /// Where the result goes
    #[arg(long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

fn main() -> ExitCode {
    exit("email_pipeline", run(Arguments::parse()))
}

fn run(Arguments { file, dictionary, output }: Arguments) -> Result<(), BoxError> {
    let replacements = match &dictionary {
        Some(path) => {
            std::fs::read_to_string(path).and_then(|text| parse(&text)).map_err(about(path))?
        }
        None => parse(DICTIONARY)?,
    };
    let input = file.as_deref().map_or(Ok(Box::new(MESSAGE.as_bytes()) as _), open)?;
    let sink = create(&output, file.iter().chain(&dictionary).map(PathBuf::as_path))?;

    let censor = Transformer::new(censor(replacements));
    let format = Transformer::new(|word: String| word.to_uppercase());
    censor.link_target(&format)?;
    let (words, results) = (censor.into_sender(), format.into_receiver());

    // If either agent fails, its tie takes the cause to the other.
    let reader = AgentBuilder::new().name("reader").build(move |cx| {
        cx.tie(&words);
        read(input, &words, about(file.unwrap_or_default()))
    });
    let writer = AgentBuilder::new().name("writer").build(move |cx| {
        cx.tie(&results);
        write(&results, sink, about(output))
    });
    reader.start();
    writer.start();
    Ok(writer.join()?)
}

/// Sends each word with the one character of spacing that ends it.
fn read(
    input: impl Read,
    words: &Sender<String>,
    name: impl Fn(io::Error) -> io::Error,
) -> Result<(), BoxError> {
    let mut word = String::new();
    for (index, next) in BufReader::new(input).chars_raw().enumerate() {
        match next.map_err(io::Error::other).map_err(&name)? {
            '\u{feff}' if index == 0 => continue,
            next => word.push(next),
        }
        if word.ends_with(char::is_whitespace) || word.len() >= LONGEST_WORD {
            words.send(std::mem::take(&mut word))?;
        }
    }
    Ok(words.send(word)?)
}

fn censor(replacements: HashMap<String, String>) -> impl FnMut(String) -> String {
    let mut after_spacing = true;
    move |word| {
        let ends = word.ends_with(char::is_whitespace);
        let is_whole =
            std::mem::replace(&mut after_spacing, ends) && (ends || word.len() < LONGEST_WORD);
        match replacements.get(&bare(&word).to_uppercase()) {
            Some(replacement) if is_whole => word.replacen(bare(&word), replacement, 1),
            _ => word,
        }
    }
}

/// Flushes whenever it has to wait, so the output keeps up with a slow input.
fn write(
    results: &Receiver<String>,
    sink: impl Write,
    name: impl Fn(io::Error) -> io::Error,
) -> Result<(), BoxError> {
    let mut sink = BufWriter::new(sink);
    loop {
        let mut next = results.try_receive();
        if next.is_err() {
            sink.flush().map_err(&name)?;
            next = results.receive();
        }
        match next {
            Err(end) if end.kind() == ErrorKind::Closed => return Ok(()),
            word => sink.write_all(word?.as_bytes()).map_err(&name)?,
        }
    }
}

/// A word without the punctuation and spacing around it.
fn bare(word: &str) -> &str {
    word.trim_matches(|c: char| !c.is_alphanumeric())
}

fn parse(dictionary: &str) -> io::Result<HashMap<String, String>> {
    let dictionary = dictionary.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = dictionary.split(['\n', '\r']).zip(1..);
    let entry = |(line, number): (&str, u64)| match line.split_once('=') {
        Some((word, replacement)) if bare(word).split_whitespace().count() == 1 => {
            Ok((bare(word).to_uppercase(), replacement.trim().to_owned()))
        }
        _ => Err(io::Error::other(format!("line {number} is not word=replacement: {line:?}"))),
    };
    lines.filter(|(line, _)| !line.trim().is_empty()).map(entry).collect()
}
