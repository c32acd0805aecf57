//! Sends messages to two branches, and goes on while either takes them.

use std::task::Poll;

use concrt_scheduler::Result;

use crate::block::{Inlet, PendingSend};
use crate::stage::{Emitter, Operator, OperatorEvent, Style, Until};

/// Has `route` turn each message into one for each branch, or none. The next message waits until
/// both branches have admitted theirs.
pub(crate) struct Split<T, F> {
    branches: [Branch<T>; 2],
    route: F,
}

struct Branch<T> {
    entrance: Inlet<T>,
    send: PendingSend<T>,
    /// Whether the branch has refused a message, because it has ended early or failed.
    has_ended: bool,
}

impl<T, F> Split<T, F> {
    pub(crate) fn new(entrances: [Inlet<T>; 2], route: F) -> Self {
        let branch = |entrance| Branch { entrance, send: PendingSend::default(), has_ended: false };
        Self { branches: entrances.map(branch), route }
    }

    fn end_if_unwanted(&self, out: &mut Emitter<'_, ()>) {
        if self.branches.iter().all(|branch| branch.has_ended) {
            out.want_no_more();
        }
    }
}

impl<T> Branch<T> {
    #[inline]
    fn send(&mut self, message: T, out: &mut Emitter<'_, ()>) {
        if self.has_ended {
            return out.count_dropped(1);
        }
        self.send.refill(message);
        match self.send.try_admit(&self.entrance) {
            Poll::Ready(sent) => self.conclude(sent, out),
            Poll::Pending => self.wait(out),
        }
    }

    /// Admits the pending message, or suspends until the branch has room for it.
    fn wait(&mut self, out: &mut Emitter<'_, ()>) {
        let Poll::Ready(sent) = self.send.poll_admit(&self.entrance, &out.step().waker, false)
        else {
            return out.suspend(Until::Woken);
        };
        self.send.withdraw(&self.entrance);
        self.conclude(sent.map(drop), out);
    }

    /// A refusal is no error here, since a branch reports its own failure.
    #[inline]
    fn conclude(&mut self, sent: Result<()>, out: &mut Emitter<'_, ()>) {
        if sent.is_err() {
            self.has_ended = true;
            out.count_dropped(1);
            drop(self.send.take());
        }
    }
}

impl<T> Drop for Branch<T> {
    fn drop(&mut self) {
        self.send.withdraw(&self.entrance);
    }
}

impl<T: Send + 'static, F: FnMut(T) -> [Option<T>; 2]> Operator for Split<T, F> {
    type In = T;
    type Out = ();
    const STYLE: Style = Style::Async;

    #[inline]
    fn on_message(&mut self, message: T, out: &mut Emitter<'_, ()>) -> Result<()> {
        for (branch, message) in self.branches.iter_mut().zip((self.route)(message)) {
            if let Some(message) = message {
                branch.send(message, out);
            }
        }
        self.end_if_unwanted(out);
        Ok(())
    }

    fn on_event(&mut self, _: OperatorEvent, out: &mut Emitter<'_, ()>) -> Result<()> {
        for branch in &mut self.branches {
            if branch.send.message().is_some() {
                branch.wait(out);
            }
        }
        self.end_if_unwanted(out);
        Ok(())
    }

    fn held(&self) -> usize {
        self.branches.iter().filter(|branch| branch.send.message().is_some()).count()
    }
}
