//! Makes a pipeline of a chain.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use concrt::BoxError;
use concrt::blocks::{Batching, Budget, Inlet, Network};
use concrt::prelude::*;
use concrt::scheduler::Context;

use super::{Aim, Chain, Fault, KEYS, Kind, Step, Supply, Tuning, expand, mix, weight};
use crate::{Tracked, Tracker, eventually, read_all, send_all};

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub(super) value: u64,
    /// Its place before a stage that changes the order, and whether it is the last with that place.
    place: (usize, bool),
    /// It only marks its place.
    is_void: bool,
    _alive: Tracked,
}

type Line = Pipeline<'static, Message>;

/// What a target, or the check behind a merge, has seen.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) values: Vec<u64>,
    /// `None` if it has no last step.
    pub(super) has_finished: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Builder {
    pub(super) budget: Budget,
    /// By how much the charged stages may overdraw it.
    pub(super) allowance: Arc<Mutex<usize>>,
    pub(super) tracker: Tracker,
    pub(super) seen: Arc<Mutex<BTreeMap<String, Seen>>>,
    pub(super) networks: Arc<Mutex<Vec<Network>>>,
    /// By the name of each source.
    gauges: Arc<Mutex<BTreeMap<String, Gauge>>>,
    /// The other inputs of shared targets.
    pub(super) sharers: Arc<Mutex<Vec<Box<dyn Send>>>>,
}

/// Tells how many items have been pulled from a source.
type Gauge = Box<dyn Fn() -> u64 + Send>;

impl Message {
    fn with(self, value: u64) -> Self {
        Self { value, ..self }
    }
}

impl Fault {
    fn apply(self, message: Message) -> Result<Message, BoxError> {
        match self.strikes(message.value) {
            true if self.panics => resume_unwind(Box::new("planted")),
            true => Err("planted".into()),
            false => Ok(message),
        }
    }

    /// For a function that cannot return an error.
    fn apply_or_panic(self, value: u64) -> u64 {
        if self.strikes(value) { resume_unwind(Box::new("planted")) } else { value }
    }
}

impl Builder {
    pub(super) fn new(limit: usize) -> Self {
        let (allowance, tracker, seen, networks, gauges, sharers) = Default::default();
        Self { budget: Budget::new(limit), allowance, tracker, seen, networks, gauges, sharers }
    }

    /// How many items each source has given. It lets go of the sources.
    pub(super) fn take_pulled(&self) -> BTreeMap<String, u64> {
        let gauges = std::mem::take(&mut *self.gauges.lock().unwrap());
        gauges.into_iter().map(|(name, gauge)| (name, gauge())).collect()
    }

    fn message(&self, value: u64) -> Message {
        Message { value, place: (0, true), is_void: false, _alive: self.tracker.track() }
    }

    pub(super) fn chain(&self, chain: &Chain, path: &str) -> Line {
        let (this, fault) = (self.clone(), chain.fault);
        let messages = (0..chain.length).map(move |index| this.message(mix(index)));
        let (source, gauge): (_, Gauge) = if chain.source == Supply::Iterator {
            let pulled = Arc::new(AtomicU64::new(0));
            let counter = pulled.clone();
            let counted = messages.inspect(move |_| _ = counter.fetch_add(1, Relaxed));
            let source = Pipeline::try_new(counted.map(move |it| fault.apply(it))).name(path);
            let source = if fault.is_skipped { source.skip_errors() } else { source };
            (source, Box::new(move || pulled.load(Relaxed)))
        } else {
            let buffer = BlockBuilder::new().name(format!("buffer {path}")).unbounded_buffer();
            send_all(&(&buffer).into_sender(), messages);
            let rival = (chain.source == Supply::SharedQueue).then(|| (&buffer).into_receiver());
            let (network, name) = (buffer.network(), buffer.name().to_owned());
            self.networks.lock().unwrap().push(network.clone());
            let gauge = move || {
                let left = rival.as_ref().map_or(0, |rival| read_all(rival).0.len() as u64);
                let stats = || network.stats().into_iter().find(|it| it.name == name).unwrap();
                // A link's messages are counted a moment after its target has them.
                eventually(|| stats().held == 0);
                stats().delivered - left
            };
            (Pipeline::from_source(&buffer), Box::new(gauge))
        };
        self.gauges.lock().unwrap().insert(path.to_owned(), gauge);
        self.steps(source, &chain.steps, path)
    }

    fn steps(&self, line: Line, steps: &[Step], path: &str) -> Line {
        (0..)
            .zip(steps)
            .fold(line, |line, (index, step)| self.step(line, step, &format!("{path}.{index}")))
    }

    /// A target that notes what it gets under `name`, and fails on a message after the `most`.
    pub(super) fn target(
        &self,
        name: &str,
        aim: Aim,
        capacity: usize,
        most: usize,
    ) -> Inlet<Message> {
        let has_finished = (aim.sink.commits() && !aim.is_shared).then_some(false);
        self.seen
            .lock()
            .unwrap()
            .insert(name.to_owned(), Seen { values: Vec::new(), has_finished });
        let [(seen, key), (committed, same_key)] =
            [(); 2].map(|()| (self.seen.clone(), name.to_owned()));
        let handle = move |message: Message| {
            let mut seen = seen.lock().unwrap();
            let values = &mut seen.get_mut(&key).unwrap().values;
            (values.len() < most).then(|| values.push(message.value)).ok_or("enough".into())
        };
        let commit = move || {
            let mut seen = committed.lock().unwrap();
            let has_finished = &mut seen.get_mut(&same_key).unwrap().has_finished;
            *has_finished = has_finished.and(Some(true));
        };
        let target = aim.sink.build(name, capacity, handle, commit);
        if aim.is_shared {
            self.sharers.lock().unwrap().push(Box::new((&target).into_sender()));
        }
        target
    }

    fn step(&self, line: Line, step: &Step, name: &str) -> Line {
        let &Step { width, capacity, mut fault, .. } = step;
        let reorders = step.reorders();
        if matches!(step.kind, Kind::FlatMap | Kind::ParFlatMap) {
            fault.is_skipped &= !fault.panics;
        }
        // What is skipped would leave a gap in the order, so there it is voided instead.
        let voids = reorders && fault.is_skipped;
        let call = move |message: Message| match voids && fault.strikes(message.value) {
            true => Ok(Message { is_void: true, ..message }),
            false => fault.apply(message),
        };
        let mapped = move |message| {
            call(message).map(|message| Message { value: mix(message.value), ..message })
        };
        let expanded = move |message: Message| {
            let last = Message { is_void: true, ..message.clone() };
            let items = expand(message.value).map(move |value| {
                call(Message { value, place: (message.place.0, false), ..message.clone() })
            });
            Ok(items.chain(reorders.then_some(Ok(last))))
        };
        let tuning = step.fitting_tuning();
        let calls = if step.has_lanes() { width } else { 1 };
        *self.allowance.lock().unwrap() += (calls + 1) * tuning.charge.unwrap_or(0);
        let options =
            Options { name, capacity, skips: fault.is_skipped, tuning, budget: &self.budget };
        let ordered = |line: Line| if step.is_unordered { line.unordered() } else { line };

        let line = if reorders { number(line) } else { line };
        let line = match &step.kind {
            Kind::Map => options.calling(line.try_map(mapped)),
            Kind::FilterMap => options.calling(line.filter_map(move |message| {
                (fault.apply_or_panic(message.value) % 4 != 0).then_some(message)
            })),
            Kind::FlatMap => options.calling(line.try_flat_map(expanded)),
            Kind::ParMap => ordered(options.calling(line.try_par_map(width, mapped))),
            Kind::ParFlatMap => ordered(options.calling(line.try_par_flat_map(width, expanded))),
            Kind::MapAsync => {
                ordered(options.calling(line.map_async(width, move |message| async move {
                    match message.value % 32 {
                        0 => Context::sleep_async(Duration::from_micros(100)).await?,
                        1..16 => Context::yield_async().await?,
                        _ => {}
                    }
                    mapped(message)
                })))
            }
            Kind::MapLocal => {
                let (tracker, here) = (self.tracker.clone(), || std::thread::current().id());
                let init = move || Ok(Rc::new((here(), tracker.track())));
                ordered(options.calling(line.map_local(width, init, move |state, message| {
                    assert_eq!(state.0, here());
                    mapped(message)
                })))
            }
            Kind::MapByKey => {
                let update = move |state: &mut Option<Message>, message| {
                    let message = call(message)?;
                    if message.is_void {
                        return Ok(message);
                    }
                    let value = mix(state.as_ref().map_or(0, |state| state.value) ^ message.value);
                    *state = (!value.is_multiple_of(4)).then(|| message.clone().with(value));
                    Ok(message.with(value))
                };
                options.calling(line.map_by_key(
                    width,
                    |message| Colliding(message.value % KEYS),
                    update,
                ))
            }
            Kind::FoldByKey => {
                let (this, key) = (self.clone(), |message: &Message| message.value % KEYS);
                let fold = move |state: &mut Option<Message>, message: Message| {
                    let so_far = state.as_ref().map_or(0, |state| state.value);
                    *state = Some(this.message(mix(so_far ^ fault.apply_or_panic(message.value))));
                };
                let states = options.calling(line.fold_by_key(width, None, key, || None, fold));
                states.batch(Batching::new(usize::MAX)).flat_map(|states| {
                    states.into_iter().collect::<BTreeMap<_, _>>().into_values().flatten()
                })
            }
            &Kind::Batch(size, limit, age) => {
                options.plain(line.batch(batching(size, limit, age))).flat_map(move |batch| {
                    check_batch(&batch, size, limit);
                    let position = move |position| if age.is_none() { position } else { 0 };
                    (1..).zip(batch).map(move |(at, message)| Message {
                        value: message.value ^ position(at),
                        ..message
                    })
                })
            }
            &Kind::BatchByKey(size, limit, age) => {
                let batches =
                    line.batch_by_key(batching(size, limit, age), |message| message.value % KEYS);
                let mut latest = [None; KEYS as usize];
                options.plain(batches).flat_map(move |(key, batch)| {
                    check_batch(&batch, size, limit);
                    for message in &batch {
                        assert_eq!(message.value % KEYS, key);
                        assert!(latest[key as usize].replace(message.place) < Some(message.place));
                    }
                    batch
                })
            }
            Kind::Throttle => {
                options.plain(line.throttle(100 * width as u32, Duration::from_millis(1)))
            }
            Kind::KeepAll => options.plain(line.keep_latest(usize::MAX)),
            Kind::Last => {
                options.plain(line.keep_latest(width)).debounce(Duration::from_secs(3600))
            }
            &Kind::Take(count) => options.plain(line.take(count)),
            &Kind::TakeWhile(every) => options.calling(
                line.take_while(move |message| fault.apply_or_panic(message.value) % every != 1),
            ),
            &Kind::Tee(aim) => options.plain(line.tee(&self.target(name, aim, width, usize::MAX))),
            &Kind::DivertErrors(aim) => {
                let sorted = line
                    .map(|message| if message.value % 3 == 0 { Err(message) } else { Ok(message) });
                options.plain(sorted.divert_errors(&self.target(name, aim, width, usize::MAX)))
            }
            Kind::Merge(other) => {
                let other = self
                    .chain(other, &format!("{name}/"))
                    .map(|message| Message { is_void: true, ..message });
                let (seen, name) = (self.seen.clone(), name.to_owned());
                seen.lock().unwrap().insert(name.clone(), Seen::default());
                options.plain(line.merge(other)).filter(move |message| {
                    let mut seen = seen.lock().unwrap();
                    seen.get_mut(&name)
                        .unwrap()
                        .values
                        .extend(message.is_void.then_some(message.value));
                    !message.is_void
                })
            }
            Kind::Zip(other) => {
                let pairs = options.plain(line.zip(self.chain(other, &format!("{name}/"))));
                pairs.map(|(left, right)| Message { value: mix(left.value) ^ right.value, ..left })
            }
            Kind::Block(steps) => {
                let builder =
                    capacity.into_iter().fold(BlockBuilder::new(), BlockBuilder::capacity);
                line.through(builder.pipeline(|line| self.steps(line, steps, name)))
            }
        };
        if reorders { restore(line) } else { line }
    }
}

#[derive(Clone, Copy)]
struct Options<'a> {
    name: &'a str,
    capacity: Option<usize>,
    skips: bool,
    tuning: Tuning,
    budget: &'a Budget,
}

impl Step {
    fn has_lanes(&self) -> bool {
        use Kind::*;
        matches!(self.kind, ParMap | ParFlatMap | MapAsync | MapLocal | MapByKey | FoldByKey)
    }

    fn fitting_tuning(&self) -> Tuning {
        let Tuning { is_blocking, has_auto_width, charge } = self.tuning;
        Tuning {
            is_blocking: is_blocking && self.has_lanes() && !matches!(self.kind, Kind::MapAsync),
            has_auto_width: has_auto_width && self.has_lanes(),
            charge: charge.filter(|_| !matches!(self.kind, Kind::Merge(_) | Kind::Zip(_))),
        }
    }
}

impl Options<'_> {
    fn plain<T: Send + 'static>(self, stage: Pipeline<'static, T>) -> Pipeline<'static, T> {
        let Tuning { is_blocking, has_auto_width, charge } = self.tuning;
        let stage = if is_blocking { stage.blocking() } else { stage };
        let stage = if has_auto_width { stage.auto_width() } else { stage };
        let stage = charge
            .into_iter()
            .fold(stage, |stage, weight| stage.charge(self.budget, move |_| weight));
        self.capacity.into_iter().fold(stage.name(self.name), Pipeline::capacity)
    }

    fn calling<T: Send + 'static>(self, stage: Pipeline<'static, T>) -> Pipeline<'static, T> {
        self.plain(if self.skips { stage.skip_errors() } else { stage })
    }
}

/// A key that shares its hash with another.
#[derive(Clone, PartialEq, Eq)]
struct Colliding(u64);

impl std::hash::Hash for Colliding {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.0 / 2);
    }
}

fn batching(size: usize, limit: Option<usize>, age: Option<u64>) -> Batching<Message> {
    let batching =
        age.map(Duration::from_micros).into_iter().fold(Batching::new(size), Batching::max_age);
    limit.into_iter().fold(batching, |batching, limit| {
        batching.max_weight(limit, |message| weight(message.value))
    })
}

fn check_batch(batch: &[Message], size: usize, limit: Option<usize>) {
    let total: usize = batch.iter().map(|message| weight(message.value)).sum();
    assert!((1..=size).contains(&batch.len()));
    assert!(batch.len() == 1 || limit.is_none_or(|limit| total <= limit));
}

fn number(line: Line) -> Line {
    let mut places = 0..;
    line.map(move |message| Message { place: (places.next().unwrap(), true), ..message })
}

/// Gives the messages of each place once all of those before it are out.
fn restore(line: Line) -> Line {
    let (mut next, mut early) = (0, BTreeMap::<usize, Vec<Message>>::new());
    line.flat_map(move |message| {
        assert!(message.place.0 >= next, "{message:?} came twice");
        early.entry(message.place.0).or_default().push(message);
        let mut due = Vec::new();
        while let Some(messages) = early.remove(&next) {
            next += usize::from(messages.last().is_some_and(|last| last.place.1));
            due.extend(messages.into_iter().filter(|message| !message.is_void));
        }
        due
    })
}
