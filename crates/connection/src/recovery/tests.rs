//! Read-back, outcome and resolution together, against a server with fixed nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, ready};
use parking_lot::Mutex;
use proptest::prelude::*;
use zk_recipes_types::__private::StatFields;
use zk_recipes_types::{Acl, Error, ErrorKind, Permissions, Result, SessionId, ZPath};

use super::*;
use crate::ordering::SequenceNumber;
use crate::proto::test_support::*;
use crate::proto::{
    Create, CreateSemantics, NodeKind, ObservedStat, Reply, Request, SetAcl, Write, server_error,
};
use crate::runtime::time;
use crate::transport::Requests;

const SESSION: i64 = 7;
/// A zxid before the disconnect.
const OLD: i64 = 10;
/// The highest zxid that the client has received.
const WATERMARK: i64 = 100;
/// A zxid after the writes were sent.
const NEW: i64 = 200;
const PROTECTED_PATH: &str = "/p/_c_00000000-0000-0000-0000-000000000005-a";

const RESEND: &str = "resend";
const UNKNOWN: &str = "ConnectionLoss, may have applied";
const OVERTAKEN: &str = "ConnectionLoss";

fn old_stat() -> StatFields {
    StatFields { czxid: OLD, mzxid: OLD, pzxid: OLD, ..StatFields::default() }
}

fn new_stat() -> StatFields {
    StatFields { czxid: NEW, mzxid: NEW, pzxid: NEW, ..StatFields::default() }
}

/// An old node whose data was set after the writes were sent.
fn modified_stat(version: i32) -> StatFields {
    StatFields { mzxid: NEW, version, ..old_stat() }
}

/// An old node whose children have changed after the writes were sent.
fn parent_stat(create_count: i32, delete_count: i32) -> StatFields {
    let cversion = create_count + delete_count;
    StatFields { pzxid: NEW, cversion, num_children: create_count - delete_count, ..old_stat() }
}

fn owned_by(session: i64) -> StatFields {
    StatFields { ephemeral_owner: session, ..new_stat() }
}

#[derive(Default)]
struct Scenario {
    nodes: BTreeMap<ZPath, (StatFields, String)>,
    errors: BTreeMap<ZPath, ErrorKind>,
    /// A node that is in its parent's listing, and is missing for every other read.
    deleted_after_listing: Option<ZPath>,
    writes: Vec<InDoubtWrite>,
    recovery: InDoubtWrites,
    is_new_session: bool,
    cancelled_sequence: Option<u64>,
    data_reads: Mutex<Vec<String>>,
}

impl Requests for Scenario {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply>> {
        ready(self.answer_read(request)).boxed()
    }
}

impl Scenario {
    /// `/p` exists, and is unchanged since before the disconnect.
    fn new() -> Self {
        let latest_stat = StatFields { mzxid: WATERMARK, ..old_stat() };
        Self::default().with_node("/p", old_stat(), "").with_cached("/other", latest_stat)
    }

    fn with_node(mut self, path: &str, stat: StatFields, data: &str) -> Self {
        let stat = StatFields { data_length: data.len() as i32, ..stat };
        self.nodes.insert(parse_path(path), (stat, data.to_owned()));
        self
    }

    fn with_cached(mut self, path: &str, stat: StatFields) -> Self {
        self.recovery
            .stat_cache
            .record_stat(ObservedStat::Node(&parse_path(path), &stat.into_stat()));
        self
    }

    fn with_error(mut self, path: &str, kind: ErrorKind) -> Self {
        self.errors.insert(parse_path(path), kind);
        self
    }

    fn with_write(self, request: Request) -> Self {
        self.with_custom_write(request, |_| {})
    }

    fn with_custom_write(
        mut self,
        request: Request,
        change: impl FnOnce(&mut InDoubtWrite),
    ) -> Self {
        let mut write = InDoubtWrite {
            sequence_number: SequenceNumber { sequence: self.writes.len() as u64, step: 0 },
            request,
            state: StateAtDisconnect::Unanswered,
            is_idempotent: false,
            allow_reordering: false,
        };
        change(&mut write);
        self.writes.push(write);
        self
    }

    fn answer_read(&self, request: &Request) -> Result<Reply> {
        let (Request::Exists(path)
        | Request::GetData(path)
        | Request::GetChildren(path)
        | Request::GetAcl(path)) = request
        else {
            panic!("a read-back must only read");
        };
        if let Some(kind) = self.errors.get(path) {
            return Err(Error::new(*kind, "read", ""));
        }
        let node =
            self.nodes.get(path).filter(|_| self.deleted_after_listing.as_ref() != Some(path));
        if let Request::Exists(_) = request {
            return Ok(Reply::Stat(node.map(|(stat, _)| stat.into_stat())));
        }
        let (stat, data) = node.ok_or_else(|| server_error(ErrorKind::NoNode))?;
        Ok(match request {
            Request::GetData(_) => {
                self.data_reads.lock().push(path.to_string());
                Reply::Data(data.clone().into_bytes(), stat.into_stat())
            }
            Request::GetAcl(_) => {
                Reply::Acl(vec![Acl::anyone(Permissions::READ)], stat.into_stat())
            }
            _ => {
                let children =
                    self.nodes.keys().rev().filter(|child| child.parent().as_ref() == Some(path));
                Reply::Children(
                    children.map(|child| child.name().to_owned()).collect(),
                    stat.into_stat(),
                )
            }
        })
    }

    fn resolve_writes(&mut self) -> Vec<Resolution> {
        let reversed_writes = self.writes.drain(..).rev().collect();
        self.recovery.handle_disconnect(reversed_writes, SESSION.into());
        let writes = self.recovery.get_unresolved().unwrap();
        let read_back = time::block_on(read_back_nodes(self, &writes)).unwrap();
        let session = SessionId::from(SESSION + i64::from(self.is_new_session));
        let is_queued = |number: SequenceNumber| Some(number.sequence) != self.cancelled_sequence;
        let resolutions = self.recovery.resolve(&read_back, Some(session), is_queued);
        assert!(self.recovery.get_unresolved().is_none());
        resolutions
    }

    /// Describes each write's resolution, in the send order.
    fn run(mut self) -> Vec<String> {
        self.resolve_writes().iter().rev().map(describe_resolution).collect()
    }
}

fn describe_resolution(Resolution { action, may_have_applied, .. }: &Resolution) -> String {
    let suffix = if *may_have_applied { ", may have applied" } else { "" };
    match action {
        Action::Resend => format!("resend{suffix}"),
        Action::Fail(error) => format!("{:?}{suffix}", error.kind()),
        Action::Succeed(None) => "deleted".to_owned(),
        Action::Succeed(Some((_, stat))) => {
            format!("ok v{} a{} len{}", stat.version(), stat.aversion(), stat.data_length())
        }
    }
}

fn create_request(path: &str, kind: NodeKind, semantics: CreateSemantics) -> Request {
    Request::Create(Arc::new(Create { kind, semantics, ..create_op(path) }))
}

fn plain_create(path: &str) -> Request {
    Request::Create(create_op(path).into())
}

fn set_acl_request(permissions: Permissions, version: Option<i32>) -> Request {
    Request::SetAcl(SetAcl {
        path: parse_path("/p/a"),
        acl: [Acl::anyone(permissions)].into(),
        version,
    })
}

#[test]
fn set_is_resolved_from_the_version_and_the_data() {
    let bad_version = "BadVersion, may have applied";
    for (stat, stored, expected_version, expected) in [
        (StatFields { version: 9, ..old_stat() }, "new", None, RESEND),
        (modified_stat(4), "new", None, "ok v4 a0 len3"),
        (modified_stat(4), "odd", None, RESEND),
        (modified_stat(4), "longer", None, RESEND),
        (modified_stat(5), "new", None, UNKNOWN),
        (modified_stat(5), "odd", None, UNKNOWN),
        (modified_stat(4), "new", Some(3), bad_version),
        (modified_stat(4), "new", Some(4), RESEND),
        (modified_stat(4), "new", Some(9), RESEND),
        (modified_stat(6), "odd", Some(5), RESEND),
        (modified_stat(4), "odd", Some(1), RESEND),
        (modified_stat(6), "odd", Some(4), bad_version),
        (new_stat(), "odd", None, UNKNOWN),
    ] {
        let scenario = Scenario::new()
            .with_cached("/p/a", StatFields { version: 3, ..old_stat() })
            .with_node("/p/a", stat, stored)
            .with_write(set_request("/p/a", "new", expected_version));
        assert_eq!(
            scenario.run(),
            [expected],
            "{stored} {expected_version:?} {:?}",
            stat.into_stat()
        );
    }
}

#[test]
fn set_is_recognized_by_its_data_only_if_a_later_stat_was_not_cached() {
    let set = || set_request("/p/a", "new", None);
    let applied = "ok v5 a0 len3";
    for (uncached_zxid, is_cached, stored, write_count, expected) in [
        (OLD + 1, true, "new", 1, applied),
        (OLD, true, "new", 1, UNKNOWN),
        (OLD, false, "new", 1, applied),
        (OLD - 1, false, "new", 1, UNKNOWN),
        (OLD + 1, true, "odd", 1, UNKNOWN),
        (OLD + 1, true, "new", 2, UNKNOWN),
    ] {
        let mut scenario = Scenario::new().with_node("/p/a", modified_stat(5), stored);
        scenario = scenario.with_cached(if is_cached { "/p/a" } else { "/p/b" }, old_stat());
        scenario.recovery.stat_cache.record_uncached_zxid(uncached_zxid);
        scenario = (0..write_count).fold(scenario, |scenario, _| scenario.with_write(set()));
        assert_eq!(
            scenario.run(),
            vec![expected; write_count],
            "{uncached_zxid} {is_cached} {stored}"
        );
    }
}

#[test]
fn stat_that_the_client_cached_in_an_earlier_session_shows_an_unchanged_node() {
    let stat = StatFields { version: 2, ..new_stat() };
    let mut scenario = Scenario::new().with_cached("/p/a", stat).with_node("/p/a", stat, "new");
    assert!(scenario.recovery.handle_session_loss(|_| true).is_empty());
    assert_eq!(scenario.with_write(delete_request("/p/a", None, false)).run(), [RESEND]);
}

#[test]
fn set_acl_is_resolved_from_the_acl_version_and_the_acl() {
    for (aversion, permissions, expected) in [
        (3, Permissions::READ, RESEND),
        (4, Permissions::READ, "ok v0 a4 len0"),
        (4, Permissions::ALL, UNKNOWN),
        (5, Permissions::READ, UNKNOWN),
    ] {
        let mut scenario = Scenario::new()
            .with_cached("/p/a", StatFields { aversion: 3, ..old_stat() })
            .with_node("/p/a", StatFields { aversion, ..old_stat() }, "");
        scenario.recovery.stat_cache.record_uncached_zxid(WATERMARK);
        assert_eq!(
            scenario.with_write(set_acl_request(permissions, None)).run(),
            [expected],
            "{aversion}"
        );
    }
    let scenario = Scenario::new()
        .with_cached("/p/a", old_stat())
        .with_node("/p/a", StatFields { aversion: 2, ..old_stat() }, "")
        .with_write(set_acl_request(Permissions::ALL, None))
        .with_write(set_acl_request(Permissions::READ, None));
    assert_eq!(scenario.run(), ["ok v0 a1 len0", "ok v0 a2 len0"]);
}

#[test]
fn create_of_an_existing_node_is_resolved_by_its_semantics_and_owner() {
    use CreateSemantics::{Create, EnsureData, EnsureExists};
    use NodeKind::{Ephemeral, Persistent};
    let exists = "NodeExists, may have applied";
    let as_created = "ok v0 a0 len3";
    for (kind, semantics, stat, stored, expected) in [
        (Persistent, Create, old_stat(), "new", RESEND),
        (Persistent, Create, new_stat(), "new", exists),
        (Persistent, EnsureExists, new_stat(), "other", "ok v0 a0 len5"),
        (Persistent, EnsureData, new_stat(), "new", as_created),
        (Persistent, EnsureData, new_stat(), "odd", UNKNOWN),
        (Persistent, EnsureData, owned_by(SESSION), "new", UNKNOWN),
        (Ephemeral, Create, StatFields { version: 2, ..owned_by(SESSION) }, "other", as_created),
        (Ephemeral, Create, owned_by(SESSION + 1), "new", exists),
    ] {
        let scenario = Scenario::new().with_node("/p/a", stat, stored);
        let resolutions = scenario.with_write(create_request("/p/a", kind, semantics)).run();
        assert_eq!(resolutions, [expected], "{kind:?} {semantics:?} {stored}");
    }
}

#[test]
fn ephemeral_node_is_not_attributed_if_another_create_may_have_made_it() {
    let exists = "NodeExists, may have applied";
    let create = || create_request("/p/a", NodeKind::Ephemeral, CreateSemantics::Create);
    let scenario = || Scenario::new().with_node("/p/a", owned_by(SESSION), "new");
    assert_eq!(scenario().with_write(create()).with_write(create()).run(), [exists; 2]);

    for (kind, is_recorded) in [(NodeKind::Ephemeral, true), (NodeKind::Persistent, false)] {
        let transaction =
            Request::Transaction([Write::Create(Create { kind, ..create_op("/p/a") })].into());
        let mut earlier = scenario().with_error("/p/a", ErrorKind::NoAuth).with_write(transaction);
        earlier.resolve_writes();
        earlier.errors.clear();
        assert_eq!(earlier.with_write(create()).run() == [exists], is_recorded);
    }
}

#[test]
fn missing_node_was_never_created_if_its_parent_has_lost_no_child_since() {
    for (parent, cached_parent, expected) in [
        (StatFields { cversion: 8, ..old_stat() }, None, RESEND),
        (parent_stat(3, 0), None, RESEND),
        (parent_stat(3, 1), None, UNKNOWN),
        (parent_stat(5, 1), Some(StatFields { pzxid: OLD, ..parent_stat(2, 1) }), RESEND),
        (parent_stat(5, 2), Some(StatFields { pzxid: OLD, ..parent_stat(2, 1) }), UNKNOWN),
        (new_stat(), None, UNKNOWN),
    ] {
        for path in ["/p/a", "/p/missing/a"] {
            let scenario = Scenario::new().with_node("/p", parent, "");
            let scenario = cached_parent
                .into_iter()
                .fold(scenario, |scenario, stat| scenario.with_cached("/p", stat));
            assert_eq!(
                scenario.with_write(plain_create(path)).run(),
                [expected],
                "{:?}",
                parent.into_stat()
            );
        }
    }
}

#[test]
fn nodes_that_a_server_starts_with_are_not_counted_as_deleted() {
    for (parent, path, cversion, expected) in [
        ("/", "/a", 1, RESEND),
        ("/", "/a", 3, UNKNOWN),
        ("/zookeeper", "/zookeeper/a", 3, UNKNOWN),
    ] {
        let stat = StatFields { cversion, ..parent_stat(3, 0) };
        let scenario = Scenario::new().with_node(parent, stat, "").with_write(plain_create(path));
        assert_eq!(scenario.run(), [expected], "{parent} {cversion}");
    }
}

#[test]
fn at_most_five_ancestors_of_a_missing_node_are_read() {
    for (path, expected) in [("/p/1/2/3/4/a", RESEND), ("/p/1/2/3/4/5/a", UNKNOWN)] {
        assert_eq!(Scenario::new().with_write(plain_create(path)).run(), [expected], "{path}");
    }
}

#[test]
fn delete_is_resolved_from_the_node_and_its_parent() {
    for (node, version, if_exists, expected) in [
        (Some(old_stat()), None, true, RESEND),
        (Some(new_stat()), None, true, UNKNOWN),
        (None, None, true, "deleted"),
        (None, None, false, UNKNOWN),
        (None, Some(0), false, "NoNode, may have applied"),
    ] {
        let scenario = Scenario::new().with_node("/p", parent_stat(1, 1), "");
        let scenario =
            node.into_iter().fold(scenario, |scenario, stat| scenario.with_node("/p/a", stat, ""));
        assert_eq!(
            scenario.with_write(delete_request("/p/a", version, if_exists)).run(),
            [expected]
        );
    }
}

#[test]
fn sequential_create_has_not_applied_only_if_its_parent_is_unchanged() {
    let create = |path| Request::Create(Create { sequential: true, ..create_op(path) }.into());
    assert_eq!(Scenario::new().with_write(create("/p/a0")).run(), [RESEND]);
    assert_eq!(Scenario::new().with_write(create("/p/missing/a0")).run(), [RESEND]);
    let changed = Scenario::new().with_node("/p", parent_stat(1, 0), "");
    assert_eq!(changed.with_write(create("/p/a0")).run(), [UNKNOWN]);
    let unreadable = Scenario::new().with_error("/p", ErrorKind::NoAuth);
    assert_eq!(unreadable.with_write(create("/p/a0")).run(), [UNKNOWN]);
}

#[test]
fn protected_create_is_found_by_its_prefix_and_never_makes_a_second_node() {
    let run = |scenario: Scenario, path: &str| {
        let create = create_request(path, NodeKind::Ephemeral, CreateSemantics::Protected);
        scenario.with_custom_write(create, |write| write.is_idempotent = true).run()
    };
    let with_siblings = |parent: StatFields| {
        let scenario = Scenario::new().with_node("/p", parent, "");
        scenario.with_node("/p/_c_0", new_stat(), "").with_node("/p/z", new_stat(), "")
    };
    let with_node =
        |stat| with_siblings(parent_stat(3, 0)).with_node(&format!("{PROTECTED_PATH}1"), stat, "");
    let repeat = "resend, may have applied";
    let deleted_after_listing = Some(parse_path(&format!("{PROTECTED_PATH}1")));
    for (scenario, expected) in [
        (with_node(owned_by(SESSION)), "ok v0 a0 len3"),
        (Scenario { deleted_after_listing, ..with_node(owned_by(SESSION)) }, repeat),
        (with_node(owned_by(SESSION + 1)), UNKNOWN),
        (with_siblings(parent_stat(2, 0)), RESEND),
        (with_siblings(StatFields { czxid: NEW, ..parent_stat(2, 0) }), RESEND),
        (with_siblings(StatFields { pzxid: OLD, ..parent_stat(3, 1) }), RESEND),
        (with_siblings(parent_stat(3, 1)), repeat),
        (Scenario::new().with_error("/p", ErrorKind::NoAuth), UNKNOWN),
    ] {
        assert_eq!(run(scenario, PROTECTED_PATH), [expected]);
    }
    let below_missing_parent = PROTECTED_PATH.replace("/p/", "/p/missing/");
    assert_eq!(run(Scenario::new(), &below_missing_parent), [RESEND]);
    assert_eq!(run(with_siblings(parent_stat(3, 1)), &below_missing_parent), [repeat]);
}

#[test]
fn transaction_has_not_applied_if_one_of_its_first_four_changes_has_not() {
    for (unchanged_index, expected) in [(0, RESEND), (3, RESEND), (4, UNKNOWN)] {
        let mut scenario = Scenario::new();
        let mut ops = vec![Write::Check(parse_path("/p"), None)];
        for index in 0..5 {
            let path = format!("/p/{index}");
            let stat = if index == unchanged_index { old_stat() } else { modified_stat(1) };
            scenario = scenario.with_cached(&path, old_stat()).with_node(&path, stat, "new");
            ops.push(Write::Set(set_op(&path, "new", None)));
        }
        assert_eq!(scenario.with_write(Request::Transaction(ops.into())).run(), [expected]);
    }
}

#[test]
fn write_that_may_still_apply_or_has_applied_is_not_sent_again() {
    let new_session = Scenario { is_new_session: true, ..Scenario::new() };
    assert_eq!(new_session.with_write(plain_create("/p/a")).run(), [UNKNOWN]);
    let mark_applied = |write: &mut InDoubtWrite| write.state = StateAtDisconnect::Applied;
    assert_eq!(
        Scenario::new().with_custom_write(plain_create("/p/a"), mark_applied).run(),
        [UNKNOWN]
    );
}

#[test]
fn write_is_not_resent_after_a_later_related_write_that_may_have_applied() {
    type Change = fn(&mut InDoubtWrite);
    let unchanged: Change = |_| {};
    let as_continuation: Change = |write| write.sequence_number.step = 1;
    let table: [(Change, &str, Change, &str); 7] = [
        (unchanged, "/p/a", unchanged, OVERTAKEN),
        (unchanged, "/p/b", unchanged, RESEND),
        (|write| write.allow_reordering = true, "/p/a", unchanged, RESEND),
        (|write| write.state = StateAtDisconnect::Throttled, "/p/a", unchanged, OVERTAKEN),
        (as_continuation, "/p/a", unchanged, RESEND),
        (unchanged, "/p/a", as_continuation, RESEND),
        (unchanged, "/p/a", |write| write.is_idempotent = true, RESEND),
    ];
    for (row, (change_first, later_path, change_later, expected)) in table.into_iter().enumerate() {
        let scenario = Scenario::new()
            .with_node("/p/a/child", old_stat(), "")
            .with_error(later_path, ErrorKind::NoAuth)
            .with_custom_write(delete_request("/p/a/child", None, false), change_first)
            .with_custom_write(set_request(later_path, "new", None), change_later);
        assert_eq!(scenario.run()[0], expected, "row {row}");
    }
}

#[test]
fn cancelled_write_is_not_resent_and_still_overtakes_earlier_writes() {
    let scenario = Scenario { cancelled_sequence: Some(1), ..Scenario::new() }
        .with_node("/p/a/child", old_stat(), "")
        .with_error("/p/a", ErrorKind::NoAuth)
        .with_write(delete_request("/p/a/child", None, false))
        .with_custom_write(set_request("/p/a", "new", None), |write| write.is_idempotent = true);
    assert_eq!(scenario.run(), [OVERTAKEN, UNKNOWN]);
}

#[test]
fn throttled_write_is_not_read_back_and_does_not_count_as_a_set() {
    let mut scenario = Scenario::new()
        .with_cached("/p/a", old_stat())
        .with_node("/p/a", modified_stat(1), "new")
        .with_node("/p/b", modified_stat(1), "new")
        .with_node("/p/c", new_stat(), "new")
        .with_node("/p/d", modified_stat(1), "longer")
        .with_write(set_request("/p/a", "new", None))
        .with_write(plain_create("/p/c"))
        .with_write(set_request("/p/d", "new", None));
    for path in ["/p/a", "/p/b"] {
        let throttle = |write: &mut InDoubtWrite| write.state = StateAtDisconnect::Throttled;
        scenario = scenario.with_custom_write(set_request(path, "new", Some(1)), throttle);
    }
    let resolutions =
        Vec::from_iter(scenario.resolve_writes().iter().rev().map(describe_resolution));
    assert_eq!(
        [&resolutions[0], &resolutions[3], &resolutions[4]],
        ["ok v1 a0 len3", RESEND, RESEND]
    );
    assert_eq!(*scenario.data_reads.lock(), ["/p/a"]);
}

#[test]
fn session_loss_resolves_all_writes_but_protected_creates() {
    let protected =
        create_request(PROTECTED_PATH, NodeKind::Persistent, CreateSemantics::Protected);
    let Scenario { writes, mut recovery, .. } =
        Scenario::new().with_write(plain_create("/p/a")).with_write(protected);
    recovery.handle_disconnect(writes, SESSION.into());
    recovery.handle_disconnect(Vec::new(), SESSION.into());

    let resolutions = recovery.handle_session_loss(|_| true);

    assert_eq!(Vec::from_iter(resolutions.iter().map(describe_resolution)), [UNKNOWN]);
    let unresolved = recovery.get_unresolved().unwrap();
    assert_eq!(Vec::from_iter(unresolved.iter().map(|write| write.sequence_number.sequence)), [1]);
    assert_eq!(recovery.stat_cache.high_watermark.received, 0);
}

#[test]
fn broken_connection_fails_the_read_back() {
    let scenario = Scenario::new()
        .with_error("/p/a", ErrorKind::ConnectionLoss)
        .with_write(plain_create("/p/a"));
    let result = time::block_on(read_back_nodes(&scenario, &scenario.writes));
    assert_eq!(result.err().map(|error| error.kind()), Some(ErrorKind::ConnectionLoss));
}

#[test]
fn errors_name_the_state_of_the_node_or_of_the_server() {
    for (request, expected) in [
        (plain_create("/p/a"), "the node exists now"),
        (set_request("/p/a", "new", Some(0)), "the node has another version now"),
        (delete_request("/p/b", Some(0), false), "the node does not exist now"),
    ] {
        let scenario = Scenario::new().with_node("/p", parent_stat(2, 1), "").with_node(
            "/p/a",
            new_stat(),
            "",
        );
        let resolution = format!("{:?}", scenario.with_write(request).resolve_writes());
        assert!(resolution.contains(expected), "{resolution}");
    }
    assert!(overtaken_error(ErrorKind::Throttled).to_string().contains("overloaded"));
    assert!(overtaken_error(ErrorKind::ConnectionLoss).to_string().contains("connection broke"));
}

proptest! {
    #![proptest_config(proptest_config())]

    /// The server applies a prefix of the pipelined sets, and other clients then write other values.
    #[test]
    fn applied_set_is_never_resent_and_an_only_writer_has_no_doubt(
        set_count in 1..6_usize,
        applied_count in 0..6_usize,
        foreign_set_count in 0..3_usize,
    ) {
        let applied_count = applied_count.min(set_count);
        let value_of = |index: usize| "x".repeat(index + 1);
        let version = (applied_count + foreign_set_count) as i32;
        let stat = if version == 0 { old_stat() } else { modified_stat(version) };
        let is_ours = foreign_set_count == 0 && applied_count > 0;
        let stored = if is_ours { value_of(applied_count - 1) } else { "foo".to_owned() };
        let mut scenario = Scenario::new().with_cached("/p/a", old_stat()).with_node("/p/a", stat, &stored);
        for index in 0..set_count {
            scenario = scenario.with_write(set_request("/p/a", &value_of(index), None));
        }

        for (index, resolution) in scenario.run().into_iter().enumerate() {
            let exact = if index < applied_count { format!("ok v{0} a0 len{0}", index + 1) } else { RESEND.to_owned() };
            let is_allowed_doubt = foreign_set_count > 0 && resolution == UNKNOWN;
            prop_assert!(resolution == exact || is_allowed_doubt, "set {index}: {resolution}");
        }
    }
}
