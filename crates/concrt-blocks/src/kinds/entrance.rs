//! The buffer at the head of a chain of blocks that passes for one block.

use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use super::buffer::{pass_run_through, pass_through};
use crate::core::{
    Admitted, Delivery, Engine, Inlet, Kind, Node, Outlet, Setup, Status, Store, Tag,
};

type Parts = Vec<Arc<dyn Node>>;

struct Entrance<T> {
    parts: Parts,
    may_stop: bool,
    message: PhantomData<fn(T) -> T>,
}

/// Also gives the function that tells it of its parts, once those are built on its outlet, and whether
/// they may end its input early.
pub(crate) fn build<T: Send + 'static>(
    setup: Setup<T>,
) -> (Inlet<T>, Outlet<T>, impl FnOnce(Parts, bool)) {
    let mut this = Weak::new();
    let (inlet, outlet) = Engine::build(setup, |block, _| {
        this = block.clone();
        Entrance { parts: Vec::new(), may_stop: false, message: PhantomData }
    });
    let block = this.upgrade().expect("the inlet keeps it");
    (inlet, outlet, move |parts, may_stop| {
        let kind = &mut block.lock().kind;
        (kind.parts, kind.may_stop) = (parts, may_stop);
    })
}

impl<T: Send + 'static> Kind for Entrance<T> {
    type In = T;
    type Out = T;
    type Shared = ();
    const DELIVERY: Delivery = Delivery::Buffered;

    #[inline(always)]
    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        pass_through(message, tag, store);
    }

    fn accept_run(&mut self, run: Admitted<'_, T>, store: &mut Store<T>) {
        pass_run_through(run, store);
    }

    fn status(&self, _: &Store<T>) -> Status {
        Status { may_stop: self.may_stop, ..Status::default() }
    }

    fn parts(block: &Engine<Self>) -> Parts {
        block.lock().kind.parts.clone()
    }
}
