//! Blocks that compute. Each is an [`Operator`](crate::exec::Operator), in a file of its own.

mod batch;
mod custom;
mod flat_map;
mod map;
mod map_async;
mod sink;

pub(crate) use self::batch::Batch;
pub use self::custom::Behavior;
pub(crate) use self::custom::Custom;
pub(crate) use self::flat_map::flat_map;
pub(crate) use self::map::map;
pub(crate) use self::map_async::map_async;
pub(crate) use self::sink::sink;
