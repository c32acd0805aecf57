//! Finds a `Some` that would come back as `None`. MessagePack writes a `Some` as its contents
//! alone, and both `None` and `()` as nil.

use std::fmt::Display;

use rmp_serde::encode::Error;
use serde::ser::{self, Serialize, Serializer};

type Checked = Result<(), Error>;

/// Fails if there is such a `Some` anywhere in `value`.
pub(super) fn check(value: &(impl Serialize + ?Sized)) -> Checked {
    value.serialize(Search { is_in_some: false })
}

/// A serializer that writes nothing.
struct Search {
    /// Whether the value is all the contents of a `Some`.
    is_in_some: bool,
}

/// Implements the methods for values that are never nil. Each returns `Ok` of its `$result`.
macro_rules! accept {
    ($type:ty = $result:expr; $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$type, Error> {
            Ok($result)
        }
    )*};
}

impl Serializer for Search {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    accept! {
        () = ();
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64) serialize_bool(bool) serialize_char(char)
        serialize_str(&str) serialize_bytes(&[u8])
        serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
    }

    accept! {
        Parts = Parts;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Checked {
        value.serialize(Self { is_in_some: true })
    }

    fn serialize_none(self) -> Checked {
        self.serialize_unit()
    }

    fn serialize_unit(self) -> Checked {
        let cause = "it has a value like `Some(None)` or `Some(())`, which would come back as \
                     `None`; use an enum or a `bool` in place of that `Option`";
        if self.is_in_some { Err(ser::Error::custom(cause)) } else { Ok(()) }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Checked {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, _: &str, value: &T) -> Checked
    where
        T: Serialize + ?Sized,
    {
        check(value)
    }

    fn collect_str<T: Display + ?Sized>(self, _: &T) -> Checked {
        Ok(())
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Checks each part of a collection, a tuple or a struct.
struct Parts;

macro_rules! check_parts {
    ($($trait:ident { $($method:ident($($name:ty)?))* })*) => {$(
        impl ser::$trait for Parts {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Checked {
                check(part)
            })*

            fn end(self) -> Checked {
                Ok(())
            }
        }
    )*};
}

check_parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&str) }
    SerializeStructVariant { serialize_field(&str) }
}
