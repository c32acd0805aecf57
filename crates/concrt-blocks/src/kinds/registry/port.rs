//! How a message finds the mailbox of its key, on the thread that offers it.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use concrt_scheduler::Result;
use concrt_scheduler::internal::{Waiter, Wakeups, block_regardless};
use foldhash::quality::RandomState;

use super::table::{Address, Next};
use super::{Registry, count};
use crate::core::{
    Attempt, Engine, Entered, Entry, InPort, Node, Offer, Outlet, Permit, Queue, Refusal, Screen,
    Setup, State, Tag, TimeLimit, prefetch_block, user_code,
};
use crate::kinds::buffer;

type Port<M> = Arc<dyn InPort<M>>;
type Refused<T> = (T, Refusal);

/// What a search of the table has come to.
struct Search<M> {
    /// That of the key, or else of the last that it was compared with.
    at: Address,
    mailbox: Option<Port<M>>,
}

fn hash(key: &impl Hash) -> Result<u64> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    user_code(|| HASHER.hash_one(key))
}

impl<K: Hash + Eq + Clone + Send + 'static, M: Send + 'static> Engine<Registry<K, M>> {
    #[inline]
    fn deliver_to_key(
        &self,
        (mut key, mut message): (K, M),
        entered: Option<&Entered>,
        mut enter: impl FnMut(&Port<M>, M) -> Result<(), Refused<M>>,
    ) -> Result<(), Refused<(K, M)>> {
        self.check_world();
        let refusal = loop {
            let search = match self.search(&key) {
                Ok(search) => search,
                Err(refusal) => break refusal,
            };
            if let Some(mailbox) = &search.mailbox {
                let Err((refused, refusal)) = enter(mailbox, message) else {
                    self.shared.count_entry(search.at.hash);
                    return Ok(());
                };
                message = refused;
                if let Refusal::Full(_) = refusal {
                    break refusal;
                }
            }
            match self.open_mailbox(search, key, message, entered) {
                Ok(()) => return Ok(()),
                Err((refused, None)) => (key, message) = refused,
                Err((refused, Some(refusal))) => return Err((refused, refusal)),
            }
        };
        Err(((key, message), refusal))
    }

    #[inline]
    fn search(&self, key: &K) -> Result<Search<M>, Refusal> {
        let mut at = Address { hash: hash(key).map_err(|it| self.fail_by_screen(it))?, number: 0 };
        let mut has_waited = false;
        loop {
            if self.shared.is_closed() {
                return Err(Refusal::Final(self.end(&self.lock().store)));
            }
            let mut shard = self.shared.lock(at.hash);
            let Some(slot) = shard.after(at) else {
                return Ok(Search { at, mailbox: None });
            };
            prefetch_block(&*slot.mailbox.port);
            let (number, mailbox, lent) = (slot.number, slot.mailbox.port.clone(), slot.keys.pop());
            drop(shard);
            let Some(lent) = lent else {
                self.wait_for_key(Address { number, ..at });
                has_waited = true;
                continue;
            };
            at.number = number;
            let compared = user_code(|| {
                let is_equal = lent == *key;
                (is_equal, (is_equal && has_waited).then(|| key.clone()))
            });
            let (is_equal, copy) = match compared {
                Ok(compared) => compared,
                Err(panic) => {
                    self.give_back(at, lent, None);
                    return Err(self.fail_by_screen(panic));
                }
            };
            if self.give_back(at, lent, copy) && is_equal {
                return Ok(Search { at, mailbox: Some(mailbox) });
            }
        }
    }

    /// Lends `look` the key at this address, which has an actor.
    pub(super) fn with_key<R>(&self, at: Address, look: impl FnOnce(&K) -> R) -> Result<R> {
        loop {
            let lent = self.shared.lock(at.hash).get(at).expect("it has an actor").keys.pop();
            let Some(key) = lent else {
                self.wait_for_key(at);
                continue;
            };
            let seen = user_code(|| look(&key));
            self.give_back(at, key, None);
            return seen;
        }
    }

    /// Tells whether the key is still in the table.
    #[inline]
    fn give_back(&self, at: Address, lent: K, copy: Option<K>) -> bool {
        let mut wakeups = Wakeups::default();
        let mut shard = self.shared.lock(at.hash);
        shard.borrowers.wake_all(&mut wakeups);
        let Some(slot) = shard.get(at) else {
            drop(shard);
            let mut state = self.lock();
            state.store.garbage.add((lent, copy));
            self.commit(state);
            return false;
        };
        slot.keys.push(lent);
        if let Some(copy) = copy {
            slot.keys.push(copy);
        }
        true
    }

    /// The wait is as long as one comparison, so not even a `try_send` refuses it.
    #[cold]
    fn wait_for_key(&self, at: Address) {
        let mut waiter = Waiter::default();
        block_regardless("for a key to be compared", |waker| {
            waiter.arm(waker);
            let mut shard = self.shared.lock(at.hash);
            if shard.get(at).is_some_and(|slot| slot.keys.is_empty()) {
                shard.borrowers.enqueue(&mut waiter, ());
                return Poll::Pending;
            }
            shard.borrowers.leave(&mut waiter);
            Poll::Ready(())
        });
    }

    /// Makes a mailbox for a key that has none, or whose mailbox has closed. Without a refusal the table has
    /// changed since the search.
    ///
    /// The message goes in first, so that no actor finds itself idle before its first one.
    #[cold]
    fn open_mailbox(
        &self,
        Search { at, mailbox: closed }: Search<M>,
        key: K,
        message: M,
        entered: Option<&Entered>,
    ) -> Result<(), ((K, M), Option<Refusal>)> {
        let copy = match user_code(|| closed.is_none().then(|| key.clone())) {
            Ok(copy) => copy,
            Err(panic) => return Err(((key, message), Some(self.fail_by_screen(panic)))),
        };
        let state = self.lock();
        let setup =
            Setup::new(state.kind.name.clone(), self.place(), state.store.admission.capacity());
        drop(state);
        let (inlet, outlet) = buffer::build(setup);
        if let Err((message, refusal)) = inlet.port.try_admit(message) {
            return Err(((key, message), Some(refusal)));
        }
        if let Some(earlier_actor) = closed.as_ref().and_then(|closed| closed.reader()) {
            inlet.port.set_reader(earlier_actor);
        }
        let mailbox = inlet.port.clone();

        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        let mut shard = self.shared.lock(at.hash);
        let is_latest = |slot: &&mut super::table::Slot<K, M>| {
            closed.as_ref().is_some_and(|closed| Arc::ptr_eq(closed, &slot.mailbox.port))
        };
        match (kind.start.as_ref().filter(|_| store.life.is_open()), copy) {
            (Some(start), Some(copy)) if shard.after(at).is_none() => {
                (kind.active, kind.latest_number) = (kind.active + 1, kind.latest_number + 1);
                let (at, start) = (Address { number: kind.latest_number, ..at }, start.clone());
                shard.insert(at, copy, inlet.clone());
                count(1, store);
                drop((shard, state));
                self.start(&start, at, key, (inlet, outlet));
            }
            (Some(start), None)
                if shard.get(at).filter(is_latest).is_some()
                    && kind.failures.contains_key(&at.number) =>
            {
                let slot = shard.get(at).expect("the shard is still locked");
                let replaced = std::mem::replace(&mut slot.mailbox, inlet.clone());
                let (start, recovered_from) = (start.clone(), kind.failures.remove(&at.number));
                kind.active += 1;
                count(1, store);
                drop((shard, state, replaced, recovered_from));
                self.start(&start, at, key, (inlet, outlet));
            }
            (Some(_), None) if shard.get(at).filter(is_latest).is_some() => {
                let slot = shard.get(at).expect("the shard is still locked");
                let replaced = std::mem::replace(&mut slot.mailbox, inlet);
                let replaced = (replaced, slot.next.replace(Box::new(Next { key, outlet })));
                count(1, store);
                drop((shard, state, replaced));
            }
            (_, unused) => {
                drop(shard);
                store.garbage.add(unused);
                self.commit(state);
                return take_back(key, &outlet);
            }
        }
        entered.inspect(|entered| entered.add(mailbox, 0));
        Ok(())
    }

    /// Enters `mailbox`, and remembers that if the permit is left to wait there.
    fn enter(
        &self,
        mailbox: &Port<M>,
        message: M,
        entry: &mut Entry<'_>,
    ) -> Result<u64, Refused<M>> {
        let Entry::Wait { permit, .. } = entry else {
            return mailbox.admit(message, Some(Tag::UNIT), Entry::Force);
        };
        if self.detour(permit).is_some_and(|earlier| !Arc::ptr_eq(&earlier, mailbox)) {
            self.leave_detour(permit);
        }
        let outcome =
            mailbox.admit(message, Some(Tag::UNIT), Entry::Wait { permit, receipt: false });
        match outcome {
            Err((_, Refusal::Full(_))) if permit.detour.is_none() => {
                permit.detour = Some(self.lock().kind.detours.insert(mailbox.clone()) as u32);
            }
            Err((_, Refusal::Full(_))) => {}
            _ => self.leave_detour(permit),
        }
        outcome
    }

    fn deliver_by(
        &self,
        message: (K, M),
        mut entry: Entry<'_>,
        entered: Option<&Entered>,
    ) -> Result<(), Refused<(K, M)>> {
        let outcome = self.deliver_to_key(message, entered, |mailbox, message| {
            let number = self.enter(mailbox, message, &mut entry)?;
            entered.inspect(|entered| entered.add(mailbox.clone(), number));
            Ok(())
        });
        if let (Entry::Wait { permit, .. }, Ok(()) | Err((_, Refusal::Final(_)))) =
            (entry, &outcome)
        {
            self.leave_detour(permit);
        }
        outcome
    }

    #[inline]
    fn detour(&self, permit: &Permit) -> Option<Port<M>> {
        permit.detour.map(|index| self.lock().kind.detours[index as usize].clone())
    }

    #[inline]
    fn leave_detour(&self, permit: &mut Permit) {
        if let Some(index) = permit.detour.take() {
            let mailbox = self.lock().kind.detours.remove(index as usize);
            mailbox.withdraw(permit);
        }
    }

    /// `checked` is the count of lost inputs at which the offer's link was last found not to have.
    fn admit_first(
        &self,
        run: &mut Queue<(K, M)>,
        offer: &mut Offer,
        checked: &mut Option<u64>,
        force: bool,
    ) -> Result<(), Refusal> {
        let lost_inputs = self.shared.lost_inputs();
        if offer.link().is_some() && checked.replace(lost_inputs) != Some(lost_inputs) {
            self.check_open(&self.lock().store, offer.link())?;
        }
        let Some((message, weight)) = run.pop() else { return Ok(()) };
        let entered = offer.entered();
        let outcome = match offer.entry(force) {
            Some(entry) => self.deliver_by(message, entry, entered.as_deref()),
            // A link that drops messages promises nothing of them.
            None => self.try_admit(message),
        };
        outcome.map_err(|(message, refusal)| {
            run.push_front(message, weight);
            refusal
        })
    }
}

/// The message is gone only if its simulated world has ended meanwhile.
fn take_back<K, M>(key: K, outlet: &Outlet<M>) -> Result<(), ((K, M), Option<Refusal>)> {
    if let Attempt::Got(message) = outlet.try_take(false) {
        Err(((key, message), None))
    } else {
        Ok(())
    }
}

impl<K: Hash + Eq + Clone + Send + 'static, M: Send + 'static> InPort<(K, M)>
    for Engine<Registry<K, M>>
{
    fn screen(&self) -> Option<&Screen<(K, M)>> {
        None
    }

    fn try_admit(&self, message: (K, M)) -> Result<(), Refused<(K, M)>> {
        self.deliver_to_key(message, None, |to, it| to.try_admit(it))
    }

    /// Its own number means nothing. A sender who must know more gives its permit an [`Entered`].
    fn admit(
        &self,
        message: (K, M),
        _: Option<Tag>,
        entry: Entry<'_>,
    ) -> Result<u64, Refused<(K, M)>> {
        let entered = match &entry {
            Entry::Wait { permit, .. } => permit.entered.clone(),
            Entry::Force => None,
        };
        self.deliver_by(message, entry, entered.as_deref()).map(|()| 0)
    }

    fn admit_run(
        &self,
        run: &mut Queue<(K, M)>,
        offer: &mut Offer,
        limit: &mut TimeLimit,
    ) -> Result<(), Refusal> {
        let checked = &mut None;
        while !run.is_empty() && limit.allows_another() {
            self.admit_first(run, offer, checked, false)?;
        }
        Ok(())
    }

    fn admit_screened(
        &self,
        run: &mut Queue<(K, M)>,
        count: usize,
        offer: &mut Offer,
        force: bool,
    ) -> Result<(), Refusal> {
        let checked = &mut None;
        (0..count).try_for_each(|_| self.admit_first(run, offer, checked, force))
    }

    /// Any message may find its key full, so a link is not to filter or clone many ahead.
    fn room_for(&self, _: &Offer) -> usize {
        8
    }

    fn probe(&self, _: &mut Permit) -> bool {
        self.is_open()
    }

    fn has_granted(&self, permit: &Permit) -> bool {
        self.detour(permit).is_some_and(|mailbox| mailbox.has_granted(permit))
    }

    fn withdraw(&self, permit: &mut Permit) {
        self.leave_detour(permit);
    }

    fn has_members(&self) -> bool {
        true
    }

    fn locate(&self, (key, _): &(K, M)) -> Option<u64> {
        hash(key).ok()
    }

    fn member(&self, hash: u64) -> Option<Arc<dyn Node>> {
        Some(self.shared.lock(hash).only(hash)?.mailbox.port.clone())
    }
}
