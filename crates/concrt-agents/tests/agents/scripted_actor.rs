//! Test support: an actor that runs the commands that it is sent, and logs its life cycle.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use concrt_agents::blocks::scheduler::{BoxError, Context, Event, sim};
use concrt_agents::blocks::{BlockBuilder, Target};
use concrt_agents::{Actor, ActorContext, Address, AgentBuilder, Reply, Restart};
pub use concrt_testing::assert_says;

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
/// How many schedules a test tries.
pub const SEEDS: u64 = 8;
/// How many schedules a test of a race tries.
pub const RACE_SEEDS: u64 = 60;

pub type Cx = ActorContext<Command>;
pub type Outcome = Result<(), BoxError>;
pub type Job = Pin<Box<dyn Future<Output = Outcome> + Send>>;

pub enum Command {
    /// Adds the text to the log.
    Say(String),
    /// Replies with the number of commands that this state has handled before.
    Count(Reply<u32>),
    /// Calls the closure in the handler.
    Run(Box<dyn FnOnce(&Cx) + Send>),
    /// Awaits the future in the handler, which fails if the future does.
    Await(Job),
}

pub fn say(text: impl ToString) -> Command {
    Command::Say(text.to_string())
}

pub fn run(code: impl FnOnce(&Cx) + Send + 'static) -> Command {
    Command::Run(Box::new(code))
}

pub fn job(future: impl Future<Output = Outcome> + Send + 'static) -> Command {
    Command::Await(Box::pin(future))
}

pub fn fail() -> Command {
    job(async { Err("planted".into()) })
}

pub fn sleep_for(time: Duration) -> Command {
    job(async move { Ok(Context::sleep_async(time).await?) })
}

pub fn wait_for(gate: &Event) -> Command {
    let gate = gate.clone();
    job(async move { Ok(gate.wait_async().await?) })
}

pub fn restart_always() -> Restart {
    Restart::at_most(u32::MAX, Duration::ZERO)
}

pub fn sleep(time: Duration) {
    Context::sleep(time).unwrap();
}

/// The events of a test, each with its virtual time.
#[derive(Clone)]
pub struct Log {
    entries: Arc<Mutex<Vec<(Duration, String)>>>,
    began: Instant,
}

impl Log {
    pub fn new() -> Self {
        Self { entries: Arc::default(), began: Context::now() }
    }

    pub fn add(&self, text: String) {
        let time = Context::now() - self.began;
        self.entries.lock().unwrap().push((time, text));
    }

    /// Lets all work finish that can without time passing, and takes the entries so far.
    pub fn take_timed(&self) -> Vec<(Duration, String)> {
        sim::settle();
        std::mem::take(&mut self.entries.lock().unwrap())
    }

    pub fn take(&self) -> Vec<String> {
        self.take_timed().into_iter().map(|(_, text)| text).collect()
    }

    /// Like [`Log::take`], with each entry's time in whole seconds, as in `3 tick`.
    pub fn take_with_seconds(&self) -> Vec<String> {
        self.take_timed()
            .into_iter()
            .map(|(time, text)| format!("{} {text}", time.as_secs()))
            .collect()
    }
}

/// The recipe for a [`ScriptedActor`], from which each restart makes a new state.
#[derive(Clone)]
pub struct Script {
    log: Log,
    /// An actor with a name also logs when it is started, stopped and dropped.
    name: Option<String>,
    on_start: Arc<dyn Fn(&Cx) -> Outcome + Send + Sync>,
    on_stop: Arc<dyn Fn() -> Job + Send + Sync>,
}

impl Script {
    pub fn new(log: &Log) -> Self {
        Self {
            log: log.clone(),
            name: None,
            on_start: Arc::new(|_| Ok(())),
            on_stop: Arc::new(|| Box::pin(async { Ok(()) })),
        }
    }

    pub fn named(self, name: impl ToString) -> Self {
        Self { name: Some(name.to_string()), ..self }
    }

    pub fn try_on_start(self, code: impl Fn(&Cx) -> Outcome + Send + Sync + 'static) -> Self {
        Self { on_start: Arc::new(code), ..self }
    }

    pub fn on_start(self, code: impl Fn(&Cx) + Send + Sync + 'static) -> Self {
        self.try_on_start(move |cx| {
            code(cx);
            Ok(())
        })
    }

    pub fn on_stop(self, job: impl Fn() -> Job + Send + Sync + 'static) -> Self {
        Self { on_stop: Arc::new(job), ..self }
    }

    pub fn make(&self) -> ScriptedActor {
        ScriptedActor { script: self.clone(), count: 0 }
    }

    pub fn spawn(self, mailbox: Mailbox, restart: Restart) -> Address<Command> {
        self.spawn_with(AgentBuilder::new(), mailbox, restart)
    }

    /// Spawns an actor that keeps its unhandled messages when it ends.
    pub fn spawn_keeping(self, mailbox: Mailbox) -> Address<Command> {
        self.spawn_with(AgentBuilder::new().keep_unhandled(), mailbox, Restart::never())
    }

    pub fn spawn_with(
        self,
        builder: AgentBuilder,
        mailbox: Mailbox,
        restart: Restart,
    ) -> Address<Command> {
        let name = self.name.as_deref().unwrap_or("scripted");
        let builder = builder.name(name);
        let block = BlockBuilder::new().name(format!("{name} mail"));
        let make = Box::new(move || self.make()) as Box<dyn FnMut() -> ScriptedActor + Send>;
        match mailbox {
            Mailbox::Buffer(capacity) => {
                builder.spawn_actor(block.capacity(capacity).bounded_buffer(), restart, make)
            }
            Mailbox::Debouncing => {
                builder.spawn_actor(block.pipeline(|all| all.debounce(2 * SECOND)), restart, make)
            }
            Mailbox::Transformer(capacity) => builder.spawn_actor(
                block.capacity(capacity).transform(|command| command),
                restart,
                make,
            ),
        }
    }

    pub fn spawn_child(self, cx: &Cx, restart: Restart) -> Address<Command> {
        cx.spawn_child(
            restart,
            Box::new(move || self.make()) as Box<dyn FnMut() -> ScriptedActor + Send>,
        )
    }

    fn log_event(&self, event: &str) {
        if let Some(name) = &self.name {
            self.log.add(format!("{name} {event}"));
        }
    }
}

/// The kind of block that is an actor's mailbox.
#[derive(Clone, Copy)]
pub enum Mailbox {
    /// A bounded buffer with this capacity.
    Buffer(usize),
    /// A transformer with this capacity.
    Transformer(usize),
    /// A pipeline of several blocks, which holds messages back for two seconds.
    Debouncing,
}

/// Runs `test` under `runs` schedules with a buffer as the mailbox, and again with a transformer.
pub fn check_each_mailbox(runs: u64, capacity: usize, test: impl Fn(&Log, Mailbox)) {
    for mailbox in [Mailbox::Buffer(capacity), Mailbox::Transformer(capacity)] {
        sim::check(runs, &(|| test(&Log::new(), mailbox)) as &dyn Fn());
    }
}

/// Runs `code` in the actor's handler, and returns its result.
pub fn run_in<T: Send + 'static>(
    actor: &Address<Command>,
    code: impl FnOnce(&Cx) -> T + Send + 'static,
) -> T {
    actor.ask(|reply| run(move |cx| reply.send(code(cx)))).unwrap()
}

/// Keeps the actor busy in its handler until the returned event is set.
pub fn hold_up(actor: &Address<Command>) -> Event {
    let gate = Event::new();
    actor.send(wait_for(&gate)).unwrap();
    sim::settle();
    gate
}

pub struct ScriptedActor {
    script: Script,
    count: u32,
}

impl Actor for ScriptedActor {
    type Message = Command;

    async fn started(&mut self, cx: &Cx) -> Outcome {
        self.script.log_event("started");
        (self.script.on_start)(cx)
    }

    async fn handle(&mut self, command: Command, cx: &Cx) -> Outcome {
        self.count += 1;
        match command {
            Command::Say(text) => self.script.log.add(text),
            Command::Count(reply) => reply.send(self.count - 1),
            Command::Run(code) => code(cx),
            Command::Await(job) => job.await?,
        }
        Ok(())
    }

    async fn stopped(&mut self) -> Outcome {
        (self.script.on_stop)().await?;
        self.script.log_event("stopped");
        Ok(())
    }
}

impl Drop for ScriptedActor {
    fn drop(&mut self) {
        self.script.log_event("dropped");
    }
}
