//! Compresses a file on every core, in flat memory. Each chunk becomes one member of a gzip file.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use concrt::BoxError;
use concrt::prelude::*;
use concrt_examples::{about, create, exit, open, spare_inputs};
use flate2::{Compression, write::GzEncoder};
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;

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
    let output = match output.ok_or_else(|| file.with_added_extension("gz")) {
        Err(_) if file == *"-" => file.clone(),
        Err(default) if default.exists() => {
            return Err(about(default)(io::ErrorKind::AlreadyExists.into()).into());
        }
        Ok(path) | Err(path) => path,
    };
    if output == *"-" || output.metadata().is_ok_and(|it| !it.is_file()) {
        return compress((input, &file), (create(&output, [&*file])?, &output));
    }
    spare_inputs(&output, [&*file])?;
    // Any run of whole members is a valid gzip file, so a part must never have the name of the whole.
    let output = output.canonicalize().unwrap_or(output);
    let model = [&file, &output].into_iter().find(|&path| *path != *"-" && path.is_file());
    let permissions = model.map(std::fs::metadata).transpose()?.map(|it| it.permissions());
    let mut part = part_of(&output, permissions.is_some()).map_err(about(&output))?;
    #[cfg(unix)]
    remove_on_ctrl_c(part.path().into())?;
    compress((input, &file), (part.as_file_mut(), &output))?;
    // Some file systems have no modes, and refuse this.
    _ = permissions.map(|permissions| part.as_file().set_permissions(permissions));
    part.persist(&output).map_err(|refused| about(&output)(refused.error))?;
    Ok(())
}

/// A temporary file beside `output`, which only its owner can read if it `is_private`.
fn part_of(output: &Path, is_private: bool) -> io::Result<NamedTempFile> {
    let (mut builder, folder) = (tempfile::Builder::new(), output.parent().unwrap_or(output));
    builder.prefix("parallel_gzip-").suffix(".part");
    match is_private {
        true => builder.tempfile_in(folder),
        false => builder.make_in(folder, |path| std::fs::File::create_new(path)),
    }
}

#[cfg(unix)]
fn remove_on_ctrl_c(part: PathBuf) -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(signal_hook::consts::TERM_SIGNALS)?;
    std::thread::spawn(move || {
        let signal = signals.forever().next();
        _ = std::fs::remove_file(part);
        signal.map(signal_hook::low_level::emulate_default_handler)
    });
    Ok(())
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
