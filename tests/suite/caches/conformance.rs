//! Replays `tests/scenarios`, whose format `tests/scenarios/README.md` describes.

use std::collections::BTreeMap;
use std::io::Write;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use serde::Deserialize;
use zk_recipes::{Acl, Cache, CacheEvent, CacheStatus, Client, Permissions, StartMode};
use zk_recipes::{NodeCache, PathChildrenCache, TreeCache};
use zk_recipes_tests::{EventRecorder, Replica, TestContext, builder, with_timeout};

#[derive(Deserialize)]
struct Scenario {
    cache: Options,
    setup: Vec<Action>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    kind: String,
    path: String,
    namespace: Option<String>,
    start_mode: Option<String>,
    cache_data: Option<bool>,
    max_depth: Option<usize>,
    compressed: Option<bool>,
    create_parents: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    ops: Vec<Action>,
    events: Vec<Event>,
    view: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Action {
    op: String,
    #[serde(default)]
    path: String,
    data: Option<String>,
    gzip: Option<bool>,
    readable: Option<bool>,
    #[serde(default)]
    ops: Vec<Action>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Event {
    r#type: String,
    path: Option<String>,
    data: Option<String>,
}

impl Action {
    fn bytes(&self) -> Vec<u8> {
        let data = self.data.clone().unwrap_or_default().into_bytes();
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(&data).unwrap();
        if self.gzip == Some(true) { packed.finish().unwrap() } else { data }
    }

    fn to_wire_format(&self) -> String {
        let sign = match self.op.as_str() {
            "create" => '+',
            "set" => '~',
            _ => '-',
        };
        let data = self.data.as_ref().map(|data| format!("={data}")).unwrap_or_default();
        format!("{sign}{}{data}", self.path)
    }

    fn acl(&self) -> Vec<Acl> {
        if self.readable == Some(false) {
            vec![Acl::digest("writer", "pw", Permissions::ALL), Acl::anyone(Permissions::WRITE)]
        } else {
            vec![Acl::anyone(Permissions::ALL)]
        }
    }
}

struct Run {
    context: TestContext,
    writer: Client,
    other_sessions: Vec<Client>,
    is_cut: bool,
}

impl Run {
    async fn apply(&mut self, action: &Action) {
        let writer = &self.writer;
        let path = &action.path;
        match action.op.as_str() {
            "create" => drop(writer.create(path, action.bytes()).acl(action.acl()).await.unwrap()),
            "set" => drop(writer.set(path, action.bytes()).await.unwrap()),
            "ensure" => writer.ensure_path(path).await.unwrap(),
            "delete" => writer.delete(path).await.unwrap(),
            "delete_recursive" => writer.delete(path).recursive().await.unwrap(),
            "set_acl" => drop(writer.set_acl(path, action.acl()).await.unwrap()),
            "multi" => {
                let writes: Vec<String> = action.ops.iter().map(Action::to_wire_format).collect();
                self.context.commit(&writes.join(" ")).await;
            }
            "create_ephemeral" => {
                let other =
                    builder(&self.context.hosts).namespace(writer.namespace()).build().unwrap();
                other.create(path, action.bytes()).ephemeral().await.unwrap();
                self.other_sessions.push(other);
            }
            "close_session" => {
                for session in self.other_sessions.drain(..) {
                    session.close().await.unwrap();
                }
            }
            "cut" => self.context.cut().await,
            "expire" => self.context.expire().await,
            "heal" => self.context.heal().await,
            unknown => panic!("unknown op {unknown}"),
        }
        self.is_cut = !self.context.client.state().is_connected();
    }

    async fn apply_all(&mut self, actions: &[Action]) {
        for action in actions {
            if action.data.is_none() && ["create", "set"].contains(&action.op.as_str()) {
                // Java clients can write null, and ours cannot.
                self.context.commit(&action.to_wire_format()).await;
            } else {
                self.apply(action).await;
            }
        }
    }
}

async fn start(client: &Client, options: &Options) -> (Cache, EventRecorder) {
    let mode = match (options.start_mode.as_deref(), options.kind.as_str()) {
        (Some("normal"), _) | (None, "children") => StartMode::Normal,
        (Some("build_initial_cache"), _) => StartMode::BuildInitialCache,
        _ => StartMode::PostInitializedEvent,
    };
    let client = client.namespaced(options.namespace.as_deref().unwrap_or("")).unwrap();
    let (listener, recorder) = EventRecorder::listener();
    macro_rules! start {
        ($builder:expr) => {
            ($builder.listener(listener).start_mode(mode))
                .cache_data(options.cache_data.unwrap_or(true))
                .compressed(options.compressed.unwrap_or(false))
                .create_parents(options.create_parents.unwrap_or(false))
                .start()
                .await
                .unwrap()
                .into()
        };
    }
    let path = &options.path;
    let depth = options.max_depth.unwrap_or(usize::MAX);
    let cache: Cache = match options.kind.as_str() {
        "node" => start!(NodeCache::builder(&client, path)),
        "children" => start!(PathChildrenCache::builder(&client, path)),
        _ => start!(TreeCache::builder(&client, path).max_depth(depth)),
    };
    assert!(mode != StartMode::BuildInitialCache || cache.snapshot().status() == CacheStatus::Live);
    (cache, recorder)
}

/// The event as Curator names it, if Curator has it.
fn to_curator_event(kind: &str, event: &CacheEvent) -> Option<Event> {
    let name = event.name();
    let node = event.node();
    let mut data =
        node.and_then(|node| node.data()).map(|data| String::from_utf8_lossy(data).into());
    let r#type = match kind {
        _ if name == "RESYNCED" => return None,
        "node" => {
            data = data.filter(|_| name != "CHILD_REMOVED");
            node.map(|_| "NODE_CHANGED".to_owned())?
        }
        "tree" => name.replace("CHILD_", "NODE_"),
        _ => name.to_owned(),
    };
    Some(Event { r#type, path: node.map(|node| node.path().to_string()), data })
}

async fn replay(scenario: Scenario, force_one_shot: bool) {
    let context = TestContext::with_options(|client| client.one_shot_watches(force_one_shot)).await;
    let writer = context.direct_builder().digest_auth("writer", "pw");
    let writer = writer.connect().await.unwrap();
    let mut run = Run { context, writer, other_sessions: Vec::new(), is_cut: false };
    run.apply_all(&scenario.setup).await;
    let (cache, mut recorder) = start(&run.context.client, &scenario.cache).await;
    let mut all_events = cache.subscribe();
    let kind = &scenario.cache.kind;

    for (number, step) in scenario.steps.iter().enumerate() {
        run.apply_all(&step.ops).await;
        // The events must arrive without a `sync`. An extra event fails the next step, or at the end.
        let mut events = Vec::new();
        while events.len() < step.events.len() {
            events.extend(to_curator_event(kind, &recorder.next().await.unwrap()));
        }
        let mut after_load = events.iter().skip_while(|event| event.r#type != "INITIALIZED");
        assert!(after_load.all(|event| !event.r#type.ends_with("_ADDED")));
        let mut expected = step.events.clone();
        for events in [&mut events, &mut expected] {
            events.sort_by(|a, b| a.path.cmp(&b.path));
        }
        assert_eq!(events, expected, "step {number}");
        if !run.is_cut {
            with_timeout(cache.sync()).await.unwrap();
        }
        let text = |data: &[u8]| String::from_utf8_lossy(data).into_owned();
        let snapshot = cache.snapshot();
        let view = snapshot.iter().map(|node| (node.path().to_string(), node.data().map(text)));
        assert_eq!(view.collect::<BTreeMap<_, _>>(), step.view, "step {number}");
    }
    cache.close().await;
    while let Some(event) = recorder.next().await {
        assert_eq!(to_curator_event(kind, &event), None, "after the last step");
    }
    let mut replica = Replica::default();
    while let Some(event) = all_events.next().await {
        replica.apply(&event).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn all_scenarios_recorded_from_curator_pass() {
    replay_all(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn all_scenarios_pass_with_one_shot_watches_forced() {
    replay_all(true).await;
}

async fn replay_all(force_one_shot: bool) {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    let files = files.map(|file| file.unwrap().path()).filter(|f| f.extension().unwrap() == "json");
    let mut passed = 0;
    let mut failed = Vec::new();
    for file in files {
        let scenario = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        match AssertUnwindSafe(replay(scenario, force_one_shot)).catch_unwind().await {
            Ok(()) => passed += 1,
            Err(_) => failed.push(file),
        }
    }
    assert_eq!((passed, failed), (40, vec![]));
}
