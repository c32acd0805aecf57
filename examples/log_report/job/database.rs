//! The SQLite database, which one transaction changes either completely or not at all.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt::BoxError;
use rusqlite::{Connection, params};

use super::summary::Rejected;
use super::{Request, Summary};

const BEGIN: &str = "
    BEGIN IMMEDIATE;
    DROP TABLE IF EXISTS requests;
    CREATE TABLE requests (
        client TEXT NOT NULL,
        visit INTEGER NOT NULL, -- Numbered from 1 for each client.
        time INTEGER NOT NULL, -- Seconds since 1970.
        request TEXT NOT NULL,
        status INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        referrer TEXT NOT NULL,
        agent TEXT NOT NULL
    );";
const INSERT: &str = "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?)";

/// A database with an open transaction, which is rolled back if this is dropped before `commit`.
pub struct Database {
    connection: Connection,
    /// Declared after `connection`, so that the file is removed only after the connection is
    /// closed.
    file: DatabaseFile,
    is_interrupted: Arc<AtomicBool>,
    summary: Summary,
}

/// The database's file. A file that this job has created is removed on drop, unless the job
/// commits.
struct DatabaseFile {
    /// Empty for a temporary database.
    path: PathBuf,
    remove_on_drop: bool,
}

impl Database {
    /// Begins to replace the table `requests`. Once `is_interrupted` is set, `insert` and `commit`
    /// fail.
    pub fn begin(path: Option<&Path>, is_interrupted: Arc<AtomicBool>) -> Result<Self, BoxError> {
        // The path is made absolute because SQLite treats names like `:memory:` and `file:`
        // specially.
        let path = path.map(std::path::absolute).transpose()?.unwrap_or_default();
        let file = DatabaseFile { remove_on_drop: path.symlink_metadata().is_err(), path };
        let connection = Connection::open(&file.path).map_err(|error| file.explain(error))?;
        connection.execute_batch(BEGIN).map_err(|error| file.explain(error))?;
        Ok(Self { connection, file, is_interrupted, summary: Summary::default() })
    }

    pub fn insert(&mut self, batch: Vec<Request>) -> Result<(), BoxError> {
        self.check_interrupt()?;
        let explain = |error| self.file.explain(error);
        let mut insert = self.connection.prepare_cached(INSERT).map_err(explain)?;
        for row in &batch {
            let Request { visit, time, status, bytes, .. } = row;
            let client = row.client.as_str();
            let [request, referrer, agent] = row.quoted();
            self.summary.add(row);
            let values = params![client, visit, time, request, status, bytes, referrer, agent];
            insert.execute(values).map_err(explain)?;
        }
        Ok(())
    }

    /// Commits, unless no line was good. Returns the summary.
    pub fn commit(mut self, rejected: Rejected) -> Result<Summary, BoxError> {
        // Ctrl-C also ends whoever writes to standard input, which looks like the end of the log.
        self.check_interrupt()?;
        self.summary.rejected = rejected;
        self.summary.check()?;
        self.connection.execute_batch("COMMIT").map_err(|error| self.file.explain(error))?;
        self.file.remove_on_drop = false;
        Ok(std::mem::take(&mut self.summary))
    }

    fn check_interrupt(&self) -> Result<(), BoxError> {
        if self.is_interrupted.load(Relaxed) { Err("interrupted".into()) } else { Ok(()) }
    }
}

impl Drop for Database {
    /// After an error in a write, SQLite leaves the rollback to the next reader of the file. The
    /// query makes this connection that reader.
    fn drop(&mut self) {
        _ = self.connection.execute_batch("ROLLBACK");
        _ = self.connection.execute_batch("SELECT count(*) FROM sqlite_schema");
    }
}

impl DatabaseFile {
    /// Puts the name of the database before `error`.
    fn explain(&self, error: rusqlite::Error) -> BoxError {
        if self.path.as_os_str().is_empty() {
            format!("the temporary database: {error}").into()
        } else {
            format!("{:?}: {error}", self.path).into()
        }
    }
}

impl Drop for DatabaseFile {
    fn drop(&mut self) {
        if self.remove_on_drop {
            _ = std::fs::remove_file(&self.path);
        }
    }
}
