//! Validated znode paths.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use smol_str::{SmolStr, SmolStrBuilder};

use crate::error::{Error, ErrorExt, Result};

/// A valid, absolute znode path. Cloning it is cheap.
///
/// It starts with a slash and does not end with one. No segment is empty, `.` or `..`, or contains
/// a character that ZooKeeper rejects: control characters, private-use characters and emoji.
///
/// ```
/// # use zk_recipes_types::ZPath;
/// let path = ZPath::new("/workers")?.child("w1")?;
/// assert_eq!(path, "/workers/w1");
/// assert_eq!(path.name(), "w1");
/// assert!(ZPath::new("/workers/../secrets").is_err());
/// # Ok::<(), zk_recipes_types::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "ZKPaths")]
pub struct ZPath(SmolStr);

impl ZPath {
    /// Validates a path.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), with the rule that it breaks.
    pub fn new(path: impl AsRef<str>) -> Result<Self> {
        let path = path.as_ref();
        let validation = match path.strip_prefix('/') {
            None => Err("the path must start with a slash".to_owned()),
            Some("") => Ok(()),
            Some(segments) if segments.ends_with('/') => {
                Err("the path must not end with a slash".to_owned())
            }
            Some(segments) => segments.split('/').try_for_each(validate_segment),
        };
        validation.map_err(|cause| Error::invalid("use the path", cause).with_path(path))?;
        Ok(Self(path.into()))
    }

    /// The path `/`.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// The path of this node's child `name`.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `name` is not one valid path
    /// segment.
    pub fn child(&self, name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        validate_segment(name)
            .map_err(|cause| Error::invalid("use the name", cause).with_path(name))?;
        Ok(Self::concat(&[self.as_prefix(), "/", name]))
    }

    /// Appends one or more segments to this path.
    ///
    /// ```
    /// # use zk_recipes_types::ZPath;
    /// assert_eq!(ZPath::new("/topics")?.join("orders/0/state")?, "/topics/orders/0/state");
    /// # Ok::<(), zk_recipes_types::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `relative` starts or ends with a
    /// slash, or has an invalid segment such as `..`. So the result is always a descendant of this
    /// path.
    pub fn join(&self, relative: impl AsRef<str>) -> Result<Self> {
        let relative = relative.as_ref();
        let validation = if relative.starts_with('/') || relative.ends_with('/') {
            Err("`relative` must neither start nor end with a slash".to_owned())
        } else {
            relative.split('/').try_for_each(validate_segment)
        };
        validation.map_err(|cause| Error::invalid("join the path", cause).with_path(relative))?;
        Ok(Self::concat(&[self.as_prefix(), "/", relative]))
    }

    /// The parent's path, or `None` for `/`.
    pub fn parent(&self) -> Option<Self> {
        let slash = self.0.len() - self.name().len() - 1;
        (!self.is_root()).then(|| Self(self.0[..slash.max(1)].into()))
    }

    /// The last segment of the path. It is empty for `/`.
    #[inline]
    pub fn name(&self) -> &str {
        let slash = self.0.bytes().rposition(|byte| byte == b'/');
        &self.0[slash.map_or(0, |slash| slash + 1)..]
    }

    /// The number of segments: 0 for `/`, 2 for `/a/b`.
    pub fn depth(&self) -> usize {
        self.as_prefix().bytes().filter(|&byte| byte == b'/').count()
    }

    /// Whether this is `/`.
    #[inline]
    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// Whether this path is `ancestor` or a descendant of it. `/ab` is not a descendant of `/a`.
    pub fn starts_with(&self, ancestor: &Self) -> bool {
        self.0
            .strip_prefix(ancestor.as_prefix())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The path as text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A short path is stored inline, which saves a cache one allocation for each node.
    fn concat(parts: &[&str]) -> Self {
        let mut text = SmolStrBuilder::new();
        for part in parts {
            text.push_str(part);
        }
        Self(text.finish())
    }
}

/// Conversions between namespace-relative paths and server paths, for the other `zk-recipes`
/// crates.
pub trait PathExt {
    /// Parses a namespace. The leading and the trailing slash are optional.
    fn namespace(text: &str) -> Result<ZPath>;

    /// The prefix of this path's descendants, without the separating slash. It is empty for `/`.
    fn as_prefix(&self) -> &str;

    /// Returns the server path of `path`, where `self` is the namespace.
    fn resolve(&self, path: &ZPath) -> ZPath;

    /// As [`resolve`](Self::resolve), without an allocation for each path.
    fn resolve_into(&self, path: &ZPath, text: &mut String);

    /// The reverse of [`resolve`](Self::resolve), for a path that the server sent.
    fn relative(&self, path: &str) -> Option<ZPath>;
}

impl PathExt for ZPath {
    #[inline]
    fn as_prefix(&self) -> &str {
        if self.is_root() { "" } else { &self.0 }
    }

    fn resolve(&self, path: &Self) -> Self {
        match (self.is_root(), path.is_root()) {
            (true, _) => path.clone(),
            (_, true) => self.clone(),
            _ => Self::concat(&[self.as_str(), path.as_str()]),
        }
    }

    fn resolve_into(&self, path: &Self, text: &mut String) {
        text.extend([self.as_prefix(), path.as_prefix()]);
        if text.is_empty() {
            text.push('/');
        }
    }

    fn relative(&self, path: &str) -> Option<Self> {
        match path.strip_prefix(self.as_prefix())? {
            "" => Some(Self::root()),
            rest => rest.starts_with('/').then(|| Self(rest.into())),
        }
    }

    fn namespace(text: &str) -> Result<Self> {
        let segments = text.strip_prefix('/').unwrap_or(text);
        Self::new(format!("/{}", segments.strip_suffix('/').unwrap_or(segments)))
            .map_err(|error| error.during("use the namespace").with_path(text))
    }
}

fn validate_segment(name: &str) -> Result<(), String> {
    // The server validates UTF-16 code units and rejects surrogates, which excludes every character
    // above U+FFFF.
    let is_forbidden = |character: &char| matches!(character, '/' | '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    match (name, name.chars().find(is_forbidden)) {
        ("", _) => Err("a node name must not be empty".to_owned()),
        ("." | "..", _) => Err(format!("a node name must not be {name:?}")),
        (_, Some('/')) => Err("a node name must not contain a slash".to_owned()),
        (_, Some(character)) => Err(format!(
            "ZooKeeper does not allow the character U+{:04X} in a path",
            u32::from(character)
        )),
        (_, None) => Ok(()),
    }
}

impl AsRef<str> for ZPath {
    #[inline]
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ZPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl FromStr for ZPath {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        Self::new(path)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for ZPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Deserializing an invalid path is an error.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for ZPath {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl PartialEq<str> for ZPath {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for ZPath {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for ZPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for ZPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_paths_are_rejected_with_their_cause() {
        for (path, cause) in [
            ("", "start with a slash"),
            ("a/b", "start with a slash"),
            ("/a/", "end with a slash"),
            ("/a//b", "not be empty"),
            ("/a/..", "not be \"..\""),
            ("/./a", "not be \".\""),
            ("/a\n", "U+000A"),
            ("/\u{1f600}", "U+1F600"),
        ] {
            let error = ZPath::new(path).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(error.path(), Some(path));
        }
    }

    #[test]
    fn name_parent_and_child_are_consistent() {
        let path = ZPath::new("/größe/日本語").unwrap();
        assert_eq!((path.name(), path.depth()), ("日本語", 2));
        let parent = path.parent().unwrap();
        assert_eq!(parent.child("日本語").unwrap(), path);
        assert_eq!(parent.parent(), Some(ZPath::root()));
        assert_eq!((ZPath::root().parent(), ZPath::root().depth()), (None, 0));
        assert!(parent.child("a/b").is_err());
        assert!(path.starts_with(&parent) && path.starts_with(&ZPath::root()));
        assert!(!ZPath::new("/größer").unwrap().starts_with(&parent));
    }

    #[test]
    fn a_namespace_does_not_match_its_longer_sibling() {
        let namespace = ZPath::namespace("app/").unwrap();
        assert_eq!(namespace.relative("/app/x").unwrap(), "/x");
        assert_eq!(namespace.relative("/app").unwrap(), "/");
        assert_eq!(namespace.relative("/app2/x"), None);
    }
}
