//! The job as one loop.

use concrt::BoxError;
use foldhash::HashMap;

use super::logs::{Job, assign_visit};

pub fn load(Job { logs, mut rejects, mut database }: Job) -> Result<(), BoxError> {
    let mut visitors = HashMap::default();
    for parse in super::parsers(logs) {
        let mut batch = Vec::new();
        for line in parse?() {
            match line {
                Ok(row) => {
                    batch.push(assign_visit(visitors.entry(row.client()).or_default(), row)?)
                }
                Err(reject) => rejects.write(reject)?,
            }
        }
        database.insert(batch)?;
    }
    database.commit(rejects.finish()?).map(drop)
}
