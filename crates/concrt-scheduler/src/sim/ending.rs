//! How a world ends, so that it leaves no thread and no message behind.
//!
//! Once it is marked as ended its waits fail, and its schedulers no longer count their handles. Its
//! residents are then evicted: blocks are canceled, agents stopped, and waits woken to find out.

use std::sync::{Arc, OnceLock, Weak};

use crate::census::{self, Report, Resident};
use crate::error::catch;
use crate::world::{self, Failure, MOST_STEPS, Member, Role, World};

/// What went wrong in a world, in words. It is written before anything is disturbed.
#[derive(Default)]
struct Verdict(OnceLock<String>);

/// Nobody runs meanwhile, so each finds all the others evicted.
fn evict(residents: Vec<Weak<dyn Resident>>) {
    let passes: [fn(Arc<dyn Resident>); 2] = [|resident| resident.notify(), Resident::evict];
    for pass in passes {
        for resident in residents.iter().filter_map(Weak::upgrade) {
            world::set_role(Role::Evicting);
            _ = catch(|| pass(resident));
        }
    }
}

/// Returns when nobody is left, nothing can run, and no timer is set.
fn evict_all() {
    let mut residents = census::take_residents();
    loop {
        evict(residents);
        let is_still = world::with_me(Member::wait_until_still) == Some(true);
        residents = census::take_residents();
        if is_still && residents.is_empty() {
            return;
        }
    }
}

/// Reports on a world that has failed and ends it, which makes its body unwind.
pub(super) fn on_failure(failure: Failure) {
    world::set_role(Role::Evicting);
    let world = world::with_me(|me| me.world().clone()).expect("it runs in the world");
    let residents = census::take_residents();
    let mut report = Report::default();
    let verdict = catch(|| {
        residents
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|resident| resident.report(&mut report));
        describe(&world, failure, report)
    });
    world.local::<Verdict>().0.get_or_init(|| verdict.unwrap_or_else(|panic| panic.to_string()));
    world.end();
    evict(residents);
}

fn describe(world: &World, failure: Failure, report: Report) -> String {
    let (headline, advice) = match failure {
        Failure::Crossing(what) => return what,
        Failure::Deadlock => (
            "deadlock: nothing can run, and no timer is set".into(),
            "A world does not wait for I/O, or for threads that concrt did not start.",
        ),
        Failure::Livelock => (
            format!(
                "livelock: the world still spins or ticks after {MOST_STEPS} steps and {:?}",
                world.age()
            ),
            "Time moves only when nothing can run, so a loop that polls for it never ends.",
        ),
    };
    let findings = report.into_findings().join("\n- ");
    format!("{headline}; this is how things stand:\n- {findings}\n{advice}")
}

/// Ends the world from its first thread, and takes that out of it. Tells why it failed, if it did.
pub(super) fn finish(world: &Arc<World>, last: impl FnOnce()) -> Option<String> {
    let verdict = world.local::<Verdict>();
    world::set_role(Role::Evicting);
    world.end();
    _ = catch(last);
    evict_all();
    // They may hold a thread wrapper, which is user code.
    _ = catch(|| drop(world.take_locals()));
    evict_all();
    if let names @ [_, ..] = &world.others()[..] {
        world.give_up(&format!(
            "a simulated world cannot be ended: its threads {names:?} wait in a destructor, for a \
             future that is not concrt's"
        ));
    }
    let failure = world.leave();
    world.take_locals();
    verdict.0.get().cloned().or(failure.map(|late| describe(world, late, Report::default())))
}
