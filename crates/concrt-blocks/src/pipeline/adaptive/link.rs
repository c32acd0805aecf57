//! A stage on the caller.
//!
//! Only [`Sink::push`] is compiled for each operator. For a map it is the function and a jump to the next.

use concrt_scheduler::internal::sync::atomic::AtomicBool;
use concrt_scheduler::internal::{go_on, holds_endings};
use concrt_scheduler::{Error, Result};

use super::Shared;
use crate::core::{Owner, Queue, blame, user_code};
use crate::exec::direct::{self, Answer};
use crate::exec::serial::Begun;
use crate::exec::{BoxOperator, Emitter, Event, Input, OnError, Operator, Style};
use crate::pipeline::assembly::Assembly;
use crate::pipeline::settings::Settings;
use crate::pipeline::venue::Staged;

pub(super) type BoxLink<'a, 'env> = Box<dyn Link<'a, 'env> + 'a>;

pub(super) trait Link<'a, 'env> {
    /// Finishes what the later links have begun, and then its own, unless the chain is cut first.
    fn resume(&mut self, shared: &Shared);

    /// Whether it has finished all that it has begun.
    fn is_through(&self) -> bool;

    /// Tells it that its input has ended.
    fn close(&mut self, is_failing: bool, shared: &Shared);

    /// Drops the user's code, whose senders then end as their `owner` has, and gives the next link.
    fn retire(self: Box<Self>, owner: Owner) -> (Option<BoxLink<'a, 'env>>, Result<()>);

    /// Adds a block in its place, and gives the next link.
    fn into_block(self: Box<Self>, assembly: &mut Assembly<'_, 'env>) -> Option<BoxLink<'a, 'env>>;
}

pub(super) trait Sink<'a, 'env, T>: Link<'a, 'env> {
    /// Call it only while the chain is not cut, and so no link has anything left to finish.
    fn push(&mut self, message: T, shared: &Shared);
}

/// How a link becomes a block.
pub(in crate::pipeline) enum Rebuild<'env, I, O> {
    Serial,
    /// The function is given the operator if that is in the middle of a message.
    Lanes(Box<BuildLanes<'env, I, O>>),
}

type BuildLanes<'env, I, O> =
    dyn FnOnce(Settings, &mut Assembly<'_, 'env>, Option<BoxOperator<'env, I, O>>) + 'env;

pub(super) struct Stage<'a, 'env, P: Operator> {
    operator: P,
    rest: Rest<'a, 'env, P::In, P::Out>,
}

/// All of a link that does not depend on its operator's type.
struct Rest<'a, 'env, I, O> {
    next: Box<dyn Sink<'a, 'env, O> + 'a>,
    begun: Begun<O>,
    depth: usize,
    settings: Settings,
    rebuild: Rebuild<'env, I, O>,
}

pub(super) fn of<'a, 'env, P: Operator>(
    operator: P,
    settings: Settings,
    rebuild: Rebuild<'env, P::In, P::Out>,
    depth: usize,
    next: Box<dyn Sink<'a, 'env, P::Out> + 'a>,
) -> Stage<'a, 'env, P> {
    let begun = Begun { results: Queue::default(), is_suspended: false };
    Stage { operator, rest: Rest { next, begun, depth, settings, rebuild } }
}

impl<'a, 'env: 'a, P> Sink<'a, 'env, P::In> for Stage<'a, 'env, P>
where
    P: Staged<'env>,
{
    fn push(&mut self, message: P::In, shared: &Shared) {
        let Self { operator, rest } = self;
        if operator.style() != Style::Function {
            return rest.handle(operator, Input::Message(message), false, shared);
        }
        let (mut result, cut) = (None, AtomicBool::new(false));
        let keep = |made, _| result = Some(made);
        let Answer { error, wants_no_more, .. } =
            direct::call(|out| operator.on_message(message, out), keep, &cut, (0, false));
        if error.is_some() || wants_no_more || holds_endings() {
            rest.conclude(result, error, wants_no_more, shared);
        } else if let Some(result) = result {
            rest.next.push(result, shared);
        }
    }
}

impl<'a, 'env: 'a, P> Link<'a, 'env> for Stage<'a, 'env, P>
where
    P: Staged<'env>,
{
    fn resume(&mut self, shared: &Shared) {
        self.rest.next.resume(shared);
        self.rest.finish(&mut self.operator, shared);
    }

    fn is_through(&self) -> bool {
        self.rest.begun.results.is_empty() && !self.rest.begun.is_suspended
    }

    fn close(&mut self, is_failing: bool, shared: &Shared) {
        self.rest.handle(&mut self.operator, Input::Event(Event::Close), is_failing, shared);
    }

    fn retire(self: Box<Self>, owner: Owner) -> (Option<BoxLink<'a, 'env>>, Result<()>) {
        self.rest.retire(Box::new(self.operator), owner)
    }

    fn into_block(self: Box<Self>, assembly: &mut Assembly<'_, 'env>) -> Option<BoxLink<'a, 'env>> {
        self.rest.into_block(Box::new(self.operator), assembly)
    }
}

impl<'a, 'env: 'a, I: Send + 'static, O: Send + 'static> Rest<'a, 'env, I, O> {
    fn handle(
        &mut self,
        operator: &mut dyn Operator<In = I, Out = O>,
        input: Input<I>,
        is_failing: bool,
        shared: &Shared,
    ) {
        self.call(operator, input, is_failing, shared);
        self.finish(operator, shared);
    }

    /// Gives its results that wait, and the rest of its message's.
    fn finish(&mut self, operator: &mut dyn Operator<In = I, Out = O>, shared: &Shared) {
        while !shared.is_cut() {
            if let Some((result, _)) = self.begun.results.pop() {
                self.next.push(result, shared);
                shared.count(1);
            } else if self.begun.is_suspended {
                self.call(operator, Input::Event(Event::Resume), false, shared);
            } else {
                return;
            }
        }
    }

    fn call(
        &mut self,
        operator: &mut dyn Operator<In = I, Out = O>,
        input: Input<I>,
        is_failing: bool,
        shared: &Shared,
    ) {
        let (is_close, room) = (matches!(input, Input::Event(Event::Close)), shared.sampler.room());
        let Self { next, begun: Begun { results, .. }, .. } = self;
        let gathers = operator.style().is_on_demand();
        let call = |out: &mut Emitter<'_, O>| match input {
            Input::Message(message) => operator.on_message(message, out),
            Input::Event(event) => operator.on_event(event, out),
        };
        let answer = if gathers {
            // It cannot be cut short, so its results wait here.
            let keep = |result, weight| results.push(result, weight);
            direct::call(call, keep, &shared.cut, (room, is_failing))
        } else {
            let next = &mut **next;
            let push = move |result, _| next.push(result, shared);
            direct::call(call, push, &shared.cut, (room, is_failing))
        };
        self.begun.is_suspended = answer.has_suspended;
        let has_erred = answer.error.map(|error| self.fail(*error, is_close, shared)).is_some();
        go_on();
        shared.count(room - answer.room_left + usize::from(has_erred));
    }

    #[cold]
    fn fail(&mut self, error: Error, is_close: bool, shared: &Shared) {
        let Settings { on_error, name, .. } = &self.settings;
        let policy = if is_close { &OnError::Fail } else { on_error };
        if let Some(fatal) = direct::judge(policy, name, error) {
            self.begun.is_suspended = false;
            shared.end_at(self.depth, Err(fatal));
        }
    }

    /// For a function that has failed, wants no more, or has dropped a `Sender`.
    #[cold]
    fn conclude(
        &mut self,
        result: Option<O>,
        error: Option<Box<Error>>,
        wants_no_more: bool,
        shared: &Shared,
    ) {
        if error.is_none() {
            go_on();
        }
        result.into_iter().for_each(|result| self.next.push(result, shared));
        error.into_iter().for_each(|error| self.fail(*error, false, shared));
        if wants_no_more {
            shared.end_at(self.depth, Ok(()));
        }
    }

    fn retire(
        self,
        operator: BoxOperator<'env, I, O>,
        owner: Owner,
    ) -> (Option<BoxLink<'a, 'env>>, Result<()>) {
        let Self { next, begun: Begun { mut results, .. }, settings, rebuild, .. } = self;
        // One by one, since two panics in one `drop` would abort.
        let code = || user_code(|| drop(operator)).and(user_code(|| drop(rebuild)));
        let dropped = std::iter::from_fn(|| results.pop())
            .fold(owner.dropping(code), |so_far, it| so_far.and(user_code(|| drop(it))));
        (Some(next), dropped.map_err(|panic| blame(&settings.name, panic)))
    }

    fn into_block(
        self,
        operator: BoxOperator<'env, I, O>,
        assembly: &mut Assembly<'_, 'env>,
    ) -> Option<BoxLink<'a, 'env>> {
        let Self { next, begun, settings, rebuild, .. } = self;
        match rebuild {
            Rebuild::Serial => {
                let block = settings.build_serial(assembly.scope, operator, Some(begun));
                assembly.append(block, None);
            }
            Rebuild::Lanes(build) => {
                build(settings, assembly, begun.is_suspended.then_some(operator))
            }
        }
        Some(next)
    }
}
