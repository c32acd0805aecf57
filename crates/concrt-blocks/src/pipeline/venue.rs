//! Where a stage is put that can run without a block: among blocks, or in a chain on the caller.

use super::adaptive::{Links, Rebuild};
use super::assembly::Assembly;
use super::settings::Settings;
use crate::budget::Intake;
use crate::exec::Operator;
use crate::exec::lanes::CarriedKey;

pub(super) enum Venue<'v, 'a, 'env> {
    Workers(&'v mut Assembly<'a, 'env>),
    /// Here stages are added from the last to the first.
    Caller(&'v mut Links<'a, 'env>),
}

/// An operator that can be a stage.
pub(super) trait Staged<'env>:
    Operator<In: Send + 'static, Out: Send + 'static> + Send + 'env
{
}

impl<'env, P> Staged<'env> for P where
    P: Operator<In: Send + 'static, Out: Send + 'static> + Send + 'env
{
}

impl<'env> Venue<'_, '_, 'env> {
    pub(super) fn source(self, settings: Settings, operator: impl Staged<'env, In = ()>) {
        match self {
            Self::Workers(assembly) => assembly.source(&settings, operator),
            Self::Caller(links) => links.prepend(settings, operator, Rebuild::Serial),
        }
    }

    pub(super) fn serial(self, settings: Settings, operator: impl Staged<'env>) {
        match self {
            Self::Workers(assembly) => _ = assembly.serial(&settings, operator),
            Self::Caller(links) => links.prepend(settings, operator, Rebuild::Serial),
        }
    }

    /// Adds lanes, each with an operator that `make` gives.
    pub(super) fn lanes<P: Staged<'env>>(
        self,
        settings: Settings,
        make: impl FnMut() -> P + Send + 'env,
    ) {
        match self {
            Self::Workers(assembly) => assembly.lanes(&settings, make),
            Self::Caller(links) => prepend_lanes(links, settings, make, None),
        }
    }

    /// Adds the two parts of a keyed stage: the `first`, which gives each message its key and the charge
    /// that it has from the stage before, and the lanes.
    pub(super) fn keyed<F: Staged<'env>, P: Staged<'env, In = F::Out>>(
        self,
        settings: Settings,
        first: impl FnOnce(Option<Intake>) -> F,
        key: CarriedKey<P::In>,
        make: impl FnMut() -> P + Send + 'env,
    ) {
        match self {
            Self::Workers(assembly) => {
                let first = first(assembly.take_share().map(Intake::new));
                let first = settings.for_keying().build_serial(assembly.scope, first, None);
                let lanes = settings.build_lanes(assembly.scope, make, Some(key), None);
                assembly.append(first, Some(lanes.0.port.node()));
                assembly.append(lanes, None);
            }
            Self::Caller(links) => {
                let keying = settings.for_keying();
                prepend_lanes(links, settings, make, Some(key));
                links.prepend(keying, first(None), Rebuild::Serial);
            }
        }
    }
}

fn prepend_lanes<'a, 'env: 'a, P: Staged<'env>>(
    links: &mut Links<'a, 'env>,
    settings: Settings,
    mut make: impl FnMut() -> P + Send + 'env,
    key: Option<CarriedKey<P::In>>,
) {
    let operator = make();
    let build = move |settings: Settings, assembly: &mut Assembly<'_, 'env>, begun| {
        let lanes = settings.build_lanes(assembly.scope, make, key, begun);
        assembly.append(lanes, None);
    };
    links.prepend(settings, operator, Rebuild::Lanes(Box::new(build)));
}
