//! Which values may cross threads. The tests pass if they compile.
//!
//! `cargo xtask api` checks the released signatures. A signature does not show whether the future
//! of an `async fn` is `Send`, nor what a type's auto traits come to for a particular message.

use std::cell::Cell;
use std::marker::PhantomPinned;
use std::time::Duration;

use concrt::agents::{ActorContext, Registry, Reply, WeakAddress};
use concrt::blocks::{Batching, Inlet, Outlet, Receiver, SendError, Sender, Sending};
use concrt::parallel::{Combinable, CriticalSection};
use concrt::prelude::*;
use concrt::resource::{Lease, ResourceManager, Topology};
use concrt::scheduler::{Backoff, Context, Error, ScheduleGroup, Task, Wait};

/// A message that is `Send`, but not `Sync`, `Unpin` or `Clone`.
type OnlySend = (Cell<u8>, PhantomPinned, Box<dyn Send>);

macro_rules! assert_implement {
    ([$($bounds:tt)*] $($type:ty),* $(,)?) => {{
        fn check<T: $($bounds)*>() {}
        $(check::<$type>();)*
    }};
}

#[test]
fn handles_can_be_shared_though_their_messages_are_only_send() {
    type M = OnlySend;
    assert_implement!([Clone + Send + Sync + Unpin]
        Inlet<M>, Outlet<M>, Sender<M>, Receiver<M>, UnboundedBuffer<M>, BoundedBuffer<M>,
        Call<M>, Transformer<M, M>, Timer<M>, Choice<M>, Join<M>, MultitypeJoin<M>,
        Address<M>, WeakAddress<M>, Registry<Cell<u8>, M>,
    );
    assert_implement!([Send + Sync]
        ActorContext<M>, Batching<M>, Combinable<M>, CriticalSection<M>, SendError<M>,
    );
    assert_implement!([Send] Agent<M>, Pipeline<'_, M>, Reply<M>, Task<M>);
    assert_implement!([Future + Send + Unpin] Sending<'_, M>, Wait<'_, M>);
}

#[test]
fn schedulers_and_resources_can_be_shared_on_every_platform() {
    assert_implement!([Clone + Send + Sync + Unpin]
        Context, Error, Event, Policy, ResourceManager, ScheduleGroup, Scheduler, Topology,
    );
    assert_implement!([Send] Lease);
}

#[test]
fn the_futures_of_async_methods_are_send() {
    fn assert_send(_: impl Future + Send) {}
    let backoff = Backoff::new(Duration::ZERO, Duration::ZERO);
    let call = || -> Result<OnlySend, OnlySend> { unreachable!("no future is polled") };
    assert_send(backoff.retry_async(async || call()));
    assert_send(backoff.retry_if_async(async || call(), |_| true));
    assert_send(Pipeline::new(Vec::<OnlySend>::new()).collect_async::<Vec<_>>());
}
