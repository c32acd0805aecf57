//! The stages that keep a state for each key.
//!
//! The stage's *keyer* works out each message's key, and looks that up in its
//! [`Index`](index::Index) to get a small number. That number is the only form in which the key
//! travels: the stage runs the messages of one number one after another, and the lanes use it to
//! find the state among the [`States`](states::States). So no key is cloned, hashed twice or
//! compared under a lock.
//!
//! # Who may use a state
//!
//! The states have no locks. With an uncontended one for each, `fold-keys` takes two fifths longer.
//! The stage makes three promises instead, and the block's lock orders one user after another:
//!
//! - A number is in the step of at most one lane, which makes one call at a time.
//! - An [`Prune`](crate::stage::OperatorEvent::Prune) lists the numbers of all keyed
//!   messages.
//! - The keyer gets any other event only while the stage has no keyed message.
//!
//! A build with debug assertions checks that no two users of a state meet.
#![allow(unsafe_code)]

mod fold;
mod index;
mod lane;
mod map;
mod process;
mod states;

pub(crate) use self::fold::fold_by_key;
pub(crate) use self::map::map_by_key;
pub(crate) use self::process::process_by_key;
use crate::block::Gathers;
use crate::chunk::Type;
use crate::stage::{OperatorShape, Style};

/// The shape of a keyed stage that takes `I` and gives `O`.
fn shape<I: Send + 'static, O: Send + 'static>(gathers: Option<Gathers>) -> OperatorShape {
    let types = [Type::<I>::new().element(), Type::<O>::new().element()];
    OperatorShape { style: Style::Function, gathers, closes: gathers.is_some(), types }
}
