//! The framed queues, beside Curator's.

use std::time::{Duration, SystemTime};

use zk_recipes::QueueLayout::{Delay, Distributed, Id, Priority};
use zk_recipes::*;

use crate::peer::Peer;

#[tokio::test]
async fn each_side_takes_the_items_of_both_in_the_layouts_order() {
    let (context, mut java) = Peer::start_java("CoordinationPeer").await;
    // Java puts the first and the third item, each with its label, and we put the others.
    let layouts = [
        (Distributed, [0, 0, 0, 0], "äbcd"),
        (Priority, [7, 300, -1, -20], "dcäb"),
        (Delay, [4000, 3000, 1000, 2000], "cdbä"),
        (Id, [9, 8, 7, 6], "äbcd"),
    ];
    for (layout, labels, expected) in layouts {
        let queue =
            Queue::builder(&context.client, format!("/{layout:?}")).layout(layout).build().unwrap();
        for java_consumes in [false, true] {
            java.send_command(&format!("open {layout:?} producer")).await;
            for (item, label) in ["ä", "b", "c", "d"].into_iter().zip(labels) {
                let time =
                    SystemTime::UNIX_EPOCH + Duration::from_millis(i32::unsigned_abs(label).into());
                match (item, layout) {
                    ("ä" | "c", _) => {
                        drop(java.send_command(&format!("put {item} {label}")).await)
                    }
                    (_, Priority) => queue.put_with_priority(item, label).await.unwrap(),
                    (_, Delay) => queue.put_at(item, time).await.unwrap(),
                    (_, Id) => queue.put_with_id(item, &label.to_string()).await.unwrap(),
                    _ => queue.put(item).await.unwrap(),
                }
            }
            java.send_command("close").await;
            let mut taken = String::new();
            if java_consumes {
                java.send_command(&format!("open {layout:?} consumer")).await;
                for _ in 0..4 {
                    taken += &java.send_command("consumed").await;
                }
                java.send_command("close").await;
            } else {
                taken = String::from_utf8(queue.take_many(4).await.unwrap().concat()).unwrap();
            }
            assert_eq!(taken, expected, "{layout:?}");
        }
    }
}

#[tokio::test]
async fn ids_shared_nodes_and_claims_work_for_both() {
    let (context, mut java) = Peer::start_java("CoordinationPeer").await;
    let ids = Queue::builder(&context.client, "/Id").layout(Id).build().unwrap();
    java.send_command("open Id producer").await;
    java.send_command("put a x/y").await;
    ids.put_with_id("b", "z").await.unwrap();
    assert_eq!(
        (ids.remove("x/y").await.unwrap(), java.send_command("remove z").await),
        (1, "1".to_owned())
    );

    let queue =
        Queue::builder(&context.client, "/Distributed").layout(Distributed).claims_at("/claims");
    let queue = queue.build().unwrap();
    java.send_command("open Distributed producer").await;
    java.send_command("put-multi a b c d").await;
    assert_eq!(queue.take().await.unwrap(), b"a");
    let claimed = queue.receive().await.unwrap();
    queue.put("marker").await.unwrap();
    java.send_command("open Distributed claimer").await;
    assert_eq!(
        (claimed.data(), java.send_command("consumed").await),
        (&b"b"[..], "marker".to_owned())
    );
    claimed.ack().await.unwrap();
    assert_eq!(
        [java.send_command("consumed").await, java.send_command("consumed").await],
        ["c", "d"]
    );
}
