//! The wiring of `log_report`.

use concrt::blocks::{Batching, Receiver};
use concrt::prelude::*;

use super::{Chunk, Database, Job, Rejects, Request, assign_visit};

/// Loads the log. `on_start` is given the reader's output, whose failure ends the job at once.
pub fn load(job: Job, on_start: impl FnOnce(Receiver<Chunk>)) -> concrt::Result<()> {
    let rejects = BlockBuilder::new().name("rejects");
    let rejects = rejects.call_with(job.rejects, Rejects::write, Rejects::finish);
    let database = BlockBuilder::new().name("database").capacity(3);
    let database = database.call_with(job.database, Database::insert, Database::commit);

    // The reader is started apart, so that a job which fails need not wait for a read that blocks.
    let chunks = Pipeline::try_new(job.input).name("read").capacity(4).start();
    on_start(chunks.clone());
    let cores = concrt::resource::budget();
    Pipeline::from_source(&chunks)
        .par_flat_map(cores, Chunk::parse)
        .name("parse")
        .capacity(32)
        .divert_errors(&rejects)
        .map_by_key(cores, Request::client, assign_visit)
        .name("visits")
        .batch(Batching::new(2048))
        .send_to(&database)
}
