//! The SQLite database, which one transaction changes either completely or not at all.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use concrt::BoxError;
use rusqlite::{Connection, params};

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

/// Dropping it rolls back.
pub struct Database {
    connection: Connection,
    file: File,
    is_interrupted: Arc<AtomicBool>,
    summary: Arc<Mutex<Summary>>,
}

/// It comes after the connection, and so is dropped once that has rolled back.
struct File {
    /// Empty for a temporary database.
    path: PathBuf,
    is_new: bool,
}

impl Database {
    /// Begins to replace the table `requests`. Once `is_interrupted` is set, it refuses to go on.
    pub fn begin(
        path: Option<&Path>,
        is_interrupted: Arc<AtomicBool>,
        summary: Arc<Mutex<Summary>>,
    ) -> Result<Self, BoxError> {
        // SQLite gives some relative names a meaning, such as `:memory:` and `file:`.
        let path = path.map(std::path::absolute).transpose()?.unwrap_or_default();
        let file = File { is_new: path.symlink_metadata().is_err(), path };
        let connection = Connection::open(&file.path).map_err(|error| file.explain(error))?;
        connection.execute_batch(BEGIN).map_err(|error| file.explain(error))?;
        Ok(Self { connection, file, is_interrupted, summary })
    }

    pub fn insert(&mut self, batch: Vec<Request>) -> Result<(), BoxError> {
        self.check_interrupt()?;
        let mut summary = self.summary.lock().expect("nothing panics while it holds the summary");
        let inserted = self.connection.prepare_cached(INSERT).and_then(|mut insert| {
            batch.iter().try_for_each(
                |row @ Request { client, visit, time, status, bytes, .. }| {
                    let ([request, referrer, agent], client) = (row.quoted(), client.as_str());
                    summary.add(row);
                    insert
                        .execute(params![
                            client, visit, time, request, status, bytes, referrer, agent
                        ])
                        .map(drop)
                },
            )
        });
        inserted.map_err(|error| self.file.explain(error))
    }

    pub fn commit(mut self) -> Result<(), BoxError> {
        // Ctrl-C also ends whoever writes to standard input, which looks like the end of the log.
        self.check_interrupt()?;
        self.summary.lock().expect("nothing panics while it holds the summary").check()?;
        self.connection.execute_batch("COMMIT").map_err(|error| self.file.explain(error))?;
        self.file.is_new = false;
        Ok(())
    }

    fn check_interrupt(&self) -> Result<(), BoxError> {
        if self.is_interrupted.load(Relaxed) { Err("interrupted".into()) } else { Ok(()) }
    }
}

impl Drop for Database {
    /// After an error in a write, SQLite leaves the rollback to the next reader of the file.
    fn drop(&mut self) {
        _ = self.connection.execute_batch("ROLLBACK");
        _ = self.connection.execute_batch("SELECT count(*) FROM sqlite_schema");
    }
}

impl File {
    fn explain(&self, error: rusqlite::Error) -> BoxError {
        match self.path.as_os_str().is_empty() {
            true => format!("the temporary database: {error}").into(),
            false => format!("{:?}: {error}", self.path).into(),
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.is_new {
            _ = std::fs::remove_file(&self.path);
        }
    }
}
