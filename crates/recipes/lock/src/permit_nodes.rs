//! The names of a semaphore's permit nodes, which are a stored format, and which of those nodes
//! hold a permit. Curator calls a permit node a lease.

/// The fields in the name of a permit node. Nodes that Curator or version 0.2 created have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct PermitNodeName<'a> {
    /// The `permits` argument with which the node's process created the semaphore.
    permit_limit: usize,
    /// The number of nodes that the same acquire call created.
    requested_count: usize,
    /// Distinguishes the nodes of one acquire call from those of other calls.
    request_id: &'a str,
}

impl<'a> PermitNodeName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (prefix, _sequence) = name.rsplit_once("-lease-")?;
        let mut fields = prefix.rsplit('-');
        let request_id = fields.next()?;
        let (requested_count, permit_limit) = fields.next()?.split_once("of")?;
        Some(Self {
            permit_limit: permit_limit.parse().ok()?,
            requested_count: requested_count.parse().ok()?,
            request_id,
        })
    }
}

/// Returns the part of a permit node's name that precedes the sequence number.
pub(crate) fn format_name_prefix(
    permit_limit: usize,
    requested_count: usize,
    request_id: u32,
) -> String {
    format!("{requested_count}of{permit_limit}-{request_id:08x}-lease-")
}

/// Returns the permit limit in the node name `name`, if it contains one.
pub(crate) fn parse_permit_limit(name: &str) -> Option<usize> {
    PermitNodeName::parse(name).map(|fields| fields.permit_limit)
}

/// Returns the `nodes` that hold a permit. `nodes` must be sorted by sequence number.
///
/// A node is admitted if its index is below the lowest limit among itself and its predecessors, or
/// below `default_limit` if its name has no fields. An acquire call holds its permits once all of
/// its nodes are admitted.
pub(crate) fn select_holders<T: Clone>(
    nodes: &[T],
    get_name: fn(&T) -> &str,
    default_limit: usize,
) -> Vec<T> {
    let mut lowest_limit = usize::MAX;
    let mut admitted = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let fields = PermitNodeName::parse(get_name(node));
        let limit = match fields {
            Some(fields) => {
                lowest_limit = lowest_limit.min(fields.permit_limit);
                lowest_limit
            }
            None => default_limit,
        };
        if index < limit {
            admitted.push((node, fields));
        }
    }
    let count_admitted = |request_id: &str| {
        let all_fields = admitted.iter().filter_map(|(_, fields)| *fields);
        all_fields.filter(|fields| fields.request_id == request_id).count()
    };
    let is_request_complete = |fields: PermitNodeName<'_>| {
        fields.requested_count == 1 || count_admitted(fields.request_id) >= fields.requested_count
    };
    admitted
        .iter()
        .filter(|(_, fields)| fields.is_none_or(is_request_complete))
        .map(|(node, _)| (*node).clone())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROTECTION_PREFIX: &str = "_c_0e2f7a52-9c1d-4b6e-8a3f-5d7c9b1e2f40-";

    #[test]
    fn name_round_trips_through_the_stored_format() {
        let prefix = format_name_prefix(16, 4, 0xbeef);
        assert_eq!(prefix, "4of16-0000beef-lease-");
        let name = format!("{PROTECTION_PREFIX}{prefix}0000000007");
        let expected =
            PermitNodeName { permit_limit: 16, requested_count: 4, request_id: "0000beef" };
        assert_eq!(PermitNodeName::parse(&name), Some(expected));
    }

    #[test]
    fn permit_limit_is_parsed_only_from_a_name_with_all_fields() {
        for (name, expected) in [
            ("1of3-0000000a-lease-0000000001", Some(3)),
            ("1of3-0000000a-lease--2147483648", Some(3)),
            // The format of Curator and of version 0.2.
            ("lease-0000000001", None),
            ("1of3-lease-0000000001", None),
            ("xof3-0000000a-lease-0000000001", None),
            ("1ofx-0000000a-lease-0000000001", None),
            ("1of3-0000000a-lock-0000000001", None),
            ("", None),
        ] {
            assert_eq!(parse_permit_limit(name), expected, "{name}");
            let protected_name = format!("{PROTECTION_PREFIX}{name}");
            assert_eq!(parse_permit_limit(&protected_name), expected, "{protected_name}");
        }
    }

    #[test]
    fn holders_are_the_complete_requests_within_the_lowest_limit() {
        // (name prefixes, default limit, indexes of the holders)
        let cases: [(&[&str], usize, &[usize]); 10] = [
            (&[], 2, &[]),
            (&["1of2-a", "1of2-b", "1of2-c"], 9, &[0, 1]),
            (&["java", "java", "java"], 2, &[0, 1]),
            (&["java", "1of2-a", "java"], 3, &[0, 1, 2]),
            // A lower limit applies to its own node and to later ones, but not to earlier ones.
            (&["1of1-a", "1of3-b"], 3, &[0]),
            (&["1of3-a", "1of3-b", "1of1-c", "1of9-d"], 3, &[0, 1]),
            // A request for several permits holds all or none.
            (&["1of3-a", "2of3-b", "2of3-b"], 3, &[0, 1, 2]),
            (&["1of2-a", "2of2-b", "2of2-b"], 2, &[0]),
            (&["2of3-a"], 3, &[]),
            (&["2of3-a", "2of3-b", "2of3-a", "2of3-b"], 3, &[0, 2]),
        ];
        for (prefixes, default_limit, expected_indexes) in cases {
            let format_name = |index: usize| format!("{}-lease-{index:010}", prefixes[index]);
            let names: Vec<_> = (0..prefixes.len()).map(format_name).collect();
            let expected: Vec<_> = expected_indexes.iter().copied().map(format_name).collect();
            assert_eq!(select_holders(&names, String::as_str, default_limit), expected);
        }
    }
}
