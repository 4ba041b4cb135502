//! The fields of one event, borrowed from its JSON. They are read leniently, as their types have changed over the years.

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt;

/// The bytes of a string. Kineto copies names as they are, whether they are UTF-8 or not.
#[derive(Default)]
pub(super) struct Text<'a>(pub Cow<'a, [u8]>);

/// A number, or a string that may hold one.
#[derive(Clone, Copy, Default)]
pub(super) struct Loose<'a>(Option<&'a RawValue>);

/// Declares a struct that is read from an object. Unlike a derived one it accepts a key twice, as Kineto writes some.
macro_rules! object {
    ($name:ident { $($field:ident: $type:ty = $key:pat,)* }) => {
        #[derive(Default)]
        pub(super) struct $name<'a> {
            $(pub $field: $type,)*
        }

        impl<'a> Deserialize<'a> for $name<'a> {
            fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
                struct Fields;
                impl<'a> Visitor<'a> for Fields {
                    type Value = $name<'a>;

                    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                        formatter.write_str("an object")
                    }

                    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
                        let mut object = $name::default();
                        while let Some(Text(key)) = map.next_key()? {
                            match &*key {
                                $($key => object.$field = map.next_value::<Option<_>>()?.unwrap_or_default(),)*
                                _ => _ = map.next_value::<IgnoredAny>()?,
                            }
                        }
                        Ok(object)
                    }
                }
                deserializer.deserialize_map(Fields)
            }
        }
    };
}

object!(Event {
    phase: Text<'a> = b"ph",
    category: Text<'a> = b"cat",
    name: Text<'a> = b"name",
    pid: Loose<'a> = b"pid",
    tid: Loose<'a> = b"tid",
    start: Loose<'a> = b"ts",
    duration: Loose<'a> = b"dur",
    args: Args<'a> = b"args",
});

object!(Args {
    correlation: Loose<'a> = b"correlation" | b"inside correlation",
    device: Loose<'a> = b"device",
    context: Loose<'a> = b"context",
    stream: Loose<'a> = b"stream",
    graph: Loose<'a> = b"graph id",
    graph_node: Loose<'a> = b"graph node id",
    grid: Loose<'a> = b"grid",
    block: Loose<'a> = b"block",
    cluster: Loose<'a> = b"cluster",
    registers: Loose<'a> = b"registers per thread",
    shared_bytes: Loose<'a> = b"shared memory",
    bytes: Loose<'a> = b"bytes",
    copies: Loose<'a> = b"copies",
    times_estimated: Loose<'a> = b"times estimated",
    return_code: Loose<'a> = b"return code",
    source_device: Loose<'a> = b"fromDevice",
    running_device: Loose<'a> = b"inDevice",
    destination_device: Loose<'a> = b"toDevice",
    event: Loose<'a> = b"wait_on_cuda_event_id" | b"event_id",
    event_stream: Loose<'a> = b"wait_on_stream",
    event_correlation: Loose<'a> = b"wait_on_cuda_event_record_corr_id",
    collective: Loose<'a> = b"Collective name",
    elements_in: Loose<'a> = b"In msg nelems",
    elements_out: Loose<'a> = b"Out msg nelems",
    element_type: Loose<'a> = b"dtype",
    group_size: Loose<'a> = b"Group size",
    group_name: Loose<'a> = b"Process Group Name",
    group_ranks: Loose<'a> = b"Process Group Ranks",
    name: Loose<'a> = b"name",
    cuwake: Loose<'a> = b"cuwake",
});

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl<'a> Visitor<'a> for Bytes {
            type Value = Text<'a>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Self::Value, E> {
                Ok(Text(bytes.into()))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(Text(bytes.to_vec().into()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}

impl<'a> Deserialize<'a> for Loose<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(Self)
    }
}

impl<'a> Loose<'a> {
    /// Without the quotes of a string, but with its escapes.
    pub fn text(self) -> &'a str {
        let json = self.0.map_or("", RawValue::get);
        if json.starts_with('"') { json.trim_matches('"').trim() } else { json }
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    /// Kineto prints -1 for what it does not know.
    pub fn number<T: TryFrom<u64>>(self) -> Option<T> {
        let text = self.text();
        text.strip_suffix(".0").unwrap_or(text).parse::<u64>().ok()?.try_into().ok()
    }

    /// Of a process, a thread or a stream. It can be negative, or text such as `stream 7`.
    pub fn id(self) -> u32 {
        let text = self.text();
        if let Ok(id) = text.parse() {
            return id;
        }
        let last_word = text.rsplit(' ').next().unwrap_or(text);
        let hash = || text.bytes().fold(0u32, |hash, it| hash.wrapping_mul(31) ^ u32::from(it));
        last_word
            .strip_suffix(".0")
            .unwrap_or(last_word)
            .parse::<i64>()
            .map_or_else(|_| hash(), |it| it as u32)
    }

    /// Reads microseconds. A floating-point number would lose the nanoseconds of a date.
    pub fn nanoseconds(self) -> Option<i64> {
        let text = self.text();
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let exact = || {
            let whole_ns = whole.parse::<i64>().ok()?.checked_mul(1000)?;
            let digits = fraction.bytes().chain([b'0'; 4]).take(4);
            let tenths = digits.fold(0, |sum, it| sum * 10 + i64::from(it.wrapping_sub(b'0')));
            whole_ns.checked_add(if text.starts_with('-') { -1 } else { 1 } * ((tenths + 5) / 10))
        };
        let rounded = || {
            let time_ns = (text.parse::<f64>().ok()? * 1e3).round();
            (time_ns.abs() < i64::MAX as f64).then_some(time_ns as i64)
        };
        fraction.bytes().all(|it| it.is_ascii_digit()).then(exact).flatten().or_else(rounded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_nanoseconds() {
        for (json, time_ns) in [
            ("1695835542514261", Some(1_695_835_542_514_261_000)),
            ("1695835542514261.007", Some(1_695_835_542_514_261_007)),
            ("\"41.4\"", Some(41_400)),
            ("41.406999999", Some(41_407)),
            ("-0.25", Some(-250)),
            ("1.5e3", Some(1_500_000)),
            ("1e300", None),
            ("\"soon\"", None),
        ] {
            assert_eq!(
                serde_json::from_str::<Loose>(json).unwrap().nanoseconds(),
                time_ns,
                "{json}"
            );
        }
    }
}
