//! Which stages belong together, and when all of them have ended.
//!
//! Stages that are connected form one unit. A pipeline is a unit of its own, though, and shows the
//! networks that it reads or feeds as guests: they may outlive it, and serve many runs at once.
//!
//! A unit keeps its stages alive until they end. Freeing one may run a user's destructor, so a unit
//! is dropped only under no lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use concrt_scheduler::internal::sync::fork::PerProcess;

use super::console::Console;
use super::shapes::Shapes;
use super::unit::{Guest, Member, Tracked, Unit, has_worked};
use super::{Tables, console, lock, tables, ticker};
use crate::block::RunId;
use crate::observe::profile::{Metered, Profile, Reading, address};

#[derive(Default)]
struct Units {
    units: BTreeMap<u64, Unit>,
    /// By the address of each member: its unit, and its number there.
    places: HashMap<usize, [u64; 2]>,
    next_number: u64,
    shapes: Shapes,
    console: Console,
    /// What is to be dropped under no lock.
    garbage: Vec<Unit>,
    /// What is never to be dropped. Here a leak checker can see that it is not lost.
    kept: Vec<Unit>,
}

fn units() -> MutexGuard<'static, Units> {
    static UNITS: PerProcess<Mutex<Units>> = PerProcess::new();
    lock(UNITS.get_or_init(Mutex::default))
}

/// Held while standard error is written to, which may take any time. It comes before the units'
/// lock.
fn writer() -> &'static Mutex<()> {
    static WRITER: PerProcess<Mutex<()>> = PerProcess::new();
    WRITER.get_or_init(Mutex::default)
}

fn with_units<R>(change: impl FnOnce(&mut Units) -> R) -> R {
    let mut locked = units();
    let unwritten = locked.console.unwritten();
    let (outcome, garbage) = (change(&mut locked), std::mem::take(&mut locked.garbage));
    let has_printed = locked.console.unwritten() > unwritten;
    drop(locked);
    drop(garbage);
    if has_printed {
        flush();
    }
    outcome
}

fn flush() {
    let _writer = lock(writer());
    let text = units().console.take();
    console::write(&text);
}

impl Units {
    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }

    fn unit(&mut self, id: u64) -> &mut Unit {
        self.units.entry(id).or_default()
    }

    /// Gives the unit of `stage`. If it has none it joins `unit`, or a new one.
    fn enrol(&mut self, stage: &Arc<dyn Metered>, unit: Option<u64>) -> u64 {
        if let Some(&[id, _]) = self.places.get(&address(&**stage)) {
            return id;
        }
        let (number, tracked) = (self.number(), Tracked::new(stage));
        if stage.read().has_ended {
            tracked.end();
        }
        let id = unit.unwrap_or(number);
        self.unit(id).add(number, Member { stage: tracked, was_guest: false, host: None });
        self.places.insert(address(&**stage), [id, number]);
        if tables() == Some(Tables::Live) {
            ticker::start();
        }
        id
    }

    /// The smaller one moves, so a chain of any length is joined in n log n.
    fn unite(&mut self, mut ids: [u64; 2]) -> u64 {
        ids.sort_by_key(|id| self.units[id].members.len());
        let [small, large] = ids;
        let small = self.units.remove(&small).expect("it has a member");
        for (&number, member) in &small.members {
            self.places.insert(member.stage.address(), [large, number]);
        }
        self.unit(large).absorb(small);
        for address in self.unit(large).prune() {
            self.places.remove(&address);
        }
        large
    }

    /// Gives `host` the guests that it has through the stage at `address`, which it `feeds` or
    /// reads.
    fn invite(&mut self, host: u64, address: usize, feeds: bool) {
        let mut known = std::mem::take(&mut self.unit(host).guests);
        let [id, number] = self.places[&address];
        let other = self.unit(id);
        let (invited, edges) = other.beyond(address, feeds);
        let is_invited = |stage: &Tracked| invited.contains(&stage.address());
        let is_unread = |member: &Member| {
            let Reading { counts, depths: [_, results], .. } = member.stage.read();
            counts.produced == results
        };
        // A pipeline that was started for this run has worked for nobody else. Nor have the stages
        // before a block whose results have all waited for this run.
        let has_waited = other.is_pipeline || (!feeds && is_unread(&other.members[&number]));
        for (&number, guest) in other.guests.iter().filter(|(_, it)| is_invited(&it.stage)) {
            known.entry(number).or_insert_with(|| guest.clone());
        }
        for (&number, member) in other.members.iter_mut().filter(|(_, it)| is_invited(&it.stage)) {
            known.entry(number).or_insert_with(|| {
                let is_ours = !std::mem::replace(&mut member.was_guest, true) && has_waited;
                let before = Some(member.stage.read()).filter(|it| !is_ours && has_begun(it));
                member.host = before.is_none().then_some(host);
                Guest { stage: member.stage.clone(), before }
            });
        }
        let host = self.unit(host);
        known.retain(|number, _| !host.members.contains_key(number));
        host.guests = known;
        host.edges.extend(edges);
    }

    fn is_hosted(&self, unit: &Unit) -> bool {
        let has_host = |member: &Member| member.host.is_some_and(|id| self.units.contains_key(&id));
        unit.members.values().all(|member| has_host(member) || member.stage.was_shown())
    }

    /// Forgets the unit, and prints it unless a run that it is a guest of has or will.
    fn close(&mut self, id: u64) {
        let Some(unit) = self.units.remove(&id) else { return };
        unit.members.values().for_each(|member| _ = self.places.remove(&member.stage.address()));
        if let Some(profile) = (!self.is_hosted(&unit)).then(|| unit.profile()).filter(has_worked) {
            self.shapes.add(profile, &mut self.console);
        }
        for guest in unit.guests.values().filter(|guest| guest.before.is_none()) {
            guest.stage.note_shown();
        }
        self.garbage.push(unit);
    }

    fn close_if_ended(&mut self, id: u64) {
        if self.units.get(&id).is_some_and(Unit::has_ended) {
            self.close(id);
        }
    }

    /// What those that have worked did since it was last called, the busiest first.
    fn take_last_second(&mut self) -> Vec<Profile> {
        let shown = self.units.iter().filter(|(_, unit)| !self.is_hosted(unit));
        let mut recent = Vec::new();
        for id in shown.map(|(&id, _)| id).collect::<Vec<_>>() {
            let unit = self.unit(id);
            let now = unit.profile();
            recent
                .push(unit.shown.as_ref().map_or_else(|| now.clone(), |before| now.since(before)));
            unit.shown = Some(now);
        }
        let busy = |profile: &Profile| profile.rows.iter().map(|row| row.busy).sum::<f64>();
        recent.sort_by(|a, b| busy(b).total_cmp(&busy(a)));
        recent.retain(has_worked);
        recent
    }
}

/// A reader is measured from its start on, though it may have had no message.
fn has_begun(stage: &Reading) -> bool {
    stage.began.is_some() && (stage.messages() > 0 || stage.depths != [0; 2])
}

pub(super) fn add(stage: Arc<dyn Metered>, run: Option<RunId>) {
    with_units(|units| units.enrol(&stage, run.map(|RunId(id)| id)));
}

pub(super) fn connect(ends: [Arc<dyn Metered>; 2]) {
    with_units(|units| {
        let ids = ends.each_ref().map(|stage| units.enrol(stage, None));
        let id = match ids.iter().position(|&id| units.unit(id).is_held) {
            _ if ids[0] == ids[1] => ids[0],
            Some(host) => {
                units.invite(ids[host], address(&*ends[1 - host]), host == 0);
                units.close_if_ended(ids[1 - host]);
                ids[host]
            }
            None => units.unite(ids),
        };
        let (edge, number) = (ends.each_ref().map(|stage| address(&**stage)), units.number());
        units.unit(id).edges.entry(edge).or_insert(number);
        units.close_if_ended(id);
    });
}

pub(super) fn end(stage: &dyn Metered) {
    with_units(|units| {
        if let Some(&[id, number]) = units.places.get(&address(stage)) {
            units.unit(id).end(number);
            units.close_if_ended(id);
        }
    });
}

/// Tells whether there are any units.
pub(super) fn show_last_second() -> bool {
    // Tables are not to pile up behind one that nobody reads.
    let is_free = writer().try_lock().is_ok();
    with_units(|units| {
        if is_free {
            let recent = units.take_last_second();
            units.console.show(&recent);
        }
        !units.units.is_empty()
    })
}

/// Prints what has not ended, and the sums of the runs that were not printed.
pub(super) fn finish() {
    with_units(|units| {
        let (guests, others): (Vec<u64>, Vec<u64>) =
            units.units.keys().partition(|&id| units.is_hosted(&units.units[id]));
        guests.into_iter().chain(others).for_each(|id| units.close(id));
        units.shapes.finish(&mut units.console);
        units.console.show(&[]);
        // No destructor is to run that would not have without the report.
        units.kept.append(&mut units.garbage);
    });
    // Another thread may be about to.
    flush();
}

/// One run of a pipeline. Once this is dropped, it is printed when its stages have ended.
pub(crate) struct Run(Option<RunId>);

impl Run {
    pub(crate) fn begin() -> Self {
        Self(tables().map(|_| {
            with_units(|units| {
                let id = units.number();
                units.units.insert(id, Unit::of_pipeline());
                RunId(id)
            })
        }))
    }

    pub(crate) fn id(&self) -> Option<RunId> {
        self.0
    }

    /// Prints it now, though a stage may still be on its way out.
    pub(crate) fn end(mut self) {
        if let Some(RunId(id)) = self.0.take() {
            with_units(|units| units.close(id));
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(RunId(id)) = self.0 {
            with_units(|units| {
                units.unit(id).is_held = false;
                units.close_if_ended(id);
            });
        }
    }
}
