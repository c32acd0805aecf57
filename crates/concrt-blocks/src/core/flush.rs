//! Waiting until what blocks hold now has been processed, while more may go on coming.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use concrt_scheduler::Result;
use concrt_scheduler::internal::{Awaited, Operation, WaitKind};

use super::{Condition, End, Node, OnRecord, Watch};

/// Follows the messages along a chain of blocks, as far as the output of the last.
pub(crate) struct Flush {
    chain: VecDeque<Arc<dyn Node>>,
    step: Option<Step>,
    record: OnRecord,
}

/// What the first block of the chain is waited for.
enum Step {
    Processing(Watch),
    Delivering(Watch),
}

impl Flush {
    /// For the [parts](Node::parts) of `block`, and before them the block itself.
    pub(crate) fn of(block: &dyn Node) -> Self {
        let chain = [block.node()].into_iter().chain(block.parts()).collect();
        Self { chain, step: None, record: OnRecord::default() }
    }
}

fn takes_its_own(block: &dyn Node) -> bool {
    block.inspect(1).inputs.iter().filter_map(End::edge).any(|edge| edge.pulled)
}

/// It fails if a block has.
impl Operation for Flush {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        while let Some(block) = self.chain.front() {
            let verb = &"for its messages to pass";
            self.record
                .note(WaitKind::Other, || Awaited { verb, object: Arc::downgrade(block) as _ });
            let watch = |condition| Watch::new(block.clone(), condition);
            self.step = match &mut self.step {
                // A merge or a zip counts the messages that it takes only when it has their results.
                None if takes_its_own(&**block) => {
                    Some(Step::Processing(watch(Condition::Resting)))
                }
                None => Some(Step::Processing(watch(block.barrier()))),
                Some(Step::Processing(processed)) if self.chain.len() > 1 => {
                    ready!(processed.poll(waker))?;
                    let accounts = block.inspect(0).accounts;
                    let count = accounts.delivered() + accounts.held();
                    Some(Step::Delivering(watch(Condition::Delivered(count))))
                }
                Some(Step::Processing(last) | Step::Delivering(last)) => {
                    ready!(last.poll(waker))?;
                    self.chain.pop_front();
                    self.record = OnRecord::default();
                    None
                }
            };
        }
        Poll::Ready(Ok(()))
    }
}
