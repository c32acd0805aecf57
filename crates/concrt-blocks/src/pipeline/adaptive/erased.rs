//! A link whose message type is known again only to the stage before it.
//!
//! `Any` cannot hold it, since it borrows. Handing each message over as an `Any` would be safe, at the
//! price of a second dynamic call for each stage, and of the tail calls between maps.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::marker::PhantomData;

use super::link::Sink;

trait Anything {}

impl<T> Anything for T {}

type BoxSink<'a, 'env, T> = Box<dyn Sink<'a, 'env, T> + 'a>;

pub(super) struct AnyLink<'a, 'env> {
    message: TypeId,
    /// A `BoxSink` of that message type.
    sink: Box<dyn Anything + 'a>,
    /// Both are invariant, so it comes out with the lifetimes that it went in with.
    lifetimes: PhantomData<(*mut &'a (), *mut &'env ())>,
}

impl<'a, 'env: 'a> AnyLink<'a, 'env> {
    pub(super) fn new<T: 'static>(sink: BoxSink<'a, 'env, T>) -> Self {
        Self { message: TypeId::of::<T>(), sink: Box::new(sink), lifetimes: PhantomData }
    }

    pub(super) fn downcast<T: 'static>(self) -> BoxSink<'a, 'env, T> {
        assert_eq!(self.message, TypeId::of::<T>(), "a stage takes what the one before gives");
        // SAFETY: `new` has boxed a `BoxSink` with these lifetimes, and with the message type just checked.
        *unsafe { Box::from_raw(Box::into_raw(self.sink).cast::<BoxSink<'a, 'env, T>>()) }
    }
}
