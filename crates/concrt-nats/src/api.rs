//! Questions to the JetStream API.
//!
//! The answers are read into types of our own. async-nats's leave out the settings of newer
//! servers unless its features ask for them, and some of those settings must be refused.

use std::time::Duration;

use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, Context, ErrorCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::wire::explain;

/// A question may be lost with its connection, and the client's own timeout can be switched off.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Why a question has no useful answer.
pub(crate) struct ApiError {
    /// The server's code, if it has answered.
    pub(crate) code: Option<ErrorCode>,
    pub(crate) text: String,
}

/// Sends `body` to `subject`, which is without the API's prefix.
pub(crate) async fn ask<T: DeserializeOwned>(
    jetstream: &Context,
    subject: String,
    body: serde_json::Value,
) -> Result<T, ApiError> {
    let refused = |error: jetstream::Error| (Some(error.error_code()), Some(error.to_string()));
    let (code, text) = match tokio::time::timeout(TIMEOUT, jetstream.request(subject, &body)).await
    {
        Ok(Ok(Response::Ok(answer))) => return Ok(answer),
        Ok(Ok(Response::Err { error })) => refused(error),
        Ok(Err(error)) => (None, Some(error.to_string())),
        Err(_) => (None, None),
    };
    Err(ApiError { code, text: explain(&jetstream.client(), text.as_deref()) })
}

/// Reads a span of time, which the server gives in nanoseconds.
pub(crate) fn nanoseconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Ok(Duration::from_nanos(i64::deserialize(from)?.try_into().unwrap_or(0)))
}

/// Reads a limit, for which the server gives zero or less if there is none.
pub(crate) fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    let limit = i64::deserialize(from)?;
    Ok((limit > 0).then(|| limit.try_into().unwrap_or(usize::MAX)))
}
