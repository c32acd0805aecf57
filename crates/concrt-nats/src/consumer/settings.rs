//! What the server says of a consumer, and keeping that up to date.
//!
//! An operator can change a consumer under running workers, and one that is deleted may say nothing
//! at all. So a driver asks again each second while it holds jobs, and whenever a pull has failed.

use std::future::pending;
use std::time::Duration;

use async_nats::jetstream::{Context, ErrorCode};
use futures_util::future::BoxFuture;
use serde::Deserialize;

use crate::api::{self, ApiError};
use crate::clock::{Ticks, ticks};

const REFRESH: Ticks = ticks(Duration::from_secs(1));
/// The pause between questions while the consumer may be gone.
const RECHECK: Ticks = ticks(Duration::from_millis(300));
/// How often the server must say that the consumer is gone. One that is shutting down may be wrong.
const STRIKES: u8 = 3;

#[derive(Clone, Deserialize)]
pub(super) struct Info {
    pub(super) config: Settings,
    /// How many messages all workers hold, or have yet to be given again.
    pub(super) num_ack_pending: usize,
    /// Up to here every message is acknowledged.
    pub(super) ack_floor: Position,
    /// Up to here the server knows that it has delivered the messages.
    pub(super) delivered: Position,
}

#[derive(Clone, Deserialize)]
pub(super) struct Position {
    pub(super) stream_seq: u64,
}

/// A span of zero stands for none.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    deliver_subject: String,
    ack_policy: String,
    headers_only: bool,
    priority_groups: Vec<String>,
    #[serde(deserialize_with = "api::nanoseconds")]
    pub(super) ack_wait: Duration,
    /// Nanoseconds that take the place of `ack_wait`, for each delivery in turn.
    pub(super) backoff: Vec<u64>,
    #[serde(deserialize_with = "api::nanoseconds")]
    inactive_threshold: Duration,
    #[serde(deserialize_with = "api::nanoseconds")]
    pub(super) max_expires: Duration,
    #[serde(deserialize_with = "api::limit")]
    max_deliver: Option<usize>,
    #[serde(deserialize_with = "api::limit")]
    pub(super) max_ack_pending: Option<usize>,
    #[serde(deserialize_with = "api::limit")]
    pub(super) max_batch: Option<usize>,
    #[serde(deserialize_with = "api::limit")]
    pub(super) max_bytes: Option<usize>,
}

impl Info {
    /// `path` is the stream's name and the consumer's, with a dot between them.
    pub(super) async fn read(jetstream: &Context, path: &str) -> Result<Self, ApiError> {
        api::ask(jetstream, format!("CONSUMER.INFO.{path}"), serde_json::json!({})).await
    }
}

impl Settings {
    /// Fails unless a pipeline can take its jobs from such a consumer.
    pub(super) fn check(&self) -> Result<(), String> {
        if !self.deliver_subject.is_empty() {
            Err("it has a delivery subject, and must be a pull consumer".into())
        } else if self.ack_policy != "explicit" {
            Err(format!("its ack policy is {:?}, and must be Explicit", self.ack_policy))
        } else if self.headers_only {
            Err("it has `headers_only`, so jobs and their dead letters would lack their payloads"
                .into())
        } else if !self.priority_groups.is_empty() {
            Err("it has priority groups, and a pipeline pulls for no group".into())
        } else {
            Ok(())
        }
    }

    /// After so many deliveries the server gives a message to nobody.
    pub(super) fn max_deliver(&self) -> u32 {
        self.max_deliver.and_then(|most| most.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// How often to report progress, so that the server neither repeats a job nor deletes the
    /// consumer as unused.
    pub(super) fn progress_period(&self) -> Duration {
        let backoff = self.backoff.iter().copied().map(Duration::from_nanos);
        let waits = backoff.chain([self.ack_wait, self.inactive_threshold]);
        let shortest =
            waits.filter(|wait| !wait.is_zero()).min().unwrap_or(Duration::from_secs(30));
        (shortest / 3).max(Duration::from_millis(1))
    }

    /// The delay to ask for, so that a message with so many `deliveries` comes again after `wanted`,
    /// or after the consumer's own backoff if that is longer.
    ///
    /// The server adds to a delay by how much the backoff of this delivery exceeds that of the first.
    pub(super) fn delay_for(&self, wanted: Duration, deliveries: u32) -> Duration {
        let Some(&step) = self.backoff.iter().take(deliveries as usize).next_back() else {
            return wanted;
        };
        wanted.saturating_sub(Duration::from_nanos(step)).saturating_add(self.ack_wait)
    }
}

/// A driver's view of its consumer.
pub(super) struct Lookup {
    pub(super) info: Info,
    question: Option<BoxFuture<'static, Result<Info, ApiError>>>,
    /// When the latest question ended. It is `None` at first, since `info` may be old.
    asked: Option<Ticks>,
    /// For how long questions have had no answer from the server.
    pub(super) waited: Ticks,
    strikes: u8,
    /// Why the latest question had no useful answer.
    pub(super) trouble: Option<String>,
}

impl Lookup {
    pub(super) fn new(info: Info) -> Self {
        Self { info, question: None, asked: None, waited: 0, strikes: 0, trouble: None }
    }

    /// Asks the server if that is due. Call it on each tick on which `info` matters.
    pub(super) fn tick(&mut self, jetstream: &Context, path: &str, now: Ticks, is_in_doubt: bool) {
        let period = if is_in_doubt || self.strikes > 0 { RECHECK } else { REFRESH };
        if self.question.is_some() {
            self.waited += 1;
        } else if self.asked.is_none_or(|asked| now - asked >= period) {
            let (jetstream, path) = (jetstream.clone(), path.to_owned());
            self.question = Some(Box::pin(async move { Info::read(&jetstream, &path).await }));
        }
    }

    /// Waits for the answer to the current question. It loses nothing if it is dropped.
    pub(super) async fn answer(&mut self) -> Result<Info, ApiError> {
        let Some(question) = &mut self.question else { return pending().await };
        let answer = question.await;
        self.question = None;
        answer
    }

    /// Notes that the consumer has shown itself in some other way.
    pub(super) fn note_served(&mut self) {
        (self.strikes, self.waited, self.trouble) = (0, 0, None);
    }

    /// Takes in an `answer`, and tells whether it has renewed `info`. It fails if the consumer is gone.
    pub(super) fn follow(
        &mut self,
        answer: Result<Info, ApiError>,
        now: Ticks,
    ) -> Result<bool, &'static str> {
        self.asked = Some(now);
        let gone = match answer {
            Ok(info) => {
                self.info = info;
                self.note_served();
                return Ok(true);
            }
            Err(ApiError { code: Some(ErrorCode::CONSUMER_NOT_FOUND), .. }) => {
                "the consumer was deleted"
            }
            Err(ApiError { code: Some(ErrorCode::STREAM_NOT_FOUND), .. }) => {
                "its stream was deleted"
            }
            Err(ApiError { text, .. }) => {
                self.trouble = Some(format!("cannot look up the consumer: {text}"));
                return Ok(false);
            }
        };
        self.strikes += 1;
        if self.strikes >= STRIKES { Err(gone) } else { Ok(false) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_allows_for_what_the_server_adds_to_it() {
        let seconds = Duration::from_secs;
        let backoff = vec![1_000_000_000, 4_000_000_000];
        let settings = Settings { backoff, ack_wait: seconds(1), ..Settings::default() };
        // The server adds nothing to the first, and three seconds to each later one.
        let asked = [(0, 1), (3, 1), (2, 2), (9, 2), (9, 7)]
            .map(|(wanted, deliveries)| settings.delay_for(seconds(wanted), deliveries));
        assert_eq!(asked, [1, 3, 1, 6, 6].map(seconds));
        assert_eq!(Settings::default().delay_for(seconds(2), 3), seconds(2));
    }
}
