//! Describes a type by what it asks a deserializer for. Unlike `type_name`, that stays the same when
//! the compiler changes, or when the type moves to another module.

use std::fmt;

use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde::{Deserialize, Serialize};

/// The outermost layer of a type. A change further in shows when a value is read.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(super) struct Type {
    name: String,
    fields: Vec<String>,
}

impl Type {
    pub(super) fn of<T: DeserializeOwned>() -> Self {
        T::deserialize(Probe).err().unwrap_or_else(|| Self::named("any"))
    }

    fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), fields: Vec::new() }
    }

    /// Whether this is the type that was `saved`, perhaps with more fields.
    pub(super) fn extends(&self, saved: &Self) -> bool {
        self.name == saved.name && saved.fields.iter().all(|field| self.fields.contains(field))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fields[..] {
            [] => f.write_str(&self.name),
            fields => write!(f, "{} {{ {} }}", self.name, fields.join(", ")),
        }
    }
}

impl serde::de::Error for Type {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::named("any")
    }
}

/// Answers each request with an error that describes the request.
struct Probe;

macro_rules! answer {
    ($($method:ident($($argument:pat_param = $type:ty),*) => $name:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* _: V) -> Result<V::Value, Type> {
            Err(Type::named($name))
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
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Type> {
        Err(Type { name: name.into(), fields: fields.iter().map(|&field| field.into()).collect() })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}
