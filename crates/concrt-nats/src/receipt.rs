//! What an envelope owes the server.
//!
//! Receipts are the leaves of a graph whose roots are deliveries. A split or a clone shares a node, and a
//! merge makes one. When the last receipt of a node is gone, the worst that happened to any of them is
//! passed on. So a delivery is settled exactly once, and acknowledged only if all that came of it was.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use async_nats::Message;

use crate::blocks::is_discarding;
use crate::consumer::Delivery;
use crate::failure::Failure;

/// What became of an envelope, from the best to the worst.
#[derive(Clone)]
pub(crate) enum Verdict {
    /// It is not wanted. Unlike a job that is done, it shows nothing about the stages after that.
    Discarded,
    Done,
    /// Nobody has said what became of it.
    Dropped,
    Failed(Arc<Failure>),
}

/// The default owes nothing.
#[derive(Default)]
pub(crate) struct Receipt {
    node: Option<Arc<Node>>,
    /// Which part of each split, and which clone, it is since then. No two of a node have the same.
    path: String,
    clones: AtomicUsize,
}

struct Node {
    origin: Origin,
    was_done: AtomicBool,
    was_dropped: AtomicBool,
    first_failure: OnceLock<Arc<Failure>>,
}

enum Origin {
    Delivery(Delivery),
    Merge(Vec<Receipt>),
}

impl Receipt {
    pub(crate) fn of(delivery: Delivery) -> Self {
        Self::new(Origin::Delivery(delivery))
    }

    pub(crate) fn merge(members: Vec<Self>) -> Self {
        Self::new(Origin::Merge(members))
    }

    fn new(origin: Origin) -> Self {
        let node = Node {
            origin,
            was_done: false.into(),
            was_dropped: false.into(),
            first_failure: OnceLock::new(),
        };
        Self { node: Some(Arc::new(node)), path: String::new(), clones: 0.into() }
    }

    pub(crate) fn part(&self, index: usize) -> Self {
        self.branch(format_args!(".{index}"))
    }

    fn branch(&self, step: impl Display) -> Self {
        Self { node: self.node.clone(), path: format!("{}{step}", self.path), clones: 0.into() }
    }

    /// A share in each that was merged into it, unless it has been split since.
    pub(crate) fn members(&self) -> Option<Vec<Self>> {
        match &self.node.as_ref()?.origin {
            Origin::Merge(members) if !self.path.contains('.') => {
                // What follows the mark cannot be taken for a branch that a member had before.
                Some(members.iter().map(|it| it.branch(format_args!("/{}/", self.path))).collect())
            }
            _ => None,
        }
    }

    pub(crate) fn message(&self) -> Option<&Message> {
        self.delivery().map(Delivery::message)
    }

    fn delivery(&self) -> Option<&Delivery> {
        match &self.node.as_ref()?.origin {
            Origin::Delivery(delivery) => Some(delivery),
            Origin::Merge(_) => None,
        }
    }

    /// Tells the drivers of its jobs whether user code is working on it.
    pub(crate) fn set_in_call(&self, is_in_call: bool) {
        match self.node.as_ref().map(|node| &node.origin) {
            Some(Origin::Delivery(delivery)) => delivery.set_in_call(is_in_call),
            Some(Origin::Merge(members)) => {
                members.iter().for_each(|it| it.set_in_call(is_in_call))
            }
            None => {}
        }
    }

    /// The id of a result on `subject`, if it would be the same whoever did the job and however often. A merge
    /// has none, since its members may be grouped differently the next time.
    pub(crate) fn result_id(&self, subject: &str) -> Option<String> {
        Some(format!("{}{}>{subject}", self.delivery()?.origin()?, self.path))
    }

    /// Afterwards it owes nothing.
    pub(crate) fn settle(&mut self, verdict: Verdict) {
        let Some(node) = self.node.take() else { return };
        match verdict {
            Verdict::Discarded => {}
            Verdict::Done => node.was_done.store(true, Relaxed),
            Verdict::Dropped => node.was_dropped.store(true, Relaxed),
            Verdict::Failed(failure) => _ = node.first_failure.set(failure),
        }
    }
}

impl Clone for Receipt {
    fn clone(&self) -> Self {
        self.branch(format_args!("+{}", self.clones.fetch_add(1, Relaxed)))
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.node.is_some() {
            self.settle(if is_discarding() { Verdict::Discarded } else { Verdict::Dropped });
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let verdict = match self.first_failure.take() {
            Some(failure) => Verdict::Failed(failure),
            None if *self.was_dropped.get_mut() => Verdict::Dropped,
            None if *self.was_done.get_mut() => Verdict::Done,
            None => Verdict::Discarded,
        };
        match &mut self.origin {
            Origin::Delivery(delivery) => delivery.settle(verdict),
            Origin::Merge(members) => members.iter_mut().for_each(|it| it.settle(verdict.clone())),
        }
    }
}
