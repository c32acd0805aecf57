//! A world's real threads, and the passing of the baton among them.
//!
//! Whoever has the baton locks the state, picks the next thread, opens its [`Gate`], and waits at its own.
#![allow(clippy::disallowed_methods, reason = "it stands in for the seam to the system's threads")]

use std::cell::OnceCell;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::checkpoints::holds_loader_lock;
use super::local::Locals;
use super::state::{BODY, Failure, State, Step, Until};
use super::{Role, become_member, outside, set_role};
use crate::error::catch;
use crate::{os, trace};

/// Threads that have ended keep their stacks until they are joined, which is done in so many.
const MOST_UNJOINED: usize = 64;

/// What a world needs from the modules above this one.
pub(crate) struct Hooks {
    /// Waits for the condition, for which it may spin and then must call the sleep.
    pub(crate) wait: fn(&dyn Fn() -> bool, &dyn Fn()),
    /// Runs at the beginning of each call that user code may repeat for ever.
    pub(crate) on_call: fn(),
    /// Runs on a new thread of a world that has failed, before any other takes a step. It ends the world.
    pub(crate) on_failure: fn(Failure),
}

pub(crate) struct World {
    pub(crate) seed: u64,
    pub(super) origin: Instant,
    pub(super) locals: Locals,
    pub(super) hooks: Hooks,
    state: Mutex<State>,
    /// The threads that it has started and not joined.
    handles: Mutex<Vec<JoinHandle<()>>>,
    /// Counts the signs of life, for the watchdog. Only the holder of the baton writes it.
    beats: AtomicU64,
    /// `on_failure` has been started, or there is no more need for it.
    is_ending: AtomicBool,
    has_ended: AtomicBool,
    /// The jobs that have been started since then.
    pub(super) late_spawns: AtomicU32,
}

/// Where a thread waits for the baton.
#[derive(Default)]
pub(super) struct Gate {
    is_open: AtomicBool,
    thread: OnceLock<thread::Thread>,
    system_id: AtomicU32,
}

/// One thread of a world.
#[derive(Clone)]
pub(crate) struct Member {
    world: Arc<World>,
    number: u64,
}

impl Gate {
    fn name(&self) -> &str {
        self.thread.get().and_then(thread::Thread::name).unwrap_or("unnamed")
    }

    fn open(&self) {
        self.is_open.store(true, Release);
        self.thread.get().expect("it is set before the thread can be picked").unpark();
    }

    fn pass(&self, hooks: &Hooks) {
        let is_open = || self.is_open.load(Acquire);
        let sleep = || {
            while !is_open() {
                thread::park();
            }
        };
        outside(|| (hooks.wait)(&is_open, &sleep));
        self.is_open.store(false, Relaxed);
    }
}

impl World {
    /// Makes a world, whose first thread is the calling one.
    pub(crate) fn enter(seed: u64, hooks: Hooks) -> Arc<Self> {
        let (mut state, system_id) = (State::new(seed), os::thread_id().into());
        state.add(Arc::new(Gate {
            thread: thread::current().into(),
            system_id,
            ..Gate::default()
        }));
        let world = Arc::new(Self {
            seed,
            origin: Instant::now(),
            locals: Locals::default(),
            hooks,
            state: Mutex::new(state),
            handles: Mutex::default(),
            beats: AtomicU64::new(0),
            is_ending: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            late_spawns: AtomicU32::new(0),
        });
        become_member(Some(Member { world: world.clone(), number: BODY }));
        world
    }

    /// Takes the first thread out again. The others must have ended.
    pub(crate) fn leave(&self) -> Option<Failure> {
        become_member(None);
        lock(&self.handles).drain(..).for_each(|handle| _ = handle.join());
        self.lock().failure.take()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn beat(&self) {
        self.beats.store(self.beats.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn beats(&self) -> u64 {
        self.beats.load(Relaxed)
    }

    /// How much virtual time has passed.
    pub(crate) fn age(&self) -> Duration {
        self.lock().now
    }

    /// The name and the system's id of the thread that has the baton.
    pub(crate) fn holder(&self) -> (String, u32) {
        let state = self.lock();
        let gate = state.gate(state.running);
        (gate.name().into(), gate.system_id.load(Relaxed))
    }

    /// The names of its threads, other than the first.
    pub(crate) fn others(&self) -> Vec<String> {
        self.lock().gates().skip(1).map(|gate| gate.name().into()).collect()
    }

    /// From now on its waits fail.
    pub(crate) fn end(&self) {
        self.is_ending.store(true, Relaxed);
        self.has_ended.store(true, Relaxed);
        self.lock().renew_steps();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Tells its first thread, with no step, that there is more to do.
    pub(crate) fn ring_body(&self) {
        self.lock().ring(BODY);
    }

    /// Any thread may call it. The world notices at its next step.
    pub(super) fn fail(&self, failure: Failure) {
        if !self.has_ended() {
            self.lock().failure.get_or_insert(failure);
        }
    }

    /// The sentence that goes with each of its failures.
    pub(crate) fn how_to_replay(&self) -> String {
        format!("The seed is {0}; CONCRT_SEED={0} replays it.", self.seed)
    }

    /// Ends the process, because a thread cannot be made to return or to unwind.
    pub(crate) fn give_up(&self, why: &str) -> ! {
        trace::complain(&format!("{why}\n{} The process ends here.", self.how_to_replay()));
        std::process::abort()
    }

    fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        builder: thread::Builder,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<Member> {
        /// The first thread-local to be made is dropped last, so the others' destructors still have the baton.
        struct Exit;
        impl Drop for Exit {
            fn drop(&mut self) {
                become_member(None).inspect(Member::exit);
            }
        }
        thread_local! {
            static EXIT: OnceCell<Exit> = const { OnceCell::new() };
        }

        let member = Member { world: self.clone(), number: state.next_number() };
        let gate = Arc::new(Gate::default());
        let (me, my_gate) = (member.clone(), gate.clone());
        let handle = builder.spawn(move || {
            my_gate.system_id.store(os::thread_id(), Relaxed);
            my_gate.pass(&me.world.hooks);
            become_member(Some(me));
            EXIT.with(|exit| _ = exit.get_or_init(|| Exit));
            _ = catch(body);
            set_role(Role::Exiting);
        })?;
        gate.thread.get_or_init(|| handle.thread().clone());
        state.add(gate);
        let handles = &mut *lock(&self.handles);
        handles.push(handle);
        if handles.len() > state.gates().len() + MOST_UNJOINED {
            let is_alive = |handle: &JoinHandle<()>| {
                let id = Some(handle.thread().id());
                state.gates().any(|gate| gate.thread.get().map(thread::Thread::id) == id)
            };
            handles.extract_if(.., |handle| !is_alive(handle)).for_each(|ended| _ = ended.join());
        }
        Ok(member)
    }

    /// The thread that gets the baton. If the world has just failed, that is the one which ends it.
    fn successor(self: &Arc<Self>, state: &mut State) -> u64 {
        let is_ending = self.is_ending.load(Relaxed);
        let failure = match state.failure.clone().filter(|_| !is_ending) {
            Some(failure) => failure,
            None if state.is_out_of_steps() => Failure::Livelock,
            None => match state.pick() {
                Some(next) => return next,
                None => Failure::Deadlock,
            },
        };
        if is_ending {
            let why = match failure {
                Failure::Livelock => "a loop goes on, though its calls fail or unwind",
                _ => "a destructor waits for a future that is not concrt's",
            };
            self.give_up(&format!("a simulated world cannot be ended: {why}"));
        }
        self.is_ending.store(true, Relaxed);
        state.renew_steps();
        state.failure = Some(failure.clone());
        let (builder, on_failure) =
            (thread::Builder::new().name("concrt-sim".into()), self.hooks.on_failure);
        match self.spawn(state, builder, move || on_failure(failure)) {
            Ok(member) => member.number,
            Err(cause) => self.give_up(&format!("no thread can end a failed world: {cause}")),
        }
    }

    /// Gives the baton to the next thread, and tells whether that is another than the calling one.
    fn hand_on(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> bool {
        let next = self.successor(&mut state);
        let gate = (std::mem::replace(&mut state.running, next) != next).then(|| state.gate(next));
        drop(state);
        gate.inspect(|gate| gate.open()).is_some()
    }
}

impl Member {
    pub(crate) fn world(&self) -> &Arc<World> {
        &self.world
    }

    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn is_body(&self) -> bool {
        self.number == BODY
    }

    /// Starts another thread of the world. It runs when it is picked.
    pub(crate) fn spawn(
        &self,
        name: String,
        stack_size: Option<usize>,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let builder = thread::Builder::new().name(name);
        let builder = stack_size.into_iter().fold(builder, thread::Builder::stack_size);
        self.world.spawn(&mut self.world.lock(), builder, body)
    }

    pub(super) fn step(&self, step: Step) {
        self.world.beat();
        let mut state = self.world.lock();
        let has_failed = state.failure.is_some() && !self.world.is_ending.load(Relaxed);
        // To end a failed world takes a new thread.
        let may_end_it = has_failed && !holds_loader_lock();
        if state.count_step(step) || state.is_out_of_steps() || may_end_it {
            self.switch(state);
        }
    }

    /// Only the member's own thread may call it.
    pub(crate) fn wait(&self, until: Until) {
        self.world.beat();
        let mut state = self.world.lock();
        state.count_step(Step::Plain);
        state.block(until);
        self.switch(state);
    }

    /// Tells whether nothing else can run and no timer is set. If not, its bell was rung.
    pub(crate) fn wait_until_still(&self) -> bool {
        self.wait(Until::Still);
        self.world.lock().is_still()
    }

    /// Ends its wait for its bell, or the next.
    pub(crate) fn ring(&self) {
        self.world.lock().ring(self.number);
        super::step();
    }

    fn switch(&self, state: MutexGuard<'_, State>) {
        let gate = state.gate(self.number);
        if self.world.hand_on(state) {
            gate.pass(&self.world.hooks);
        }
    }

    fn exit(&self) {
        let mut state = self.world.lock();
        state.exit();
        self.world.hand_on(state);
    }
}

/// No user code runs under a world's locks, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
