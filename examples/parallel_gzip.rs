//! Compresses a file on every core, in flat memory. Each chunk becomes one member of a gzip file.

#[path = "gzip/draft.rs"]
mod draft;
#[cfg(unix)]
mod signals;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use concrt::BoxError;
use concrt::prelude::*;
use concrt_examples::{about, create, exit, open, spare_inputs};
use flate2::{Compression, write::GzEncoder};
use indicatif::{ProgressBar, ProgressStyle};

use crate::draft::Draft;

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
    let input = open(&file)?;
    let may_overwrite = output.is_some();
    let default = || if file == *"-" { file.clone() } else { file.with_added_extension("gz") };
    let output = output.unwrap_or_else(default);
    // Any run of whole members is a valid gzip file, so a part must never have the name of the whole.
    match Draft::of(&output, &file, may_overwrite).map_err(about(&output))? {
        Some(mut draft) => {
            spare_inputs(&output, [&*file])?;
            compress((input, &file), (draft.file(), &output))?;
            Ok(draft.publish().map_err(about(&output))?)
        }
        None => compress((input, &file), (create(&output, [&*file])?, &output)),
    }
}

fn compress(
    (mut input, file): (impl Read + Send, &Path),
    (mut sink, output): (impl Write, &Path),
) -> Result<(), BoxError> {
    let progress = ProgressBar::new(file.metadata().map_or(0, |file| file.len()))
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes} at {bytes_per_sec}")?);

    // The last chunk is short, and may be empty: an empty file needs a member too.
    let mut more = true;
    let chunks = std::iter::from_fn(|| {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = more.then(|| input.by_ref().take(CHUNK as u64).read_to_end(&mut chunk))?;
        more = chunk.len() == CHUNK;
        Some(read.map(|_| chunk).map_err(about(file)))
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
            Ok(sink.write_all(&member).and_then(|()| sink.flush()).map_err(about(output))?)
        });
    progress.finish_and_clear();
    Ok(outcome?)
}
