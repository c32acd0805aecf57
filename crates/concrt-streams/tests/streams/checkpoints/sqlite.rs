//! Rows that are committed with the checkpoint.

use std::path::Path;
use std::time::Duration;

use concrt_streams::blocks::scheduler::{BoxError, sim};
use concrt_streams::checkpoint::{Database, Job, JobErrorKind};
use concrt_testing::assert_says;
use rusqlite::Connection;

use super::kills::{check_kills, sum_sessions};
use super::support::Items;
use super::{Folder, assert_fails};

fn open(folder: &Path) -> Result<(Job, Database), BoxError> {
    let (job, database) = Job::in_sqlite("job", Connection::open(folder.join("db"))?)?;
    database.execute("CREATE TABLE IF NOT EXISTS rows (kind, text)", [])?;
    Ok((job.every(Duration::ZERO), database))
}

fn rows(folder: &Folder, kind: &str) -> String {
    let query =
        "SELECT ifnull(group_concat(text, char(10) ORDER BY rowid), '') FROM rows WHERE kind = ?1";
    Connection::open(folder.path("db")).unwrap().query_one(query, [kind], |row| row.get(0)).unwrap()
}

#[test]
fn a_job_with_a_database_is_killed_a_hundred_times() {
    let run = |folder: &Path| {
        let (job, database) = open(folder)?;
        let insert =
            |kind: &str, text| database.execute("INSERT INTO rows VALUES (?1, ?2)", (kind, text));
        sum_sessions(job, folder, insert)
    };
    check_kills(run, |folder| ["sums", "rejects"].map(|kind| rows(folder, kind)));
}

/// Inserts 40 long rows, and calls `disturb` after each. Errors of the inserts are ignored.
fn import(
    folder: &Folder,
    disturb: impl Fn(&Database, i32) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    sim::run(1, || {
        let (job, database) = open(&folder.path(""))?;
        Ok(job.source("numbers", Items::new(0..40))?.capacity(1).try_for_each(|n| {
            _ = database.execute("INSERT INTO rows VALUES ('n', ?1)", [format!("{n:5000}")]);
            disturb(&database, n)
        })?)
    })
}

#[test]
fn a_run_that_fails_or_loses_its_transaction_leaves_the_rows_of_its_last_checkpoint() {
    let folder = Folder::new();
    let failed = import(&folder, |_, n| if n == 10 { Err("bad row".into()) } else { Ok(()) });
    assert_says(&failed.unwrap_err(), &["bad row"]);
    let rolled_back =
        import(&folder, |db, n| if n == 20 { db.execute("ROLLBACK", []) } else { Ok(()) });
    assert_fails(rolled_back, JobErrorKind::Failed, &["transaction has been ended"]);
    let full =
        import(&folder, |db, _| Ok(_ = db.with(|db| db.pragma_update(None, "max_page_count", 40))));
    assert_fails(full, JobErrorKind::Failed, &["cannot commit"]);
    import(&folder, |_, _| Ok(())).unwrap();
    let numbers = rows(&folder, "n");
    assert!(numbers.split_whitespace().map(|n| n.parse::<i32>().unwrap()).eq(0..40));
}

#[test]
fn a_database_that_is_in_use_or_unsafe_is_refused() {
    let folder = Folder::new();
    let first = open(&folder.path("")).unwrap();
    assert_fails(open(&folder.path("")), JobErrorKind::InUse, &["db-job"]);
    drop(first);
    for (statement, cause) in
        [("BEGIN", "in a transaction"), ("PRAGMA journal_mode = off", "is off")]
    {
        let connection = Connection::open(folder.path("db")).unwrap();
        connection.execute_batch(statement).unwrap();
        assert_fails(Job::in_sqlite("job", connection), JobErrorKind::Invalid, &[cause]);
    }
    folder.write("db", "This is some other file, and long enough to have a heading.");
    assert_fails(open(&folder.path("")), JobErrorKind::Failed, &["not a database"]);
}
