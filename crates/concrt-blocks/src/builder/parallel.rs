//! The kinds of block that handle several messages at a time.

use std::hash::{BuildHasher, Hash, RandomState};

use concrt_scheduler::BoxError;

use super::{BlockBuilder, Parallel};
use crate::engine::parallel::{self, Callee, Lanes, Order, Scratch};
use crate::{Call, Transformer};

impl<I: Send + 'static> BlockBuilder<I, Parallel> {
    /// Lets results leave as they are finished.
    pub fn unordered(mut self) -> Self {
        self.options.order = Order::Any;
        self.options.screen.iter_mut().for_each(|screen| screen.key = None);
        self
    }

    /// Handles the messages of one key one after another, and those of different keys in any order.
    pub fn ordered_by<K: Hash + Eq>(
        mut self,
        key: impl Fn(&I) -> K + Send + Sync + 'static,
    ) -> Self {
        // Two keys with one hash merely wait for each other.
        let hasher = RandomState::new();
        self.screen().key = Some(Box::new(move |message| hasher.hash_one(key(message))));
        self.options.order = Order::Key;
        self
    }

    /// A transformer that gives what `function` returns.
    #[track_caller]
    pub fn transform<O: Send + 'static>(
        self,
        function: impl Fn(I) -> O + Send + Sync + 'static,
    ) -> Transformer<I, O> {
        self.try_transform(move |message| Ok(function(message)))
    }

    /// A transformer whose function can fail.
    #[track_caller]
    pub fn try_transform<O: Send + 'static>(
        self,
        function: impl Fn(I) -> Result<O, BoxError> + Send + Sync + 'static,
    ) -> Transformer<I, O> {
        let plain = move |_: &mut Scratch, message| function(message).map(Some);
        self.in_lanes(&"transformer", Callee::Plain(Box::new(plain)), None)
    }

    /// A transformer with state that is used again, such as a buffer or a connection. `init` makes
    /// one whenever a call finds none free, so there are at most `width`.
    #[track_caller]
    pub fn transform_with<S: Send + 'static, O: Send + 'static>(
        self,
        init: impl Fn() -> S + Send + Sync + 'static,
        function: impl Fn(&mut S, I) -> Result<O, BoxError> + Send + Sync + 'static,
    ) -> Transformer<I, O> {
        let plain = move |scratch: &mut Scratch, message| {
            let state = scratch.get_or_insert_with(|| Box::new(init())).downcast_mut();
            function(state.expect("only `init` makes scratch"), message).map(Some)
        };
        self.in_lanes(&"transformer", Callee::Plain(Box::new(plain)), None)
    }

    /// A transformer that has up to `width` of `function`'s futures in flight.
    #[track_caller]
    pub fn transform_async<O: Send + 'static, U>(
        self,
        function: impl Fn(I) -> U + Send + Sync + 'static,
    ) -> Transformer<I, O>
    where
        U: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        self.in_lanes(
            &"transformer",
            Callee::futures(move |_, message| function(message), Some),
            None,
        )
    }

    /// A call of `function` on each message.
    #[track_caller]
    pub fn call(self, function: impl Fn(I) + Send + Sync + 'static) -> Call<I> {
        self.try_call(move |message| {
            function(message);
            Ok(())
        })
    }

    /// A call whose function can fail.
    #[track_caller]
    pub fn try_call(
        self,
        function: impl Fn(I) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Call<I> {
        let plain = move |_: &mut Scratch, message| function(message).map(|()| None);
        self.in_lanes(&"call", Callee::Plain(Box::new(plain)), None).into_call()
    }

    /// A call that has up to `width` of `function`'s futures in flight.
    #[track_caller]
    pub fn call_async<U>(self, function: impl Fn(I) -> U + Send + Sync + 'static) -> Call<I>
    where
        U: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let callee = Callee::futures(move |_, message| function(message), |()| None);
        self.in_lanes(&"call", callee, None).into_call()
    }

    #[track_caller]
    pub(crate) fn in_lanes<O: Send + 'static>(
        mut self,
        kind: &'static &'static str,
        callee: Callee<I, O>,
        scratch: Scratch,
    ) -> Transformer<I, O> {
        let lanes = Lanes { width: self.options.width, order: self.options.order, callee, scratch };
        let (inlet, outlet) = parallel::build(self.setup(kind), lanes, self.options.on_error);
        Transformer { inlet, outlet }
    }
}
