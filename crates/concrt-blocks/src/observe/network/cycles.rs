//! Finds those who wait for each other in a circle.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

/// How a stall report says that somebody asks.
pub static FOR_A_REPLY: &str = "for a reply from";
/// What a block waits for its reader.
pub(super) static TO_BE_READ: &str = "to be read by";

const MOST_NAMED: usize = 8;

struct Wait {
    waiter: usize,
    name: Arc<str>,
    verb: &'static str,
    object: usize,
}

/// Each party waits for at most one other. Parties are known by their addresses.
#[derive(Default)]
pub(super) struct Waits {
    /// In the order in which they were found, which no address decides.
    all: Vec<Wait>,
    indices: HashMap<usize, usize>,
}

impl Waits {
    /// The first that is added for a `waiter` counts.
    pub(super) fn add(
        &mut self,
        waiter: usize,
        name: &Arc<str>,
        verb: &'static str,
        object: usize,
    ) {
        self.indices.entry(waiter).or_insert_with(|| {
            self.all.push(Wait { waiter, name: name.clone(), verb, object });
            self.all.len() - 1
        });
    }

    /// A sentence for each cycle.
    pub(super) fn cycles(mut self) -> Vec<String> {
        let mut cycles = Vec::new();
        for first in &self.all {
            let (mut path, mut next) = (Vec::new(), first.waiter);
            while let Some(index) = self.indices.remove(&next) {
                path.push(&self.all[index]);
                next = self.all[index].object;
            }
            cycles.extend(
                path.iter().position(|wait| wait.waiter == next).map(|at| tell(&path[at..])),
            );
        }
        cycles
    }
}

fn tell(cycle: &[&Wait]) -> String {
    let has = |verb| cycle.iter().any(|wait| wait.verb == verb);
    let kind = if has(FOR_A_REPLY) { "asks" } else { "waits" };
    let mut text = format!("there is a cycle of {kind}: {:?}", cycle[0].name);
    let objects = cycle.iter().cycle().skip(1);
    for (index, (wait, object)) in cycle.iter().zip(objects).take(MOST_NAMED).enumerate() {
        let which = if index == 0 { "" } else { ", which" };
        _ = write!(text, "{which} waits {} {:?}", wait.verb, object.name);
    }
    if let more @ 1.. = cycle.len().saturating_sub(MOST_NAMED) {
        _ = write!(text, ", and so on through {more} more");
    }
    text
}
