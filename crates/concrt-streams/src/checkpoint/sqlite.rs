//! Checkpoints in an SQLite database, in one transaction with the job's rows.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use concrt_blocks::scheduler::BoxError;
use rusqlite::{Connection, OptionalExtension, Params};

use super::disk::OsDisk;
use super::error::{JobError, JobErrorKind, refuse};
use super::exclusive::Exclusive;
use super::job::Job;
use super::store::{Store, lock_job};

const HAS_TABLE: &str = "SELECT 1 FROM sqlite_master WHERE name = 'concrt_checkpoints'";
const CREATE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS concrt_checkpoints (job TEXT PRIMARY KEY, data BLOB NOT NULL)";
const LOAD: &str = "SELECT data FROM concrt_checkpoints WHERE job = ?1";
const SAVE: &str = "INSERT OR REPLACE INTO concrt_checkpoints (job, data) VALUES (?1, ?2)";

impl Job {
    /// Opens the job of this `name` in an SQLite database, or begins a new one there. Rows that the
    /// pipeline writes through the [`Database`] are committed with each checkpoint, in one
    /// transaction. Needs the feature `sqlite`.
    ///
    /// ```
    /// use concrt_streams::checkpoint::{Job, rusqlite::Connection};
    /// # let folder = tempfile::tempdir()?;
    /// # std::env::set_current_dir(&folder)?;
    /// # std::fs::write("words.txt", "to\nbe\n")?;
    ///
    /// let (job, database) = Job::in_sqlite("import", Connection::open("words.db")?)?;
    /// database.execute("CREATE TABLE IF NOT EXISTS words (word TEXT)", [])?;
    /// job.lines("words.txt")?
    ///     .par_map(2, str::to_uppercase)
    ///     .try_for_each(|word| database.execute("INSERT INTO words VALUES (?1)", [word]))?;
    /// let count = "SELECT count(*) FROM words";
    /// assert_eq!(database.with(|db| db.query_one(count, [], |row| row.get(0))).ok(), Some(2));
    /// # Ok::<(), concrt_streams::blocks::scheduler::BoxError>(())
    /// ```
    ///
    /// The checkpoint is a row of the table `concrt_checkpoints`. To make the job begin again,
    /// delete that row and the job's results. A database has one running job at a time, which locks
    /// a file with the database's name and the ending `-job`.
    ///
    /// # Errors
    /// - `InUse`, `Damaged`, `NewerFormat`, or `Failed` if the database cannot be read.
    /// - `Invalid` if the connection is in a transaction, or keeps no journal on disk.
    pub fn in_sqlite(name: &str, connection: Connection) -> Result<(Self, Database), JobError> {
        if !connection.is_autocommit() {
            return refuse(JobErrorKind::Invalid, "the job's connection is in a transaction");
        }
        // A database that has no file is this connection's alone, and ends with it.
        let mut lock = None;
        if let Some(path) = connection.path().filter(|path| !path.is_empty()) {
            lock = Some(lock_job(&OsDisk, &PathBuf::from(format!("{path}-job")))?);
            let mode = connection.pragma_query_value(None, "journal_mode", |row| row.get(0));
            let mode: String = mode
                .map_err(JobError::around(JobErrorKind::Failed, format!("cannot read {path:?}")))?;
            if ["off", "memory"].contains(&&*mode) {
                let cause = format!("a crash can damage {path:?}, whose `journal_mode` is {mode}");
                return refuse(JobErrorKind::Invalid, cause);
            }
        }
        let database =
            Database(Arc::new(Exclusive::new(Session { connection, phase: Phase::Outside })));
        let store = SqliteStore { name: name.into(), database: database.clone(), _lock: lock };
        Ok((Self::in_store(name, store)?, database))
    }
}

/// The connection of a job in SQLite, as [`Job::in_sqlite`] returns it. Clones share the
/// connection.
///
/// During the run, all statements are a part of the job's transaction, so they must not begin or
/// end one. Before the run and after it, each statement commits by itself.
#[derive(Clone)]
pub struct Database(Arc<Exclusive<Session>>);

impl Database {
    /// Runs one statement, which is prepared only the first time.
    ///
    /// # Errors
    /// Those of [`with`](Self::with).
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<(), BoxError> {
        self.with(|connection| connection.prepare_cached(sql)?.execute(params).map(drop))
    }

    /// Calls `f` on the connection. Other calls wait meanwhile, as for a `Mutex`.
    ///
    /// # Errors
    /// The error of `f`. If the job's transaction has been ended, by a statement or by an error
    /// such as a full disk, every later call and the job fail too.
    ///
    /// # Panics
    /// If it is called inside `f`.
    #[track_caller]
    pub fn with<R>(
        &self,
        f: impl FnOnce(&Connection) -> rusqlite::Result<R>,
    ) -> Result<R, BoxError> {
        self.0.with(|session| Ok(f(session.enter()?)?))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

struct Session {
    connection: Connection,
    phase: Phase,
}

enum Phase {
    /// The job is not running.
    Outside,
    /// Nothing has been written since the latest commit, so others may write to the database.
    Committed,
    InTransaction,
}

impl Session {
    /// Returns the connection, which is in the job's transaction if the job is running.
    fn enter(&mut self) -> Result<&Connection, BoxError> {
        match self.phase {
            Phase::Committed => {
                self.connection.execute_batch("BEGIN IMMEDIATE")?;
                self.phase = Phase::InTransaction;
            }
            Phase::InTransaction if self.connection.is_autocommit() => {
                return Err(
                    "the job's transaction has been ended by a statement or an error".into()
                );
            }
            _ => {}
        }
        Ok(&self.connection)
    }
}

struct SqliteStore {
    name: String,
    database: Database,
    _lock: Option<Box<dyn Send>>,
}

impl Store for SqliteStore {
    fn load(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        self.database.with(|connection| {
            if !connection.prepare(HAS_TABLE)?.exists([])? {
                return Ok(None);
            }
            connection.query_one(LOAD, [&self.name], |row| row.get(0)).optional()
        })
    }

    fn begin(&mut self) -> Result<(), BoxError> {
        self.database.0.with(|session| session.phase = Phase::Committed);
        Ok(())
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), BoxError> {
        self.database.0.with(|session| {
            let connection = session.enter()?;
            connection.execute(CREATE_TABLE, [])?;
            connection.execute(SAVE, (&self.name, checkpoint))?;
            connection.execute_batch("COMMIT")?;
            session.phase = Phase::Committed;
            Ok(())
        })
    }
}

impl Drop for SqliteStore {
    fn drop(&mut self) {
        self.database.0.with(|session| {
            if matches!(session.phase, Phase::InTransaction) {
                // If this fails, SQLite has rolled back by itself or does so when it next opens.
                _ = session.connection.execute_batch("ROLLBACK");
            }
            session.phase = Phase::Outside;
        });
    }
}
