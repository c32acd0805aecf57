//! Censors a message and puts it in upper case:
//!
//! reader agent → censor → format → writer agent
//!
//! A word is too little work to be worth a message, so the text travels in pieces of many words,
//! and several are censored at once. `cargo bench --bench plain_loop` measures what that gains.

#[path = "email/text.rs"]
mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use concrt::blocks::Receiver;
use concrt::prelude::*;
use concrt::{BoxError, ErrorKind};
use concrt_examples::{about, create, exit, open};
use text::{Dictionary, Piece, Reader, push_uppercase};

const MESSAGE: &str = "Dear team,\n\nThe darn printer is on fire again. What the heck?\n";
const DICTIONARY: &str = "darn=dear\nheck=dickens\n";
/// The pieces that a block may hold. The reader waits for room, so memory is flat.
const CAPACITY: usize = 8;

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
        Some(path) => std::fs::read_to_string(path)
            .and_then(|text| Dictionary::parse(&text))
            .map_err(about(path))?,
        None => Dictionary::parse(DICTIONARY)?,
    };
    let input = file.as_deref().map_or(Ok(Box::new(MESSAGE.as_bytes()) as _), open)?;
    let sink = create(&output, file.iter().chain(&dictionary).map(PathBuf::as_path))?;

    let lanes =
        BlockBuilder::new().name("censor").capacity(CAPACITY).parallel(concrt::resource::budget());
    let censor = lanes.transform_with(String::new, move |keys, piece: Piece| {
        let mut censored = String::with_capacity(piece.text.len());
        replacements.censor(&piece, keys, &mut censored);
        Ok(censored)
    });
    let format = BlockBuilder::new().name("format").capacity(CAPACITY).transform(|text: String| {
        let mut upper = String::with_capacity(text.len());
        push_uppercase(&text, &mut upper);
        upper
    });
    censor.link_target(&format)?;
    let (pieces, results) = (censor.into_sender(), format.into_receiver());

    // If either agent fails, its tie takes the cause to the other. Both are async, so a worker turns
    // to other work while they wait for a block, with no change of threads.
    let reader = AgentBuilder::new().name("reader").build_async(async move |cx| {
        cx.tie(&pieces);
        let (mut input, name) = (Reader::new(input), about(file.unwrap_or_default()));
        while let Some(piece) = input.next_piece().map_err(&name)? {
            pieces.send_async(piece.clone()).await?;
        }
        Ok(())
    });
    let writer = AgentBuilder::new().name("writer").build_async(async move |cx| {
        cx.tie(&results);
        write(&results, sink, about(output)).await
    });
    reader.start();
    writer.start();
    Ok(writer.join()?)
}

/// Flushes each piece, so the output keeps up with a slow input.
async fn write(
    results: &Receiver<String>,
    mut sink: impl Write,
    name: impl Fn(io::Error) -> io::Error,
) -> Result<(), BoxError> {
    loop {
        match results.receive_async().await {
            Err(end) if end.kind() == ErrorKind::Closed => return Ok(()),
            text => sink.write_all(text?.as_bytes()).and_then(|()| sink.flush()).map_err(&name)?,
        }
    }
}
