//! A message, or a run of them, on its way into a block.

use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::Result;
use concrt_scheduler::internal::{Awaited, WaitKind};

use super::admission::Permit;
use super::{Entered, Entry, InPort, Offer, OnRecord, Queue, Refusal, Tag, TimeLimit};

/// The state of a send, apart from its target. Withdraw it before it is dropped.
pub(crate) struct Parcel<T> {
    message: Option<T>,
    /// Known once the message has been screened, which happens once.
    tag: Option<Tag>,
    permit: Permit,
    record: OnRecord,
}

impl<T> Default for Parcel<T> {
    fn default() -> Self {
        Self { message: None, tag: None, permit: Permit::default(), record: OnRecord::default() }
    }
}

impl<T> Parcel<T> {
    #[inline]
    pub(crate) fn new(message: T, tag: Option<Tag>) -> Self {
        Self { message: Some(message), tag, permit: Permit::default(), record: OnRecord::default() }
    }

    /// Has a registry note in `entered` where its messages go. They must then go by [`Parcel::poll_admit`].
    pub(crate) fn track(&mut self, entered: Option<Arc<Entered>>) {
        self.permit.entered = entered;
    }

    #[inline]
    pub(crate) fn entered(&self) -> Option<&Arc<Entered>> {
        self.permit.entered.as_ref()
    }

    /// Uses it again, once its message has gone and it has been withdrawn.
    #[inline]
    pub(crate) fn refill(&mut self, message: T) {
        (self.message, self.tag) = (Some(message), None);
    }

    #[cfg(feature = "futures")]
    pub(crate) fn is_empty(&self) -> bool {
        self.message.is_none()
    }

    /// Whether it has yet to be offered for the first time.
    pub(crate) fn is_new(&self) -> bool {
        self.tag.is_none()
    }

    pub(crate) fn message(&self) -> Option<&T> {
        self.message.as_ref()
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        self.message.take()
    }

    /// Whether it waits without having room kept for it. Call it while it does not wait.
    #[cfg(feature = "futures")]
    pub(crate) fn set_tentative(&mut self, is_tentative: bool) {
        self.permit.set_tentative(is_tentative);
    }

    /// Whether it has waited, and its turn has come.
    #[cfg(feature = "futures")]
    pub(crate) fn has_turn(&self, port: &dyn InPort<T>) -> bool {
        self.permit.is_in_use() && port.has_granted(&self.permit)
    }

    /// Gives up the place in the queue, or the room that was granted.
    #[inline]
    pub(crate) fn withdraw(&mut self, port: &dyn InPort<T>) {
        if self.permit.is_in_use() {
            port.withdraw(&mut self.permit);
        }
        self.record.clear();
    }

    /// Admits it if there is room now, which needs no waker. After an error the message is still here.
    #[inline]
    pub(crate) fn try_admit(&mut self, port: &dyn InPort<T>) -> Poll<Result<()>> {
        let admitted = port.try_admit(self.message.take().expect(ENDED));
        self.settle(admitted)
    }

    /// Ready with the message's number once it is admitted. After an error the message is still here.
    pub(crate) fn poll_admit(
        &mut self,
        port: &dyn InPort<T>,
        waker: &Waker,
        receipt: bool,
    ) -> Poll<Result<u64>> {
        arm(&mut self.permit, &mut self.record, port, waker);
        let entry = Entry::Wait { permit: &mut self.permit, receipt };
        let admitted = port.admit(self.message.take().expect(ENDED), self.tag, entry);
        self.settle(admitted)
    }

    /// Admits it whatever the capacity, if it is still here and the block takes it.
    pub(crate) fn force(&mut self, port: &dyn InPort<T>) {
        self.withdraw(port);
        self.take().map(|message| port.admit(message, self.tag, Entry::Force));
    }

    #[inline]
    fn settle<R>(&mut self, admitted: Result<R, (T, Refusal)>) -> Poll<Result<R>> {
        let (message, refusal) = match admitted {
            Ok(admitted) => return Poll::Ready(Ok(admitted)),
            Err(refused) => refused,
        };
        self.message = Some(message);
        match refusal {
            Refusal::Final(reason) => Poll::Ready(Err(reason)),
            Refusal::Full(tag) => {
                self.tag = Some(tag);
                Poll::Pending
            }
        }
    }
}

const ENDED: &str = "`Sending` polled after it ended";

impl Offer {
    /// Ready once all of `run` is admitted. What is not stays in it.
    pub(crate) fn poll_admit<T>(
        &mut self,
        port: &dyn InPort<T>,
        run: &mut Queue<T>,
        record: &mut OnRecord,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        arm(&mut self.permit, record, port, waker);
        match port.admit_run(run, self, &mut TimeLimit::none()) {
            Ok(()) => Poll::Ready(Ok(())),
            Err(Refusal::Full(_)) => Poll::Pending,
            Err(Refusal::Final(reason)) => Poll::Ready(Err(reason)),
        }
    }

    pub(crate) fn withdraw<T>(&mut self, port: &dyn InPort<T>) {
        port.withdraw(&mut self.permit);
    }
}

fn arm<T>(permit: &mut Permit, record: &mut OnRecord, port: &dyn InPort<T>, waker: &Waker) {
    record.note(WaitKind::Send, || Awaited::new(&"to send to", Arc::downgrade(&port.node()) as _));
    permit.arm(waker, record.party());
}
