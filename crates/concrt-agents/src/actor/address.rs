//! An actor, seen from outside.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use concrt_blocks::internal::{Taker, WeakInlet};
use concrt_blocks::{BlockBuilder, Inlet, Outlet, Sending, Target};

use super::reply::Slot;
use crate::scheduler::internal::{Activity, Operation, error, wait_for};
use crate::scheduler::{Error, ErrorKind, Result, Wait, block_on};
use crate::wait::End;
use crate::{Actor, AgentBuilder, AgentHandle, Reply, Restart};

/// The way to an actor. It is a [`Target`], so it can be sent to and linked to, and the actor lives
/// while a clone or a link does. See [`Actor`] for an example.
pub struct Address<M> {
    pub(super) inlet: Inlet<M>,
    pub(super) outlet: Outlet<M>,
    pub(super) agent: AgentHandle,
}

impl<M: Send + 'static> Address<M> {
    /// Starts `actor` on the current scheduler, with a mailbox of 1024 and no restart.
    #[track_caller]
    pub fn spawn(actor: impl Actor<Message = M>) -> Self {
        let mut actor = Some(actor);
        let make = move || actor.take().expect("it never restarts");
        AgentBuilder::new().spawn_actor(
            BlockBuilder::new().bounded_buffer(),
            Restart::never(),
            make,
        )
    }

    /// The actor as an agent: to stop it, wait for it, or see its status.
    pub fn agent(&self) -> &AgentHandle {
        &self.agent
    }

    /// Closes the mailbox. The actor handles what is in it, and ends.
    pub fn close(&self) {
        WeakInlet::of(&self.inlet).close();
    }

    /// Takes the messages that an actor which has ended did not handle. Before its end there are none.
    pub fn take_unhandled(&self) -> Vec<M> {
        if !self.agent.status().is_final() {
            return Vec::new();
        }
        // The mailbox is closed, so this waits only for a block that is still processing them.
        let mut mail = Taker::new(&self.outlet);
        std::iter::from_fn(|| block_on(poll_fn(|cx| mail.poll_next(cx.waker()))).ok()).collect()
    }

    /// Sends the message that `request` makes around a [`Reply`], and waits for the answer.
    ///
    /// # Errors
    /// The cause if the actor fails on this message or dies; `Closed` if it ends; `NoReply`;
    /// `InvalidState` from the actor itself; or one of [`Wait::block`].
    pub fn ask<R: Send + 'static>(&self, request: impl FnOnce(Reply<R>) -> M) -> Result<R> {
        self.ask_async(request).block()
    }

    /// The future form of [`ask`](Self::ask). Once sent, the message is handled even if this is dropped.
    pub fn ask_async<R: Send + 'static>(&self, request: impl FnOnce(Reply<R>) -> M) -> Wait<'_, R> {
        let (reply, slot) = Reply::new();
        wait_for(Ask {
            sending: Some(self.send_async(request(reply))),
            slot,
            end: End::new(&self.agent),
        })
    }
}

struct Ask<'a, M, R> {
    sending: Option<Sending<'a, M>>,
    slot: Arc<Slot<R>>,
    end: End,
}

impl<M: Send, R: Send> Operation for Ask<'_, M, R> {
    type Output = R;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<R>> {
        if let Some(sending) = &mut self.sending {
            self.end.check_not_self()?;
            ready!(Pin::new(sending).poll(&mut Context::from_waker(waker)))?;
            self.sending = None;
        }
        // The end is looked at first, so that an answer given just before it is found.
        let end = self.end.poll_as(&"for a reply from", waker);
        let (kind, why) = match (self.slot.poll(waker), end) {
            (Poll::Ready(Ok(answer)), _) => return Poll::Ready(Ok(answer)),
            (Poll::Ready(Err(Some(cause))), _) | (_, Poll::Ready(Err(cause))) => {
                return Poll::Ready(Err(cause));
            }
            (Poll::Ready(Err(None)), _) => (ErrorKind::NoReply, "the Reply was dropped unused"),
            (Poll::Pending, Poll::Ready(Ok(()))) => {
                (ErrorKind::Closed, "it ended before it replied")
            }
            (Poll::Pending, Poll::Pending) => return Poll::Pending,
        };
        Poll::Ready(Err(error(kind, Some(self.end.life.name()), why)))
    }

    fn explain(&self, error: Error) -> Error {
        self.end.explain(error)
    }
}

impl<M: Send + 'static> Target for Address<M> {
    type In = M;

    #[inline]
    fn inlet(&self) -> &Inlet<M> {
        &self.inlet
    }
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { inlet: self.inlet.clone(), outlet: self.outlet.clone(), agent: self.agent.clone() }
    }
}

impl<M> fmt::Debug for Address<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Address").field(&self.agent).finish()
    }
}
