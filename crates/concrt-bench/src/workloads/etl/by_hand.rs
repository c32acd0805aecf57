//! The job on threads, crossbeam's channels and rayon. Whole chunks pass from thread to thread, and
//! the writer has a thread to itself.

use std::thread;

use concrt::BoxError;
use crossbeam_channel::bounded;
use foldhash::HashMap;

use super::logs::{Job, assign_visit};

pub fn load(Job { logs, mut rejects, mut database }: Job) -> Result<(), BoxError> {
    // Each chunk has a channel for its lines, and those channels are queued in order.
    let (to_sorter, parsed) = bounded(2 * rayon::current_num_threads());
    let (to_writer, batches) = bounded(8);
    let reader = thread::spawn(move || -> Result<(), BoxError> {
        for parse in super::parsers(logs) {
            let parse = parse?;
            let (done, lines) = bounded(1);
            rayon::spawn(move || _ = done.send(parse()));
            if to_sorter.send(lines).is_err() {
                break;
            }
        }
        Ok(())
    });
    let sorter = thread::spawn(move || -> Result<_, BoxError> {
        let mut visitors = HashMap::default();
        for lines in parsed {
            let lines = lines.recv()?;
            let mut batch = Vec::with_capacity(lines.len());
            for line in lines {
                match line {
                    Ok(row) => {
                        batch.push(assign_visit(visitors.entry(row.client()).or_default(), row)?)
                    }
                    Err(reject) => rejects.write(reject)?,
                }
            }
            if to_writer.send(batch).is_err() {
                break;
            }
        }
        rejects.finish()
    });
    let written = batches.into_iter().try_for_each(|batch| database.insert(batch));
    // A channel ends in the same way after a failure, so only the threads can tell whether to
    // commit.
    let sorted = sorter.join().or(Err("the sorter panicked"))?;
    let read = reader.join().or(Err("the reader panicked"))?;
    database.commit(read.and(written).and(sorted)?).map(drop)
}
