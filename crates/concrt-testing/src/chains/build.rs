//! Builds the real pipeline for a [`Chain`].
//!
//! Each source and stage is named by its path: `s` is the main source, `s.2` its third stage, and
//! `s.2/` the source of that stage's other side.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use concrt::BoxError;
use concrt::blocks::{Batching, Behavior, Budget, Emitter, Inlet, Network};
use concrt::prelude::*;
use concrt::scheduler::Context;

use super::message::{Message, Messages, number, restore};
use super::options::StageOptions;
use super::{
    Chain, ChainStage, Fault, KEYS, MOST_ITEMS, SourceKind, StageKind, TargetSpec, expand, mix,
    weight,
};
use crate::{Tracker, eventually, read_all, send_all};

/// The values that a target has received, or that a merge has received from its other side.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) values: Vec<u64>,
    /// Whether the target has committed, or `None` if it is not expected to.
    pub(super) has_committed: Option<bool>,
}

#[derive(Clone)]
pub(super) struct ChainBuilder {
    pub(super) budget: Budget,
    /// By how much the charged stages may overdraw the budget.
    pub(super) allowance: Arc<Mutex<usize>>,
    pub(super) tracker: Tracker,
    pub(super) seen: Arc<Mutex<BTreeMap<String, Seen>>>,
    pub(super) networks: Arc<Mutex<Vec<Network>>>,
    /// A gauge for each source, by name.
    gauges: Arc<Mutex<BTreeMap<String, Gauge>>>,
    /// The other inputs of shared targets.
    pub(super) other_inputs: Arc<Mutex<Vec<Box<dyn Send>>>>,
}

/// Returns how many items have been pulled from a source.
type Gauge = Box<dyn Fn() -> u64 + Send>;

impl ChainBuilder {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            budget: Budget::new(limit),
            allowance: Arc::default(),
            tracker: Tracker::default(),
            seen: Arc::default(),
            networks: Arc::default(),
            gauges: Arc::default(),
            other_inputs: Arc::default(),
        }
    }

    /// Returns how many items were pulled from each source, and drops the gauges with their
    /// handles.
    pub(super) fn take_pulled(&self) -> BTreeMap<String, u64> {
        let gauges = std::mem::take(&mut *self.gauges.lock().unwrap());
        gauges.into_iter().map(|(name, gauge)| (name, gauge())).collect()
    }

    fn message(&self, value: u64) -> Message {
        Message::new(value, self.tracker.track())
    }

    pub(super) fn chain(&self, chain: &Chain, path: &str) -> Messages {
        let (source, gauge): (_, Gauge) = if !chain.source.is_block() {
            let pulled = Arc::new(AtomicU64::new(0));
            let source = self.counted_source(chain, pulled.clone()).name(path);
            // A source's panic is never skipped, but that of a stage which stands for one would be.
            let Fault { is_skipped, panics, .. } = chain.fault;
            let skips = is_skipped && (!panics || chain.source == SourceKind::Iterator);
            (
                if skips { source.skip_errors() } else { source },
                Box::new(move || pulled.load(Relaxed)),
            )
        } else {
            let messages = (0..chain.length).map(|index| self.message(mix(index)));
            let buffer = BlockBuilder::new().name(format!("buffer {path}")).unbounded_buffer();
            send_all(&(&buffer).into_sender(), messages);
            let rival =
                (chain.source == SourceKind::SharedQueue).then(|| (&buffer).into_receiver());
            let network = buffer.network();
            let name = buffer.name().to_owned();
            self.networks.lock().unwrap().push(network.clone());
            let gauge = move || {
                let left = rival.as_ref().map_or(0, |rival| read_all(rival).0.len() as u64);
                let stats =
                    || network.stats().into_iter().find(|stats| stats.name == name).unwrap();
                // A link's messages are counted a moment after its target has them.
                eventually(|| stats().held == 0);
                stats().delivered - left
            };
            (Pipeline::from_source(&buffer), Box::new(gauge))
        };
        self.gauges.lock().unwrap().insert(path.to_owned(), gauge);
        self.stages(source, &chain.stages, path)
    }

    /// Builds a source that is no block, and counts in `pulled` the items that it makes.
    fn counted_source(&self, chain: &Chain, pulled: Arc<AtomicU64>) -> Messages {
        let &Chain { length, fault, .. } = chain;
        let builder = self.clone();
        let make = move |index| {
            pulled.fetch_add(1, Relaxed);
            fault.apply(builder.message(mix(index)))
        };
        match chain.source {
            SourceKind::Lines => {
                let text: String = (0..length).map(|index| format!("{index}\n")).collect();
                Pipeline::lines(Cursor::new(text)).try_par_map(2, move |line| make(line.parse()?))
            }
            SourceKind::Expand => {
                Pipeline::expand((length > 0).then_some(0), 1, move |index, more| {
                    more.extend((index + 1 < length).then_some(index + 1));
                    make(index).map(Some)
                })
            }
            _ => Pipeline::try_new((0..length).map(make)),
        }
    }

    fn stages(&self, pipeline: Messages, stages: &[ChainStage], path: &str) -> Messages {
        (0..).zip(stages).fold(pipeline, |pipeline, (index, stage)| {
            self.stage(pipeline, stage, &format!("{path}.{index}"))
        })
    }

    /// A target that records its messages under `name`, and fails if it receives more than `most`.
    pub(super) fn target(
        &self,
        name: &str,
        spec: TargetSpec,
        capacity: usize,
        most: usize,
    ) -> Inlet<Message> {
        let has_committed = (spec.sink.commits() && !spec.is_shared).then_some(false);
        self.seen
            .lock()
            .unwrap()
            .insert(name.to_owned(), Seen { values: Vec::new(), has_committed });
        let seen = self.seen.clone();
        let key = name.to_owned();
        let handle = move |message: Message| {
            let mut seen = seen.lock().unwrap();
            let values = &mut seen.get_mut(&key).unwrap().values;
            if values.len() >= most {
                return Err("enough".into());
            }
            values.push(message.value);
            Ok(())
        };
        let seen = self.seen.clone();
        let key = name.to_owned();
        let commit = move || {
            let mut seen = seen.lock().unwrap();
            if let Some(has_committed) = &mut seen.get_mut(&key).unwrap().has_committed {
                *has_committed = true;
            }
        };
        let target = spec.sink.build(name, capacity, handle, commit);
        if spec.is_shared {
            self.other_inputs.lock().unwrap().push(Box::new((&target).into_sender()));
        }
        target
    }

    fn stage(&self, pipeline: Messages, stage: &ChainStage, name: &str) -> Messages {
        let &ChainStage { width, capacity, mut fault, .. } = stage;
        let reorders = stage.reorders();
        if matches!(stage.kind, StageKind::FlatMap | StageKind::ParFlatMap) {
            fault.is_skipped &= !fault.panics;
        }
        // A skipped message would leave a gap in the positions, so a stage that changes the order
        // marks it as void instead.
        let voids = reorders && fault.is_skipped;
        let call = move |message: Message| {
            if voids && fault.fails_on(message.value) {
                Ok(Message { is_void: true, ..message })
            } else {
                fault.apply(message)
            }
        };
        let mapped = move |message| {
            call(message).map(|message| Message { value: mix(message.value), ..message })
        };
        let filtered = move |message: Message| {
            (fault.apply_or_panic(message.value) % 4 != 0).then_some(message)
        };
        let update = move |state: &mut Option<Message>, message| {
            let message = call(message)?;
            if message.is_void {
                return Ok(message);
            }
            let value = mix(state.as_ref().map_or(0, |state| state.value) ^ message.value);
            *state = (!value.is_multiple_of(4)).then(|| message.clone().with(value));
            Ok(message.with(value))
        };
        let key = |message: &Message| Colliding(message.value % KEYS);
        let builder = self.clone();
        let fold = move |state: &mut Option<Message>, message: Message| {
            let so_far = state.as_ref().map_or(0, |state| state.value);
            *state = Some(builder.message(mix(so_far ^ fault.apply_or_panic(message.value))));
        };
        let expanded = move |message: Message| {
            let last = Message { is_void: true, ..message.clone() };
            let items = expand(message.value).map(move |value| {
                call(Message { value, position: (message.position.0, false), ..message.clone() })
            });
            Ok(items.chain(reorders.then_some(Ok(last))))
        };
        let tuning = stage.fitting_tuning();
        let calls = if stage.has_lanes() { width } else { 1 };
        // A call of `process_by_key` cannot be paused between its results.
        let results =
            if matches!(stage.kind, StageKind::ProcessByKey) { MOST_ITEMS as usize + 1 } else { 1 };
        *self.allowance.lock().unwrap() += (calls + 1) * results * tuning.charge.unwrap_or(0);
        let options =
            StageOptions { name, capacity, skips: fault.is_skipped, tuning, budget: &self.budget };
        let ordered =
            |pipeline: Messages| if stage.is_unordered { pipeline.unordered() } else { pipeline };

        let pipeline = if reorders { number(pipeline) } else { pipeline };
        let pipeline = match &stage.kind {
            StageKind::Map => options.calling(pipeline.try_map(mapped)),
            StageKind::FilterMap => options.calling(pipeline.filter_map(filtered)),
            StageKind::ParFilterMap => options.calling(pipeline.par_filter_map(width, filtered)),
            StageKind::Inspect => options
                .calling(pipeline.inspect(move |message| _ = fault.apply_or_panic(message.value))),
            StageKind::Enumerate => options
                .plain(pipeline.enumerate())
                .map(|(index, message)| Message { value: message.value ^ index as u64, ..message }),
            StageKind::OnError => options.calling(
                pipeline.map(sort_out).on_error(move |message| fault.apply(message).map(drop)),
            ),
            StageKind::Custom => options.calling(pipeline.custom(Expander(fault))),
            StageKind::FlatMap => options.calling(pipeline.try_flat_map(expanded)),
            StageKind::ParMap => ordered(options.calling(pipeline.try_par_map(width, mapped))),
            StageKind::ParFlatMap => {
                ordered(options.calling(pipeline.try_par_flat_map(width, expanded)))
            }
            StageKind::MapAsync => {
                ordered(options.calling(pipeline.map_async(width, move |message| async move {
                    match message.value % 32 {
                        0 => Context::sleep_async(Duration::from_micros(100)).await?,
                        1..16 => Context::yield_async().await?,
                        _ => {}
                    }
                    mapped(message)
                })))
            }
            StageKind::MapLocal => {
                let tracker = self.tracker.clone();
                let here = || std::thread::current().id();
                let init = move || Ok(Rc::new((here(), tracker.track())));
                ordered(options.calling(pipeline.map_local(width, init, move |state, message| {
                    assert_eq!(state.0, here());
                    mapped(message)
                })))
            }
            StageKind::MapByKey => options.calling(pipeline.map_by_key(width, key, update)),
            StageKind::FoldByKey => {
                sort_states(options.calling(pipeline.fold_by_key(width, None, key, || None, fold)))
            }
            StageKind::ProcessByKey => {
                let each =
                    move |own: &Colliding, state: &mut _, message, out: &mut Emitter<'_, _>| {
                        assert_eq!(*own, key(&message));
                        let message = update(state, message)?;
                        let position = (message.position.0, false);
                        for value in expand(message.value) {
                            out.emit(Message { value, position, ..message.clone() });
                        }
                        out.emit(Message { is_void: true, ..message });
                        Ok(())
                    };
                options.calling(pipeline.process_by_key(width, key, each, |_, _, _| Ok(())))
            }
            StageKind::FlushByKey => {
                let states = pipeline.process_by_key(
                    width,
                    key,
                    move |_, state, message, _| {
                        fold(state, message);
                        Ok(())
                    },
                    |key, state, out| {
                        out.emit((key, Some(state)));
                        Ok(())
                    },
                );
                sort_states(options.calling(states))
            }
            &StageKind::Batch(size, limit, age) => {
                options.plain(pipeline.batch(batching(size, limit, age))).flat_map(move |batch| {
                    check_batch(&batch, size, limit);
                    // Only without an age limit can the model predict the index within the batch.
                    let checked = move |index| if age.is_none() { index } else { 0 };
                    (1..).zip(batch).map(move |(index, message)| Message {
                        value: message.value ^ checked(index),
                        ..message
                    })
                })
            }
            &StageKind::BatchByKey(size, limit, age) => {
                let batches = pipeline
                    .batch_by_key(batching(size, limit, age), |message| message.value % KEYS);
                let mut latest = [None; KEYS as usize];
                options.plain(batches).flat_map(move |(key, batch)| {
                    check_batch(&batch, size, limit);
                    for message in &batch {
                        assert_eq!(message.value % KEYS, key);
                        assert!(
                            latest[key as usize].replace(message.position) < Some(message.position)
                        );
                    }
                    batch
                })
            }
            StageKind::Throttle => {
                options.plain(pipeline.throttle(100 * width as u32, Duration::from_millis(1)))
            }
            StageKind::KeepAll => options.plain(pipeline.keep_latest(usize::MAX)),
            StageKind::Last => {
                options.plain(pipeline.keep_latest(width)).debounce(Duration::from_secs(3600))
            }
            &StageKind::Take(count) => options.plain(pipeline.take(count)),
            &StageKind::TakeWhile(every) => options.calling(
                pipeline
                    .take_while(move |message| fault.apply_or_panic(message.value) % every != 1),
            ),
            &StageKind::Tee(spec) => {
                options.plain(pipeline.tee(&self.target(name, spec, width, usize::MAX)))
            }
            &StageKind::DivertErrors(spec) => options.plain(
                pipeline.map(sort_out).divert_errors(&self.target(name, spec, width, usize::MAX)),
            ),
            StageKind::Merge(other) => {
                let other = self
                    .chain(other, &format!("{name}/"))
                    .map(|message| Message { is_void: true, ..message });
                let seen = self.seen.clone();
                let name = name.to_owned();
                seen.lock().unwrap().insert(name.clone(), Seen::default());
                options.plain(pipeline.merge(other)).filter(move |message| {
                    let mut seen = seen.lock().unwrap();
                    if message.is_void {
                        seen.get_mut(&name).unwrap().values.push(message.value);
                    }
                    !message.is_void
                })
            }
            StageKind::Zip(other) => {
                let pairs = options.plain(pipeline.zip(self.chain(other, &format!("{name}/"))));
                pairs.map(|(left, right)| Message { value: mix(left.value) ^ right.value, ..left })
            }
            StageKind::Block(stages) => {
                let builder = match capacity {
                    Some(capacity) => BlockBuilder::new().capacity(capacity),
                    None => BlockBuilder::new(),
                };
                pipeline.through(builder.pipeline(|pipeline| self.stages(pipeline, stages, name)))
            }
        };
        if reorders { restore(pipeline) } else { pipeline }
    }
}

/// A key that shares its hash with another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Colliding(u64);

impl std::hash::Hash for Colliding {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.0 / 2);
    }
}

/// Emits what each message expands to, unless its fault applies to the message.
struct Expander(Fault);

impl Behavior for Expander {
    type In = Message;
    type Out = Message;

    fn on_message(
        &mut self,
        message: Message,
        out: &mut Emitter<'_, Message>,
    ) -> Result<(), BoxError> {
        let message = self.0.apply(message)?;
        expand(message.value).for_each(|value| out.emit(message.clone().with(value)));
        Ok(())
    }
}

/// Makes an error of every third message.
fn sort_out(message: Message) -> Result<Message, Message> {
    if message.value.is_multiple_of(3) { Err(message) } else { Ok(message) }
}

/// Waits for all states of a fold, and passes them on in the order of their keys.
fn sort_states(states: Pipeline<'static, (Colliding, Option<Message>)>) -> Messages {
    states
        .batch(Batching::new(usize::MAX))
        .flat_map(|states| states.into_iter().collect::<BTreeMap<_, _>>().into_values().flatten())
}

fn batching(size: usize, limit: Option<usize>, age: Option<u64>) -> Batching<Message> {
    let mut batching = Batching::new(size);
    if let Some(micros) = age {
        batching = batching.max_age(Duration::from_micros(micros));
    }
    if let Some(limit) = limit {
        batching = batching.max_weight(limit, |message: &Message| weight(message.value));
    }
    batching
}

fn check_batch(batch: &[Message], size: usize, limit: Option<usize>) {
    let total: usize = batch.iter().map(|message| weight(message.value)).sum();
    assert!((1..=size).contains(&batch.len()));
    assert!(batch.len() == 1 || limit.is_none_or(|limit| total <= limit));
}
