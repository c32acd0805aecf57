//! The job as one loop.

use concrt::BoxError;
use foldhash::HashMap;

use super::logs::{Job, assign_visit};

pub fn load(Job { input, mut rejects, mut database }: Job) -> Result<(), BoxError> {
    let mut visitors = HashMap::default();
    for chunk in input {
        let mut batch = Vec::new();
        for line in chunk?.parse() {
            match line {
                Ok(row) => {
                    batch.push(assign_visit(visitors.entry(row.client()).or_default(), row)?)
                }
                Err(reject) => rejects.write(reject)?,
            }
        }
        database.insert(batch)?;
    }
    rejects.finish()?;
    database.commit()
}
