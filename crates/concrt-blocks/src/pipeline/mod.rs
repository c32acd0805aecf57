//! Pipelines: chains of blocks that are written like iterators, and whose closures may borrow.
//!
//! A [`Pipeline`] is only a list of stage definitions, to which its `methods` add. Running it has
//! these steps:
//!
//! 1. `plan` works out which sources must not read ahead, and `checks` rejects a pipeline that
//!    cannot run, or that one of its `hooks` refuses.
//! 2. `build` has each stage add its blocks to an `assembly`, which then links them.
//! 3. The results are taken on the calling thread (`run`, `consume`), left to a receiver
//!    (`background`), linked to a target (`send`) or given to two branches (`fork`). Meanwhile
//!    `pacing` limits the sources, if the plan calls for that.
//! 4. `targets` passes the run's outcome on to the user's blocks, and waits for them.
//!
//! An `adaptive` pipeline begins without blocks, and builds them only if it moves to workers.

// Each of these imports only from those before it.
mod scope;
mod waits;
mod capacity_timer;
mod options;
mod settings;
mod agreement;
mod hooks;
mod targets;
mod pacing;
mod reading;
mod assembly;
mod stage;
mod plan;
mod checks;
mod build;
mod adaptive;
mod results;
mod consume;
mod chain;
mod run;
mod background;
mod send;
mod fork;
mod methods;
mod lines;

pub use self::chain::Pipeline;
pub use self::consume::Results;
pub use self::hooks::{RunHook, StageOutline};
pub use self::lines::Lines;
pub use self::methods::move_to_workers_after;
