//! A wait that hangs prints why on standard error, and one that is only slow prints nothing.

use std::time::Duration;

use concrt::BoxError;
use concrt::agents::{ActorContext, Reply, Restart};
use concrt::prelude::*;
use concrt::scheduler::{Context, Event};
use concrt_testing::{send_all, stderr_of_own_process};

/// Longer than it takes for a stall to be reported.
const PAST_THE_REPORT: Duration = Duration::from_secs(16);

/// Starts a thread that calls `wait` with a full block of this `name`, and with an agent that is
/// blocked in sending to that block.
fn hang(name: &'static str, wait: fn(BoundedBuffer<u8>, Agent)) {
    std::thread::spawn(move || {
        let full = BlockBuilder::new().name(name).capacity(1).bounded_buffer();
        let target = full.clone();
        let sender = Agent::new(move |_| Ok((0..2).try_for_each(|n| target.send(n))?));
        sender.start();
        wait(full, sender);
    });
}

#[test]
fn a_stall_is_reported_once_unless_a_call_runs_or_a_timer_is_set() {
    let Some(errors) = stderr_of_own_process(&[]) else {
        hang("for a run", |full, _| _ = Pipeline::new(0..9).send_to(&full));
        hang("for a network", |full, _| _ = full.network().wait());
        hang("for a block", |full, _| _ = full.wait());
        hang("for an agent", |_, sender| _ = sender.wait());
        hang("for a function", |full, _| {
            _ = Pipeline::new(0..9).map(move |n| full.send(n).is_ok()).for_each(drop)
        });
        hang("for a drain", |full, _| {
            let relay = Call::new(move |n| _ = full.send(n));
            // The first message may take the block's only place before the agent does.
            send_all(&relay, [1, 2]);
            _ = relay.network().drain();
        });
        let endless = || Pipeline::new(0u32..).name("slow").capacity(1);
        std::thread::spawn(move || endless().for_each(|_| std::thread::sleep(PAST_THE_REPORT)));
        std::thread::spawn(move || {
            endless().map(|_| Context::sleep(PAST_THE_REPORT)).capacity(1).for_each(drop)
        });
        std::thread::spawn(move || {
            endless().throttle(1, PAST_THE_REPORT).capacity(1).for_each(drop)
        });
        std::thread::spawn(move || endless().for_each(|_| _ = Event::new().wait()));
        std::thread::sleep(PAST_THE_REPORT);
        return;
    };
    let reports: Vec<_> = errors.split("concrt: nothing has moved for 10s").skip(1).collect();
    for name in ["a run", "a network", "a block", "an agent", "a function", "a drain"] {
        let finding = format!("\"for {name}\" is full");
        assert_eq!(
            reports.iter().filter(|report| report.contains(&finding)).count(),
            1,
            "{name}: {errors}"
        );
    }
    assert_eq!(reports.len(), 6, "{errors}");
}

enum Request {
    /// Asks the other actor to ask this one back.
    Ask(Address<Request>),
    AskBack(Address<Request>, Reply<()>),
    Answer(Reply<()>),
    /// Pipes a future that takes this long.
    Pipe(Duration),
    Rest,
}

struct Asker;

impl Actor for Asker {
    type Message = Request;

    async fn handle(
        &mut self,
        request: Request,
        cx: &ActorContext<Request>,
    ) -> Result<(), BoxError> {
        match request {
            Request::Ask(other) => {
                other.ask_async(|reply| Request::AskBack(cx.address(), reply)).await?
            }
            Request::AskBack(other, reply) => reply.send(other.ask_async(Request::Answer).await?),
            Request::Answer(reply) => reply.send(()),
            Request::Pipe(time) => {
                _ = cx.pipe(async move {
                    _ = Context::sleep_async(time).await;
                    Request::Rest
                })
            }
            Request::Rest => {}
        }
        Ok(())
    }
}

#[test]
fn a_cycle_of_asks_and_a_closed_actor_that_waits_for_a_pipe_say_so_once() {
    let Some(errors) = stderr_of_own_process(&[]) else {
        let [first, second, endless, brief] = ["first", "second", "endless", "brief"].map(|name| {
            AgentBuilder::new().name(name).spawn_actor(
                UnboundedBuffer::new(),
                Restart::never(),
                || Asker,
            )
        });
        send_all(&first, [Request::Ask(second)]);
        for (actor, time) in [(endless, Duration::MAX), (brief, Duration::from_secs(1))] {
            send_all(&actor, [Request::Pipe(time)]);
            actor.close();
        }
        std::thread::sleep(PAST_THE_REPORT);
        return;
    };
    let count = |text| errors.matches(text).count();
    let endless = r#"actor "endless" has been closed for 10s"#;
    assert_eq!(["there is a cycle of asks", endless, "concrt: "].map(count), [1, 1, 2], "{errors}");
}
