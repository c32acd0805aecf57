//! Compresses a file on every core, in flat memory. Each chunk becomes one member of a gzip file.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use concrt::BoxError;
use concrt::prelude::*;
use concrt_examples::{about, create, exit, open};
use flate2::{Compression, write::GzEncoder};
use indicatif::{ProgressBar, ProgressStyle};

const CHUNK: usize = 1 << 20;

/// Compresses a file so that `gzip -d` restores it.
#[derive(Parser)]
struct Arguments {
    /// The file, or - for standard input
    file: PathBuf,
    /// Where the result goes, or - for standard output [default: FILE.gz, if that does not exist]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn main() -> ExitCode {
    exit("parallel_gzip", run(Arguments::parse()))
}

fn run(Arguments { file, output }: Arguments) -> Result<(), BoxError> {
    let mut input = open(&file)?;
    let output = match output.ok_or_else(|| file.with_added_extension("gz")) {
        Err(_) if file == *"-" => file.clone(),
        Err(default) if default.exists() => {
            return Err(about(default)(io::ErrorKind::AlreadyExists.into()).into());
        }
        Ok(path) | Err(path) => path,
    };
    let mut sink = create(&output, [&*file])?;
    let progress = ProgressBar::new(file.metadata().map_or(0, |file| file.len()))
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec}")?);

    // The last chunk is short, and may be empty: an empty file needs a member too.
    let mut more = true;
    let chunks = std::iter::from_fn(|| {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = more.then(|| input.by_ref().take(CHUNK as u64).read_to_end(&mut chunk))?;
        more = chunk.len() == CHUNK;
        Some(read.map(|_| chunk).map_err(about(&file)))
    });
    let width = concrt::resource::budget();
    let outcome = Pipeline::try_new(chunks)
        .name("reader")
        .capacity(width)
        .try_par_map(width, |chunk| {
            let mut member = GzEncoder::new(Vec::new(), Compression::default());
            member.write_all(&chunk)?;
            Ok((chunk.len(), member.finish()?))
        })
        .capacity(3 * width)
        .try_for_each(|(length, member)| {
            progress.inc(length as u64);
            Ok(sink.write_all(&member).and_then(|()| sink.flush()).map_err(about(&output))?)
        });
    progress.finish_and_clear();
    // Any run of whole members is a valid gzip file, so a part must not be left to pass for the whole.
    if outcome.is_err() && output != *"-" && output.is_file() {
        _ = std::fs::remove_file(&output);
    }
    Ok(outcome?)
}
