//! Tests against a real `nats-server`, which each test starts on loopback. This file has the client
//! and the streams that they share.

mod cluster;
mod consumer_settings;
mod crashing_jobs;
mod dependency_outages;
mod envelopes;
mod error_messages;
mod retries_and_dead_letters;
mod sink;
mod source;
mod stored_format;
mod stream_settings;
mod time_limit;
mod worker_processes;

use std::time::Duration;

use async_nats::jetstream::consumer::{Info, PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::{self, stream};
use async_nats::{ConnectOptions, Message, ToServerAddrs};
use concrt::BoxError;
use concrt::prelude::*;
use concrt::scheduler::Backoff;
use concrt_nats::{Consumer, Envelope, Publisher, Record};
use concrt_testing::nats::Server;
use concrt_testing::{Watchdog, eventually, stderr_of_own_process, watchdog};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

/// An `ack_wait` longer than the watchdog allows, so a job that is delivered again must have been
/// returned by its worker.
const NEVER: Duration = Duration::from_secs(3600);

/// A client with its runtime.
struct Connection {
    jetstream: jetstream::Context,
    tokio: Runtime,
    /// How many replicas the streams that this client creates have.
    replicas: usize,
}

impl Connection {
    fn new(address: impl ToServerAddrs, options: ConnectOptions) -> Self {
        let tokio = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let options = options.reconnect_delay_callback(|_| Duration::from_millis(50));
        let jetstream =
            tokio.block_on(async { jetstream::new(options.connect(address).await.unwrap()) });
        Self { jetstream, tokio, replicas: 1 }
    }

    fn to(server: &Server) -> Self {
        Self { replicas: server.nodes.len(), ..Self::new(server.address(), ConnectOptions::new()) }
    }

    /// Makes a call to the server on the test's behalf, and retries it until it succeeds. A cluster
    /// may first have to elect a leader, and a new leader can take half a minute to hear from every
    /// node.
    fn call<T, E: std::fmt::Debug>(&self, call: impl AsyncFn() -> Result<T, E>) -> T {
        let mut failures = Vec::new();
        while failures.len() < 300 {
            match self.tokio.block_on(async { timeout(Duration::from_secs(2), call()).await }) {
                Ok(Ok(answer)) => return answer,
                failure => failures.push(failure.map(Result::err)),
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        panic!("the server does not answer: {:?}", failures.last());
    }

    /// Sends `body` to the API, for settings that async-nats has only behind features.
    fn api(&self, subject: &str, body: Value) -> Value {
        self.call(async || {
            let answer: Value = self.jetstream.request(subject.to_owned(), &body).await?;
            if answer["error"].is_null() {
                Ok(answer)
            } else {
                Err(BoxError::from(answer.to_string()))
            }
        })
    }

    /// Whether the server's version is at least 2.`minor`.
    fn is_at_least(&self, minor: i64) -> bool {
        self.jetstream.client().is_server_compatible(2, minor, 0)
    }

    fn add_stream(&self, config: stream::Config) {
        let config = stream::Config { num_replicas: self.replicas, ..config };
        self.call(async || self.jetstream.create_stream(config.clone()).await);
    }

    fn add_consumer(&self, stream: &str, name: &str, config: pull::Config) {
        let config = pull::Config { durable_name: Some(name.into()), ..config };
        self.call(async || self.jetstream.create_consumer_on_stream(config.clone(), stream).await);
    }

    fn try_open(&self, stream: &str, name: &str) -> concrt::Result<Consumer> {
        self.tokio.block_on(Consumer::open(&self.jetstream, stream, name))
    }

    /// Opens the consumer `workers` of the stream `jobs`.
    fn jobs(&self) -> Consumer {
        self.try_open("jobs", "workers").unwrap()
    }

    fn try_publisher(&self, subject: &str) -> concrt::Result<Publisher> {
        self.tokio.block_on(Publisher::open(&self.jetstream, subject.to_owned()))
    }

    fn publisher(&self, subject: &str) -> Publisher {
        self.try_publisher(subject).unwrap()
    }

    fn publish(&self, publisher: &Publisher, record: Record) -> concrt::Result<()> {
        self.tokio.block_on(publisher.publish(Envelope::new(record)))
    }

    /// Publishes `jobs` to the stream `jobs`.
    fn queue(&self, jobs: impl IntoIterator<Item: ToString + Send + 'static, IntoIter: Send>) {
        let jobs = Pipeline::new(jobs).map(|job| Envelope::new(job.to_string()));
        jobs.send_to(&self.publisher("jobs").sink(256)).unwrap();
    }

    /// The server's state of the consumer `workers`.
    fn info(&self) -> Info {
        let find = async || self.jetstream.get_consumer_from_stream("workers", "jobs").await;
        self.call::<PullConsumer, _>(find).cached_info().clone()
    }

    /// How many jobs are not acknowledged.
    fn left(&self) -> u64 {
        let info = self.info();
        info.num_pending + info.num_ack_pending as u64
    }

    /// How many messages `stream` holds.
    fn count(&self, stream: &str) -> u64 {
        self.call(async || self.jetstream.get_stream(stream).await).cached_info().state.messages
    }

    fn stored(&self, stream: &str) -> Vec<StreamMessage> {
        let stream = self.call(async || self.jetstream.get_stream(stream).await);
        let all = 1..=stream.cached_info().state.last_sequence;
        all.map(|sequence| self.call(async || stream.get_raw_message(sequence).await)).collect()
    }

    /// The payloads of all messages in `stream`.
    fn texts(&self, stream: &str) -> Vec<String> {
        let text = |message: StreamMessage| String::from_utf8(message.payload.into()).unwrap();
        self.stored(stream).into_iter().map(text).collect()
    }

    /// Runs `job` until `is_done`, and then stops it cleanly.
    fn run_until(
        &self,
        is_done: impl Fn() -> bool,
        job: impl FnOnce(&Event) -> concrt::Result<()> + Send,
    ) {
        let stop = Event::new();
        std::thread::scope(|threads| {
            let job = threads.spawn(|| job(&stop));
            eventually(|| job.is_finished() || is_done());
            stop.set();
            job.join().unwrap().unwrap();
        });
    }

    /// Runs `job` until all jobs are acknowledged.
    fn run_all(&self, job: impl FnOnce(&Event) -> concrt::Result<()> + Send) {
        self.run_until(|| self.left() == 0, job);
        assert_eq!(self.left(), 0);
    }
}

/// Starts a server with the streams `jobs`, `results` and `dead`, and the consumer `workers` on
/// `jobs`.
fn start_with(config: pull::Config) -> (Watchdog, Server, Connection) {
    let watchdog = watchdog();
    let server = Server::start(&[]);
    let nats = Connection::to(&server);
    for name in ["jobs", "results", "dead"] {
        let subjects = vec![name.into(), format!("{name}.>")];
        nats.add_stream(stream::Config { name: name.into(), subjects, ..Default::default() });
    }
    nats.add_consumer("jobs", "workers", config);
    (watchdog, server, nats)
}

fn start() -> (Watchdog, Server, Connection) {
    start_with(ack_wait(NEVER))
}

fn ack_wait(ack_wait: Duration) -> pull::Config {
    pull::Config { ack_wait, ..Default::default() }
}

/// A backoff with `count` attempts and very short delays.
fn tries(count: u32) -> Backoff {
    Backoff::new(Duration::from_millis(1), Duration::from_millis(10)).attempts(count)
}

fn number(message: &Message) -> Result<u32, BoxError> {
    Ok(str::from_utf8(&message.payload)?.parse()?)
}

fn header<'a>(message: &'a StreamMessage, name: &str) -> Option<&'a str> {
    message.headers.get(name).map(|value| value.as_str())
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

#[track_caller]
fn assert_says<T>(outcome: concrt::Result<T>, parts: &[&str]) {
    concrt_testing::assert_says(&outcome.err().expect("it fails"), parts);
}
