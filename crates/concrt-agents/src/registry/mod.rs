//! One actor for each key.
//!
//! A registry is a block with no queue of its own. Its router (`router.rs`) finds the mailbox of a
//! message's key (`lookup.rs`, `table.rs`), and the sender enters that mailbox itself. If there is
//! no open mailbox, `members.rs` opens one and spawns its actor.

mod key_format;
mod lookup;
mod members;
mod router;
mod table;

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use concrt_blocks::internal::readers::wait_until_done;
use concrt_blocks::internal::routers::routing_block;
use concrt_blocks::internal::runtime::simulation;
use concrt_blocks::internal::runtime::tokio::InTokio;
use concrt_blocks::internal::support::positive;
use concrt_blocks::scheduler::{Result, Wait};
use concrt_blocks::{Inlet, Target};
use foldhash::fast::RandomState;

use self::members::{MailboxConfig, Members, SpawnActor};
use self::router::KeyRouter;
use crate::actor::{Actor, ActorConfig, Restart};
use crate::mailbox::DEFAULT_CAPACITY;
use crate::options::Options;

/// One actor for each key, spawned when the key is first sent to. A registry is a [`Target`] of
/// `(key, message)` pairs, and its clones share the actors.
///
/// - A key has at most one live actor, which handles its messages in order. When that actor has
///   ended, the key's next message spawns another. The new actor starts only once the old one's
///   `stopped` has returned and its state has been dropped.
/// - Unused keys are removed with [`stop_when_idle`](crate::ActorContext::stop_when_idle), which
///   loses no message. An actor that is stopped, or fails and may not restart, drops its mail.
/// - A key's failure does not affect the others, and a full mailbox holds up only those who send to
///   its key.
///
/// A registry closes as a mailbox does: when told to, when its last clone and last link are gone,
/// or when its last link or `Sender` ends. Each actor then handles its mail and ends.
///
/// ```
/// use concrt_agents::blocks::scheduler::BoxError;
/// use concrt_agents::{Actor, ActorContext, Registry, Reply, Restart, ask};
///
/// struct Visits(u32);
///
/// impl Actor for Visits {
///     type Message = Reply<u32>;
///
///     async fn handle(
///         &mut self,
///         reply: Reply<u32>,
///         _: &ActorContext<Reply<u32>>,
///     ) -> Result<(), BoxError> {
///         self.0 += 1;
///         reply.send(self.0);
///         Ok(())
///     }
/// }
///
/// let pages = Registry::new(Restart::never(), |_page: &&str| Visits(0));
/// let counts = ["home", "help", "home"].map(|page| ask(&pages, |reply| (page, reply)).unwrap());
/// assert_eq!((counts, pages.active()), ([1, 1, 2], 2));
/// pages.close();
/// pages.wait()?;
/// # Ok::<(), BoxError>(())
/// ```
pub struct Registry<K, M> {
    inlet: Inlet<(K, M)>,
    /// Counts the keys that have an actor. The closure hides the bounds on `K` and `M`.
    count_active: Arc<dyn Fn() -> usize + Send + Sync>,
}

impl<K: Hash + Eq + Clone + Send + 'static, M: Send + 'static> Registry<K, M> {
    /// Creates a registry on the current scheduler, with a mailbox of 1024 messages for each key.
    /// `make` returns a key's first state, and a fresh one for each restart. To set options, use
    /// [`AgentBuilder::registry`](crate::AgentBuilder::registry).
    #[track_caller]
    pub fn new<A: Actor<Message = M>>(
        restart: Restart,
        make: impl Fn(&K) -> A + Send + Sync + 'static,
    ) -> Self {
        Self::with_options(Options::default(), DEFAULT_CAPACITY, restart, make)
    }

    #[track_caller]
    pub(crate) fn with_options<A: Actor<Message = M>>(
        options: Options,
        capacity: usize,
        restart: Restart,
        make: impl Fn(&K) -> A + Send + Sync + 'static,
    ) -> Self {
        let capacity = positive("mailbox_capacity", capacity);
        assert!(
            options.keeps_mail != Some(true),
            "the option `keep_unhandled` does not fit a registry"
        );
        let mut config = ActorConfig::new(options, &"registry", restart);
        // The ties belong to the registry as a whole, and not to each actor.
        let ties = std::mem::take(&mut config.ties);
        let name = config.name.clone();
        let spawner = config.spawner.clone();
        let make = Arc::new(InTokio::new(make, config.tokio.clone()));
        let spawn_actor: SpawnActor<K, M> = Arc::new(move |key, (inlet, outlet), on_end| {
            let make = make.clone();
            config.clone().spawn(&inlet, &outlet, move || make(&key), |_| Some(on_end));
        });
        let mailbox_config =
            MailboxConfig { name: name.clone(), spawner: spawner.clone(), capacity };
        let members = Members::new(mailbox_config, spawn_actor);
        let router = KeyRouter { members: members.clone(), hasher: RandomState::default() };
        Self {
            inlet: routing_block(name, &spawner, ties, router),
            count_active: Arc::new(move || members.active()),
        }
    }
}

impl<K, M> Registry<K, M> {
    /// Returns how many keys have an actor now.
    pub fn active(&self) -> usize {
        simulation::checkpoint();
        self.inlet.block().check_world();
        (self.count_active)()
    }

    /// Refuses new messages. Each actor handles what is in its mailbox, and ends.
    pub fn close(&self) {
        self.inlet.block().close();
    }

    /// Waits until the registry is closed and all its actors have ended.
    ///
    /// # Errors
    /// A failure that came along a link or from a `Sender`; otherwise the error of the oldest key
    /// whose latest actor has failed, with the key in its origin; or an error of [`Wait::block`].
    pub fn wait(&self) -> Result<()> {
        self.wait_async().block()
    }

    /// The future form of [`wait`](Self::wait). If it times out, the error says what is stuck.
    pub fn wait_async(&self) -> Wait<'_, ()> {
        wait_until_done(self.inlet.block())
    }
}

impl<K: Send + 'static, M: Send + 'static> Target for Registry<K, M> {
    type In = (K, M);

    #[inline]
    fn inlet(&self) -> &Inlet<(K, M)> {
        &self.inlet
    }
}

impl<K, M> Clone for Registry<K, M> {
    fn clone(&self) -> Self {
        Self { inlet: self.inlet.clone(), count_active: self.count_active.clone() }
    }
}

impl<K, M> fmt::Debug for Registry<K, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registry").field(self.inlet.block().name()).finish()
    }
}
