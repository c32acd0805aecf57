//! What the answer to a publish means.

use async_nats::Message;
use async_nats::jetstream::{self, ErrorCode};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The refusals that another message need not get.
const OF_MESSAGE: [ErrorCode; 8] = [
    ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM,
    ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM,
    ErrorCode::STREAM_NOT_MATCH,
    ErrorCode::STREAM_ROLLUP_FAILED,
    ErrorCode::STREAM_WRONG_LAST_MESSAGE_ID,
    ErrorCode::STREAM_WRONG_LAST_SEQUENCE,
    ErrorCode::MESSAGE_TTL_INVALID,
    ErrorCode::MESSAGE_TTL_DISABLED,
];

/// The errors of a stream that is busy or between leaders. Those of Raft itself have no code.
const OF_OUTAGE: [ErrorCode; 5] = [
    ErrorCode(0),
    ErrorCode::CLUSTER_NOT_AVAILABLE,
    ErrorCode::CLUSTER_NOT_LEADER,
    ErrorCode::STREAM_OFFLINE,
    ErrorCode::STREAM_TOO_MANY_REQUESTS,
];

pub(super) enum Answer {
    Stored,
    /// The stream knows the id, but has no message for it. An earlier copy is being replicated, or
    /// was refused or lost after the leader had noted its id.
    OnlyIdKnown,
    /// It is not stored, but may be later.
    Outage(String),
    /// The stream refuses all messages, unless it is wrong for a moment as it shuts down.
    StreamRefuses(String),
    MessageRefused(String),
}

impl Answer {
    pub(super) fn read(message: &Message) -> Self {
        /// async-nats's own type is buffered first, and then read twice.
        #[derive(Deserialize)]
        struct Body {
            error: Option<jetstream::Error>,
            stream: Option<IgnoredAny>,
            seq: Option<u64>,
        }

        match serde_json::from_slice(&message.payload) {
            _ if message.status.is_some() => Self::Outage("its stream does not listen".into()),
            Ok(Body { error: Some(error), .. }) => {
                let why = format!("the stream refuses it: {error}");
                match error.error_code() {
                    ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT => Self::OnlyIdKnown,
                    code if OF_MESSAGE.contains(&code) => Self::MessageRefused(why),
                    code if OF_OUTAGE.contains(&code) => Self::Outage(why),
                    _ => Self::StreamRefuses(why),
                }
            }
            Ok(Body { stream: Some(_), seq: Some(0), .. }) => Self::OnlyIdKnown,
            Ok(Body { stream: Some(_), seq: Some(_), .. }) => Self::Stored,
            _ => Self::Outage("something other than a stream answers on its subject".into()),
        }
    }
}
