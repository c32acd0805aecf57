//! Code that takes part in a run from outside its stages.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use concrt_scheduler::Result;

use crate::block::Gauge;
use crate::observe::Network;

/// Takes part in the run of a pipeline whose later stages somebody else adds. A library that
/// returns a source can so refuse stages that do not fit it, and commit its work only if the run
/// has succeeded. Add it with [`Pipeline::hook`](crate::Pipeline::hook).
///
/// ```
/// use std::sync::Arc;
/// use concrt_blocks::scheduler::{Error, ErrorKind, Result};
/// use concrt_blocks::{Pipeline, RunHook, StageOutline};
///
/// struct ReadToTheEnd;
///
/// impl RunHook for ReadToTheEnd {
///     fn prepare(&self, stages: &[StageOutline]) -> Result<()> {
///         if stages.iter().any(|stage| stage.kind == "take") {
///             return Err(Error::new(ErrorKind::InvalidState, "every order must be read"));
///         }
///         Ok(())
///     }
/// }
///
/// let orders = || Pipeline::new([1, 2]).hook(Arc::new(ReadToTheEnd));
/// assert!(orders().for_each(drop).is_ok());
/// assert!(orders().take(1).for_each(drop).is_err());
/// ```
#[expect(unused_variables, reason = "the names are for the docs")]
pub trait RunHook: Any + Send + Sync {
    /// Returns gauges to show beside the hook's stage.
    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }

    /// Called before any block is built, with all `stages` of the run. Each comes after its inputs,
    /// and the last stands for the method that runs the pipeline.
    ///
    /// # Errors
    /// An error refuses the run, which returns it.
    fn prepare(&self, stages: &[StageOutline]) -> Result<()> {
        Ok(())
    }

    /// Called when the stages are linked and before the first item, as the function of
    /// [`with_network`](crate::Pipeline::with_network) is.
    fn begin(&self, network: Network) {}

    /// Returns a last step for the run to await, after those of
    /// [`finally`](crate::Pipeline::finally) and by the same rules. `outcome` is the run's so far.
    fn end(&self, outcome: Result<()>) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        Box::pin(std::future::ready(Ok(())))
    }
}

/// What a [`RunHook`] is told of a stage.
#[non_exhaustive]
pub struct StageOutline {
    /// The stage's default name without its place in the code, such as `map` or `for_each`.
    pub kind: String,
    /// The name that errors and reports give the stage.
    pub name: String,
    /// Whether the stage is a batch with a maximum age, or a fold with periods.
    pub has_period: bool,
    pub(super) hooks: Hooks,
}

impl StageOutline {
    /// Returns the stage's hooks that have the type `H`.
    pub fn hooks<H: RunHook>(&self) -> impl Iterator<Item = Arc<H>> {
        of_type(&self.hooks)
    }

    /// Returns the outline of the method that runs a pipeline, from its default `name`.
    pub(super) fn of_end(name: &str) -> Self {
        let kind = name.split_once('@').map_or(name, |(kind, _)| kind).into();
        Self { kind, name: name.into(), has_period: false, hooks: Vec::new() }
    }
}

impl fmt::Debug for StageOutline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StageOutline").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(super) type Hooks = Vec<Arc<dyn RunHook>>;

pub(super) fn of_type<H: RunHook>(hooks: &Hooks) -> impl Iterator<Item = Arc<H>> {
    hooks.iter().filter_map(|hook| (hook.clone() as Arc<dyn Any + Send + Sync>).downcast().ok())
}
