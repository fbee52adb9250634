//! The plan: the assignment of shards to members. The members' node names and the plan's text are
//! stored formats.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub(crate) const MAX_SHARDS: usize = 10_000;

/// The length of the `<uuid>-` that follows `_c_` in the name of a protected node.
const PROTECTION_ID_LENGTH: usize = 37;

/// Returns the part of a member's node name between the protection prefix and the sequence number.
pub(crate) fn format_member_prefix(shard_count: usize) -> String {
    format!("{shard_count}-shards-")
}

/// Returns the shard count in a member's node name, or `None` if `name` has another format.
fn parse_shard_count(name: &str) -> Option<usize> {
    let unprotected_name = name.strip_prefix("_c_")?.get(PROTECTION_ID_LENGTH..)?;
    let (shard_count, sequence) = unprotected_name.split_once("-shards-")?;
    let is_valid = sequence.parse::<i32>().is_ok() && !name.contains(char::is_whitespace);
    shard_count.parse().ok().filter(|_| is_valid)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub(crate) shard_count: usize,
    /// The `pzxid` of the members' parent node in the listing from which this plan was computed.
    pub(crate) members_pzxid: i64,
    /// The shards of each member, by the name of its node.
    pub(crate) assignments: BTreeMap<String, BTreeSet<usize>>,
}

impl Plan {
    /// Returns `None` if `data` is not a valid plan. Empty data is the initial, empty plan.
    pub(crate) fn parse(data: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(data).ok()?.lines();
        let Some(header) = lines.next() else { return Some(Self::default()) };
        let (shard_count, members_pzxid) =
            header.strip_prefix("shards ")?.split_once(" listed ")?;
        let shard_count = shard_count.parse().ok().filter(|count| *count <= MAX_SHARDS)?;
        let mut assignments = BTreeMap::new();
        let mut assigned_shards = BTreeSet::new();
        for line in lines {
            let mut fields = line.split(' ');
            let member = fields.next()?.to_owned();
            let parse_shard = |field: &str| {
                field
                    .parse()
                    .ok()
                    .filter(|shard| *shard < shard_count && assigned_shards.insert(*shard))
            };
            assignments.insert(member, fields.map(parse_shard).collect::<Option<_>>()?);
        }
        Some(Self { shard_count, members_pzxid: members_pzxid.parse().ok()?, assignments })
    }

    /// Returns the next plan for the member nodes among `children`. It moves shards only to new
    /// members, and from members that have left. The shard count becomes `requested_count` only if
    /// no member of this plan remains.
    pub(crate) fn rebalance(
        &self,
        children: &[String],
        members_pzxid: i64,
        requested_count: usize,
    ) -> Self {
        let has_remaining_member = children.iter().any(|name| self.assignments.contains_key(name));
        let shard_count = if has_remaining_member { self.shard_count } else { requested_count };
        let mut assignments: Vec<_> = children
            .iter()
            .filter(|name| parse_shard_count(name) == Some(shard_count))
            .map(|name| (name.clone(), self.assignments.get(name).cloned().unwrap_or_default()))
            .collect();
        let member_count = assignments.len();

        // The remainder of `shard_count / member_count` stays with the members that have the most
        // shards, except that a new member gets one of those shards if its random name sorts among
        // the first. That gives it the same probability as any other member. Otherwise the oldest
        // members would own the remainder in every job.
        assignments.sort();
        let remainder = shard_count % member_count.max(1);
        let first_names: BTreeSet<_> =
            assignments.iter().take(remainder).map(|(name, _)| name.clone()).collect();
        assignments.sort_by_key(|(name, shards)| {
            let has_priority = first_names.contains(name) && !self.assignments.contains_key(name);
            Reverse((has_priority, shards.len()))
        });
        let quota = |rank: usize| shard_count / member_count + usize::from(rank < remainder);

        // Each member keeps its shards up to its quota. The others then fill the remaining quotas.
        let mut unassigned: BTreeSet<_> = (0..shard_count).collect();
        for (rank, (_, shards)) in assignments.iter_mut().enumerate() {
            *shards = shards
                .iter()
                .copied()
                .take(quota(rank))
                .filter(|shard| unassigned.remove(shard))
                .collect();
        }
        let mut unassigned = unassigned.into_iter();
        for (rank, (_, shards)) in assignments.iter_mut().enumerate() {
            shards.extend(unassigned.by_ref().take(quota(rank) - shards.len()));
        }
        Self { shard_count, members_pzxid, assignments: assignments.into_iter().collect() }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "shards {} listed {}", self.shard_count, self.members_pzxid)?;
        for (member, shards) in &self.assignments {
            f.write_str(member)?;
            shards.iter().try_for_each(|shard| write!(f, " {shard}"))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the name of a member node. `uuid` determines its sort order.
    fn format_member_name(uuid: u64, shard_count: usize) -> String {
        format!("_c_{uuid:036}-{}0000000000", format_member_prefix(shard_count))
    }

    #[test]
    fn member_name_contains_the_shard_count() {
        let prefix = format!("_c_{:036}-", 0);
        for (name, expected) in [
            (format!("{prefix}64-shards-0000000007"), Some(64)),
            (format!("{prefix}64-shards--2147483648"), Some(64)),
            (format!("{prefix}64-shards-"), None),
            (format!("{prefix}64-shards-x"), None),
            (format!("{prefix}x-shards-0000000007"), None),
            (format!("{prefix}64-lock-0000000007"), None),
            (format!("_c_{:36}-64-shards-0000000007", 0), None),
            ("64-shards-0000000007".to_owned(), None),
            ("_c_".to_owned(), None),
        ] {
            assert_eq!(parse_shard_count(&name), expected, "{name}");
        }
        assert_eq!(format_member_prefix(64), "64-shards-");
    }

    #[test]
    fn plan_round_trips_through_the_stored_format() {
        let text = "shards 3 listed 17\na 0 2\nb 1\nc\n";
        let plan = Plan::parse(text.as_bytes()).unwrap();
        assert_eq!(plan.shard_count, 3);
        assert_eq!(plan.members_pzxid, 17);
        assert_eq!(plan.assignments["a"], BTreeSet::from([0, 2]));
        assert_eq!(plan.to_string(), text);
        assert_eq!(Plan::parse(b""), Some(Plan::default()));
        assert_eq!(Plan::parse(b"shards 10000 listed 1").unwrap().shard_count, MAX_SHARDS);
    }

    #[test]
    fn invalid_plan_is_rejected() {
        for text in [
            "hello",
            "shards 2 listed x",
            "shards 2 listed 1\na 0 2",
            "shards 2 listed 1\na 0\nb 0",
            "shards 2 listed 1\na x",
            "shards 10001 listed 1",
            "shards 99999999 listed 1",
        ] {
            assert_eq!(Plan::parse(text.as_bytes()), None, "{text}");
        }
        assert_eq!(Plan::parse(b"\xff"), None);
    }

    #[test]
    fn new_member_gets_a_remainder_shard_only_if_its_name_sorts_first() {
        // (shard count, UUID of the new member, its expected shards). The old member has UUID 5.
        let cases: [(usize, u64, &[usize]); 5] =
            [(1, 1, &[0]), (1, 9, &[]), (3, 1, &[1, 2]), (3, 9, &[2]), (4, 1, &[2, 3])];
        for (shard_count, uuid, expected) in cases {
            let members = [5, uuid].map(|uuid| format_member_name(uuid, shard_count));
            let first_plan = Plan::default().rebalance(&members[..1], 1, shard_count);
            let second_plan = first_plan.rebalance(&members, 2, shard_count);
            let actual = Vec::from_iter(second_plan.assignments[&members[1]].iter().copied());
            assert_eq!(actual, expected, "{shard_count} shards, UUID {uuid}");
        }
    }

    #[test]
    fn remainder_shard_stays_with_its_owner_even_if_another_name_sorts_first() {
        let members = [1, 9].map(|uuid| format_member_name(uuid, 3));
        let text = format!("shards 3 listed 1\n{} 0\n{} 1 2\n", members[0], members[1]);
        let plan = Plan::parse(text.as_bytes()).unwrap();
        assert_eq!(plan.rebalance(&members, 1, 3), plan);
    }

    #[test]
    fn join_or_leave_keeps_the_balance_and_moves_only_that_members_shards() {
        for seed in 0..25 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let shard_count = [1, 2, 7, 64, 1000][seed as usize % 5];
            let mut plan = Plan::default();
            let mut children = vec!["foreign".to_owned()];
            for step in 0..120 {
                let is_join = children.len() <= 2 || rng.u8(..5) < 3;
                let changed_member = if is_join {
                    let name = format_member_name(rng.u64(..), shard_count);
                    children.push(name.clone());
                    name
                } else {
                    children.remove(rng.usize(1..children.len()))
                };
                let next_plan = plan.rebalance(&children, step, shard_count);

                // `parse` also rejects a shard that is out of range or has two owners.
                let parsed = Plan::parse(next_plan.to_string().as_bytes());
                assert_eq!(parsed.as_ref(), Some(&next_plan), "seed {seed}");
                let sizes: Vec<_> = next_plan.assignments.values().map(BTreeSet::len).collect();
                assert_eq!(sizes.iter().sum::<usize>(), shard_count, "seed {seed}");
                assert_eq!(sizes.len(), children.len() - 1, "seed {seed}");
                let imbalance = sizes.iter().max().unwrap() - sizes.iter().min().unwrap();
                assert!(imbalance <= 1, "seed {seed}: {sizes:?}");
                for (member, shards) in &next_plan.assignments {
                    if *member == changed_member {
                        continue;
                    }
                    let old_shards = &plan.assignments[member];
                    if is_join {
                        assert!(shards.is_subset(old_shards), "seed {seed}, step {step}");
                    } else {
                        assert!(shards.is_superset(old_shards), "seed {seed}, step {step}");
                    }
                }
                plan = next_plan;
            }
        }
    }

    #[test]
    fn shard_count_changes_only_when_no_member_remains() {
        let members = [4, 5].map(|shard_count| format_member_name(0, shard_count));
        let plan = Plan::default().rebalance(&members[..1], 1, 4);
        assert_eq!(plan.rebalance(&members, 1, 5), plan);
        assert_eq!(plan.rebalance(&members[1..], 2, 5).assignments[&members[1]].len(), 5);
        assert!(plan.rebalance(&[], 2, 5).assignments.is_empty());
    }
}
