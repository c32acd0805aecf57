//! An actor's parent and children.
//!
//! A parent that ends or restarts first *parts* with its children: it waits for each to end, and reads no
//! mail meanwhile. So that this is no deadlock, a descendant's wait for that parent is refused.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Weak};

use crate::AgentHandle;
use crate::life::Life;
use crate::scheduler::internal::sync::Lock;
use crate::scheduler::internal::{Activity, Operation, error};
use crate::scheduler::{Error, ErrorKind, Result};
use crate::wait::End;

#[derive(Default)]
pub(crate) struct Family(Lock<State>);

#[derive(Default)]
struct State {
    parent: Option<Weak<Life>>,
    /// Those that have not ended, by their numbers, which are in order of birth.
    children: BTreeMap<u64, Arc<Life>>,
    born: u64,
    /// The first of a child that the parent has not dealt with.
    failure: Option<Box<Error>>,
    is_parting: bool,
}

/// How children are ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parting {
    /// They handle their mail, unless the parent is stopped meanwhile.
    Close,
    Stop,
}

impl Family {
    pub(crate) fn has_parent(&self) -> bool {
        self.0.lock().parent.is_some()
    }

    pub(crate) fn has_children(&self) -> bool {
        !self.0.lock().children.is_empty()
    }

    pub(crate) fn take_failure(&self) -> Option<Error> {
        self.0.lock().failure.take().map(|failure| *failure)
    }

    pub(crate) fn refuse_wait(&self, object: &dyn Activity) -> Option<Error> {
        let parent = |family: &Self| family.0.lock().parent.clone()?.upgrade();
        let mut ancestors = std::iter::successors(parent(self), |it| parent(it.family()?));
        let awaited = ancestors.find(|it| {
            let is_parting = it.family_or_new().0.lock().is_parting;
            is_parting && (std::ptr::addr_eq(Arc::as_ptr(it), object) || it.has_mailbox(object))
        })?;
        let cause = "it reads no mail while it waits for its children to end";
        Some(error(ErrorKind::Canceled, Some(awaited.name()), cause))
    }
}

/// Gives what the child is to call with its outcome, when it has ended.
pub(crate) fn adopt(
    parent: &Arc<Life>,
    child: &Arc<Life>,
) -> impl FnOnce(Result<()>) + Send + use<> {
    child.family_or_new().0.lock().parent = Some(Arc::downgrade(parent));
    let state = &mut *parent.family_or_new().0.lock();
    state.born += 1;
    state.children.insert(state.born, child.clone());
    let (parent, number) = (parent.clone(), state.born);
    move |outcome| note_end(&parent, number, outcome)
}

/// Both the child and a parent that waits for it call this, and the first counts.
fn note_end(parent: &Life, number: u64, outcome: Result<()>) {
    let failure = outcome.err().filter(|it| is_failure(it, parent));
    let mut failure = failure.map(|it| Box::new(error(ErrorKind::Failed, Some(parent.name()), it)));
    let mut state = parent.family_or_new().0.lock();
    let child = state.children.remove(&number);
    let is_news = child.is_some() && failure.is_some() && state.failure.is_none();
    if is_news {
        state.failure = failure.take();
    }
    drop(state);
    if is_news {
        parent.host().recall(0);
    }
}

/// A child that was stopped has not failed. Nor has one that found a mailbox closed after its parent's stop.
fn is_failure(error: &Error, parent: &Life) -> bool {
    let is_refusal = |it: &Error| matches!(it.kind(), ErrorKind::Closed | ErrorKind::Canceled);
    error.kind() != ErrorKind::Canceled
        && !(parent.is_canceling() && error.downcast_ref().is_some_and(is_refusal))
}

/// Ends the children, youngest first, and gives the first failure among them.
pub(crate) async fn part(parent: &Life, parting: Parting) -> Option<Error> {
    let family = parent.family()?;
    family.0.lock().is_parting = true;
    wake_descendants(family);
    let youngest = || family.0.lock().children.last_key_value().map(|(&n, it)| (n, it.clone()));
    while let Some((number, child)) = youngest() {
        let (mut end, mut told) = (End::new(&AgentHandle(child)), None);
        let outcome = poll_fn(|cx| {
            let parting = if parent.is_canceling() { Parting::Stop } else { parting };
            match parting {
                _ if told.replace(parting) == Some(parting) => {}
                Parting::Close => end.life.host().close(),
                Parting::Stop => end.life.stop(),
            }
            end.poll(cx.waker())
        });
        note_end(parent, number, outcome.await);
    }
    family.0.lock().is_parting = false;
    family.take_failure()
}

/// Has each look again at whether its wait is refused.
fn wake_descendants(family: &Family) {
    let children = |family: &Family| Vec::from_iter(family.0.lock().children.values().cloned());
    let mut unwoken = children(family);
    while let Some(descendant) = unwoken.pop() {
        descendant.host().wake();
        unwoken.extend(children(descendant.family_or_new()));
    }
}
