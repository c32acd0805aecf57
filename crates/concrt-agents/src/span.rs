//! The span of an agent, for the feature `tracing`.
//!
//! A span keeps its parent open, and subscribers close a line of them by recursion. So an agent's span
//! is the child of its maker's only for so many generations. The next is a root that follows from it.

use std::cell::Cell;

use crate::scheduler::internal::sync::local;
use crate::scheduler::internal::tracing;

const MOST_GENERATIONS: u8 = 16;
const NAME: &str = "agent";
/// Users' filters name it.
const TARGET: &str = "concrt_scheduler::trace";

local! {
    /// That of the agent whose code is running, or 0.
    static GENERATION: Cell<u8> = Cell::new(0);
}

pub(crate) struct Span {
    span: tracing::Span,
    generation: u8,
}

impl Span {
    /// It asks for the name only if somebody listens.
    pub(crate) fn new<'a>(name: impl FnOnce() -> &'a str) -> Self {
        let current = tracing::Span::current();
        let is_ours = |span: &tracing::Metadata<'_>| span.module_path() == Some(module_path!());
        let makers = match GENERATION.try_with(Cell::get).unwrap_or(0) {
            // An agent's span that was carried to a task or thread may be of any generation.
            0 if current.metadata().is_some_and(is_ours) => MOST_GENERATIONS,
            generation => generation,
        };
        if makers < MOST_GENERATIONS {
            let span = tracing::info_span!(target: TARGET, NAME, name = name());
            return Self { span, generation: makers + 1 };
        }
        let span = tracing::info_span!(target: TARGET, parent: None, NAME, name = name());
        span.follows_from(current);
        Self { span, generation: 1 }
    }

    /// Runs `f`, which must not unwind, inside it.
    pub(crate) fn in_scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let outer = GENERATION.with(|generation| generation.replace(self.generation));
        let output = self.span.in_scope(f);
        GENERATION.with(|generation| generation.set(outer));
        output
    }
}
