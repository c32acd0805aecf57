//! Works out from a pipeline's stages which of its sources must be held back, and by what.

use concrt_scheduler::Event;

use super::Appetite;
use crate::api::Inherited;
use crate::core::Node;
use crate::exec::OnError;
use crate::network::links;
use crate::pipeline::stage::Stage;

/// The part that one stage has in the pacing of its pipeline.
#[derive(Clone, Default)]
pub(in crate::pipeline) struct Pace {
    /// A later stage may want no more of its results.
    pub(in crate::pipeline) may_be_cut_short: bool,
    /// How far it has come decides how far a source may go.
    pub(in crate::pipeline) is_watched: bool,
    /// It makes only as many results as are sure to be wanted.
    pub(in crate::pipeline) is_limited: bool,
    /// It is a limited merge whose sides pull jobs before it can take them, so they take turns.
    pub(in crate::pipeline) gives_turns: bool,
    /// It is the gate at the end of such a side.
    pub(in crate::pipeline) takes_turns: bool,
    /// It is a source of mere numbers, so those that a zip leaves over are no work.
    pub(in crate::pipeline) only_counts: bool,
    /// It is a source before a zip that has a clean stop. This ends it, when the sides have caught up.
    pub(in crate::pipeline) end: Option<Event>,
}

impl Pace {
    /// Whether the pacer sets its limit.
    pub(in crate::pipeline) fn is_controlled(&self) -> bool {
        self.is_limited || self.end.is_some()
    }
}

/// What is known of the stages after one.
#[derive(Clone, Copy, Default)]
struct Later {
    /// They use no more results than this.
    limit: Option<usize>,
    /// One of them may want no more. The second also needs that none before that one wants everything.
    may_stop: bool,
    needs_pace: bool,
    /// One of them is a zip with a clean stop.
    catches_up: bool,
    /// The next is a merge or a zip, which takes from a block only what it can use.
    is_junction: bool,
}

/// Sets each source's cutoff and each stage's pace, and tells whether a pacer is needed.
pub(in crate::pipeline) fn plan(stages: &mut [Stage<'_>], inherited: &Inherited) -> bool {
    if !stages.iter().any(|stage| stage.traits.appetite.may_stop()) {
        return false;
    }
    let (mut unvisited, mut laters) = (vec![Later::default()], Vec::new());
    for Stage { traits, options, reads, .. } in stages.iter_mut().rev() {
        let later = unvisited.pop().expect("each stage feeds one other");
        let skips = options.skips_errors
            || (traits.may_skip && !matches!(inherited.on_error, OnError::Fail));
        let passed_limit = later.limit.filter(|_| traits.is_one_for_one && !skips);
        let (appetite, may_stop) = (traits.appetite, traits.appetite.may_stop());
        let of_inputs = Later {
            limit: passed_limit.into_iter().chain(appetite.most()).min(),
            may_stop: later.may_stop || may_stop,
            needs_pace: (later.needs_pace && appetite != Appetite::All) || may_stop,
            catches_up: later.catches_up
                || (appetite == Appetite::Zip && !options.cutoff.stops.is_empty()),
            is_junction: traits.inputs > 1,
        };
        unvisited.extend(std::iter::repeat_n(of_inputs, traits.inputs));
        options.cutoff.limit = later.limit.filter(|_| reads.is_none());
        options.pace.may_be_cut_short = later.may_stop;
        options.pace.is_watched = of_inputs.needs_pace || of_inputs.catches_up || later.needs_pace;
        laters.push(later);
    }

    // For each chain so far, whether its messages come from a queue that must not be read ahead, and
    // whether they have left that queue.
    let mut chains: Vec<(bool, bool)> = Vec::new();
    let mut needs_pacer = false;
    for (Stage { traits, options, reads, .. }, later) in stages.iter_mut().zip(laters.iter().rev())
    {
        let inputs = chains.split_off(chains.len() - traits.inputs);
        let mut is_shared = later.needs_pace && inputs.iter().any(|&(is_shared, _)| is_shared);
        options.pace.is_limited = is_shared && traits.inputs > 1;
        options.pace.gives_turns =
            is_shared && traits.appetite == Appetite::Merge && inputs.contains(&(true, true));
        if traits.inputs == 0 && !traits.is_entrance {
            let is_read_exactly = |queue: &dyn Node| {
                is_shared_queue(queue) || (later.limit.is_some() && !queue.delivery().copies())
            };
            is_shared = later.needs_pace && reads.as_deref().is_some_and(is_read_exactly);
            let needs_block =
                later.catches_up || options.are_for_a_block() || !options.cutoff.stops.is_empty();
            options.pace.is_limited = is_shared && (needs_block || !later.is_junction);
            options.pace.end = later.catches_up.then(Event::new);
            options.cutoff.stops.extend(options.pace.end.clone());
        }
        needs_pacer |= options.pace.is_controlled();
        chains.push((is_shared, traits.inputs > 0 || options.pace.is_controlled()));
    }
    needs_pacer
}

/// Whether others could take the messages that a pipeline, which holds one outlet of `source`, leaves there.
pub(in crate::pipeline) fn is_shared_queue(source: &dyn Node) -> bool {
    let has_links = || links(&source.inspect(usize::MAX).outputs).next().is_some();
    !source.delivery().copies() && (source.handles().outlets() > 1 || has_links())
}
