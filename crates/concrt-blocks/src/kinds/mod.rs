//! Blocks that only hold messages, among them the mailboxes of actors.

pub(crate) mod broadcast;
pub(crate) mod buffer;
pub(crate) mod entrance;
pub(crate) mod latest;
pub(crate) mod mailbox;
pub(crate) mod registry;
pub(crate) mod select;
pub(crate) mod timer;

use crate::core::{Cursor, Delivery, Outlet, Terms};

/// An outlet that gives each message of `outlet` once, even if its block copies.
pub(crate) fn subscribe<T: Send + 'static>(outlet: &Outlet<T>) -> Outlet<T> {
    subscribe_on(outlet, Terms::default())
}

/// As [`subscribe`], with these terms for the link from a broadcast.
pub(crate) fn subscribe_on<T: Send + 'static>(outlet: &Outlet<T>, terms: Terms<T>) -> Outlet<T> {
    let port = &outlet.port;
    match port.delivery() {
        Delivery::Broadcast => {
            // A buffer cannot weigh messages as the broadcast does, so it then holds only one.
            let inspection = port.inspect(0);
            let capacity = if inspection.is_weighted { 1 } else { inspection.capacity };
            buffer::behind(outlet, port.name(), "subscriber", port.place(), capacity, terms)
        }
        Delivery::Latest if outlet.cursor.is_none() => {
            Outlet::new(port.clone(), Some(Cursor::default()))
        }
        _ => outlet.clone(),
    }
}
