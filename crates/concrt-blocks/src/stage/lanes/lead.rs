//! The state of a stage's events: its timer, the demand for its results, and its close.
//!
//! Only the operator of the lead gets events. Most operators use none, and then all of this stays
//! as it began.

use std::collections::VecDeque;

use crate::block::{Gathers, LinkDemand, Status, Store};
use crate::budget::Charge;
use crate::chunk::Weight;
use crate::stage::operator::{Event, Shape, Style};

pub(super) struct Lead {
    style: Style,
    /// What the operator last said that it holds.
    held: usize,
    /// Whether that uses capacity. A batch in a weighted block does not: it could then keep out the
    /// very message that would complete it.
    held_is_load: bool,
    /// What the running step of an operator that gives on demand has taken in and given so far. The
    /// operator says only after the step how much it has kept.
    taken_in_step: usize,
    given_in_step: usize,
    /// For a throttle: the charges of the messages that it has not let pass yet, one for each.
    delayed: VecDeque<Option<Charge>>,
    demand: Demand,
    /// Since the latest result, a receiver who does not wait has asked for one.
    is_polled: bool,
    timer: Timer,
    /// How many messages had been admitted when the alarm last rang.
    before_timer: u64,
    release: Release,
    gathers: Option<Gathers>,
    closes: bool,
    pub(super) knows_of_close: bool,
    /// The operator's waker has been woken since its latest step began.
    pub(super) is_woken: bool,
    /// The weight of the latest message.
    pub(super) latest_weight: usize,
    /// The latest step was for the timer.
    was_timed: bool,
}

/// Whether the operator is to be told of a taker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    /// It never is, or it gave nothing when it was, and has had no news since.
    Ignored,
    /// It is told when no message waits.
    Awaited,
    /// It is told once this many messages are processed, which are those that came before the
    /// taker.
    After(u64),
    /// It is a throttle that holds nothing and has a token. So it is ready for a message exactly
    /// when it has a taker, and the operator need not be told.
    Relayed,
}

/// How it stands with what the operator has gathered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Release {
    Done,
    Possible,
    /// It has been asked for.
    Due,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timer {
    Off,
    Set,
    /// The timer's waker was called. Only the alarm can tell whether it has rung, since the wake-up
    /// may be that of a timer which has been replaced.
    Woken,
}

/// What a step of the lead has found out.
#[derive(Default)]
pub(super) struct LeadNews {
    /// What the operator holds, and whether a demand could get any of it.
    pub(super) holdings: Option<(usize, bool)>,
    /// What has become of the timer, if anything.
    pub(super) timer: Option<Timer>,
}

impl Lead {
    pub(super) fn new(Shape { style, gathers, closes, .. }: Shape, is_weighted: bool) -> Self {
        Self {
            style,
            held: 0,
            held_is_load: style.is_on_demand()
                && !(is_weighted && gathers == Some(Gathers::Batches)),
            taken_in_step: 0,
            given_in_step: 0,
            delayed: VecDeque::new(),
            demand: match style {
                Style::DELAYING => Demand::Relayed,
                Style::OnDemand(_) => Demand::Awaited,
                _ => Demand::Ignored,
            },
            is_polled: false,
            timer: Timer::Off,
            before_timer: 0,
            release: if gathers == Some(Gathers::Unknown) {
                Release::Possible
            } else {
                Release::Done
            },
            gathers,
            closes,
            knows_of_close: !closes,
            is_woken: false,
            latest_weight: 1,
            was_timed: false,
        }
    }

    pub(super) fn set_held(&mut self, held: usize, store: &mut Store) {
        if self.held_is_load {
            store.admission.add(held as Weight);
            store.admission.remove(self.held as Weight);
        }
        self.held = held;
    }

    /// Whether a result's weight says how many of the held messages it stands for.
    #[inline]
    pub(super) fn counts_weights(&self) -> bool {
        self.style == Style::PULLED && self.held_is_load
    }

    #[inline]
    fn awaits_demand(&self) -> bool {
        self.demand != Demand::Ignored
    }

    #[inline]
    pub(super) fn link_demand(&self) -> Option<LinkDemand> {
        match self.style {
            Style::OnDemand(demand) if self.awaits_demand() => Some(demand),
            _ => None,
        }
    }

    /// Whether no event can be due while the stage is open.
    #[inline]
    pub(super) fn expects_nothing(&self) -> bool {
        self.timer != Timer::Woken && !self.awaits_demand() && self.release != Release::Due
    }

    /// Whether the operator has a result for the next taker.
    pub(super) fn withholds(&self) -> bool {
        self.held > 0 && self.awaits_demand()
    }

    /// How many messages a throttle has not let pass yet.
    #[inline]
    pub(super) fn delayed(&self) -> usize {
        if self.style == Style::DELAYING { self.held } else { 0 }
    }

    /// Whether it is a throttle whose messages wait for a token.
    pub(super) fn is_delaying(&self) -> bool {
        self.delayed() > 0 && self.timer != Timer::Off
    }

    /// Whether the operator would pass on a message that came now, or is no throttle.
    pub(super) fn would_pass(&self, store: &Store) -> bool {
        self.style != Style::DELAYING
            || (self.demand == Demand::Relayed && (self.is_polled || store.has_demand()))
    }

    pub(super) fn has_more_to_give(&self, store: &Store) -> bool {
        self.held > 0 && !store.is_unread() && (self.awaits_demand() || self.timer != Timer::Off)
    }

    /// Whether a closed stage has no more events to get.
    #[inline]
    pub(super) fn is_through(&self, store: &Store) -> bool {
        self.knows_of_close && self.release != Release::Due && !self.has_more_to_give(store)
    }

    pub(super) fn ring(&mut self, store: &Store) {
        (self.timer, self.before_timer) = (Timer::Woken, store.accounts.accepted());
    }

    pub(super) fn ask_for_release(&mut self) {
        if self.release == Release::Possible {
            self.release = Release::Due;
        }
    }

    /// Notes that a receiver will not wait, and tells whether the operator is to be asked for it.
    pub(super) fn note_poll(&mut self) -> bool {
        self.is_polled |= self.demand == Demand::Relayed;
        self.awaits_demand() && self.demand != Demand::Relayed
    }

    /// How many messages came before the timer rang and would supersede what it gives, if any did.
    #[inline]
    pub(super) fn ahead_of_timer(&self, store: &Store) -> Option<usize> {
        let is_superseded = self.timer == Timer::Woken && self.gathers == Some(Gathers::Latest);
        let count = self.before_timer.saturating_sub(store.accounts.processed()) as usize;
        (is_superseded && count > 0).then_some(count)
    }

    #[inline]
    pub(super) fn has_rung(&self, store: &Store) -> bool {
        self.timer == Timer::Woken && self.ahead_of_timer(store).is_none()
    }

    /// Whether the timer comes before the messages that wait. It never does twice in a row, or a
    /// short period would starve them.
    #[inline]
    pub(super) fn is_timer_urgent(&self, store: &Store) -> bool {
        !self.was_timed && self.has_rung(store)
    }

    /// Whether a taker has waited for all messages that came before it.
    #[inline]
    pub(super) fn is_demand_urgent(&self, store: &Store) -> bool {
        matches!(self.demand, Demand::After(count) if count <= store.accounts.processed())
            && store.has_demand()
    }

    /// The event that is due when no message waits.
    #[inline]
    pub(super) fn idle_event(&self, store: &Store) -> Option<Event> {
        if !self.knows_of_close && !store.life.is_open() {
            Some(Event::Close)
        } else if self.release == Release::Due {
            // A user's behavior gives what it has gathered only when it is told of the end.
            Some(if self.gathers == Some(Gathers::Unknown) { Event::Close } else { Event::Release })
        } else {
            let is_asked = matches!(self.demand, Demand::Awaited | Demand::After(_));
            (is_asked && store.has_demand()).then_some(Event::Demand)
        }
    }

    /// Call it when a step of the lead begins, for an `event` or else for messages.
    #[inline]
    pub(super) fn begin_step(&mut self, event: Option<Event>, store: &Store) {
        self.was_timed = event == Some(Event::Timer);
        self.is_woken &= self.was_timed;
        match event {
            None => {
                if self.demand == Demand::Awaited && store.has_demand() {
                    self.demand = Demand::After(store.accounts.accepted());
                }
                // In a cycle that is being drained, a message may come after the close.
                self.knows_of_close = !self.closes;
                if self.gathers.is_some() && self.release == Release::Done {
                    self.release = Release::Possible;
                }
            }
            Some(Event::Timer) => self.timer = Timer::Off,
            Some(Event::Release | Event::Close) => self.release = Release::Done,
            Some(_) => {}
        }
    }

    /// Notes that the running step has finished `count` more messages, which had these `charges`,
    /// and has given results that stand for so many of those that the operator holds.
    #[inline]
    pub(super) fn note_progress(
        &mut self,
        (count, charges): (usize, Option<Vec<Option<Charge>>>),
        given: usize,
        store: &mut Store,
    ) {
        if self.style.is_on_demand() {
            self.taken_in_step += count;
            self.given_in_step = self.given_in_step.saturating_add(given);
            store.admission.add(count as Weight);
        }
        if self.style == Style::DELAYING {
            let length = self.delayed.len() + count;
            self.delayed.extend(charges.into_iter().flatten());
            self.delayed.resize_with(length, || None);
        } else {
            store.garbage.add_charges(charges);
        }
    }

    /// Call it when a step of the lead has ended and its results are in the store.
    #[inline]
    pub(super) fn end_step(&mut self, event: Option<Event>, news: LeadNews, store: &mut Store) {
        self.knows_of_close |= event == Some(Event::Close);
        if let Some((held, _)) = news.holdings {
            self.set_held(held, store);
        }
        // A wake-up that came during the step stands, since it may be the new timer's.
        if let Some(timer) = news.timer.filter(|_| self.timer != Timer::Woken) {
            self.timer = timer;
        }
        if self.style.is_on_demand() {
            self.renew_demand(event, news.holdings.is_none_or(|(_, has_ready)| has_ready), store);
        }
    }

    fn renew_demand(&mut self, event: Option<Event>, has_ready: bool, store: &mut Store) {
        store.admission.remove(std::mem::take(&mut self.taken_in_step) as Weight);
        let passed = self.delayed.drain(..self.delayed.len().saturating_sub(self.held));
        store.garbage.add_all(Vec::from_iter(passed.flatten()));

        let has_given = std::mem::take(&mut self.given_in_step) > 0;
        let is_free = self.style == Style::DELAYING && self.held == 0 && self.timer == Timer::Off;
        self.is_polled &= !has_given;
        self.demand = match (event, self.demand) {
            _ if !has_ready && is_free => Demand::Relayed,
            _ if !has_ready => Demand::Ignored,
            (Some(Event::Demand), _) if !has_given => Demand::Ignored,
            (Some(Event::Demand), _) | (_, Demand::Ignored | Demand::Relayed) => Demand::Awaited,
            (_, unchanged) => unchanged,
        };
        store.output.offer_again();
    }

    /// Counts what the operator still holds as dropped.
    pub(super) fn retire(&mut self, store: &mut Store) {
        store.accounts.lose(self.held);
        self.set_held(0, store);
        store.garbage.add_all(std::mem::take(&mut self.delayed));
        (self.demand, self.timer, self.release) = (Demand::Ignored, Timer::Off, Release::Done);
    }

    /// The lead's part of the stage's status. It `is_pending` if it has suspended until it is
    /// woken.
    pub(super) fn status(&self, is_running: bool, is_pending: bool, store: &Store) -> Status {
        let is_throttle = self.style == Style::DELAYING;
        let withheld =
            self.held.saturating_add(self.taken_in_step).saturating_sub(self.given_in_step);
        let first_delayed = store.accounts.processed() - self.delayed.len() as u64;
        Status {
            // A throttle that holds nothing does not wait for its timer.
            has_timer: self.timer != Timer::Off && (self.held > 0 || !is_throttle),
            withholds: self.withholds() || (is_pending && self.held > 0),
            is_sending: is_pending && self.held > 0,
            withheld: if self.style.is_on_demand() { withheld } else { 0 },
            unfinished: (is_throttle && (self.held > 0 || is_running)).then_some(first_delayed),
            may_release: self.release == Release::Possible,
            ..Status::default()
        }
    }
}
