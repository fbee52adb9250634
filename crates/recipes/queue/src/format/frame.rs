//! Curator's `ItemSerializer` format, which all layouts except `Simple` store in an item node.
//!
//! A frame contains any number of items: a version, then an opcode, a big-endian length and the
//! data for each item, then an end opcode.

const VERSION: [u8; 4] = [0, 1, 0, 1];
const ITEM_OPCODE: u8 = 1;
const END_OPCODE: u8 = 2;

/// An item whose length exceeds `u32::MAX` is rejected later, by the request size limit.
pub(crate) fn encode_frame(items: &[&[u8]]) -> Vec<u8> {
    let mut data = VERSION.to_vec();
    for item in items {
        data.push(ITEM_OPCODE);
        data.extend((item.len() as u32).to_be_bytes());
        data.extend_from_slice(item);
    }
    data.push(END_OPCODE);
    data
}

/// Returns the items in `data`, or `None` if the frame is malformed.
pub(super) fn decode_frame(data: &[u8]) -> Option<Vec<&[u8]>> {
    let mut remaining = data.strip_prefix(&VERSION)?;
    let mut items = Vec::new();
    while remaining != [END_OPCODE] {
        let (length, after_length) = remaining.strip_prefix(&[ITEM_OPCODE])?.split_first_chunk()?;
        let (item, after_item) =
            after_length.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        items.push(item);
        remaining = after_item;
    }
    Some(items)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_frame_has_curators_encoding() {
        assert_eq!(encode_frame(&[]), b"\0\x01\0\x01\x02");
        assert_eq!(encode_frame(&[b"ab", b""]), b"\0\x01\0\x01\x01\0\0\0\x02ab\x01\0\0\0\0\x02");
    }

    #[test]
    fn a_malformed_frame_is_rejected() {
        for (case, data) in [
            ("empty", &b""[..]),
            ("unknown version", b"\0\x01\0\x02\x02"),
            ("unknown opcode", b"\0\x01\0\x01\x03\0\0\0\0\x02"),
            ("length beyond the data", b"\0\x01\0\x01\x01\xff\xff\xff\xff\x02"),
            ("trailing bytes", b"\0\x01\0\x01\x02\x02"),
        ] {
            assert_eq!(decode_frame(data), None, "{case}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_a_complete_frame_decodes_to_its_items(
            items in prop::collection::vec(prop::collection::vec(0..4u8, 0..6), 0..5),
        ) {
            let items = Vec::from_iter(items.iter().map(Vec::as_slice));
            let data = encode_frame(&items);
            prop_assert_eq!(decode_frame(&data), Some(items));
            for length in 0..data.len() {
                prop_assert_eq!(decode_frame(&data[..length]), None);
            }
        }
    }
}
