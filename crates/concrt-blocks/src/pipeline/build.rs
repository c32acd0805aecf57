//! Turns a pipeline's stage definitions into blocks.

use concrt_scheduler::Result;

use super::assembly::Assembly;
use super::checks::{check, prepare_hooks};
use super::pacing::PacerBuilder;
use super::plan::plan_pacing;
use super::settings::StageSettings;
use super::stage::{BuildStage, StageDefinition};
use crate::block::{Block, dropping_after};
use crate::budget::RunBudgets;
use crate::observe::network::address;
use crate::stage::Charging;

/// Plans and checks `stages`, and adds their blocks to the empty `assembly`. The caller then takes
/// the assembly's output and wires it. `end` is the default name of the method that runs them.
///
/// Even after an error, the assembly's `RunTargets` have the pipeline's targets and finalizers.
pub(super) fn build_blocks<'a, 'env>(
    mut assembly: Assembly<'a, 'env>,
    mut stages: Vec<StageDefinition<'env>>,
    end: &str,
) -> Result<Assembly<'a, 'env>> {
    for stage in &mut stages {
        for input in stage.target_inputs.drain(..) {
            assembly.targets.add_input(input);
        }
        assembly.targets.finalizers.append(&mut stage.finalizers);
        assembly.targets.votes.extend(stage.vote.take());
    }
    for hook in stages.iter().flat_map(|stage| &stage.hooks) {
        let [begun, ended] = [hook.clone(), hook.clone()];
        assembly.network_callbacks.push(Box::new(move |network| begun.begin(network)));
        assembly.targets.finalizers.push(Box::new(move |outcome| ended.end(outcome)));
    }
    if plan_pacing(&mut stages, &assembly.defaults) {
        assembly.pacer = Some(PacerBuilder::default());
    }
    for block in stages.iter().filter_map(|stage| stage.through.as_ref()) {
        assembly.set_until_wired(block, Block::expect_run);
    }
    if let Err(cause) = check(&stages, assembly.targets).and_then(|()| prepare_hooks(&stages, end))
    {
        dropping_after(Some(cause.clone()), || drop(stages));
        return Err(cause);
    }
    pause_sources_read_twice(&mut assembly, &stages);

    let mut members = RunBudgets::default();
    for StageDefinition { properties, mut options, network_callbacks, build, .. } in stages {
        if let Some(pacer) = &mut assembly.pacer {
            pacer.begin_stage(&properties, &options, assembly.defaults.capacity);
        }
        assembly.network_callbacks.extend(network_callbacks);
        let charge = options.charge.take();
        let mut settings =
            StageSettings::new(options, properties, &assembly.defaults, assembly.run);
        settings.spec.charging = charge.map(|(budget, weigh)| Charging {
            share: members.share(budget),
            weigh,
            leave_at_once: true,
        });
        match build {
            BuildStage::Blocks(add_blocks) => add_blocks(settings, &mut assembly),
            BuildStage::Operators(make_operators) => {
                let operators = make_operators(&mut settings);
                assembly.add_stage(settings, operators);
            }
        }
        if properties.may_go_quiet {
            assembly.mark_may_go_quiet();
        }
    }
    Ok(assembly)
}

/// Pauses each block that hands out copies and is read by several stages, until the run is wired.
/// All of those stages then begin at the same message.
fn pause_sources_read_twice(assembly: &mut Assembly<'_, '_>, stages: &[StageDefinition<'_>]) {
    let sources = stages.iter().filter_map(|stage| stage.reads.as_ref());
    let mut copying: Vec<_> = sources.filter(|source| source.delivery().copies()).collect();
    while let Some(source) = copying.pop() {
        if copying.iter().any(|other| address(other) == address(source)) {
            assembly.set_until_wired(source, Block::pause_offers);
        }
    }
}
