use std::collections::BTreeSet;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const SEED: u64 = 0x6a73_6f6e;

fn parse_raw(text: &str) -> &RawValue {
    serde_json::from_str(text).unwrap()
}

/// Checks rows of stored, before, after and expected text.
#[track_caller]
fn assert_patches(match_elements: bool, rows: &[[&str; 4]]) {
    for &[stored, before, after, expected] in rows {
        let patched =
            Patch { match_elements }.apply(parse_raw(stored), parse_raw(before), parse_raw(after));
        assert_eq!(patched, expected, "stored: {stored}, before: {before}, after: {after}");
    }
}

/// Returns the document that results from applying `edit` to `stored`.
fn update_document<T: Serialize + DeserializeOwned>(
    stored: &str,
    edit: impl FnOnce(&mut T),
) -> Result<String> {
    let change = |mut value: T| {
        edit(&mut value);
        Some(value)
    };
    let (_, document) = change_json(stored.as_bytes(), from_json, change)?.unwrap();
    Ok(String::from_utf8(document).unwrap())
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Limits {
    #[serde(alias = "maximum")]
    max: u32,
    #[serde(default)]
    min: u32,
}

#[test]
fn an_unchanged_value_keeps_its_stored_text() {
    assert_patches(
        true,
        &[
            ["1.50", "1.5", "1.5", "1.50"],
            ["[ 1, 2 ]", "[1,2]", "[1,2]", "[ 1, 2 ]"],
            [
                r#"{ "a": 1, "b": 2 }"#,
                r#"{"a":1,"b":2}"#,
                r#"{"b":2,"a":1}"#,
                r#"{ "a": 1, "b": 2 }"#,
            ],
        ],
    );
}

#[test]
fn a_changed_scalar_or_a_value_of_another_type_is_replaced() {
    assert_patches(
        true,
        &[
            ["1", "1", "2", "2"],
            [r#"{"a":1}"#, r#"{"a":1}"#, "null", "null"],
            ["[1]", "[1]", r#"{"a":1}"#, r#"{"a":1}"#],
            [r#""short form""#, r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":2}"#],
        ],
    );
}

#[test]
fn an_object_is_patched_field_by_field() {
    assert_patches(
        true,
        &[
            // An unknown field keeps its position and all its digits.
            [
                r#"{"x":1.00000000000000000001,"a":1}"#,
                r#"{"a":1}"#,
                r#"{"a":2}"#,
                r#"{"x":1.00000000000000000001,"a":2}"#,
            ],
            // So does an unknown field of a nested object.
            [
                r#"{"o":{"a":1,"x":0}}"#,
                r#"{"o":{"a":1}}"#,
                r#"{"o":{"a":2}}"#,
                r#"{"o":{"a":2,"x":0}}"#,
            ],
            // A removed field.
            [r#"{"a":1,"x":0}"#, r#"{"a":1}"#, "{}", r#"{"x":0}"#],
            // An added field.
            [r#"{"x":0}"#, "{}", r#"{"a":1}"#, r#"{"x":0,"a":1}"#],
            // A stored field that was skipped when the old value was serialized.
            [r#"{"a":null,"x":0}"#, "{}", r#"{"a":1}"#, r#"{"a":1,"x":0}"#],
            // A default is stored only if it has changed.
            ["{}", r#"{"a":0,"b":0}"#, r#"{"a":0,"b":1}"#, r#"{"b":1}"#],
            // Keys are compared unescaped, and escaped again.
            [r#"{"\u0061\"":1}"#, r#"{"a\"":1}"#, r#"{"a\"":2}"#, r#"{"a\"":2}"#],
        ],
    );
}

/// In these tables, trailing zeros identify the stored element that the result was taken from.
#[test]
fn an_unchanged_element_keeps_its_stored_text_at_any_index() {
    assert_patches(
        true,
        &[
            ["[1.0,2.0]", "[1,2]", "[2,1]", "[2.0,1.0]"],
            ["[1.0,2.0]", "[1,2]", "[1,2,3]", "[1.0,2.0,3]"],
            ["[1.0,2.0]", "[1,2]", "[0,1,2]", "[0,1.0,2.0]"],
            ["[1.0,2.0,3.0]", "[1,2,3]", "[1,3]", "[1.0,3.0]"],
            ["[1.0]", "[1]", "[]", "[]"],
            ["[]", "[]", "[1]", "[1]"],
            [r#"[{"a":1,"x":0},2]"#, r#"[{"a":1},2]"#, r#"[2,{"a":1}]"#, r#"[2,{"a":1,"x":0}]"#],
            [
                r#"[{"a":1.0,"b":2},3]"#,
                r#"[{"a":1,"b":2},3]"#,
                r#"[3,{"b":2,"a":1}]"#,
                r#"[3,{"a":1.0,"b":2}]"#,
            ],
        ],
    );
}

#[test]
fn equal_elements_are_matched_by_index_first_and_then_in_order() {
    assert_patches(
        true,
        &[
            ["[1.0,1.00]", "[1,1]", "[2,1]", "[2,1.00]"],
            ["[1.0,1.00,2.0,3.0]", "[1,1,2,3]", "[2,3,1,1]", "[2.0,3.0,1.0,1.00]"],
            ["[1.0]", "[1]", "[1,1]", "[1.0,1]"],
        ],
    );
}

#[test]
fn an_element_is_patched_only_if_it_was_edited_at_its_index() {
    assert_patches(
        true,
        &[
            ["[[1.0,2.0],3.0]", "[[1,2],3]", "[[1,4],3]", "[[1.0,4],3.0]"],
            ["[[1.0,2.0]]", "[[1,2]]", "[[2,1]]", "[[2.0,1.0]]"],
            // The old element at index 1 has moved, so the new one is unrelated to it.
            ["[0.0,[1.0,2.0]]", "[0,[1,2]]", "[[1,2],[1,4]]", "[[1.0,2.0],[1,4]]"],
            // The old element at index 0 was removed, and the edited one was at index 1.
            ["[[1.00],[1.0,2.0]]", "[[1],[1,2]]", "[[1,4]]", "[[1,4]]"],
        ],
    );
}

#[test]
fn an_array_is_replaced_if_its_elements_cannot_be_matched() {
    // The decoder has dropped a duplicate, so the indexes do not correspond.
    assert_patches(true, &[["[1.0,1.0,2.0]", "[1,2]", "[1,2,3]", "[1,2,3]"]]);
    assert_patches(
        false,
        &[
            ["[1.0,2.0]", "[1,2]", "[1,3]", "[1,3]"],
            [
                r#"{"a":[1.0],"b":[2.0]}"#,
                r#"{"a":[1],"b":[2]}"#,
                r#"{"a":[1],"b":[2,3]}"#,
                r#"{"a":[1.0],"b":[2,3]}"#,
            ],
        ],
    );
}

#[test]
fn the_canonical_form_sorts_fields_and_optionally_elements() {
    let value = parse_raw(r#"{ "b": [2, [4, 3]], "a": { "d": 1.50, "c": null } }"#);
    assert_eq!(canonicalize(value, false), r#"{"a":{"c":null,"d":1.50},"b":[2,[4,3]]}"#);
    assert_eq!(canonicalize(value, true), r#"{"a":{"c":null,"d":1.50},"b":[2,[3,4]]}"#);
}

#[test]
fn equivalence_ignores_only_whitespace_and_field_order() {
    for (left, right, expected) in [
        ("1", "1", true),
        ("1", "2", false),
        ("[1, 2]", "[1,2]", true),
        ("[1,2]", "[2,1]", false),
        (r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, true),
        (r#"{"a":1}"#, r#"{"b":1}"#, false),
        ("{}", "[]", false),
    ] {
        assert_eq!(
            is_equivalent(parse_raw(left), parse_raw(right)),
            expected,
            "{left} and {right}"
        );
    }
}

#[test]
fn the_field_visitor_expects_an_object() {
    let result = serde_json::Deserializer::from_str("1").deserialize_map(FieldsVisitor);
    assert!(result.unwrap_err().to_string().contains("expected an object"));
}

#[test]
fn a_change_returns_the_new_value_and_the_patched_document() {
    let stored = "\u{feff}{\"note\": \"x\", \"max\": 1}\n";
    let change = |old: Limits| Some(Limits { max: old.max + 1, ..old });
    let (value, document) = change_json(stored.as_bytes(), from_json, change).unwrap().unwrap();
    assert_eq!(value, Limits { max: 2, min: 0 });
    assert_eq!(document, br#"{"note":"x","max":2}"#);
}

#[test]
fn a_declined_change_returns_none() {
    assert!(change_json(b"1", from_json::<u32>, |_| None).unwrap().is_none());
}

#[test]
fn an_undecodable_document_fails_before_the_change_runs() {
    let error = change_json(b"[]", from_json::<u32>, |_| unreachable!()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
}

#[test]
fn a_field_under_an_alias_can_be_kept_but_not_changed() {
    let stored = r#"{"maximum":1}"#;
    let document = update_document(stored, |limits: &mut Limits| limits.min = 1).unwrap();
    assert_eq!(document, r#"{"maximum":1,"min":1}"#);
    let error = update_document(stored, |limits: &mut Limits| limits.max = 2).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("alias"), "{error}");
}

#[test]
fn a_set_that_is_stored_in_another_order_is_replaced() {
    let remove_first = |set: &mut BTreeSet<u32>| assert!(set.remove(&1));
    assert_eq!(update_document("[3,2,1]", remove_first).unwrap(), "[2,3]");
}

#[test]
fn moved_elements_keep_their_unknown_fields() {
    let reverse = |list: &mut Vec<Limits>| list.reverse();
    let document = update_document(r#"[{"max":1,"x":1},{"max":2,"x":2}]"#, reverse).unwrap();
    assert_eq!(document, r#"[{"max":2,"x":2},{"max":1,"x":1}]"#);
}

/// Has few distinct keys and scalars, so that two values often overlap.
fn arbitrary_value() -> impl Strategy<Value = Value> {
    let scalar = proptest::sample::select(vec![json!(null), json!(0), json!(1), json!("\"ä")]);
    scalar.prop_recursive(3, 24, 4, |inner| {
        let key = proptest::sample::select(vec!["a", "b", "c\""]);
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(key, inner, 0..4).prop_map(|fields| json!(fields)),
        ]
    })
}

#[derive(Deserialize, Serialize)]
struct Wrapper {
    known: Value,
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(SEED),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_patched_document_parses_as_the_new_value(
        before in arbitrary_value(),
        after in arbitrary_value(),
        match_elements in any::<bool>(),
    ) {
        let texts = [format!("{before:#}"), before.to_string(), after.to_string()];
        let [stored, old, new] = texts.each_ref().map(|text| parse_raw(text));
        let patched = Patch { match_elements }.apply(stored, old, new);
        prop_assert_eq!(serde_json::from_str::<Value>(&patched).unwrap(), after, "seed {}", SEED);
    }

    #[test]
    fn an_identity_change_keeps_every_byte(value in arbitrary_value()) {
        let stored = format!("{value:#}");
        let document = update_document(&stored, |_: &mut Value| {}).unwrap();
        prop_assert_eq!(document, stored, "seed {}", SEED);
    }

    #[test]
    fn an_unknown_field_survives_any_change(
        before in arbitrary_value(),
        after in arbitrary_value(),
        unknown in arbitrary_value(),
    ) {
        let stored = json!({ "known": before, "unknown": unknown }).to_string();
        let edit = |wrapper: &mut Wrapper| wrapper.known = after.clone();
        let document = update_document(&stored, edit).unwrap();
        let expected = json!({ "known": after, "unknown": unknown });
        prop_assert_eq!(serde_json::from_str::<Value>(&document).unwrap(), expected, "seed {}", SEED);
    }

    #[test]
    fn unknown_fields_follow_their_elements_through_any_permutation(
        order in Just(Vec::from_iter(0..6_u32)).prop_shuffle(),
    ) {
        let element = |id: u32| json!({ "max": id, "unknown": id });
        let stored = Value::from_iter((0..6).map(element)).to_string();
        let permute = |list: &mut Vec<Limits>| {
            *list = order.iter().map(|&max| Limits { max, min: 0 }).collect();
        };
        let document = update_document(&stored, permute).unwrap();
        let expected = Value::from_iter(order.iter().copied().map(element));
        prop_assert_eq!(document, expected.to_string(), "seed {}", SEED);
    }
}
