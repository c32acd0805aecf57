//! The wiring of `log_report`.

use concrt::blocks::{Batching, Receiver};
use concrt::prelude::*;

use super::{Chunk, Database, Input, Rejects, Request, assign_visit};

/// Loads the log. `on_start` is given the reader's output, whose failure ends the job at once.
pub fn load(
    input: Input,
    rejects: Rejects,
    database: Database,
    on_start: impl FnOnce(Receiver<Chunk>),
) -> concrt::Result<()> {
    // The reader is started apart, so that the job need not wait for a read that blocks.
    let chunks = Pipeline::try_new(input).name("read").capacity(4).start();
    on_start(chunks.clone());
    let rejects =
        BlockBuilder::new().name("rejects").call_with(rejects, Rejects::write, Rejects::finish);
    let writer = BlockBuilder::new().name("database").capacity(8);
    let database = writer.call_with(database, Database::insert, Database::commit);
    Pipeline::from_source(&chunks)
        .par_map(concrt::resource::budget(), Chunk::parse)
        .capacity(4)
        .flat_map(|lines| lines)
        .capacity(4)
        .divert_errors(&rejects)
        .map_by_key(2, Request::client, assign_visit)
        .batch(Batching::new(512))
        .send_to(&database)
}
