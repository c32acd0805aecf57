//! Observes blocks from outside the engine: profiles, stall reports and waits for whole networks.
//!
//! The engine does not depend on this module. It reports events to one [`Observer`], which is
//! implemented here, and returns a copy of a block's state on request.

// Each of these imports only from those before it.
mod weak_list;
mod graph;
pub(crate) mod profile;
mod external_stage;
pub(crate) mod network;

use std::any::Any;

use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::simulation;

pub(crate) use self::external_stage::ConsumerStage;
pub use self::external_stage::ExternalStage;
pub use self::network::Network;
use self::profile::report::{self, TraceSlice};
use self::profile::{Metered, Reading, TimeMeter};
use crate::block::{Block, BlockEvent, Interests, Meter, Name, Observer, Role, Setup, Snapshot};

/// The observer of every block. It makes the blocks' meters, and forwards their events to
/// [`report`].
struct ReportObserver;

/// Returns the `Setup` of a block that has default options and reports to this module.
pub(crate) fn setup(name: Name, spawner: &Spawner, capacity: usize) -> Setup {
    Setup::new(name, spawner, capacity, &ReportObserver)
}

impl Observer for ReportObserver {
    fn interests(&self) -> Interests {
        Interests {
            beginning: report::has_metrics(),
            end: report::needs_ends(),
            timeline: report::has_timeline(),
        }
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(TimeMeter::new())
    }

    fn on_event(&self, block: &Block, event: BlockEvent<'_>) {
        match event {
            BlockEvent::Built(role, run) => {
                let block = block.arc();
                simulation::track(&block);
                report::stage_created(&block, role, run);
            }
            BlockEvent::ReaderAdded => report::stage_created(&block.arc(), Role::Reader, None),
            BlockEvent::Feeds(target) => report::stages_connected(block.arc(), target.clone()),
            BlockEvent::Began => report::stage_began(block.arc()),
            BlockEvent::Depths => report::trace_depths(block),
            BlockEvent::Turn(began) => TraceSlice::since(began).end(block.name()),
            BlockEvent::Ended => report::stage_ended(block),
        }
    }
}

impl Metered for Block {
    fn read(&self) -> Reading {
        let gauges = self.read_gauges();
        self.with_snapshot(|Snapshot { name, description, counts, depths, has_ended, meter }| {
            let meter = meter.and_then(|meter| (meter as &mut dyn Any).downcast_mut());
            let mut reading = Reading::new(self, name, self.spawner(), description, meter);
            reading.gauges = gauges;
            reading.counts = counts;
            reading.depths = depths;
            reading.has_ended = has_ended;
            reading
        })
    }
}
