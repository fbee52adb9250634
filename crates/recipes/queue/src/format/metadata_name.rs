//! The metadata nodes of an item: children of a claims path whose names record a claim, a delay or an
//! adjustment of the attempt count.
//!
//! Version 0.2 treats an unknown name as the claim of a nonexistent item, and so ignores it.

use std::time::Duration;

use zk_recipes_core::{ErrorKind, Result, Session, Stat, ZPath};

use super::timestamp::to_stored_millis;

/// The end time of the delay that quarantines an item. No clock reaches it.
pub(crate) const QUARANTINE_DELAY: Duration = Duration::from_millis(i64::MAX as u64);

/// A parent of metadata nodes. The discriminant is the index into the result of [`build_claims_paths`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClaimsPath {
    /// `<queue>.claims`, the default.
    Sibling = 0,
    /// `<queue>/claims`, for clients that have permissions only on the queue's znode.
    Nested = 1,
    /// The path of `QueueBuilder::claims_at`. It is absent unless that option is set.
    Custom = 2,
}

/// Returns the path of each [`ClaimsPath`].
pub(crate) fn build_claims_paths(
    queue_path: &ZPath,
    custom_path: Option<ZPath>,
) -> Result<Vec<ZPath>> {
    let mut paths = vec![ZPath::new(format!("{queue_path}.claims"))?, queue_path.child("claims")?];
    paths.extend(custom_path);
    Ok(paths)
}

/// What the name of a metadata node records about an item.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ItemMetadata {
    /// `<item>`: a consumer is processing the item.
    Claim,
    /// `<item>@<millis>`: the item must not be delivered before this Unix time.
    Delay(Duration),
    /// `<item>+<czxid>+<refunded>+<uncounted>`: applies only to the item node with this `czxid`.
    Attempts { czxid: i64, adjustment: AttemptAdjustment },
}

impl ItemMetadata {
    /// Splits a metadata node's `name` into the item's name and the metadata.
    pub(crate) fn parse(name: &str) -> (&str, Self) {
        let parse_delay = || {
            let (item_name, millis) = name.rsplit_once('@')?;
            Some((item_name, Self::Delay(Duration::from_millis(millis.parse().ok()?))))
        };
        let parse_attempts = || {
            let mut parts = name.rsplitn(4, '+');
            let uncounted = parts.next()?.parse().ok()?;
            let refunded = parts.next()?.parse().ok()?;
            let czxid = parts.next()?.parse().ok()?;
            let adjustment = AttemptAdjustment { refunded, uncounted };
            Some((parts.next()?, Self::Attempts { czxid, adjustment }))
        };
        parse_delay().or_else(parse_attempts).unwrap_or((name, Self::Claim))
    }

    /// Returns the path of this metadata node for the item whose claim is at `claim_path`.
    pub(crate) fn to_path(self, claim_path: &ZPath) -> String {
        match self {
            Self::Claim => claim_path.to_string(),
            Self::Delay(end_time) => format!("{claim_path}@{}", to_stored_millis(end_time)),
            Self::Attempts { czxid, adjustment: AttemptAdjustment { refunded, uncounted } } => {
                format!("{claim_path}+{czxid}+{refunded}+{uncounted}")
            }
        }
    }
}

/// The difference between an item's attempt count and its node's version, which each claim increments and
/// nothing can decrement. Both fields are monotonic.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct AttemptAdjustment {
    /// Version increments that do not count as attempts.
    pub(crate) refunded: u32,
    /// Attempts that could not increment the version.
    pub(crate) uncounted: u32,
}

impl AttemptAdjustment {
    /// Merges the adjustments in `metadata` that belong to the node with `item_stat`.
    pub(crate) fn from_metadata(
        item_stat: &Stat,
        metadata: impl Iterator<Item = ItemMetadata>,
    ) -> Self {
        metadata.fold(Self::default(), |merged, metadata| match metadata {
            ItemMetadata::Attempts { czxid, adjustment } if czxid == item_stat.czxid() => Self {
                refunded: merged.refunded.max(adjustment.refunded),
                uncounted: merged.uncounted.max(adjustment.uncounted),
            },
            _ => merged,
        })
    }

    pub(crate) fn count_attempts(self, version: i32) -> u32 {
        version.cast_unsigned().saturating_add(self.uncounted).saturating_sub(self.refunded)
    }

    /// Returns the adjustment for which the attempt count is 0 at `version`.
    pub(crate) fn reset_at_version(self, version: i32) -> Self {
        Self { refunded: version.cast_unsigned().saturating_add(self.uncounted), ..self }
    }
}

/// An item's adjustment, and the metadata nodes that record it.
pub(crate) struct StoredAdjustment {
    pub(crate) adjustment: AttemptAdjustment,
    pub(crate) paths: Vec<ZPath>,
}

/// Creates an empty metadata node at `path`, unless it exists.
pub(crate) async fn create_metadata_node(session: &Session, path: &str) -> Result<()> {
    match session.create(path, "").idempotent().await {
        Err(error) if error.kind() != ErrorKind::NodeExists => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use zk_recipes_types::__private::StatFields;

    use super::*;

    #[test]
    fn metadata_names_round_trip() {
        let claim = ZPath::new("/c/queue-|a@b+c|0000000001").unwrap();
        for (metadata, suffix) in [
            (ItemMetadata::Claim, ""),
            (ItemMetadata::Delay(Duration::from_millis(25)), "@25"),
            (ItemMetadata::Delay(QUARANTINE_DELAY), "@9223372036854775807"),
            (
                ItemMetadata::Attempts {
                    czxid: 7,
                    adjustment: AttemptAdjustment { refunded: 2, uncounted: 3 },
                },
                "+7+2+3",
            ),
        ] {
            assert_eq!(metadata.to_path(&claim), format!("{claim}{suffix}"));
            let name = format!("{}{suffix}", claim.name());
            assert!(ItemMetadata::parse(&name) == (claim.name(), metadata), "{name}");
        }
    }

    #[test]
    fn the_attempt_count_is_the_adjusted_version() {
        for (version, refunded, uncounted, expected) in
            [(3, 0, 0, 3), (3, 2, 0, 1), (0, 0, 2, 2), (1, 5, 1, 0), (-1, 0, 1, u32::MAX)]
        {
            let adjustment = AttemptAdjustment { refunded, uncounted };
            assert_eq!(adjustment.count_attempts(version), expected);
            assert_eq!(adjustment.reset_at_version(version).count_attempts(version), 0);
        }
    }

    #[test]
    fn adjustments_merge_by_maximum_and_ignore_an_earlier_node_of_the_same_name() {
        let stat = StatFields { czxid: 7, ..StatFields::default() }.into_stat();
        let metadata =
            ["i+7+2+0", "i+7+1+3", "i+6+9+9", "i@5"].map(|name| ItemMetadata::parse(name).1);
        assert!(
            AttemptAdjustment::from_metadata(&stat, metadata.into_iter())
                == AttemptAdjustment { refunded: 2, uncounted: 3 }
        );
    }
}
