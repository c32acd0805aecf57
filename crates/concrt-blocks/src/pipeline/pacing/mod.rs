//! Holds a pipeline's sources back where reading ahead would lose messages.
//!
//! There are three such cases:
//!
//! - The source is a queue that others read too, and a `take`, `take_while` or `zip` may want no
//!   more. Then it is read through a *gate*, a block that takes only as many jobs as it is allowed.
//! - A clean stop comes after a zip. Then the side that is behind is read on until it has a partner
//!   for all that the other side has pulled.
//! - That side is a queue or a stream, so it may have no partners to give. Then the iterators and
//!   streams of the other side are kept just one message ahead, from the start. They need that one
//!   to learn of their own end, and because it may be what causes its partner.
//!
//! One task, the *pacer*, deals with all. Whenever a block changes, it works out from the last
//! block to the first how many more messages each is sure to need, and raises the sources' limits.

mod catch_up;
mod pacer;
mod plan;
mod roster;
mod turns;

pub(super) use self::plan::{Pace, is_shared_queue, plan};
pub(super) use self::roster::Roster;
use crate::block::{Inspection, Phase};

/// A number of messages that stands for no limit.
const ALL: u64 = u64::MAX;

/// How closely the pacer holds back the messages of a chain.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Restraint {
    /// They are read ahead.
    #[default]
    None,
    /// One may be pulled before it is sure to be needed.
    OneAhead,
    /// Each is pulled only when it is sure to be needed.
    Exact,
}

/// How many messages a stage needs for its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Appetite {
    /// At least so many for each result.
    Each(usize),
    /// The next message may give any number of results.
    Unknown,
    /// It gives nothing before it has had all, or drops what it does not need by design.
    All,
    /// One for each result, and no more than so many in all.
    Take(usize),
    /// It may want no more after any message.
    TakeWhile,
    Merge,
    Zip,
}

impl Appetite {
    /// Whether it may end before its input does.
    pub(super) fn may_stop(self) -> bool {
        matches!(self, Self::Take(_) | Self::TakeWhile | Self::Zip)
    }

    fn most(self) -> Option<usize> {
        if let Self::Take(count) = self { Some(count) } else { None }
    }

    /// How many more messages a block in this `state` is sure to need from each input, to make
    /// `results` more than it has made. For a zip, that leaves out whether they have partners.
    fn needs(self, results: u64, state: &Inspection) -> u64 {
        let in_hand = state.in_hand();
        let is_at_rest =
            in_hand == 0 && !state.is_active && (state.withheld == 0 || !state.has_results);
        let one_if_idle = u64::from(results > 0 && is_at_rest);
        match self {
            _ if state.phase != Phase::Open => 0,
            Self::Take(count) => {
                less(results, in_hand).min((count as u64).saturating_sub(state.accounts.accepted()))
            }
            Self::TakeWhile => one_if_idle,
            Self::All if results > 0 => ALL,
            _ if results == ALL && self != Self::Zip => ALL,
            Self::All => 0,
            Self::Each(count) => {
                let gathered = if count > 1 { state.withheld as u64 } else { 0 };
                less(results.saturating_mul(count as u64), in_hand + gathered)
            }
            Self::Unknown => one_if_idle,
            // While a junction is selecting, the messages that it has taken are in no block's
            // accounts.
            Self::Merge | Self::Zip if state.running_for.is_some() => 0,
            Self::Merge => results.min(1),
            Self::Zip => results,
        }
    }
}

/// What is left of `wanted`, once `count` are there.
fn less(wanted: u64, count: u64) -> u64 {
    if wanted == ALL { ALL } else { wanted.saturating_sub(count) }
}
