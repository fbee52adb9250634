//! The glob patterns of `matching`, such as `*/partitions/*/state`.
//!
//! The matcher is hand-written because `wildcards` needs the text that each wildcard has captured,
//! and the engine needs to know whether a path's descendants can match. `globset` provides neither.

use zk_recipes_core::{Error, ErrorKind, Result, ZPath};

/// One path segment of a pattern.
enum Segment {
    Name(String),
    /// A segment with one or more `*`, stored as the literals before, between and after them.
    Wildcard(Vec<String>),
    /// `**`
    AnyDepth,
}

impl Segment {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Name(literal) => literal == name,
            Self::Wildcard(literals) => {
                let [first, between @ .., last] = &literals[..] else { return false };
                let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
                let after =
                    |rest: &'_ str, literal: &String| Some(rest.find(literal)? + literal.len());
                let find_all = |inner: &str| {
                    between.iter().try_fold(0, |offset, literal| {
                        Some(offset + after(&inner[offset..], literal)?)
                    })
                };
                inner.and_then(find_all).is_some()
            }
            Self::AnyDepth => true,
        }
    }
}

/// A parsed pattern. The paths passed to its methods must be at or below the cache's root.
pub(crate) struct Pattern {
    /// Relative to the root.
    pub(crate) text: String,
    /// The byte offset in a path of its first segment below the root.
    offset: usize,
    segments: Vec<Segment>,
}

impl Pattern {
    /// `text` is relative to `root`, or is a full path that starts with it.
    pub(crate) fn new(root: &ZPath, text: &str) -> Result<Self> {
        let invalid = |cause: &str| {
            Error::new(ErrorKind::InvalidArgument, "use the pattern", cause).with_path(text)
        };
        let full = if text.starts_with('/') { ZPath::new(text) } else { root.join(text) }?;
        if !full.starts_with(root) {
            return Err(invalid(&format!(
                "an absolute pattern must start with the cache's path {root:?}"
            )));
        }
        let offset = root.as_str().len() + usize::from(!root.is_root());
        let text = full.as_str().get(offset..).unwrap_or_default().to_owned();
        let segment = |name: &str| match name {
            "**" => Ok(Segment::AnyDepth),
            _ if name.contains("**") => Err(invalid("`**` must stand alone between slashes")),
            _ if name.contains('*') => {
                Ok(Segment::Wildcard(name.split('*').map(Into::into).collect()))
            }
            _ => Ok(Segment::Name(name.to_owned())),
        };
        let segments = text.split_terminator('/').map(segment).collect::<Result<_>>()?;
        Ok(Self { text, offset, segments })
    }

    /// The minimum depth of a match, relative to the root.
    pub(crate) fn min_depth(&self) -> usize {
        self.segments.iter().filter(|segment| !matches!(segment, Segment::AnyDepth)).count()
    }

    /// The maximum depth of a match, relative to the root.
    pub(crate) fn max_depth(&self) -> usize {
        if self.min_depth() == self.segments.len() { self.segments.len() } else { usize::MAX }
    }

    fn relative_path<'a>(&self, path: &'a ZPath) -> &'a str {
        path.as_str().get(self.offset..).unwrap_or_default()
    }

    pub(crate) fn matches(&self, path: &ZPath) -> bool {
        self.match_segments(&Vec::from_iter(self.relative_path(path).split_terminator('/')))
            .is_some()
    }

    /// Whether a descendant of `path` can match.
    pub(crate) fn may_match_below(&self, path: &ZPath) -> bool {
        let mut names = self.relative_path(path).split_terminator('/');
        let decide = |segment: &Segment| match (segment, names.next()) {
            (Segment::AnyDepth, _) | (_, None) => Some(true),
            (segment, Some(name)) => (!segment.matches(name)).then_some(false),
        };
        self.segments.iter().find_map(decide).unwrap_or(false)
    }

    /// The text that each wildcard captures, or `None` if `path` does not match.
    pub(crate) fn wildcards<'a>(&self, path: &'a ZPath) -> Option<Vec<&'a str>> {
        let text = self.relative_path(path);
        let names = Vec::from_iter(text.split_terminator('/'));
        let offset_of =
            |name: usize| names[..name].iter().map(|name| name.len() + 1).sum::<usize>();
        let starts = self.match_segments(&names)?;
        let spans = self.segments.iter().zip(starts.windows(2));
        let wildcards =
            spans.filter(|(segment, _)| !matches!(segment, Segment::Name(_))).map(|(_, span)| {
                if span[0] == span[1] {
                    ""
                } else {
                    &text[offset_of(span[0])..offset_of(span[1]) - 1]
                }
            });
        Some(wildcards.collect())
    }

    /// Matches `names`. Returns the index of the first name of each segment, followed by
    /// `names.len()`. Each `**` is non-greedy.
    fn match_segments(&self, names: &[&str]) -> Option<Vec<usize>> {
        let mut starts = Vec::new();
        let mut next = 0;
        // The backtracking point: the number of segments up to the latest `**`, and the index of
        // the first name after that `**`.
        let mut backtrack = None;
        loop {
            let segment = self.segments.get(starts.len());
            starts.push(next);
            match (segment, names.get(next)) {
                (Some(Segment::AnyDepth), _) => backtrack = Some((starts.len(), next)),
                (Some(segment), Some(name)) if segment.matches(name) => next += 1,
                (None, None) => return Some(starts),
                _ => {
                    let (segments, name) = backtrack.filter(|(_, name)| *name < names.len())?;
                    backtrack = Some((segments, name + 1));
                    next = name + 1;
                    starts.truncate(segments);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> ZPath {
        text.parse().unwrap()
    }

    #[test]
    fn wildcards_return_the_captured_names() {
        for (root, pattern, node, expected) in [
            ("/t", "*/p/*/state", "/t/orders/p/7/state", Some("orders,7")),
            ("/t", "/t/*/p", "/t/größe/p", Some("größe")),
            ("/t", "*/p/*/state", "/t/orders/p/7", None),
            ("/t", "*", "/t", None),
            ("/t", "/t", "/t", Some("")),
            ("/", "*", "/a", Some("a")),
            ("/", "**", "/", Some("")),
            ("/a*", "**/x/**/*", "/a*/1/2/x/x/3", Some("1/2,x,3")),
            ("/t", "**/x", "/t/x", Some("")),
            ("/t", "a*b*a", "/t/aba", Some("aba")),
            ("/t", "ab*ba", "/t/aba", None),
        ] {
            let pattern = Pattern::new(&path(root), pattern).unwrap();
            let node = path(node);
            let found = pattern.wildcards(&node).map(|names| names.join(","));
            assert_eq!(found.as_deref(), expected, "{} on {node}", pattern.text);
        }
    }

    #[test]
    fn an_invalid_pattern_is_rejected() {
        for text in ["", "a//b", "a/", "../a", "a**", "/other/*", "/tt", "a\n"] {
            let error = Pattern::new(&path("/t"), text).err().expect(text);
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        }
    }

    fn matches_by_brute_force(segments: &[&str], names: &[&str]) -> bool {
        match (segments, names) {
            (["**", rest @ ..], _) => {
                (0..=names.len()).any(|n| matches_by_brute_force(rest, &names[n..]))
            }
            ([segment, segments @ ..], [name, names @ ..]) => {
                [name, &"*"].contains(&segment) && matches_by_brute_force(segments, names)
            }
            _ => segments.is_empty() && names.is_empty(),
        }
    }

    proptest::proptest! {
        #[test]
        fn the_matcher_agrees_with_brute_force_and_allows_each_ancestor_of_a_match(
            text in r"(a|b|\*|\*\*)(/(a|b|\*|\*\*)){0,4}",
            names in "[ab](/[ab]){0,5}",
        ) {
            let pattern = Pattern::new(&path("/r"), &text).unwrap();
            let node = path(&format!("/r/{names}"));
            let [segments, names] = [&text, &names].map(|text| Vec::from_iter(text.split('/')));
            assert_eq!(pattern.matches(&node), matches_by_brute_force(&segments, &names));
            let ancestors = std::iter::successors(node.parent(), ZPath::parent);
            let is_reachable = ancestors.take(names.len()).all(|path| pattern.may_match_below(&path));
            assert!(!pattern.matches(&node) || is_reachable);
        }
    }
}
