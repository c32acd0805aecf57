//! The stages that are printed together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::profile::{Metered, Profile, Reading, Role, address};

/// So many that have ended are kept beyond the most that were ever alive at once.
const MOST_ENDED: usize = 256;

pub(super) struct Member {
    pub(super) stage: Arc<dyn Metered>,
    pub(super) has_ended: bool,
    /// The latest run that it was a guest of.
    pub(super) host: Option<u64>,
}

/// A stage of another unit that a pipeline reads or feeds.
#[derive(Clone)]
pub(super) struct Guest {
    pub(super) stage: Arc<dyn Metered>,
    /// What it had done before, unless that was for this run too.
    pub(super) before: Option<Reading>,
}

/// A network, or one run of a pipeline. Stages are kept by the number of their joining.
#[derive(Default)]
pub(super) struct Unit {
    pub(super) members: BTreeMap<u64, Member>,
    pub(super) guests: BTreeMap<u64, Guest>,
    /// Pairs of addresses.
    pub(super) edges: Vec<[usize; 2]>,
    /// The members that have not ended, and the most that there were.
    alive: usize,
    most_alive: usize,
    pub(super) is_pipeline: bool,
    /// Its pipeline is being wired, or somebody waits for its results. It does not end by itself then,
    /// and what it is connected to becomes its guest.
    pub(super) is_held: bool,
    /// As the live view last saw it.
    pub(super) shown: Option<Profile>,
}

impl Unit {
    pub(super) fn of_pipeline() -> Self {
        Self { is_pipeline: true, is_held: true, ..Self::default() }
    }

    pub(super) fn add(&mut self, number: u64, member: Member) {
        self.alive += usize::from(!member.has_ended);
        self.most_alive = self.most_alive.max(self.alive);
        self.members.insert(number, member);
    }

    pub(super) fn end(&mut self, number: u64) {
        let member = self.members.get_mut(&number).expect("it is a member");
        self.alive -= usize::from(!std::mem::replace(&mut member.has_ended, true));
    }

    pub(super) fn has_ended(&self) -> bool {
        self.alive == 0 && !self.is_held
    }

    pub(super) fn absorb(&mut self, mut other: Self) {
        other.members.into_iter().for_each(|(number, member)| self.add(number, member));
        self.guests.append(&mut other.guests);
        self.edges.append(&mut other.edges);
        self.is_pipeline = false;
    }

    /// Takes out the oldest members that have ended, if stages have come and gone for long enough.
    pub(super) fn prune(&mut self) -> Vec<Member> {
        if self.members.len() <= 2 * (self.most_alive + MOST_ENDED) {
            return Vec::new();
        }
        let count = self.members.len() - self.most_alive - MOST_ENDED;
        let ended = self.members.extract_if(.., |_, member| member.has_ended).take(count);
        let gone: HashMap<_, _> =
            ended.map(|(_, member)| (address(&*member.stage), member)).collect();
        self.edges.retain(|ends| !ends.iter().any(|end| gone.contains_key(end)));
        gone.into_values().collect()
    }

    pub(super) fn profile(&self) -> Profile {
        let guests = self.guests.iter().filter(|(number, _)| !self.members.contains_key(number));
        let guests = guests
            .map(|(_, Guest { stage, before })| before.iter().fold(stage.read(), Reading::since));
        let members = self.members.values().map(|member| member.stage.read());
        Profile::new(members.chain(guests).collect(), &self.edges)
    }
}

/// Whether any code has run in it. A channel alone has nothing to tell.
pub(super) fn has_worked(profile: &Profile) -> bool {
    let rows = profile.rows.iter().filter(|row| row.reading.role != Role::Holding);
    rows.into_iter().any(|row| row.reading.messages() > 0 || row.busy > 0.0)
}
