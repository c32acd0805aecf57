//! Runs a [`Scenario`], and compares its results, targets and memory with what is expected.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use concrt::Error;
use concrt::blocks::Pipeline;
use concrt::blocks::internal::testing::move_to_workers_after;
use concrt::scheduler::{Context, CurrentScheduler, Event, block_on};

use super::build::ChainBuilder;
use super::expect::{Flow, SideFlows};
use super::message::Message;
use super::{RunEnd, Scenario, SourceKind, StageKind};
use crate::{Patiently, eventually, read_all, setup};

const CONSUMER: &str = "the consumer";

thread_local! {
    static GATHERED: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// A collection that stores its values in a thread-local, where they survive a failed run.
struct Gathered;

impl FromIterator<Message> for Gathered {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        GATHERED.set(messages.into_iter().map(|message| message.value).collect());
        Self
    }
}

/// Collects values that come in any order, each with its index.
#[derive(Default)]
struct IndexedLog(Arc<Mutex<BTreeMap<usize, u64>>>);

impl IndexedLog {
    fn adder(&self) -> impl Fn((usize, Message)) + use<> {
        let log = self.0.clone();
        move |(index, message)| assert!(log.lock().unwrap().insert(index, message.value).is_none())
    }

    fn values(&self) -> Vec<u64> {
        self.0.lock().unwrap().values().copied().collect()
    }
}

impl Scenario {
    /// Panics unless the pipeline does what the iterators do, and then leaves nothing behind.
    pub fn check(&self) {
        let _setup = setup(self.workers);
        self.check_here();
    }

    /// Like [`Scenario::check`], but forces the move to workers after `items` items. Calls `settle`
    /// to let the scheduler finish, and returns whether the run moved, which it does if it has that
    /// many items.
    pub fn check_move_to_workers_after(&self, items: u64, settle: fn()) -> bool {
        let _setup = setup(self.workers);
        Self { adaptation: Some(Some(items)), ..self.clone() }.check_here();
        settle();
        CurrentScheduler::get().stats().tasks_run > 0
    }

    fn check_here(&self) {
        let builder = ChainBuilder::new(self.limit);
        let mut side_flows = SideFlows::new();
        let (values, failure) = self.run(&builder);
        let pulled = builder.take_pulled();
        // After a clean stop, every item that was pulled is processed.
        let chain = match self.end {
            RunEnd::Until(_) => &self.chain.cut("s", &|source| pulled[source]),
            _ => &self.chain,
        };
        let mut expected = chain.expect("s", &mut side_flows);
        if let RunEnd::Refuse(count)
        | RunEnd::SendTo(_, Some(count))
        | RunEnd::SendToAsync(_, Some(count)) = self.end
            && expected.values.len() > count
        {
            expected.values.truncate(count);
            let later = expected.failure.replace(CONSUMER.into());
            // Unlike a consumer, a target runs behind the stages, so a later failure may overtake
            // its own.
            expected.overtaking.extend(later.filter(|_| !matches!(self.end, RunEnd::Refuse(_))));
        }
        if self.chain.source == SourceKind::SharedQueue && failure.is_none() {
            let needed = self.chain.jobs_needed().unwrap_or(u64::MAX);
            assert!(pulled["s"] <= needed, "it took {pulled:?}, and iterators take {needed}");
        }

        let failed_stage = failure.as_ref().map(|failure| match failure.origin() {
            Some(origin) if origin.starts_with("for_each") || origin.starts_with(CONSUMER) => {
                CONSUMER
            }
            origin => origin.unwrap_or_default(),
        });
        let is_exact = values == expected.values && failed_stage == expected.failure.as_deref();
        let is_overtaken = expected.values.starts_with(&values)
            && failed_stage.is_some_and(|failed_stage| expected.overtaking.contains(failed_stage));
        assert!(
            is_exact || is_overtaken || expected.is_unknown || self.releases_early(),
            "it gave {values:?} and {failure:?}, not {expected:?}"
        );

        let may_end_early = |kind: &StageKind| {
            matches!(
                kind,
                StageKind::Take(_)
                    | StageKind::TakeWhile(_)
                    | StageKind::Zip(_)
                    | StageKind::Block(_)
            )
        };
        let is_whole =
            failure.is_none() && !self.chain.stages.iter().any(|stage| may_end_early(&stage.kind));
        for (name, seen) in builder.seen.lock().unwrap().iter() {
            assert!(
                seen.has_committed.is_none_or(|has| has == failure.is_none()),
                "{name}: {seen:?}"
            );
            if let Some(Flow { values, is_unknown: false, .. }) = side_flows.get(name) {
                assert!(values.starts_with(&seen.values), "{name} got {seen:?}, not {values:?}");
                assert!(!is_whole || seen.values.len() == values.len(), "{name} got only {seen:?}");
            }
        }

        drop(std::mem::take(&mut *builder.other_inputs.lock().unwrap()));
        for network in std::mem::take(&mut *builder.networks.lock().unwrap()) {
            _ = network.wait_async().patiently();
            // Only a source's buffer may still hold messages.
            let is_empty = |stats: &concrt::blocks::BlockStats| {
                stats.pending == 0 && (stats.held == 0 || stats.name.starts_with("buffer"))
            };
            eventually(|| network.stats().iter().all(is_empty));
        }
        eventually(|| builder.tracker.alive() == 0 && builder.budget.used() == 0);
        let peak = builder.budget.peak();
        let allowance = *builder.allowance.lock().unwrap();
        assert!(peak <= self.limit + allowance, "{peak} were charged");
    }

    /// Whether a clean stop may make a stage release what it has gathered to a zip, and go on
    /// afterwards. The results then cannot be predicted.
    fn releases_early(&self) -> bool {
        matches!(self.end, RunEnd::Until(_)) && self.chain.gathers_before_a_zip()
    }

    fn run(&self, builder: &ChainBuilder) -> (Vec<u64>, Option<Error>) {
        let pipeline = builder.chain(&self.chain, "s");
        let mut values = Vec::new();
        let pipeline = match self.adaptation {
            Some(Some(items)) => move_to_workers_after(pipeline, items),
            Some(None) => pipeline.adaptive(),
            None => pipeline,
        };
        let failure = match self.end {
            RunEnd::ForEach => pipeline.for_each(|message| values.push(message.value)).err(),
            RunEnd::Refuse(count) => {
                let outcome = pipeline.try_for_each(|message| {
                    if values.len() >= count {
                        return Err("enough".into());
                    }
                    values.push(message.value);
                    Ok(())
                });
                outcome.err()
            }
            RunEnd::Collect => {
                let outcome = pipeline.collect::<Gathered>().map(drop);
                values = GATHERED.take();
                outcome.err()
            }
            RunEnd::Start => {
                let (messages, failure) = read_all(&pipeline.start());
                values.extend(messages.iter().map(|message| message.value));
                failure
            }
            RunEnd::Until(count) => {
                let stop = Event::new();
                let outcome = pipeline.until(&stop).for_each(|message| {
                    values.push(message.value);
                    if values.len() == count {
                        stop.set();
                    }
                });
                outcome.err()
            }
            RunEnd::Fold => pipeline
                .fold(&mut values, |values, message| {
                    values.push(message.value);
                    values
                })
                .err(),
            RunEnd::Consume => pipeline
                .consume(|messages| values.extend(messages.map(|message| message.value)))
                .err(),
            RunEnd::ParFold => {
                let log = IndexedLog::default();
                let add = log.adder();
                let count = move |count: &mut usize, message| {
                    add(message);
                    *count += 1;
                };
                let outcome = pipeline.enumerate().par_fold(
                    self.workers,
                    || 0,
                    count,
                    |sum, count| *sum += count,
                );
                values = log.values();
                outcome.map(|count| assert_eq!(count, values.len())).err()
            }
            RunEnd::ForEachAsync => {
                let log = IndexedLog::default();
                let add = log.adder();
                let run = pipeline.enumerate().for_each_async(self.workers, move |message| {
                    add(message);
                    async { Ok(Context::yield_async().await?) }
                });
                let outcome = block_on(run);
                values = log.values();
                outcome.err()
            }
            RunEnd::Fork => {
                let log = IndexedLog::default();
                let add = log.adder();
                let outcome = pipeline.fork(
                    |all| all.for_each(|message| values.push(message.value)),
                    |all| all.enumerate().for_each(add),
                );
                assert_eq!(log.values(), values);
                outcome.err()
            }
            RunEnd::Partition => {
                let log = IndexedLog::default();
                let branch = |parity| {
                    let add = log.adder();
                    move |part: Pipeline<'static, (usize, Message)>| {
                        part.inspect(move |(_, message)| assert_eq!(message.value % 2, parity))
                            .for_each(add)
                    }
                };
                let outcome = pipeline.enumerate().partition(
                    |(_, message)| message.value % 2 == 0,
                    branch(0),
                    branch(1),
                );
                values = log.values();
                outcome.err()
            }
            RunEnd::SendTo(spec, most) | RunEnd::SendToAsync(spec, most) => {
                let most = most.unwrap_or(usize::MAX);
                let target = builder.target(CONSUMER, spec, self.workers, most);
                let outcome = if matches!(self.end, RunEnd::SendTo(..)) {
                    pipeline.send_to(&target)
                } else {
                    block_on(pipeline.send_to_async(&target))
                };
                drop(target);
                values.clone_from(&builder.seen.lock().unwrap()[CONSUMER].values);
                outcome.err()
            }
        };
        (values, failure)
    }
}
