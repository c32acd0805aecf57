//! Uses the public items as a program would. `cargo xtask api` checks their released signatures.
#![allow(dead_code, path_statements, unused_must_use)]
#![allow(clippy::no_effect, clippy::type_complexity, clippy::unnecessary_operation)]

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::time::Duration;

use concrt::agents::{
    self, ActorContext, AgentHandle, AgentStatus, Done, Endpoint, Registry, Reply, Restart,
    Trigger, WeakAddress,
};
use concrt::blocks::{self, *};
use concrt::parallel::*;
use concrt::prelude::*;
use concrt::resource::{self, Claim, Cpu, Distance, Lease, ResourceManager, Topology};
use concrt::scheduler::*;
use concrt::{BoxError, Error, ErrorKind, Result, aal};

/// A message that is `Send` and nothing else.
struct M(std::cell::Cell<u8>, std::marker::PhantomPinned);

/// A key that is not `Sync`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(std::marker::PhantomData<std::cell::Cell<u8>>);

fn unimplemented<T>() -> T {
    unimplemented!()
}

/// Names associated items of a type.
macro_rules! has {
    ($($type:ty: $($item:ident)*;)*) => { $($(<$type>::$item;)*)* };
}

/// Checks that types have traits.
macro_rules! are {
    ([$($bounds:tt)*] $($type:ty),*) => {{
        fn check<T: $($bounds)*>() {}
        $(check::<$type>();)*
    }};
}

fn simulation() {
    let _: M = concrt::sim::run(0u64, || -> M { unimplemented!() });
    sim::check(1u64, sim::settle);
}

fn traits() {
    are!([Clone + Debug + Send + Sync + Unpin] Scheduler, ScheduleGroup, Event, Context, Policy, Error, ResourceManager, Topology);
    are!([Clone + Debug + Send + Sync + Unpin] Link, Network, StallReport, AgentHandle, Address<M>, BlockStats, SchedulerStats);
    are!([Clone + Debug + Send + Sync + Unpin + Target<In = M>] Inlet<M>, Sender<M>, Address<M>, Call<M>, Transformer<M, M>);
    are!([Clone + Debug + Send + Sync + Unpin + Source<Out = M>] Outlet<M>, Receiver<M>, Timer<M>, Choice<M>, Join<M>, MultitypeJoin<M>);
    are!([Clone + Debug + Send + Sync + Unpin + Block + Target + Source] UnboundedBuffer<M>, BoundedBuffer<M>, Transformer<M, M>);
    are!([Clone + Debug + Send + Sync + Unpin + Block + Target + Source + Default] Broadcast<u8>, OverwriteBuffer<u8>, SingleAssignment<u8>);
    are!([Block] Call<M>, Timer<M>, Choice<M>, Join<M>);
    are!([Copy + Debug + Eq] ErrorKind, Protocol, Pinning, ThreadPriority, Overflow, JoinType, AgentStatus, Restart, Claim, Cpu, Distance);
    are!([std::error::Error + Send + Sync] Error, SendError<M>, resource::Error, StallReport);
    are!([Future + Send + Unpin + Debug] Wait<'_, M>, Sending<'_, M>);
    are!([Send + Debug] Task<M>, Agent<M>, AgentContext, Done, Reply<M>, Lease, Pipeline<'_, M>, BlockBuilder<M>, LinkOptions<M>, blocks::IntoIter<M>);
    are!([Send + Sync + Debug] CriticalSection<M>, ReaderWriterLock<u8>, Combinable<M>, ConcurrentQueue<u8>, ConcurrentVec<u8>, ActorContext<M>, TaskGroup<'_>);
    are!([Send + Debug + std::ops::Deref<Target = u8>] CriticalSectionGuard<'_, u8>, ReadGuard<'_, u8>, WriteGuard<'_, u8>);
    are!([Debug] Worker, AttachGuard, Emitter<'_, M>, CurrentScheduler, Serial, Parallel, OneOf<u8, u8>);
    are!([AsRef<ScheduleGroup>] Scheduler, ScheduleGroup);
    are!([AsRef<AgentHandle>] Agent, AgentHandle);
    are!([Endpoint] Sender<M>, Receiver<M>);
    are!([Display] Topology, ErrorKind);
    are!([From<SendError<M>>] Error);
    are!([Sources] (Outlet<M>, Outlet<u8>), [Outlet<M>; 3], &[Outlet<M>], &Vec<Outlet<M>>);
    #[cfg(feature = "futures")]
    {
        are!([futures::Stream<Item = Result<M>> + Send + Unpin] ReceiverStream<M>);
        are!([futures::Sink<M> + Send + Unpin] SenderSink<M>);
        has!(Receiver<M>: into_stream; Sender<M>: into_sink;);
    }
}

fn resource(manager: &ResourceManager) -> Result<Topology, resource::Error> {
    has! {
        Cpu: new with_core with_cache with_node with_package with_kind id core cache node package kind distance;
        Distance: Core Cache Node Package Machine;
        Claim: new with_min with_max with_priority with_demand priority demand min max;
        Topology: current cpus nodes fallback_reason pin_current_thread;
        ResourceManager: global new with_budget topology budget;
        Lease: cpus set_demand;
        resource::Error: InvalidTopology NotPinned;
    }
    #[cfg(feature = "hwloc")]
    has!(Topology: synthetic from_xml;);
    #[cfg(feature = "tokio")]
    has!(Policy: with_tokio;);
    (resource::budget, resource::allot, manager.register(Claim::new(), || {}));
    Topology::flat([0]).and(Topology::new([Cpu::new(0)]))
}

fn scheduler(scheduler: &Scheduler, group: &ScheduleGroup, error: &Error) -> Wait<'static, usize> {
    has! {
        Error: kind origin;
        ErrorKind: Full Empty Declined Closed TimedOut Canceled Failed Panicked Unrouted NoReply TooManyThreads InvalidPolicy InvalidState Os;
        Wait<'_, M>: timeout deadline block;
        Policy: new name with_min_concurrency min_concurrency with_max_concurrency max_concurrency with_priority priority;
        Policy: with_oversubscription_factor oversubscription_factor with_thread_priority thread_priority with_protocol protocol;
        Policy: with_pinning pinning with_stack_size stack_size with_max_threads max_threads with_replace_blocked replace_blocked;
        Policy: with_resource_manager resource_manager;
        Protocol: Locality ForwardProgress;
        Pinning: Off Node Core;
        ThreadPriority: Low Normal High;
        Scheduler: new set_default_policy reset_default_policy id policy stats attach register_shutdown_event;
        Scheduler: create_schedule_group create_schedule_group_on;
        ScheduleGroup: scheduler;
        CurrentScheduler: create get try_get policy register_shutdown_event create_schedule_group;
        AttachGuard: detach;
        Task<M>: join join_async;
        Event: new set reset is_set wait wait_async;
        Context: current id block unblock yield_now yield_async sleep sleep_async is_canceling;
    }
    let SchedulerStats {
        virtual_processors, cpus, threads, running_threads, waiting_threads, ..
    } = scheduler.stats();
    let SchedulerStats {
        replaced_threads,
        tasks_run,
        pinned_threads,
        pinning_error,
        priority_error,
        ..
    } = scheduler.stats();
    let _: ([usize; 6], u64, Vec<Cpu>, [Option<String>; 2]) = (
        [
            virtual_processors,
            threads,
            running_threads,
            waiting_threads,
            replaced_threads,
            pinned_threads,
        ],
        tasks_run,
        cpus,
        [pinning_error, priority_error],
    );
    (
        Policy::new().with_name("").with_thread_wrapper(Worker::run),
        error.downcast_ref::<std::io::Error>(),
    );
    (scheduler.schedule_task(|| {}), scheduler.spawn(|| 1), scheduler.spawn_async(async { 1 }));
    (group.schedule_task(|| {}), group.spawn(|| 1), group.spawn_async(async { 1 }));
    (
        CurrentScheduler::schedule_task(|| {}),
        Context::oversubscribe(|| 1),
        Context::now(),
        Context::timeout(Duration::ZERO, async {}),
        block_on(Event::all([])),
    );
    Event::any([])
}

struct Custom;

impl Behavior for Custom {
    type In = M;
    type Out = M;

    fn on_message(&mut self, _: M, _: &mut Emitter<'_, M>) -> Result<(), BoxError> {
        has!(Self: on_demand on_timer on_close held; Emitter<'_, M>: emit set_timer close count_dropped;);
        Ok(())
    }
}

fn blocks(
    target: &dyn Target<In = M>,
    source: &dyn Source<Out = M>,
    block: &dyn Block,
    errors: &Inlet<Error>,
    message: fn() -> M,
) {
    has! {
        SendError<M>: kind error into_inner try_into_inner;
        Sending<'_, M>: timeout deadline block into_inner;
        Inlet<M>: inlet send try_send send_and_wait send_unbounded send_async send_and_wait_async into_sender;
        Outlet<M>: outlet receive try_receive receive_async into_receiver link_target link_with;
        Call<M>: name stats network close cancel wait wait_async;
        Receiver<M>: next_async into_iter receive_many receive_many_async network;
        Sender<M>: send_many send_many_async network;
        Link: unlink;
        LinkOptions<M>: new isolated overflow;
        Overflow: Wait Grow DropNewest;
        JoinType: Greedy NonGreedy;
        OneOf<M, M>: A B C D E F G H;
        Network: cancel wait wait_async drain drain_async stats to_dot stall_report profile;
        concrt::blocks::Profile: stages bottleneck since;
        UnboundedBuffer<M>: new; BoundedBuffer<M>: new; Broadcast<u8>: new; OverwriteBuffer<u8>: new; SingleAssignment<u8>: new;
        Timer<u8>: once repeating start pause stop;
        BlockBuilder<u8>: new parallel capacity skip_errors errors_to batch;
        BlockBuilder<u8>: bounded_buffer unbounded_buffer overwrite_buffer single_assignment broadcast;
        Pipeline<'static, M>: from_source capacity start;
    }
    let _ = |stage: concrt::blocks::StageProfile| -> (String, u64, usize, [Duration; 4]) {
        let concrt::blocks::StageProfile {
            name,
            messages,
            width,
            busy,
            blocked,
            starved,
            runnable,
            ..
        } = stage;
        (name, messages, width, [busy, blocked, starved, runnable])
    };
    let _ = |pipeline: Pipeline<'static, M>| pipeline.with_network(|_: Network| {});
    let BlockStats {
        name,
        accepted,
        processed,
        pending,
        dropped_input,
        produced,
        delivered,
        held,
        dropped_output,
        errors: count,
        ..
    } = block.stats();
    let _: (String, [u64; 9]) = (
        name,
        [
            accepted,
            processed,
            pending,
            dropped_input,
            produced,
            delivered,
            held,
            dropped_output,
            count,
        ],
    );
    (
        aal::send(target, message()),
        aal::asend(target, message()),
        aal::receive(source),
        aal::try_receive(source),
    );
    let (sender, receiver) = channel::<M>(1);
    (sender.fail(""), receiver.fail(""), LinkOptions::<M>::new().filter(|_| true));
    (
        receive_any([source]),
        receive_any_async([source]),
        receive_all([source]),
        receive_all_async([source]),
    );
    (
        Transformer::new(|m: M| m),
        Call::<M>::new(drop),
        Choice::new([source]),
        Join::new([source], JoinType::Greedy),
    );

    let serial = || {
        BlockBuilder::<M>::new()
            .name("")
            .on(CurrentScheduler::get())
            .capacity_by(1, |_| 1)
            .filter(|_| true)
            .errors_to(errors)
            .tie(&channel::<u8>(1).0)
    };
    (
        serial().transform(|m| m),
        serial().try_transform(Ok),
        serial().transform_async(|m| async { Ok(m) }),
    );
    (serial().call(drop), serial().try_call(|_| Ok(())), serial().call_async(|_| async { Ok(()) }));
    (serial().call_with((), |(), _| Ok(()), Ok), serial().flat_map(Some), serial().custom(Custom));
    let wide = || serial().parallel(2).unordered().ordered_by(|_| 1);
    (
        wide().transform(|m| m),
        wide().try_transform(Ok),
        wide().transform_async(|m| async { Ok(m) }),
        wide().transform_with(message, |_, m| Ok(m)),
    );
    (wide().call(drop), wide().try_call(|_| Ok(())), wide().call_async(|_| async { Ok(()) }));
    let sourced = BlockBuilder::<Infallible>::new;
    (
        sourced().timer(Duration::ZERO, None, 1),
        sourced().choice([source]),
        sourced().join([source], JoinType::Greedy),
    );

    let pipeline = Pipeline::new([message()])
        .map(|m| m)
        .try_map(Ok)
        .par_map(1, |m| m)
        .try_par_map(1, Ok)
        .filter(|_| true);
    pipeline.flat_map(Some).name("").through(UnboundedBuffer::new()).for_each(drop);
    Pipeline::try_new([Ok::<_, Error>(1)]).try_for_each(|_| Ok(()));
}

impl Actor for Custom {
    type Message = Reply<M>;

    async fn handle(&mut self, _: Reply<M>, _: &ActorContext<Reply<M>>) -> Result<(), BoxError> {
        has!(Self: started stopped; ActorContext<M>: address stop; Reply<M>: send;);
        Ok(())
    }
}

/// Closures borrow `local`, and the state of `map_local` is not `Send`.
fn stages(local: &u8, target: &dyn Target<In = u8>, group: &Scheduler) -> Result<Vec<M>> {
    are!([Clone + Debug + Send + Sync] Batching<M>);
    are!([Clone + Debug + Send + Sync] Budget);
    are!([Copy + Debug + Eq + Send + Sync] Backoff);
    has! {
        Batching<M>: new max_age;
        Budget: new used peak;
        Backoff: new attempts;
        Pipeline<'static, M>: adaptive blocking auto_width;
        BlockBuilder<M, Parallel>: blocking auto_width;
        Pipeline<'static, M>: merge take until batch throttle debounce keep_latest unordered skip_errors send_to;
    }
    fn is_send(_: impl Future + Send) {}
    let (backoff, call) =
        (Backoff::new(Duration::ZERO, Duration::ZERO), || Err::<M, M>(unimplemented()));
    (backoff.retry(call), backoff.retry_if(call, |_| true));
    is_send(backoff.retry_async(async || call()));
    is_send(backoff.retry_if_async(async || call(), |_| true));
    let block: Transformer<M, M> = BlockBuilder::new().pipeline(|all| all.take(1));
    is_send(Pipeline::from_source(&block).collect_async::<Vec<M>>());
    #[cfg(feature = "futures")]
    Pipeline::<M>::from_stream(block.into_receiver().into_stream());

    let fallible = |n| Ok([Ok::<_, std::io::Error>(n + *local)]);
    Pipeline::new([1u8])
        .filter_map(|n| Some(n + *local))
        .take_while(|n| n < local)
        .par_flat_map(1, |n| [n, *local])
        .try_flat_map(fallible)
        .try_par_flat_map(1, fallible)
        .map_async(1, |n| async move { Ok(n + *local) })
        .map_local(1, || Ok(std::rc::Rc::new(local)), |state, n| Ok(n + ***state))
        .map_by_key(1, |n| n % local, |_: &mut Option<M>, n| Ok(Ok(n + *local)))
        .divert_errors(target)
        .tee(target)
        .zip(Pipeline::new([unimplemented::<M>()]))
        .batch_by_key(Batching::new(1).max_weight(1, |_| 1), |(n, _)| n % local)
        .fold_by_key(1, None, |_| *local, unimplemented, |_, _| _ = local)
        .charge(&Budget::new(1), |_| 1)
        .on(group)
        .map(|(_, state)| state)
        .collect()
}

fn agents(context: &AgentContext, done: Done, sender: &Sender<M>) {
    has! {
        AgentStatus: Created Runnable Started Done Canceled Failed;
        Agent<M>: handle join join_async;
        AgentHandle: start cancel stop status status_port wait wait_async;
        AgentContext: agent is_stopping defer_done;
        Done: done;
        Restart: never at_most backoff;
        AgentBuilder: keep_unhandled discard_unhandled;
        Trigger: cancel;
        WeakAddress<M>: upgrade;
        Registry<Key, M>: active close wait wait_async;
        Address<M>: agent close take_unhandled network downgrade;
    }
    let builder = || AgentBuilder::new().name("").on(CurrentScheduler::get());
    let all = [
        Agent::new(|_| Ok(())),
        Agent::new_async(|_| async { Ok(()) }),
        builder().build(|_| Ok(())),
        builder().build_async(|_| async { Ok(()) }),
    ];
    (
        agents::wait_for_all(&all),
        agents::wait_for_all_async(&all),
        agents::wait_for_one(&all),
        agents::wait_for_one_async(&all),
    );
    (context.tie(sender), done.fail(""));
    Address::spawn(Custom).ask(|reply| reply);
    builder()
        .spawn_actor(UnboundedBuffer::new(), Restart::never(), || Custom)
        .ask_async(|reply| reply);
    let registries = [
        Registry::new(Restart::never(), |_: &Key| Custom),
        builder().tie(sender).registry(1, Restart::never(), |_: &Key| Custom),
    ];
    let _: Result<M> = agents::ask(&registries[0], |reply| (unimplemented(), reply));
    let _answer: Wait<'_, M> =
        agents::ask_async(&registries[1] as &dyn Target<In = _>, |reply| (unimplemented(), reply));
}

fn triggers(
    cx: &ActorContext<M>,
    source: &dyn Source<Out = M>,
    agent: &AgentHandle,
) -> [Trigger; 5] {
    are!([Clone + Debug + Send + Sync + Unpin] WeakAddress<M>, Registry<Key, M>);
    are!([Debug + Send + Sync] Trigger);
    are!([Clone + Default + Send + Sync + Unpin] AgentBuilder);
    cx.stop_when_idle(Duration::ZERO);
    let _: Address<Reply<M>> = cx.spawn_child(Restart::never(), || Custom);
    let [a, b, c, d, e] = unimplemented::<[M; 5]>();
    [
        cx.after(Duration::ZERO, a),
        cx.every(Duration::ZERO, move || (&b, unimplemented()).1),
        cx.pipe(async { c }),
        cx.subscribe(source, move |message| (&d, message).1),
        cx.watch(agent, |_: Result<()>| e),
    ]
}

fn parallel(items: &mut [u8]) {
    has! {
        TaskGroup<'_>: cancel is_canceled;
        CriticalSection<M>: new lock lock_async try_lock into_inner;
        ReaderWriterLock<u8>: new read read_async try_read write write_async try_write into_inner;
        ConcurrentQueue<M>: new push pop len is_empty;
        ConcurrentVec<M>: new push get len is_empty iter into_vec;
    }
    (
        task_group(|group| group.spawn(|_| {})),
        parallel_invoke(|| 1, || 2),
        parallel_for(0..1, drop),
        try_parallel_for(0..1, |_| Ok(())),
    );
    (
        parallel_for_each(items, |_| {}),
        parallel_for_each_mut(items, |_| {}),
        parallel_map(items, |&n| n),
    );
    (
        try_parallel_for_each(items, |_| Ok(())),
        try_parallel_for_each_mut(items, |_| Ok(())),
        parallel_reduce(items, || 0, |&n| n, u8::max),
    );
    let sums = Combinable::new(|| 0);
    (sums.with(|sum| *sum), sums.combine(u8::max));
}
