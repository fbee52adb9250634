//! Sends the same seeded random requests to the model and to a real server, and compares what they say.
//!
//! `AGREEMENT=SEED,REQUESTS` chooses another run.

mod requests;
mod sides;
mod transcript;

use std::collections::BTreeMap;

use zk_recipes::ZPath;
use zk_recipes_testkit::{TestServer, Version};

use self::requests::{Action, Generator, SESSIONS};
use self::sides::{Modelled, Real};
use self::transcript::Transcriber;

/// If several reads set the same one-shot watch, and their replies arrive together with its notification, the real
/// transport reports that for each of them. This removes those repeats, and no others. `watched_paths` has the path of
/// each watch that `session` had before the action, and of each of its reads with a watch.
fn remove_repeated_notifications(
    of_real: &mut Vec<String>,
    of_model: &[String],
    session: usize,
    watched_paths: &[ZPath],
) {
    for line in of_model {
        let is_fired_by = |path: &&ZPath| line.starts_with(&format!("Fired {session} {path} "));
        let watch_count = watched_paths.iter().filter(is_fired_by).count();
        let count = |lines: &[String]| lines.iter().filter(|other| *other == line).count();
        let repeat_count = count(of_real).saturating_sub(count(of_model));
        if repeat_count < watch_count
            && let Some(first) = of_real.iter().position(|other| other == line)
        {
            of_real.drain(first..first + repeat_count);
        }
    }
}

#[tokio::test]
async fn the_model_and_a_real_server_give_the_same_replies_and_notifications() {
    let choice = std::env::var("AGREEMENT").unwrap_or("1,10000".into());
    let (seed, requests) = choice.split_once(',').expect("AGREEMENT is SEED,REQUESTS");
    let (seed, requests): (u64, usize) = (seed.parse().unwrap(), requests.parse().unwrap());
    // It must have no other client, and reap nothing, so that even its zxids can be compared.
    let server = TestServer::builder().jvm_option("-Dznode.container.checkIntervalMs=86400000");
    let server = server.start().await.unwrap();
    let version = match server.version().await.unwrap() {
        (3, 4) => Version::V3_4,
        (3, 5) => Version::V3_5,
        (3, 6..=8) => Version::V3_8,
        _ => Version::V3_9,
    };
    let mut real = Real::new(server.connect_string(), version);
    let mut model = Modelled::new(version);
    let mut generator = Generator::new(seed, version);
    let mut transcribers = [(); 2].map(|()| Transcriber::default());
    let (mut sent, mut outcome_counts) = (0, BTreeMap::<String, usize>::new());
    let mut opening = (0..SESSIONS).map(Action::Reopen);
    while sent < requests {
        let action = opening.next().unwrap_or_else(|| generator.next_action());
        let watched_paths = model.list_watched_paths(&action);
        let response = [real.act(&action).await, model.act(&action)];
        generator.learn(&action, &response[1]);
        let [mut of_real, of_model] =
            [0, 1].map(|side| transcribers[side].lines(&action, &response[side]));
        if let Action::Send(session, _) = action {
            remove_repeated_notifications(&mut of_real, &of_model, session, &watched_paths);
        }
        assert_eq!(
            of_model, of_real,
            "the model is on the left; seed {seed}, after {sent} requests:\n{action}"
        );
        sent += action.requests();
        for line in of_real {
            *outcome_counts.entry(line.split(' ').next().unwrap().to_owned()).or_default() += 1;
        }
    }
    println!("{sent} requests on {version:?} have given {outcome_counts:?}");
    for outcome in [
        "Created",
        "Data",
        "Fired",
        "NoNode",
        "NodeExists",
        "BadVersion",
        "NotEmpty",
        "EphemeralParent",
    ] {
        assert!(outcome_counts.get(outcome) > Some(&(requests / 1000)), "too few of {outcome}");
    }
    if version == Version::V3_9 {
        for outcome in ["Changed", "Written", "Answers", "Acl", "NoAuth", "InvalidAcl"] {
            assert!(outcome_counts.get(outcome) > Some(&(requests / 1000)), "too few of {outcome}");
        }
    }
}
