//! The streams that a publisher sends to, and whether they keep what they are sent.

use std::time::Duration;

use async_nats::Subject;
use async_nats::jetstream::Context;
use async_nats::jetstream::stream::{DiscardPolicy, RetentionPolicy};
use serde::Deserialize;
use serde_json::json;

use crate::api::{self, ApiError};

/// A stream's settings, as far as a publisher minds them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Stream {
    pub(super) name: String,
    subjects: Vec<String>,
    retention: RetentionPolicy,
    discard: DiscardPolicy,
    discard_new_per_subject: bool,
    #[serde(deserialize_with = "api::limit")]
    max_msgs: Option<usize>,
    #[serde(deserialize_with = "api::limit")]
    max_bytes: Option<usize>,
    #[serde(deserialize_with = "api::limit")]
    max_msgs_per_subject: Option<usize>,
    #[serde(deserialize_with = "api::nanoseconds")]
    duplicate_window: Duration,
    num_replicas: usize,
}

impl Stream {
    /// Asks the server for the stream that takes `subject`, if there is one.
    pub(super) async fn find(
        jetstream: &Context,
        subject: &Subject,
    ) -> Result<Option<Self>, String> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        #[derive(Deserialize)]
        struct Info {
            config: Stream,
        }

        let failed = |error: ApiError| format!("cannot look up its stream: {}", error.text);
        let filter = json!({ "subject": subject.as_str() });
        let names: Names =
            api::ask(jetstream, "STREAM.NAMES".into(), filter).await.map_err(failed)?;
        let Some(name) = names.streams.unwrap_or_default().pop() else { return Ok(None) };
        let info: Info =
            api::ask(jetstream, format!("STREAM.INFO.{name}"), json!({})).await.map_err(failed)?;
        Ok(Some(info.config))
    }

    pub(super) fn takes(&self, subject: &str) -> bool {
        self.subjects.iter().any(|pattern| matches(pattern, subject))
    }

    /// Fails if the stream would lose a message that it has taken, or store one twice that is sent
    /// again within `outage_limit`.
    pub(super) fn check(&self, outage_limit: Duration) -> Result<(), String> {
        let Self { name, duplicate_window: window, .. } = self;
        // The other kinds of stream hold only messages that have yet to be acknowledged.
        let is_queue = self.retention != RetentionPolicy::Limits;
        let has_limit = self.max_msgs.or(self.max_bytes).is_some();
        let flaw = if is_queue && has_limit && self.discard == DiscardPolicy::Old {
            "drops its oldest jobs when it is full; set its `discard` to `new`".into()
        } else if is_queue && self.max_msgs_per_subject.is_some() && !self.discard_new_per_subject {
            "drops a subject's oldest jobs when that is full; set `discard_new_per_subject`".into()
        } else if window.is_zero() {
            "remembers no ids, and would store a message again for each try; set its \
             `duplicate_window`, which a stream with `sources` lacks by default"
                .into()
        } else if *window < outage_limit {
            format!(
                "remembers ids for {window:?}, but a message may be sent again for {outage_limit:?}; \
                 raise its `duplicate_window`, or lower the publisher's `outage_limit`"
            )
        } else {
            return Ok(());
        };
        Err(format!("the stream {name:?} {flaw}"))
    }

    /// Whether "a duplicate of message 0" means that the stream has taken the first copy.
    ///
    /// Old servers say so of a message that an interest stream has skipped for want of a consumer.
    /// From 2.10.14, a replicated stream says so of one that it may yet refuse or lose.
    pub(super) fn has_taken_sequence_zero(&self, jetstream: &Context) -> bool {
        let notes_ids_early =
            self.num_replicas > 1 && jetstream.client().is_server_compatible(2, 10, 14);
        self.retention == RetentionPolicy::Interest && !notes_ids_early
    }
}

/// Whether `subject` fits `pattern`, in which `*` stands for one word and `>` for all the rest.
fn matches(pattern: &str, subject: &str) -> bool {
    let mut words = subject.split('.');
    for wanted in pattern.split('.') {
        match words.next() {
            Some(_) if wanted == ">" => return true,
            Some(word) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_subject_fits_a_pattern_word_by_word() {
        let fitting = |pattern| ["a", "a.b", "a.b.c", "ab.c"].map(|it| matches(pattern, it));
        assert_eq!(fitting("a"), [true, false, false, false]);
        assert_eq!(fitting("a.*"), [false, true, false, false]);
        assert_eq!(fitting("a.>"), [false, true, true, false]);
        assert_eq!(fitting("*.c"), [false, false, false, true]);
    }
}
