//! What the agents layer builds its actors on. None of it is public.

mod addressee;
mod mailbox;
mod registry;
mod subscription;
mod task;

pub use self::addressee::Addressee;
pub use self::mailbox::{
    Hosting, WeakInlet, WeakOutlet, abandon, discard, dropping_state, mailbox, network, prefetch,
    report_failure,
};
pub use self::registry::Mailboxes;
pub use self::subscription::Subscription;
