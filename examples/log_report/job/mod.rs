//! The stages of `log_report`. Only `pipeline.rs` runs them concurrently. The other modules are
//! sequential code, which the benchmark `etl` also runs without concrt.

mod database;
mod input;
pub mod pipeline;
mod rejects;
mod request;
mod summary;
mod visits;

use concrt::BoxError;

pub use database::Database;
pub use input::Log;
pub use rejects::{BadLine, Reject, Rejects};
pub use request::{LONGEST_LINE, Request, parse_line};
pub use summary::Summary;
pub use visits::assign_visit;

/// What a job reads and writes.
pub struct Job {
    pub logs: Vec<Log>,
    pub rejects: Rejects,
    pub database: Database,
}

impl Job {
    /// Ends a job that has written all its lines. The database changes last.
    pub fn commit(self) -> Result<Summary, BoxError> {
        let rejected = self.rejects.finish()?;
        self.database.commit(rejected)
    }
}
