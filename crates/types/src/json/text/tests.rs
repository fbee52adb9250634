use std::collections::BTreeMap;
use std::error::Error as _;

use super::*;

type Ports = BTreeMap<String, Vec<u16>>;

/// A value whose serializer fails, because a JSON key must be a string.
fn unserializable_value() -> BTreeMap<[u8; 1], u8> {
    BTreeMap::from([([1], 1)])
}

#[test]
fn a_byte_order_mark_and_whitespace_are_ignored() {
    for text in ["7", "\u{feff}7", " 7\r\n"] {
        assert_eq!(from_json::<u32>(text.as_bytes()).unwrap(), 7, "{text:?}");
    }
}

#[test]
fn invalid_data_is_reported_with_its_cause_and_its_field() {
    for (data, expected_suffix) in [
        (&b""[..], "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"\xff", "not UTF-8: invalid utf-8 sequence of 1 bytes from index 0"),
        (b"{", "EOF while parsing an object at line 1 column 1"),
        (b"{} x", "trailing characters at line 1 column 4"),
        (b"1", "expected a map at line 1 column 1"),
        (br#"{"a":[1,true]}"#, "expected u16 at line 1 column 12, in the field `a[1]`"),
        (br#"{"a\n":1}"#, ", in the field `a\\n`"),
    ] {
        let error = from_json::<Ports>(data).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert!(error.to_string().ends_with(expected_suffix), "{error}");
    }
}

#[test]
fn a_syntax_error_between_fields_names_the_enclosing_field() {
    let error = from_json::<BTreeMap<String, Ports>>(br#"{"a":{"#).unwrap_err();
    assert!(error.to_string().ends_with(", in the field `a`"), "{error}");
}

#[test]
fn only_the_source_quotes_the_data() {
    let error = from_json::<u32>(br#""secret""#).unwrap_err();
    assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    assert!(error.source().unwrap().to_string().contains("secret"));
}

#[test]
fn a_value_is_encoded_without_whitespace() {
    assert_eq!(to_json(&[1, 2]).unwrap(), b"[1,2]");
}

#[test]
fn a_serializer_failure_is_invalid_data() {
    assert_eq!(to_json(&unserializable_value()).unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn a_write_has_its_path_and_its_encoded_value() {
    let (path, data) = encode_json_write("/a", &[1]);
    assert_eq!(path.unwrap(), "/a");
    assert_eq!(data, b"[1]");
}

#[test]
fn a_write_reports_an_invalid_path_or_value_as_its_path() {
    assert_eq!(encode_json_write("a", &1).0.unwrap_err().kind(), ErrorKind::InvalidArgument);
    let error = encode_json_write("/a", &unserializable_value()).0.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::InvalidData, Some("/a")));
}

#[test]
fn gzip_data_suggests_the_compressed_option() {
    let error = from_json::<u32>(b"\x1f\x8b\x08\x00").unwrap_err();
    assert!(error.to_string().ends_with("set the `compressed` option"), "{error}");
}

#[test]
fn a_syntax_error_is_not_repeated_as_the_source() {
    for data in [&b"{"[..], b"{} x"] {
        assert!(from_json::<Ports>(data).unwrap_err().source().is_none());
    }
}
