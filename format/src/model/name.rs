//! The names of kernels, calls and ranges.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

/// Text from the recorded program, as the bytes that CUPTI gave. Cheap to clone, hash and compare.
#[derive(Clone, PartialEq, Eq)]
pub struct Name(Arc<Text>);

#[derive(PartialEq, Eq)]
struct Text {
    hash: u64,
    /// Checked once, as it is read far more often.
    content: Result<Box<str>, Box<[u8]>>,
}

impl Name {
    /// Longer names are cut to this length.
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn new(bytes: &[u8]) -> Self {
        let bytes = &bytes[..bytes.len().min(Self::MAX_BYTES)];
        let hash = foldhash::fast::FixedState::default().hash_one(bytes);
        Self(Arc::new(Text {
            hash,
            content: str::from_utf8(bytes).map(Into::into).map_err(|_| bytes.into()),
        }))
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.0.content.as_ref().map_or_else(|bytes| &**bytes, |text| text.as_bytes())
    }

    /// The number in `ProfilerStep#N`, which is how PyTorch names the range of a step.
    pub fn profiler_step(&self) -> Option<u64> {
        str::from_utf8(self.as_bytes().strip_prefix(b"ProfilerStep#")?).ok()?.parse().ok()
    }

    /// The name with any invalid UTF-8 replaced by U+FFFD.
    pub fn to_text(&self) -> Cow<'_, str> {
        self.0.content.as_deref().map_or_else(|bytes| String::from_utf8_lossy(bytes), Cow::Borrowed)
    }
}

/// Empty for a name that is absent.
pub fn text(name: &Option<Name>) -> Cow<'_, str> {
    name.as_ref().map(Name::to_text).unwrap_or_default()
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::new(text.as_bytes())
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\"{}\"", self.as_bytes().escape_ascii())
    }
}

impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_text())
    }
}
