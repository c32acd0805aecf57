//! A pipeline's stages before they are blocks, and their assembly.

use std::any::Any;
use std::panic::Location;

use concrt_scheduler::internal::error;
use concrt_scheduler::{ErrorKind, Result};

use super::scope::Scope;
use crate::api::{BlockBuilder, Link, Receiver, Source, Target, Transformer};
use crate::core::{Inlet, Outlet};

/// The `Outlet` of the stage before. Its type is erased so that stages lie in a list, not in each other.
type Upstream = Box<dyn Any>;
/// The link from the stage before, if there is one.
type Fed = Result<Option<Link>>;
type Connect = Box<dyn FnOnce() -> Fed>;
type Build<'env> =
    dyn FnOnce(Settings, Upstream, &Scope<'env>) -> (Upstream, Connect) + Send + 'env;

pub(super) struct Stage<'env> {
    pub(super) settings: Settings,
    /// Whether the block is the pipeline's own, so that nobody else reads it.
    pub(super) is_own: bool,
    build: Box<Build<'env>>,
}

pub(super) struct Settings {
    pub(super) name: String,
    pub(super) capacity: Option<usize>,
}

impl Settings {
    fn builder<I>(self) -> BlockBuilder<I> {
        let builder = BlockBuilder::new().name(self.name).stop_when_unread();
        self.capacity.into_iter().fold(builder, BlockBuilder::capacity)
    }
}

/// The name of a stage that was given none.
#[track_caller]
pub(super) fn default_name(kind: &str) -> String {
    let site = Location::caller();
    format!("{kind}@{}:{}", site.file(), site.line())
}

impl<'env> Stage<'env> {
    /// A block of the pipeline's own. `feed` is called on it when everything after it is wired.
    #[track_caller]
    pub(super) fn own<I: Send + 'static, O: Send + 'static>(
        kind: &str,
        feed: fn(Upstream, Inlet<I>) -> Fed,
        build: impl FnOnce(BlockBuilder<I>, &Scope<'env>) -> Transformer<I, O> + Send + 'env,
    ) -> Self {
        let build =
            move |settings: Settings, upstream, scope: &Scope<'env>| -> (Upstream, Connect) {
                let Transformer { inlet, outlet } = build(settings.builder(), scope);
                scope.adopt(inlet.port.node());
                (Box::new(outlet), Box::new(move || feed(upstream, inlet)))
            };
        Self {
            settings: Settings { name: default_name(kind), capacity: None },
            is_own: true,
            build: Box::new(build),
        }
    }

    /// A block of the user's, which is kept as it is until the pipeline is wired.
    pub(super) fn foreign<O: Send + 'static>(
        source: &(impl Source<Out = O> + ?Sized),
        feed: impl FnOnce(Upstream) -> Fed + Send + 'static,
    ) -> Self {
        let (outlet, open) = (source.outlet().clone(), source.keep_open());
        let connect = move |upstream| {
            drop(open);
            feed(upstream)
        };
        let build = move |_, upstream, _: &Scope<'env>| -> (Upstream, Connect) {
            (Box::new(outlet), Box::new(move || connect(upstream)))
        };
        Self {
            settings: Settings { name: String::new(), capacity: None },
            is_own: false,
            build: Box::new(build),
        }
    }
}

/// Feeds a block from the stage before.
pub(super) fn link<I: Send + 'static>(upstream: Upstream, inlet: Inlet<I>) -> Fed {
    outlet_of::<I>(upstream).link_target(&inlet).map(Some)
}

/// Feeds the first block its one message, after which it closes.
pub(super) fn kick(_: Upstream, inlet: Inlet<()>) -> Fed {
    inlet.send_unbounded(())?;
    Ok(None)
}

fn outlet_of<T: 'static>(upstream: Upstream) -> Outlet<T> {
    *upstream.downcast().expect("a stage takes what the one before gives")
}

/// Builds the blocks, and wires them from the end to the start so that no message meets a loose end.
#[track_caller]
pub(super) fn assemble<'env, T: Send + 'static>(
    stages: Vec<Stage<'env>>,
    scope: &Scope<'env>,
) -> Result<Receiver<T>> {
    let mut connections = Vec::with_capacity(stages.len());
    let mut upstream: Upstream = Box::new(());
    for Stage { settings, build, .. } in stages {
        let (outlet, connect) = build(settings, upstream, scope);
        connections.push(connect);
        upstream = outlet;
    }
    let receiver = outlet_of(upstream).into_receiver();
    // As it is, a closed block's error would read as the pipeline's normal end.
    let broken = |cause| {
        error(ErrorKind::InvalidState, None, format!("the pipeline cannot be wired: {cause}"))
    };
    for connect in connections.into_iter().rev() {
        connect().map_err(broken)?.into_iter().for_each(|Link(edge)| scope.adopt_link(edge));
    }
    Ok(receiver)
}
