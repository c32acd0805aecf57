//! Sequences of MessagePack values, in which a struct is a map with the names of its fields.

mod options;
mod strict;

use concrt_blocks::scheduler::BoxError;
use rmp_serde::decode::ReadReader;
use rmp_serde::{Deserializer, Serializer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::strict::Strict;

/// A type that a checkpoint can hold: any that has serde's `Serialize` and `Deserialize`, and
/// borrows nothing.
#[diagnostic::on_unimplemented(
    message = "a checkpoint cannot hold `{Self}`",
    note = "derive `serde::Serialize` and `serde::Deserialize` for it"
)]
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

pub(crate) struct Encoder<'a>(pub(crate) &'a mut Vec<u8>);

impl Encoder<'_> {
    #[inline]
    pub(crate) fn put(&mut self, value: &impl Serialize) -> Result<(), BoxError> {
        options::check(value)?;
        Ok(value.serialize(&mut Serializer::new(&mut *self.0).with_struct_map())?)
    }
}

pub(crate) struct Decoder<'a>(Deserializer<ReadReader<&'a [u8]>>);

impl<'a> Decoder<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(Deserializer::new(bytes))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.get_ref().is_empty()
    }

    #[inline]
    pub(crate) fn take<T: DeserializeOwned>(&mut self) -> Result<T, BoxError> {
        Ok(T::deserialize(Strict(&mut self.0, &[]))?)
    }
}
