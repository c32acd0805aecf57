//! The operators, and the tables that they share.

// Each of these imports only from those before it.
mod time_queue;
mod key_table;
mod window;
mod panes;
mod sliding;
mod sessions;
mod sorted;
mod process;
mod join;
mod lookup;
#[cfg(feature = "checkpoint")]
pub(crate) mod by_key;
#[cfg(feature = "checkpoint")]
pub(crate) mod stored;

pub(crate) use self::join::Join;
pub use self::join::Joined;
pub(crate) use self::lookup::Lookup;
pub(crate) use self::panes::Tumbling;
pub use self::process::KeyContext;
pub(crate) use self::process::Process;
pub(crate) use self::sessions::Sessions;
pub(crate) use self::sliding::Sliding;
pub(crate) use self::sorted::Sorted;
pub(crate) use self::window::{Functions, Shape};
pub use self::window::{Window, Windowed};
