//! Refuses to read a struct, at any depth, that lacks a field which was saved. serde would pass the
//! field over, so one that had been renamed would silently lose its value.

use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

type Fields = &'static [&'static str];

/// Does what its first part does, which may be a deserializer or anything that one hands out or is
/// given. The second part has the fields of the innermost struct, for the error.
pub(super) struct Strict<T>(pub(super) T, pub(super) Fields);

macro_rules! pass_requests {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* v: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($argument,)* Strict(v, self.1))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Strict<D> {
    type Error = D::Error;

    pass_requests! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_identifier()
        deserialize_any() deserialize_option() deserialize_unit() deserialize_seq()
        deserialize_map() deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: Fields)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Fields,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct(name, fields, Strict(visitor, fields))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, D::Error> {
        let fields = self.1.join(", ");
        Err(Error::custom(format!("a saved field is gone from the struct with {{ {fields} }}")))
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! pass_values {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?)
        }
    )*};
}

macro_rules! pass_readers {
    ($($method:ident($trait:ident))*) => {$(
        #[inline]
        fn $method<R: $trait<'de>>(self, reader: R) -> Result<V::Value, R::Error> {
            self.0.$method(Strict(reader, self.1))
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Strict<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    pass_values! {
        visit_i8(n: i8) visit_i16(n: i16) visit_i32(n: i32) visit_i64(n: i64) visit_i128(n: i128)
        visit_u8(n: u8) visit_u16(n: u16) visit_u32(n: u32) visit_u64(n: u64) visit_u128(n: u128)
        visit_f32(n: f32) visit_f64(n: f64) visit_bool(truth: bool) visit_char(letter: char)
        visit_str(text: &str) visit_borrowed_str(text: &'de str) visit_string(text: String)
        visit_bytes(bytes: &[u8]) visit_borrowed_bytes(bytes: &'de [u8])
        visit_byte_buf(bytes: Vec<u8>) visit_none() visit_unit()
    }

    pass_readers! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Strict<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Strict(deserializer, self.1))
    }
}

macro_rules! pass_seeds {
    ($($method:ident -> $result:ty;)*) => {
        $(fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<$result, A::Error> {
            self.0.$method(Strict(seed, self.1))
        })*

        fn size_hint(&self) -> Option<usize> {
            self.0.size_hint()
        }
    };
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Strict<A> {
    type Error = A::Error;

    pass_seeds! { next_element_seed -> Option<S::Value>; }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Strict<A> {
    type Error = A::Error;

    pass_seeds! { next_key_seed -> Option<S::Value>; next_value_seed -> S::Value; }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Strict<A> {
    type Error = A::Error;
    type Variant = Strict<A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(name, variant)| (name, Strict(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Strict<A> {
    type Error = A::Error;

    pass_requests! { tuple_variant(length: usize) }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Strict(seed, self.1))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Fields, v: V) -> Result<V::Value, A::Error> {
        self.0.struct_variant(fields, Strict(v, fields))
    }
}
