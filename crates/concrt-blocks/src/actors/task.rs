//! Calls a handler from a task, for a mailbox that cannot do it in its own turns: one that is no plain
//! buffer, belongs to another scheduler or group, or has an actor already.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use concrt_scheduler::Result;
use concrt_scheduler::internal::sync::Lock;
use concrt_scheduler::internal::{Activity, Place, WaitKind, take_turns};

use crate::api::Taker;
use crate::core::{
    ActorNews, Condition, Name, Neighbor, Node, Outlet, Party, Side, Signal, Tied, Watch, signal,
};
use crate::exec::{Cue, Handler, Host};

pub(super) struct Beside {
    /// Those that a message passes, in order.
    blocks: Vec<Arc<dyn Node>>,
    place: Place,
    party: Arc<Party>,
    /// What the last block knows the actor by.
    index: usize,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// How many messages the handler has had.
    position: u64,
    recall: Option<u64>,
    is_stopped: bool,
    is_in_call: bool,
    task: Option<Waker>,
}

enum Next<M> {
    Message(M),
    Cue(Cue),
}

impl Beside {
    pub(super) fn new(
        first: Arc<dyn Node>,
        last: Arc<dyn Node>,
        place: &Place,
        name: &Name,
    ) -> Arc<Self> {
        let party = Party::of_actor(name.get().clone(), place.clone());
        party.attach(Side::Receiver, &last);
        let index = last.hear(ActorNews::Begins);
        if !Arc::ptr_eq(&first.last_part(), &last) {
            first.add_neighbor(Neighbor::Mailbox(Arc::downgrade(&last)));
        }
        let mut blocks = [vec![first.clone()], first.parts(), vec![last]].concat();
        blocks.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Arc::new(Self { blocks, place: place.clone(), party, index, state: Lock::default() })
    }

    fn tell(&self, news: fn(usize) -> ActorNews) {
        self.blocks.last().expect("there is one").hear(news(self.index));
    }

    pub(super) fn start<M: Send + 'static>(
        self: Arc<Self>,
        outlet: Outlet<M>,
        actor: Weak<dyn Activity>,
        handler: Box<dyn Handler<M>>,
    ) {
        // Whoever asks finds the actor there.
        self.blocks[0].set_reader(actor);
        self.place.clone().spawn(async move {
            let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
            self.state.lock().task = Some(task);
            let mut calls = pin!(self.call(&outlet, handler));
            poll_fn(|cx| {
                let waker = self.party.begin_poll(cx.waker());
                let poll = calls.as_mut().poll(&mut Context::from_waker(&waker));
                self.party.end_poll();
                poll
            })
            .await;
            self.party.end();
            self.tell(ActorNews::Ends);
            let _dropped_unlocked = self.state.lock().task.take();
        });
    }

    async fn call<M>(&self, outlet: &Outlet<M>, mut handler: Box<dyn Handler<M>>) {
        let mut next = Next::Cue(Cue::Start);
        loop {
            let was_recalled = matches!(next, Next::Cue(Cue::Recall(_)));
            self.state.lock().is_in_call = true;
            let call = match next {
                Next::Message(message) => handler.handle(message),
                Next::Cue(cue) => handler.follow(cue),
            };
            let Some(idle) = call.await else { return };
            self.state.lock().is_in_call = false;
            self.tell(ActorNews::Rests);
            self.party.begin_wait(WaitKind::Receive);
            (handler, next) = (idle, self.next(outlet, was_recalled).await);
            self.party.end_wait(WaitKind::Receive);
        }
    }

    /// After a recall the mailbox comes first, or recalls could keep the handler from learning of its end.
    fn next<M>(&self, outlet: &Outlet<M>, was_recalled: bool) -> impl Future<Output = Next<M>> {
        let (mut mail, mut unsettled) = (Taker::new(outlet), None);
        let mut poll = move |waker: &Waker| {
            let State { position, recall, is_stopped, .. } = *self.state.lock();
            let is_due = recall.is_some_and(|recall| recall <= position);
            if is_stopped {
                return Poll::Ready(Next::Cue(Cue::Stop));
            } else if was_recalled || !is_due {
                // To ask for a message would wake it.
                drop(unsettled.take());
                let mut next = self.take(&mut mail, waker);
                if next.is_pending() && recall.is_some() && !is_due {
                    unsettled = self.first_unsettled(waker);
                    if unsettled.is_none() {
                        next = self.take(&mut mail, waker);
                    }
                }
                match next {
                    Poll::Ready(Ok(message)) => return Poll::Ready(self.count_taken(message)),
                    Poll::Ready(Err(end)) => return Poll::Ready(Next::Cue(Cue::end(end))),
                    Poll::Pending => {}
                }
            }
            let Some(recall) = recall.filter(|_| is_due || unsettled.is_none()) else {
                return Poll::Pending;
            };
            self.state.lock().recall = None;
            Poll::Ready(Next::Cue(Cue::Recall(recall.max(position))))
        };
        poll_fn(move |cx| take_turns(cx.waker(), || poll(cx.waker())))
    }

    /// The block hears of it first, or a message could seem handled as soon as it has left.
    fn take<M>(&self, mail: &mut Taker<M, &Outlet<M>>, waker: &Waker) -> Poll<Result<M>> {
        self.tell(ActorNews::Takes);
        let next = mail.poll_next(waker);
        if !matches!(next, Poll::Ready(Ok(_))) {
            self.tell(ActorNews::Rests);
        }
        next
    }

    /// A wait for the first block that may yet give a result for what it has.
    fn first_unsettled(&self, waker: &Waker) -> Option<Watch> {
        let watches = self.blocks.iter().map(|block| Watch::new(block.clone(), Condition::Idle));
        watches.into_iter().find_map(|mut watch| watch.poll(waker).is_pending().then_some(watch))
    }

    fn count_taken<M>(&self, message: M) -> Next<M> {
        self.state.lock().position += 1;
        self.party.count_messages(0, 1);
        Next::Message(message)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let task = state.task.clone();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }
}

impl Host for Beside {
    /// It may say too much, since a recall also comes when the mailbox runs out.
    fn position(&self, all: bool) -> u64 {
        if !all {
            let last = self.blocks.last().expect("there is one").inspect(0);
            return self.state.lock().position + if last.keeps { 0 } else { last.accounts.held() };
        }
        let holds = |block: &Arc<dyn Node>| {
            let state = block.inspect(0);
            state.accounts.pending() + state.shown().held()
        };
        let queued: u64 = self.blocks.iter().map(holds).sum();
        // One may have been taken, and not counted yet.
        self.state.lock().position + queued + 1
    }

    fn recall(&self, position: u64) {
        self.change(|state| state.recall = Some(state.recall.unwrap_or(position).min(position)));
    }

    fn stop(&self) {
        self.change(|state| state.is_stopped = true);
    }

    fn close(&self) {
        signal(&*self.blocks[0], Signal::Close);
    }

    fn wake(&self) {
        self.change(|_| {});
    }

    fn is_in_call(&self) -> bool {
        self.state.lock().is_in_call
    }

    fn count(&self, messages: usize, _: usize) {
        self.party.count_messages(0, messages);
    }

    fn note_wait(&self, kind: WaitKind, begins: bool) {
        match (kind, begins) {
            (WaitKind::Receive, _) => {}
            (kind, true) => self.party.begin_wait(kind),
            (kind, false) => self.party.end_wait(kind),
        }
    }

    fn introduce(&self, tied: &Tied) {
        tied.introduce(&self.party);
    }

    fn blocks(&self) -> Vec<Arc<dyn Activity>> {
        self.blocks.iter().map(|block| block.clone() as _).collect()
    }
}
