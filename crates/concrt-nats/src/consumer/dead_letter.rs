//! What is stored of a message whose last try has failed.

use async_nats::{HeaderMap, Message};

use super::delivery::Origin;
use crate::Record;
use crate::headers::ascii_value;

pub(super) fn record(message: &Message, origin: &Origin<'_>, cause: &str) -> Record {
    let mut headers = HeaderMap::new();
    for (name, values) in message.headers.iter().flat_map(HeaderMap::iter) {
        // They are orders to the stream that it was first sent to.
        if !AsRef::<str>::as_ref(name).starts_with("Nats-") {
            values.iter().for_each(|value| headers.append(name.clone(), value.clone()));
        }
    }
    for (name, text) in [
        ("Concrt-Cause", cause),
        ("Concrt-Tries", &origin.deliveries.to_string()),
        ("Concrt-Stream", origin.stream),
        ("Concrt-Sequence", &origin.sequence.to_string()),
        ("Concrt-Subject", &message.subject),
    ] {
        headers.insert(async_nats::HeaderName::from_static(name), ascii_value(text));
    }
    Record::new(message.payload.clone()).headers(headers).id(format!("{origin}!dead"))
}
