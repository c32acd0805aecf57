//! loom models of an agent's life.

use std::sync::Arc;

use crate::scheduler::internal::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::scheduler::internal::sync::{model, thread};
use crate::scheduler::{ErrorKind, Event};
use crate::{Agent, AgentStatus};

#[test]
fn either_the_cancel_succeeds_or_the_body_runs() {
    model(3, 1, || {
        let ran = Arc::new(AtomicBool::new(false));
        let body = ran.clone();
        let agent = Agent::new(move |_| Ok(body.swap(true, Relaxed)));
        let handle = agent.handle().clone();
        let canceler = thread::spawn(move || handle.cancel());
        agent.start();
        let (outcome, canceled) = (agent.wait(), canceler.join().unwrap());
        assert_eq!((outcome.is_err(), !ran.load(Relaxed)), (canceled, canceled));
        assert_eq!(
            agent.status(),
            if canceled { AgentStatus::Canceled } else { AgentStatus::Done }
        );
    });
}

#[test]
fn a_stop_reaches_a_wait_that_is_just_beginning() {
    model(3, 1, || {
        let agent = Agent::new(|_| Ok(Event::new().wait()?));
        agent.start();
        agent.stop();
        assert_eq!(agent.join().unwrap_err().kind(), ErrorKind::Canceled);
    });
}
