//! Queues: what is admitted is at once ready to leave.

use std::sync::Arc;

use crate::block::{
    AnyInlet, AnyOutlet, Arrival, Block, Delivery, Description, Kind, Outlook, Role, Setup, Status,
    Store, Strain, Terms, link,
};

/// A plain queue. It has no size, so that it needs no allocation.
struct Queue;

/// A queue that another kind of block is made of.
pub(crate) struct Part {
    delivery: Delivery,
    role: Role,
    /// If it is the entrance of a chain that passes for one block: that chain's blocks.
    parts: Vec<Arc<Block>>,
    /// Those may end the input early.
    may_stop: bool,
}

pub(crate) fn build(setup: Setup) -> (AnyInlet, AnyOutlet) {
    Block::build(setup, |_, _| Queue)
}

/// A buffer that `source` feeds for as long as anybody can read it.
pub(super) fn behind(source: &AnyOutlet, setup: Setup, terms: Terms) -> AnyOutlet {
    let (inlet, outlet) = build(setup);
    link(source, &inlet, terms).expect("a new buffer is open");
    outlet
}

fn build_part(setup: Setup, delivery: Delivery, role: Role) -> (AnyInlet, AnyOutlet) {
    Block::build(setup, |_, _| Part { delivery, role, parts: Vec::new(), may_stop: false })
}

/// The queue behind a timer.
pub(super) fn build_for_ticks(setup: Setup) -> (AnyInlet, AnyOutlet) {
    build_part(setup, Delivery::Ticks, Role::Timer)
}

/// A stage of a pipeline that only passes messages on.
pub(crate) fn build_relay(setup: Setup, role: Role) -> (AnyInlet, AnyOutlet) {
    build_part(setup, Delivery::Results, role)
}

/// The queue at the head of a chain of blocks that passes for one block.
pub(crate) fn build_entrance(setup: Setup) -> (AnyInlet, AnyOutlet) {
    build_part(setup, Delivery::Buffered, Role::Holding)
}

/// Tells an `entrance` of the blocks that have been built on its outlet, and whether they may end
/// its input early.
pub(crate) fn set_parts(entrance: &Block, parts: Vec<Arc<Block>>, may_stop: bool) {
    let mut state = entrance.lock();
    let (entrance, _) = state.split::<Part>();
    (entrance.parts, entrance.may_stop) = (parts, may_stop);
}

/// Behind a message that the links have no room for, there is nothing new to offer them.
#[inline]
fn outlook(store: &Store) -> Outlook {
    let output = &store.output;
    let input_can_wait = !output.has_links() || !output.is_empty() || output.is_claimed();
    Outlook { input_can_wait, ..Outlook::default() }
}

impl Kind for Queue {
    fn delivery(&self) -> Delivery {
        Delivery::Buffered
    }

    fn accept(&mut self, arrival: Arrival<'_>, store: &mut Store) {
        store.pass_through(arrival);
    }

    fn outlook(&self, store: &Store) -> Outlook {
        outlook(store)
    }

    fn strain(&self, _: &Store) -> Strain {
        Strain { is_starved: true, ..Strain::default() }
    }
}

impl Kind for Part {
    fn delivery(&self) -> Delivery {
        self.delivery
    }

    fn accept(&mut self, arrival: Arrival<'_>, store: &mut Store) {
        store.pass_through(arrival);
    }

    fn outlook(&self, store: &Store) -> Outlook {
        let usual = outlook(store);
        Outlook { input_can_wait: usual.input_can_wait && !self.parts.is_empty(), ..usual }
    }

    fn strain(&self, _: &Store) -> Strain {
        Strain { is_starved: true, ..Strain::default() }
    }

    fn status(&self, store: &Store) -> Status {
        let could_start = store.accounts.held() == 0;
        Status { could_start, may_stop: self.may_stop, ..Status::default() }
    }

    fn describe(&self) -> Description {
        Description::of(self.role)
    }

    fn parts(&self) -> &[Arc<Block>] {
        &self.parts
    }
}
