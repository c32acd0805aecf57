//! Connects the stages: read → parse → visits → batch → database. Bad lines go to `rejects`.

use concrt::BoxError;
use concrt::blocks::{Batching, Budget, Network, Receiver};
use concrt::prelude::*;

use super::{Job, LONGEST_LINE, Log, Reject, Request, Summary, assign_visit, parse_line};

/// Loads the logs. `on_start` is given the job's network, and can cancel it to end the job at once.
pub fn load(mut job: Job, on_start: impl FnOnce(Network) + Send) -> Result<Summary, BoxError> {
    Pipeline::try_new(std::mem::take(&mut job.logs).into_iter().flat_map(parse))
        .on_error(|reject| job.rejects.write(reject))
        .map_by_key(32, Request::client, assign_visit)
        .auto_width()
        .name("visits")
        .batch(Batching::new(2048).max_weight(1 << 20, Request::size))
        .charge(&Budget::new(2 << 20), |batch| batch.iter().map(Request::size).sum())
        .with_network(on_start)
        .try_for_each(|batch| job.database.insert(batch))?;
    job.commit()
}

/// Each log has a pipeline of its own, which numbers its lines. That runs in the background, so a
/// job that fails need not wait for a blocked read.
fn parse(log: Log) -> Receiver<Result<Request, Reject>> {
    let file = log.name.clone();
    Pipeline::byte_lines(log)
        .truncate(LONGEST_LINE + 1)
        .par_map(32, parse_line)
        .auto_width()
        .name("parse")
        .enumerate()
        .filter_map(move |(index, line)| Some(line?.map_err(|bad| bad.at(&file, index + 1))))
        .start()
}
