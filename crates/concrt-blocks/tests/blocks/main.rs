//! Blocks and networks of them. These are one program, so that the engine is compiled once for each message type.

mod custom;
mod done;
mod drains;
mod endings;
mod errors;
mod futures;
mod kinds;
mod lanes;
mod many;
mod networks;
mod options;
mod pipelines;
mod ported;
mod routing;
mod senders;
mod several;
mod streams;
mod timers;
