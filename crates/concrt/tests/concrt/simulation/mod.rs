//! `concrt::sim`, which runs a program in a deterministic *world* with virtual time.

mod backoff;
mod cleanup;
mod determinism;
mod failure_reports;
mod finding_races;
mod isolation;
mod unobserved_panics;
mod virtual_time;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use concrt::BoxError;
use concrt::agents::{ActorContext, Reply};
use concrt::prelude::*;
use concrt_testing::assert_says;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Returns the message with which `code` panics, and panics if `code` does not.
#[track_caller]
fn panic_of<T>(code: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(code)).err().expect("it panics");
    let text = payload.downcast_ref::<&str>().map(|&text| text.to_owned());
    text.unwrap_or_else(|| *payload.downcast().expect("the payload is text"))
}

/// Starts a blocking agent.
fn start<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Agent<T> {
    let agent = AgentBuilder::new().name(name).build(|_| body());
    agent.start();
    agent
}

/// An actor that holds a number.
struct Account(i64);

enum Request {
    Balance(Reply<i64>),
    Add(i64),
    /// Subtracts the amount, if the balance covers it.
    Withdraw(i64),
}

impl Actor for Account {
    type Message = Request;

    async fn handle(
        &mut self,
        request: Request,
        _: &ActorContext<Request>,
    ) -> Result<(), BoxError> {
        match request {
            Request::Balance(reply) => reply.send(self.0),
            Request::Add(amount) => self.0 += amount,
            Request::Withdraw(amount) if amount <= self.0 => self.0 -= amount,
            Request::Withdraw(_) => {}
        }
        Ok(())
    }
}
