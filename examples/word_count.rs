//! Counts the words of a text of any size on every core, and allocates only for new words.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use concrt::BoxError;
use concrt::prelude::*;
use concrt_example_support::{exit_code, open_input};

type Counts = HashMap<String, u64>;

/// Prints the commonest words of a UTF-8 text, in lower case and each after its count.
#[derive(Parser)]
struct Arguments {
    /// The text, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// How many words to print
    #[arg(long, default_value_t = 10)]
    top: usize,
}

fn main() -> ExitCode {
    exit_code("word_count", run(Arguments::parse()))
}

fn run(Arguments { file, top }: Arguments) -> Result<(), BoxError> {
    let width = concrt::resource::budget();
    let spellings =
        Pipeline::lines(open_input(&file)?).par_fold(width, Counts::new, count, merge)?;

    // Each spelling is put in lower case once, and not each time that it occurs.
    let mut counts = Counts::new();
    merge(&mut counts, spellings.into_iter().map(|(word, count)| (word.to_lowercase(), count)));
    let mut counts = Vec::from_iter(counts.into_iter().map(|(word, count)| (Reverse(count), word)));
    counts.sort_unstable();

    let mut output = BufWriter::new(io::stdout());
    for (Reverse(count), word) in counts.into_iter().take(top) {
        writeln!(output, "{count} {word}")?;
    }
    Ok(output.flush()?)
}

fn count(counts: &mut Counts, line: &str) {
    let is_punctuation = |c: char| c.is_ascii_punctuation() || "“”„‘’«»–—…¿¡".contains(c);
    for word in line.split(|c: char| c.is_whitespace() || c.is_control()) {
        let word = word.trim_matches(is_punctuation);
        if let Some(count) = counts.get_mut(word) {
            *count += 1;
        } else if !word.is_empty() {
            counts.insert(word.to_owned(), 1);
        }
    }
}

fn merge(counts: &mut Counts, more: impl IntoIterator<Item = (String, u64)>) {
    for (word, count) in more {
        *counts.entry(word).or_default() += count;
    }
}
