//! Describes a type by what it asks a deserializer for. Unlike `type_name`, that stays the same
//! when the compiler changes, or when the type moves to another module.

use std::fmt;

use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde::{Deserialize, Serialize};

/// The name of the outermost layer of a type. A change further in shows when a value is read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub(super) struct Type(String);

impl Type {
    pub(super) fn of<T: DeserializeOwned>() -> Self {
        T::deserialize(Probe).err().unwrap_or_else(|| Self("any".into()))
    }
}

impl serde::de::Error for Type {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self("any".into())
    }
}

/// Answers each request with an error that describes the request.
struct Probe;

macro_rules! answer {
    ($($method:ident($($argument:pat_param = $type:ty),*) => $name:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* _: V) -> Result<V::Value, Type> {
            Err(Type($name.into()))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe {
    type Error = Type;

    answer! {
        deserialize_any() => "any";
        deserialize_ignored_any() => "any";
        deserialize_bool() => "bool";
        deserialize_i8() => "i8";
        deserialize_i16() => "i16";
        deserialize_i32() => "i32";
        deserialize_i64() => "i64";
        deserialize_i128() => "i128";
        deserialize_u8() => "u8";
        deserialize_u16() => "u16";
        deserialize_u32() => "u32";
        deserialize_u64() => "u64";
        deserialize_u128() => "u128";
        deserialize_f32() => "f32";
        deserialize_f64() => "f64";
        deserialize_char() => "char";
        deserialize_str() => "text";
        deserialize_string() => "text";
        deserialize_identifier() => "text";
        deserialize_bytes() => "bytes";
        deserialize_byte_buf() => "bytes";
        deserialize_option() => "option";
        deserialize_unit() => "()";
        deserialize_seq() => "sequence";
        deserialize_map() => "map";
        deserialize_tuple(length = usize) => format!("tuple of {length}");
        deserialize_unit_struct(name = &'static str) => name;
        deserialize_newtype_struct(name = &'static str) => name;
        deserialize_tuple_struct(name = &'static str, _ = usize) => name;
        deserialize_enum(name = &'static str, _ = &'static [&'static str]) => name;
        deserialize_struct(name = &'static str, _ = &'static [&'static str]) => name;
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}
