//! Numbers as Curator stores them: signed and big-endian.

use zk_recipes_core::{Error, ErrorKind, Result};

/// Decodes a number of `width` bytes, which is 4 or 8. Empty `data` is 0.
pub(crate) fn decode_number(data: &[u8], width: usize) -> Result<i64> {
    match (data.first(), data.len()) {
        (None, _) => Ok(0),
        (_, 8) if width == 8 && is_text(data) => {
            let cause = "the node's 8 bytes are a number or an IP address as text, \
                         expected a big-endian binary number";
            Err(Error::new(ErrorKind::InvalidData, "read the number in", cause))
        }
        (Some(first), length) if length == width => {
            let sign = if first.cast_signed() < 0 { -1 } else { 0 };
            Ok(data.iter().fold(sign, |number, byte| number << 8 | i64::from(*byte)))
        }
        (_, length) => {
            let cause = format!(
                "the node has {length} bytes, expected {width}; `Counter::new` stores 8 bytes, \
                 and `Counter::new_i32` and `SharedCount` store 4"
            );
            Err(Error::new(ErrorKind::InvalidData, "read the number in", cause))
        }
    }
}

/// Fails if `number` overflows `width` bytes, where Java would wrap around.
pub(crate) fn encode_number(number: i128, width: usize) -> Result<Vec<u8>> {
    if !matches!(number >> (8 * width - 1), 0 | -1) {
        let cause = format!("the result {number} overflows a signed integer of {width} bytes");
        return Err(Error::new(ErrorKind::InvalidArgument, "change the number in", cause));
    }
    let data = number.to_be_bytes()[16 - width..].to_vec();
    if width == 8 && is_text(&data) {
        let cause = format!(
            "the 8 bytes of the result {number} are also a number or an IP address as text, \
             which a later read would reject"
        );
        return Err(Error::new(ErrorKind::InvalidArgument, "change the number in", cause));
    }
    Ok(data)
}

/// Returns true if `data` is a number or an IP address as text. Curator stores its host's address in a node that is
/// created without data. Eight such bytes decode to more than 6 × 10¹⁷, so no realistic count is affected.
fn is_text(data: &[u8]) -> bool {
    str::from_utf8(data.trim_ascii())
        .is_ok_and(|text| text.parse::<f64>().is_ok() || text.parse::<std::net::IpAddr>().is_ok())
}
