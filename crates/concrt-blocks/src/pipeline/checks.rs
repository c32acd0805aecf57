//! Rejects a pipeline that cannot run, before it takes its first message.

use std::sync::Arc;

use concrt_scheduler::{Error, ErrorKind, Result};

use super::hooks::StageOutline;
use super::stage::StageDefinition;
use super::targets::{RunTargets, closed_reason};
use crate::block::Block;
use crate::observe::network::Downstream;

/// Checks that every option applies to its stage, that the user's blocks are open, and that the run
/// would not wait for itself. The stages must have been planned.
///
/// This also records in `targets` the blocks that the run passes through.
pub(super) fn check(stages: &[StageDefinition<'_>], targets: &mut RunTargets) -> Result<()> {
    // Each entry lists the user's blocks that must end before one of the chains so far can.
    let mut chains: Vec<Vec<&Arc<Block>>> = Vec::new();
    for StageDefinition { kind, properties, options, through, reads, .. } in stages {
        if let Some(option) = options.invalid_option {
            let cause = format!("`{option}` does not fit a `{kind}` stage");
            return Err(
                Error::new(ErrorKind::InvalidState, cause).with_origin(options.name.as_str())
            );
        }
        let mut awaited = chains.split_off(chains.len() - properties.inputs).concat();
        if let Some(block) = through {
            if let Some(reason) = closed_reason(block) {
                return Err(wiring_error(&reason));
            }
            check_no_cycle(&awaited, targets.add_through_block(block))?;
        }
        let may_end_early = options.pacing.may_be_cut_short || !options.early_stop.stops.is_empty();
        if !may_end_early {
            awaited.extend(reads);
        }
        chains.push(awaited);
    }
    let awaited = chains.concat();
    for input in targets.inputs() {
        match closed_reason(input.target()) {
            Some(closed) if closed.kind() == ErrorKind::Closed => {
                return Err(wiring_error(&closed));
            }
            Some(failure) => return Err(failure),
            None => check_no_cycle(&awaited, &input.downstream)?,
        }
    }
    for vote in &targets.votes {
        if let Some(block) = vote.agreement.add_run(targets.fed_blocks(), &awaited) {
            let cause = format!(
                "a branch waits for the end of {:?}, which its own fork feeds until all branches \
                 have ended; to bring the parts of a stream together again, read a `Broadcast` twice",
                block.name()
            );
            return Err(Error::new(ErrorKind::InvalidState, cause));
        }
    }
    Ok(())
}

/// Lets each hook prepare the run or refuse it. `end` is the default name of the method that runs
/// the pipeline.
pub(super) fn prepare_hooks(stages: &[StageDefinition<'_>], end: &str) -> Result<()> {
    if stages.iter().all(|stage| stage.hooks.is_empty()) {
        return Ok(());
    }
    let mut outline = Vec::from_iter(stages.iter().map(StageDefinition::outline));
    outline.push(StageOutline::of_end(end));
    stages.iter().flat_map(|stage| &stage.hooks).try_for_each(|hook| hook.prepare(&outline))
}

/// Checks that none of the `awaited` blocks is `downstream` of the run. Such a block would end only
/// after the run, which waits for its end.
fn check_no_cycle(awaited: &[&Arc<Block>], downstream: &Downstream) -> Result<()> {
    let Some(block) = awaited.iter().find(|block| downstream.contains(block)) else {
        return Ok(());
    };
    let cause = format!(
        "the run both feeds {:?} and waits for its end; end the run with `until` or `take`, or \
         link the blocks in a cycle and `drain` it",
        block.name()
    );
    Err(Error::new(ErrorKind::InvalidState, cause))
}

/// Wraps the `reason` why a block cannot be linked. A bare `Closed` would look like the pipeline's
/// normal end.
pub(super) fn wiring_error(reason: &Error) -> Error {
    Error::new(ErrorKind::InvalidState, format!("the pipeline cannot be wired: {reason}"))
}
