//! Produces the lines of a stall report, which say in plain words what blocks and agents wait for.
//!
//! A breadth-first walk visits *activities*, which are blocks and agents. It follows links, and
//! also waits: from a block to the agent that reads it, and on to the block that this agent waits
//! for. So the walk finds a cycle even if no link is part of it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::{self, Write};
use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::Error;
use concrt_scheduler::internal::activity::Activity;

use super::abandoned;
use super::cycles::{FOR_A_REPLY, TO_BE_READ, WaitGraph};
use super::survey::{address, links};
use crate::block::{
    Block, Condition, Edge, GaugeReading, Inspection, Neighbor, Phase, Port, as_block,
};
use crate::budget::BudgetTotals;
use crate::observe::external_stage::ExternalStage;

/// A call that has run this long is reported as a likely cause.
const LONG_CALL: Duration = Duration::from_millis(100);
/// How much of an error a finding quotes.
const MAX_QUOTED_BYTES: usize = 2000;
/// How many names a finding lists.
const MAX_NAMES: usize = 8;

/// Bounds the cost of a walk.
#[derive(Clone, Copy)]
pub(super) struct WalkLimits {
    /// How many activities are visited.
    pub(super) activities: usize,
    /// How many entries are followed of each list, such as a block's inputs or waiting senders.
    pub(super) list_entries: usize,
}

impl WalkLimits {
    pub(super) const NONE: Self = Self { activities: usize::MAX, list_entries: usize::MAX };
}

/// Returns the findings on `starts` and on what they lead to, the likeliest cause first.
///
/// `simulated_waits` describes waits that only a simulation knows of, by the waiter's address.
pub(super) fn find_causes(
    starts: impl Iterator<Item = Arc<dyn Activity>>,
    limits: WalkLimits,
    simulated_waits: HashMap<usize, String>,
) -> Vec<String> {
    let mut walk = Walk { list_entries: limits.list_entries, simulated_waits, ..Walk::default() };
    // One start beyond the limit stays in the queue, and shows that the report is incomplete.
    for start in starts.take(limits.activities.saturating_add(1)) {
        walk.enqueue(start);
    }
    for _ in 0..limits.activities {
        let Some(activity) = walk.queue.pop_front() else { break };
        walk.visit(&*activity);
    }
    walk.finish()
}

/// How likely a finding is to explain the stall. Findings are sorted in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The finding is probably the cause.
    Cause,
    /// The activity has work, and waits for something else or is still doing it.
    Blocked,
    /// An input or an agent has not ended.
    Open,
    /// The block only waits for, or was ended by, another block.
    Idle,
}

#[derive(Default)]
struct Walk {
    /// See [`WalkLimits::list_entries`].
    list_entries: usize,
    /// Whether some list had more than `list_entries` entries.
    has_truncated_list: bool,
    queue: VecDeque<Arc<dyn Activity>>,
    /// The addresses of the activities that have been queued.
    seen: HashSet<usize>,
    simulated_waits: HashMap<usize, String>,
    wait_graph: WaitGraph,
    /// Whether some visited activity waits for a reply.
    has_ask: bool,
    findings: Vec<(Rank, String)>,
}

impl Walk {
    /// Adds the findings that concern the whole walk, and returns all findings in order of rank.
    fn finish(mut self) -> Vec<String> {
        // An unanswered request may lie in an abandoned block that no link or wait leads to.
        if self.has_ask {
            for block in abandoned::since(0) {
                if self.seen.insert(address(&block)) {
                    self.describe_output(block.name(), &block.inspect(0));
                }
            }
        }
        let cycles = self.wait_graph.describe_cycles();
        self.findings.splice(..0, cycles.into_iter().map(|cycle| (Rank::Cause, cycle)));
        if !self.queue.is_empty() || self.has_truncated_list {
            let rank = if self.has_truncated_list { Rank::Blocked } else { Rank::Cause };
            let seen = self.seen.len() - self.queue.len();
            let finding =
                format!("only the nearest {seen} were examined; `Network::stall_report` sees all");
            self.findings.insert(0, (rank, finding));
        }
        self.findings.sort_by_key(|&(rank, _)| rank);
        self.findings.into_iter().map(|(_, finding)| finding).collect()
    }

    /// Queues `activity` for a visit, unless it has been queued before.
    fn enqueue(&mut self, activity: Arc<dyn Activity>) {
        if self.seen.insert(address(&activity)) {
            self.queue.push_back(activity);
        }
    }

    /// Queues `activity` for a visit, and returns its quoted name. Returns `None` if the activity
    /// has been freed.
    fn mention(&mut self, activity: &Weak<dyn Activity>) -> Option<String> {
        let activity = activity.upgrade()?;
        let name = format!("{:?}", activity.name());
        self.enqueue(activity);
        Some(name)
    }

    fn add(&mut self, rank: Rank, finding: String) {
        self.findings.push((rank, finding));
    }

    fn visit(&mut self, activity: &dyn Activity) {
        let name = activity.name();
        let own_address = std::ptr::from_ref(activity).addr();
        let block = as_block(activity);
        let who = if block.is_some() { "the function of" } else { "agent" };

        let awaited = activity.awaited();
        if let Some(wait) = &awaited {
            self.has_ask |= *wait.verb == FOR_A_REPLY;
            // A block's wait does not prove a deadlock, since its other calls may go on.
            if block.is_none() {
                self.wait_graph.add(own_address, name, wait.verb, wait.object.as_ptr().addr());
            }
        }
        if let Some(wait) = awaited
            && let Some(object) = self.mention(&wait.object)
        {
            let verb = wait.verb;
            self.add(Rank::Blocked, format!("{who} {name:?} waits {verb} {object}"));
            if activity.is_interrupted() {
                let stop = "has been asked to stop, which does not end that wait";
                self.add(Rank::Blocked, format!("{who} {name:?} {stop}"));
            }
        } else if let Some(wait) = self.simulated_waits.remove(&own_address) {
            self.add(Rank::Blocked, format!("{who} {name:?} waits {wait}"));
        } else if let Some(state) = activity.state() {
            self.add(Rank::Open, format!("{who} {name:?} {state}"));
        }

        for related in activity.related(self.list_entries) {
            self.enqueue(related);
        }
        if let Some(block) = block {
            self.visit_block(name, &block);
        }
    }

    fn visit_block(&mut self, name: &Arc<str>, block: &Arc<Block>) {
        let state = block.inspect(self.list_entries);
        if let Some(reader) = &state.receiver
            && is_full_of_unread_results(&state)
        {
            self.wait_graph.add(address(block), name, TO_BE_READ, reader.as_ptr().addr());
        }
        self.has_truncated_list |=
            state.inputs.omitted + state.outputs.omitted + state.senders.omitted > 0;
        for link in links(&state.outputs) {
            self.enqueue(link.target.clone());
        }
        for link in links(&state.inputs) {
            self.enqueue(link.source.clone());
        }
        self.visit_neighbors(name, block);
        self.describe_work(name, &state);
        self.describe_output(name, &state);
        self.describe_input(name, &state);
        if let Some(gauges) = GaugeReading::list(&block.read_gauges()) {
            self.add(Rank::Blocked, format!("{name:?} has {gauges}"));
        }
    }

    /// Queues the blocks that `block` sends to without a link, and reports what its consumer waits
    /// for, unless that is the block itself.
    fn visit_neighbors(&mut self, name: &str, block: &Block) {
        for neighbor in block.neighbors().into_iter().take(self.list_entries) {
            match neighbor {
                Neighbor::Participant(stage) => {
                    if let Some(awaited) = ExternalStage::downcast(stage).awaited()
                        && **awaited.name() != *name
                    {
                        let finding =
                            format!("the consumer of {name:?} waits for {:?}", awaited.name());
                        self.add(Rank::Blocked, finding);
                        self.enqueue(awaited);
                    }
                }
                target => {
                    if let Some(target) = target.into_block() {
                        self.enqueue(target);
                    }
                }
            }
        }
    }

    /// Reports a block's failure, and why its pending messages are not finished.
    fn describe_work(&mut self, name: &str, state: &Inspection) {
        if let Some(cause) = &state.cause {
            let rank = if cause.origin() == Some(name) { Rank::Cause } else { Rank::Idle };
            self.add(rank, format!("{name:?} is ending because {}", quote(cause)));
        }
        if let Some(BudgetTotals { used, limit, .. }) = state.awaited_budget {
            let budget = format!("its budget, of which {used} of {limit} is used");
            self.add(Rank::Blocked, format!("{name:?} waits for {budget}"));
        }
        let pending = state.accounts.pending();
        if let Some(time) = long_call(state) {
            let finding = format!("the function of {name:?} has been running for {time:.1?}");
            self.add(Rank::Cause, finding);
        } else if pending == 0 {
            if state.has_timer {
                self.add(Rank::Blocked, format!("{name:?} waits for the timer that it has set"));
            }
        } else if state.awaited_budget.is_none() {
            let finding = if state.running_for.is_some() {
                format!("{name:?} is working, with {pending} pending")
            } else {
                format!("{name:?} has {pending} pending, and waits for room or a worker")
            };
            self.add(Rank::Blocked, finding);
        }
    }

    /// Reports the results that a block holds, and who ought to take them.
    fn describe_output(&mut self, name: &str, state: &Inspection) {
        let held = state.shown().held();
        let reader = state.receiver.as_ref().and_then(|reader| self.mention(reader));
        if let Some(ended) = &state.abandoned_by
            && state.load > 0
        {
            let left = held.max(state.accounts.pending()).max(1);
            let finding = format!(
                "actor {ended:?} has ended and left {left} unhandled in {name:?}, where a `Reply` \
                 is never answered; it was built with `keep_unhandled`"
            );
            self.add(Rank::Cause, finding);
            return;
        }
        if state.withheld > 0 && !state.has_results {
            let finding = format!("{name:?} keeps back {held}, and has no result to give yet");
            self.add(Rank::Blocked, finding);
            return;
        }
        if held == 0 || state.keeps || state.has_receivers_waiting {
            return;
        }
        let omitted = state.outputs.omitted;
        let targets = links(&state.outputs).map(|link| format!("{:?}", link.target.name()));
        if let Some(targets) = join_names(targets, omitted) {
            self.add(Rank::Blocked, format!("{name:?} holds {held} for {targets}"));
        } else if let Some(reader) = reader {
            self.add(Rank::Blocked, format!("{name:?} holds {held} that {reader} is not reading"));
        } else if let Some(receivers) = join_names(handles("Receiver", &state.outputs), omitted) {
            let finding = format!("nobody reads {name:?}, which holds {held} for {receivers}");
            self.add(Rank::Cause, finding);
        } else {
            self.add(Rank::Cause, format!("nobody reads {name:?}, which holds {held}"));
        }
    }

    /// Reports the senders that wait for room in a block, or else what keeps the block open.
    fn describe_input(&mut self, name: &str, state: &Inspection) {
        let mut senders = Vec::new();
        for sender in state.senders.iter() {
            let sender = sender.as_ref().and_then(|sender| self.mention(sender));
            senders.push(sender.unwrap_or_else(|| "a sender".into()));
        }
        if let Some(senders) = join_names(senders.into_iter(), state.senders.omitted) {
            let Inspection { load, capacity, .. } = state;
            let finding =
                format!("{name:?} is full ({load} of {capacity}), which holds up {senders}");
            self.add(Rank::Blocked, finding);
            return;
        }
        if state.phase != Phase::Open {
            return;
        }
        let omitted = state.inputs.omitted;
        let (wanted, unwanted): (Vec<_>, Vec<_>) = links(&state.inputs)
            .filter(|link| !link.isolated)
            .map(|link| &link.source)
            .partition(|source| state.would_take_from(source));
        if let ([awaited], [other]) = (&wanted[..], &unwanted[..])
            && !awaited.inspect(0).has_results
            && other.inspect(0).has_results
        {
            let [awaited, other] = [awaited.name(), other.name()];
            let finding = format!(
                "{name:?} needs its next message from {awaited:?}, which holds back {other:?}"
            );
            self.add(Rank::Cause, finding);
            return;
        }
        let sources = wanted.iter().map(|source| format!("{:?}", source.name()));
        if let Some(senders) = join_names(handles("Sender", &state.inputs), omitted) {
            self.add(Rank::Open, format!("{name:?} is kept open by {senders}"));
        } else if let Some(sources) = join_names(sources, omitted) {
            self.add(Rank::Idle, format!("{name:?} waits for input from {sources}"));
        } else if state.ticks {
            let finding = format!(
                "{name:?} is a timer, which needs `start` to tick and, if it repeats, `stop` to end"
            );
            self.add(Rank::Open, finding);
        } else {
            let finding =
                format!("{name:?} has no link or Sender to end it, and has not been closed");
            self.add(Rank::Open, finding);
        }
    }
}

/// Whether the block itself, rather than something downstream, stops the flow: it is in a long
/// call, or senders wait for it while it runs no call and waits for no link.
pub(super) fn is_stuck(state: &Inspection) -> bool {
    let has_waiting_senders = !state.senders.is_empty();
    long_call(state).is_some()
        || (has_waiting_senders && state.running_for.is_none() && !waits_for_a_target(state))
}

/// Returns how long the block's call has been running, if that is at least [`LONG_CALL`].
fn long_call(state: &Inspection) -> Option<Duration> {
    state.running_for.filter(|&time| time >= LONG_CALL)
}

/// Whether the block has results, and a live link to push them through.
fn waits_for_a_target(state: &Inspection) -> bool {
    // Ask the target, since the block may not have learned yet that the target has ended the link.
    let is_live = |link: &Arc<Edge>| {
        !link.pulled && link.target.check(Condition::InputEnded(link.id)).is_none()
    };
    state.has_results && links(&state.outputs).any(is_live)
}

/// Whether senders wait for the block, while it has results that only a receiver can take.
fn is_full_of_unread_results(state: &Inspection) -> bool {
    !state.senders.is_empty() && state.has_results && links(&state.outputs).count() == 0
}

/// Describes each `Sender` or `Receiver` among `ends` by where it was made.
fn handles(kind: &str, ends: &[Port]) -> impl Iterator<Item = String> {
    ends.iter().filter_map(move |end| match end {
        Port::Handle(site) => Some(format!("the {kind} made at {}:{}", site.file(), site.line())),
        Port::Link(_) => None,
    })
}

/// Joins the first [`MAX_NAMES`] of `names`, and counts the rest together with those already
/// `omitted`. Returns `None` if there are no names.
fn join_names(mut names: impl Iterator<Item = String>, omitted: usize) -> Option<String> {
    let first = names.by_ref().take(MAX_NAMES).reduce(|list, name| list + ", " + &name)?;
    Some(match names.count() + omitted {
        0 => first,
        more => format!("{first} and {more} more"),
    })
}

/// Returns the beginning of the first line of `error`. The later lines may be another stall report,
/// which may quote a third, so they are not even formatted.
fn quote(error: &Error) -> String {
    let mut line = FirstLine::default();
    _ = write!(line, "{error}");
    if line.is_cut { line.text + " ..." } else { line.text }
}

/// A writer that keeps up to [`MAX_QUOTED_BYTES`] of the first line. It fails at the first text
/// that it does not keep, which stops the formatting.
#[derive(Default)]
struct FirstLine {
    text: String,
    is_cut: bool,
}

impl Write for FirstLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.is_cut {
            return Err(fmt::Error);
        }
        let mut end = text.len().min(MAX_QUOTED_BYTES - self.text.len());
        while !text.is_char_boundary(end) {
            end -= 1;
        }
        let kept = text[..end].split('\n').next().unwrap_or_default();
        self.text += kept;
        self.is_cut = kept.len() < text.len();
        if self.is_cut { Err(fmt::Error) } else { Ok(()) }
    }
}
