//! Taking a pipeline's results on the thread that runs it, wherever its stages are.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt_scheduler::internal::{Place, error, release_endings};
use concrt_scheduler::{BoxError, ErrorKind, Result};

use super::adaptive::{Adaptation, Chain, Halt, obstacle};
use super::assembly::Assembly;
use super::results::Results;
use super::stage::Stage;
use crate::core::Consumer;
use crate::profile::OnCaller;

/// A run that is about to begin.
pub(super) struct Outset<'a, 'env> {
    /// That of the consumer.
    pub(super) name: &'a Arc<str>,
    pub(super) stages: Vec<Stage<'env>>,
    pub(super) adaptation: Option<Adaptation>,
    pub(super) is_placed: bool,
    pub(super) assembly: Assembly<'a, 'env>,
}

/// A run whose stages are on the caller, with what it needs to move.
struct OnTheCaller<'c, 'a, 'env: 'c> {
    chain: Chain<'c, 'env>,
    consumer: Option<Rc<Consumer>>,
    name: &'a Arc<str>,
    assembly: Assembly<'a, 'env>,
}

enum Running<'c, 'a, 'env: 'c, T> {
    OnCaller(Box<OnTheCaller<'c, 'a, 'env>>),
    OnWorkers(Results<T>),
    Ended(Result<()>),
}

impl<'a, 'env> Outset<'a, 'env> {
    /// Why an adaptive run cannot begin on the caller.
    fn obstacle(&self) -> Option<&'static str> {
        self.adaptation.and_then(|_| obstacle(&self.stages).or(self.is_placed.then_some("on")))
    }

    /// While the stages are on the caller they call `each`, and with `pauses` they return now and then.
    fn begin<'c, T: Send + 'static>(
        self,
        each: impl FnMut(T) -> Result<()> + 'c,
        pauses: bool,
        is_over: &Arc<AtomicBool>,
    ) -> Result<Running<'c, 'a, 'env, T>>
    where
        'env: 'c,
    {
        let obstacle = self.obstacle();
        let Self { name, stages, adaptation, assembly, .. } = self;
        if let Some(adaptation) = adaptation.filter(|_| obstacle.is_none()) {
            // Only a report could show it.
            let consumer =
                assembly.run.map(|run| Consumer::new(name.clone(), Place::current(), Some(run)));
            let consumer = consumer.inspect(|consumer| consumer.set_receiving(false)).map(Rc::new);
            let (run, witness) = (assembly.run, assembly.targets.witness());
            let chain =
                Chain::begin(stages, (adaptation, pauses), (run, witness), consumer.clone(), each);
            return Ok(Running::OnCaller(Box::new(OnTheCaller {
                chain,
                consumer,
                name,
                assembly,
            })));
        }
        let account = OnCaller { obstacle, ..OnCaller::default() };
        Ok(Running::OnWorkers(Results::wire(assembly.build(stages)?, name, None, account, is_over)))
    }

    pub(super) fn try_for_each<T: Send + 'static>(
        self,
        consumer: &mut impl FnMut(T) -> Result<(), BoxError>,
    ) -> Result<()> {
        let (is_over, name) = (Arc::default(), self.name);
        let results = match self
            .begin(|result| call(consumer, name, result), false, &is_over)?
            .advance(&is_over)
        {
            Running::OnWorkers(results) => results,
            Running::Ended(outcome) => return outcome,
            Running::OnCaller(_) => unreachable!("it does not pause"),
        };
        results.try_for_each(|result| call(consumer, name, result))
    }

    pub(super) fn collect<T: Send + 'static, C: FromIterator<T>>(self) -> Result<C> {
        let is_over = Arc::default();
        let gathered = RefCell::new(Vec::new());
        let gather = |result| {
            gathered.borrow_mut().push(result);
            Ok(())
        };
        let mut running = self.begin(gather, true, &is_over)?;
        // A failure counts only if the collection has asked for more than came before it.
        let mut outcome = Ok(());
        let runs = std::iter::from_fn(|| {
            let run = match &mut running {
                Running::Ended(end) => {
                    outcome = end.clone();
                    return None;
                }
                Running::OnWorkers(results) => match results.take_run() {
                    Ok(Some(run)) => run,
                    end => {
                        outcome = end.map(drop);
                        return None;
                    }
                },
                Running::OnCaller(_) => {
                    running =
                        std::mem::replace(&mut running, Running::Ended(Ok(()))).advance(&is_over);
                    gathered.replace_with(|run| Vec::with_capacity(run.len()))
                }
            };
            Some(run.into_iter().take_while(|_| !is_over.load(Relaxed)))
        });
        let collection = runs.flatten().collect();
        outcome.map(|()| collection)
    }
}

/// Gives a result to the consumer with this `name`.
#[inline(always)]
fn call<T>(
    consumer: &mut impl FnMut(T) -> Result<(), BoxError>,
    name: &Arc<str>,
    result: T,
) -> Result<()> {
    let outcome = consumer(result).map_err(|cause| error(ErrorKind::Failed, Some(name), cause));
    release_endings(outcome.as_ref().err());
    outcome
}

impl<T: Send + 'static> Running<'_, '_, '_, T> {
    /// Lets stages that are on the caller run until they pause, end or move.
    fn advance(self, is_over: &Arc<AtomicBool>) -> Self {
        let Self::OnCaller(mut here) = self else { return self };
        let halt = here.chain.advance();
        here.consumer.as_ref().inspect(|consumer| consumer.note(here.chain.account()));
        match halt {
            Halt::Paused => Self::OnCaller(here),
            Halt::Ended(outcome) => Self::Ended(outcome),
            Halt::Moving => {
                let OnTheCaller { chain, consumer, name, mut assembly } = *here;
                let account = chain.account();
                chain.move_to(&mut assembly);
                Self::OnWorkers(Results::wire(assembly, name, consumer, account, is_over))
            }
        }
    }
}
