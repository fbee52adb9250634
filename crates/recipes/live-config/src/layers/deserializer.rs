//! The serde deserializer of merged layers.

use std::collections::BTreeMap;

use serde::de::value::{MapAccessDeserializer, StringDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::Value;

use super::content::Content;
use super::key_view::KeyView;
use super::merge_error::MergeError;
use super::setting::{Origin, Setting, find_matching_name};

macro_rules! deserialize_numbers {
    ($($method:ident $visit:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
            let text = self.value()?.to_text()?;
            match text.trim().parse::<$type>() {
                Ok(number) if (number as f64).is_finite() => visitor.$visit(number),
                _ => Err(MergeError::custom(concat!("expected a number that fits ", stringify!($type)))),
            }
        }
    )*};
}

macro_rules! forward_to {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, MergeError> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &KeyView<'_> {
    type Error = MergeError;

    deserialize_numbers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
        deserialize_f32 visit_f32 f32, deserialize_f64 visit_f64 f64,
    }
    forward_to!(deserialize_string: deserialize_str() deserialize_char() deserialize_identifier() deserialize_bytes() deserialize_byte_buf());
    forward_to!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    forward_to!(deserialize_unit: deserialize_ignored_any() deserialize_unit_struct(&'static str));

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        if self.is_list() {
            return self.deserialize_seq(visitor);
        } else if self.has_keys() || self.is_empty() {
            return self.deserialize_map(visitor);
        }
        match self.value()?.infer_value()? {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::String(text) => visitor.visit_string(text),
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => self.deserialize_f64(visitor),
            },
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        visitor.visit_bool(self.value()?.to_bool()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        visitor.visit_string(self.value()?.to_text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        if self.is_unset() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, MergeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        self.with_items(|items| {
            let item_count = items.len();
            let mut items = ListAccess(items.into_iter());
            let list = visitor.visit_seq(&mut items)?;
            match items.0.len() {
                0 => Ok(list),
                unused_count => Err(MergeError::custom(format_args!(
                    "expected {} items, found {item_count}",
                    item_count - unused_count
                ))),
            }
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MergeError> {
        visit_map(self, None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, MergeError> {
        visit_map(self, Some(fields), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, MergeError> {
        if !self.has_keys() {
            let text = self.value()?.to_text()?;
            return visitor.visit_enum(StringDeserializer::new(
                find_matching_name(text.trim(), variants).unwrap_or(&text).to_owned(),
            ));
        }
        match self.top_layer_children(variants) {
            variant if variant.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(FieldAccess::new(variant)))
            }
            _ => Err(MergeError::unknown_variant("", variants)),
        }
    }
}

fn visit_map<'de, V: Visitor<'de>>(
    view: &KeyView<'_>,
    fields: Option<&[&str]>,
    visitor: V,
) -> Result<V::Value, MergeError> {
    if !view.is_map() || (fields.is_some() && view.is_list()) {
        return Err(MergeError::invalid_type(Unexpected::Unit, &"keys below it"));
    }
    visitor.visit_map(FieldAccess::new(view.children(fields)))
}

struct ListAccess<'a>(std::vec::IntoIter<KeyView<'a>>);

impl<'de> SeqAccess<'de> for ListAccess<'_> {
    type Error = MergeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, MergeError> {
        self.0.next().map(|item| item.decode(seed)).transpose()
    }
}

struct FieldAccess<'a> {
    remaining: BTreeMap<String, KeyView<'a>>,
    /// The value of the key that `next_key_seed` last returned.
    value: KeyView<'a>,
}

impl<'a> FieldAccess<'a> {
    fn new(remaining: BTreeMap<String, KeyView<'a>>) -> Self {
        Self { remaining, value: KeyView::default() }
    }
}

impl<'de> MapAccess<'de> for FieldAccess<'_> {
    type Error = MergeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, MergeError> {
        let Some((name, value)) = self.remaining.pop_first() else { return Ok(None) };
        self.value = value;
        // A map's key can be a number or an enum variant, so it is deserialized like a value.
        let name = [Setting {
            key: Vec::new(),
            content: Content::Json(name.into()),
            origin: Origin { precedence: 0, layer: None },
        }];
        seed.deserialize(&KeyView::new(&name)).map(Some).map_err(|error| self.value.annotate(error))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, MergeError> {
        self.value.decode(seed)
    }
}
