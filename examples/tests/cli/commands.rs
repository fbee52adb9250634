//! The commands that `lock` and `semaphore` run: signals, terminals, and not waiting.

use nix::sys::signal::Signal::*;
use serde_json::Value;
use tokio::process::Command;
use zk_recipes::{LeaderLatch, Lock, ReadWriteLock};
use zk_recipes_testkit::Proxy;

use crate::running::*;

const LOCK: &str = env!("CARGO_BIN_EXE_lock");
/// Each binary, with its own arguments and the parent of its holders' nodes.
const BOTH: [(&str, &[&str], &str); 2] = [
    (LOCK, &["/l"], "/l"),
    (env!("CARGO_BIN_EXE_semaphore"), &["--permits", "1", "/s"], "/s/leases"),
];

fn with_script<'a>(arguments: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [arguments, &["--", "sh", "-c", script]].concat()
}

/// Under `nohup` the binaries would inherit an ignored SIGHUP. A handler is not inherited.
fn stop_ignoring_hang_ups() {
    drop(tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap());
}

#[tokio::test]
async fn a_signal_is_passed_on_and_the_lock_is_kept_until_the_command_has_ended() {
    stop_ignoring_hang_ups();
    let client = connect("signals").await;
    let script = "trap 'echo caught; read line; exit 9' TERM HUP INT QUIT; echo ready; \
                  while :; do sleep 0.05; done 2>/dev/null";
    for (binary, arguments, parent) in BOTH {
        for signal in [SIGTERM, SIGHUP, SIGINT, SIGQUIT] {
            let mut holder = Running::start(binary, &client, &with_script(arguments, script)).await;
            holder.next_line_with_prefix("ready").await;
            holder.signal(signal);
            assert_eq!(holder.next_line().await, "caught");
            assert_eq!(client.children(parent).await.unwrap().len(), 1);
            assert_eq!(holder.finish().await.0, Some(9));
            assert!(client.children(parent).await.unwrap_or_default().is_empty());
        }
    }
}

#[tokio::test]
async fn a_signal_that_ends_the_command_or_the_wait_is_added_to_128() {
    stop_ignoring_hang_ups();
    let client = connect("codes").await;
    for (binary, arguments, parent) in BOTH {
        let arguments = with_script(arguments, "echo ready; exec sleep 600");
        let mut holder = Running::start(binary, &client, &arguments).await;
        holder.next_line().await;
        let waiter = Running::start(binary, &client, &arguments).await;
        wait_for_child_count(&client, parent, 2).await;
        waiter.signal(SIGHUP);
        assert_eq!(waiter.finish().await, (Some(129), String::new()));
        wait_for_child_count(&client, parent, 1).await;
        holder.signal(SIGTERM);
        assert_eq!(holder.finish().await, (Some(143), String::new()));
    }
}

#[tokio::test]
async fn a_lost_lock_kills_all_that_the_command_has_started() {
    let client = connect("group").await;
    for (binary, arguments, parent) in BOTH {
        let script = "trap '' TERM; sleep 600 & echo ready; wait";
        let mut holder = Running::start(binary, &client, &with_script(arguments, script)).await;
        holder.next_line().await;
        // Ctrl-Z must not stop the process that guards the command.
        holder.signal(SIGTSTP);
        client.delete(parent).recursive().await.unwrap();
        // `finish` waits for the end of standard error, which `sleep` shares.
        let (code, message) = holder.finish().await;
        assert!(code == Some(1) && message.contains("is lost"), "{message}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_nohup_a_hang_up_ends_nothing() {
    let script = "echo ready; read line; kill -HUP $$; echo alive";
    let arguments = [LOCK, "--connect", get_hosts().await, "/nohup"];
    let mut holder = Running::spawn(Command::new("nohup").args(with_script(&arguments, script)));
    holder.next_line().await;
    holder.signal(SIGHUP);
    holder.write_stdin("\n").await;
    assert_eq!(holder.next_line().await, "alive");
    assert_eq!(holder.finish().await.0, Some(0));
}

#[tokio::test]
async fn the_command_can_read_the_terminal_and_so_can_the_caller_afterwards() {
    let script = r#""$0" --connect "$1" /terminal -- sh -c 'read a; echo "first $a"; read a'
                    read b; echo "second $b""#;
    let mut shell = Running::spawn(&mut create_terminal_command(&[
        "sh",
        "-c",
        script,
        LOCK,
        get_hosts().await,
    ]));
    shell.write_stdin("one\n").await;
    assert_eq!(shell.next_line_with_prefix("first").await, "first one");
    // Ctrl-Z, which must not leave the command stopped.
    shell.write_stdin("\x1a\ntwo\n").await;
    assert_eq!(shell.next_line_with_prefix("second").await, "second two");
}

#[tokio::test]
async fn try_and_a_timeout_exit_with_75_and_run_nothing() {
    let client = connect("try").await;
    for (binary, arguments, parent) in BOTH {
        let attempt = async |hosts: &str, flags: &[&str]| {
            let mut command = create_command(hosts, binary, &client);
            run_to_completion(command.args(flags).args(with_script(arguments, "echo ran"))).await
        };
        for flags in [&["--try"][..], &["--timeout-ms", "0"], &["--timeout-ms", "50000"]] {
            let ran = (Some(0), "ran\n".into(), String::new());
            assert_eq!(attempt(get_hosts().await, flags).await, ran);
        }
        let mut holder =
            Running::start(binary, &client, &with_script(arguments, "echo; cat")).await;
        holder.next_line().await;
        for flags in [&["--try"][..], &["--timeout-ms", "0"], &["--timeout-ms", "300"]] {
            let (code, printed, message) = attempt(get_hosts().await, flags).await;
            assert!(code == Some(75) && printed.is_empty(), "{message}");
            wait_for_child_count(&client, parent, 1).await;
        }
        let unreachable = Proxy::start(get_hosts().await).await.unwrap();
        unreachable.cut();
        let (code, _, message) =
            attempt(unreachable.connect_string(), &["--timeout-ms", "300"]).await;
        assert!(code == Some(75) && message.contains("no connection"), "{message}");
        assert_eq!(holder.finish().await.0, Some(0));
    }
}

/// The type and the id of each JSON line that `--list` prints.
async fn list_entries(binary: &str, client: &zk_recipes::Client, path: &str) -> Vec<String> {
    let mut list = create_command(get_hosts().await, binary, client);
    let (code, printed, message) = run_to_completion(list.args(["--list", "--json", path])).await;
    assert_eq!((code, message.as_str()), (Some(0), ""));
    let describe = |line: Value| format!("{} {}", line["type"], line["id"]).replace('"', "");
    printed.lines().map(|line| describe(serde_json::from_str(line).unwrap())).collect()
}

#[tokio::test]
async fn lock_lists_holders_and_waiters_without_joining() {
    let client = connect("list").await;
    assert!(list_entries(LOCK, &client, "/l").await.is_empty());
    assert!(client.exists("/l").await.unwrap().is_none());

    let read = ReadWriteLock::new(&client, "/l").unwrap().read();
    let _first = read.clone().data("a").acquire().await.unwrap();
    let _second = read.data("b").acquire().await.unwrap();
    let _writer =
        Running::start(LOCK, &client, &["--write", "--id", "c", "/l", "--", "true"]).await;
    wait_for_child_count(&client, "/l", 3).await;
    let before = client.exists("/l").await.unwrap();
    assert_eq!(list_entries(LOCK, &client, "/l").await, ["HOLDER a", "HOLDER b", "WAITER c"]);
    assert_eq!(client.exists("/l").await.unwrap(), before);

    let _guard = Lock::new(&client, "/m").unwrap().data("\x1b[2J").acquire().await.unwrap();
    let line = Running::start(LOCK, &client, &["--list", "/m"]).await.next_line().await;
    assert!(line.starts_with("HOLDER /m/") && line.ends_with(r" \u{1b}[2J"), "{line}");
}

#[tokio::test]
async fn leader_latch_lists_the_leader_and_the_others_without_taking_part() {
    let client = connect("leaders").await;
    let binary = env!("CARGO_BIN_EXE_leader-latch");
    let mut latches = Vec::new();
    for id in ["a", "b"] {
        latches.push(LeaderLatch::builder(&client, "/e").id(id).start().await.unwrap());
        wait_for_child_count(&client, "/e", latches.len()).await;
    }
    let before = client.exists("/e").await.unwrap();
    assert_eq!(list_entries(binary, &client, "/e").await, ["LEADER a", "WAITER b"]);
    assert_eq!(client.exists("/e").await.unwrap(), before);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_and_what_it_started_end_with_their_lock() {
    let client = connect("orphans").await;
    let script = "setsid sleep 300 & echo $!; env -i sleep 300 & echo $!; echo $$; read line";
    let is_running = |id: &String| {
        std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    for ((binary, arguments, parent), is_killed) in
        BOTH.into_iter().zip([true, false]).chain([(BOTH[1], true)])
    {
        let mut holder = Running::start(binary, &client, &with_script(arguments, script)).await;
        let started =
            [holder.next_line().await, holder.next_line().await, holder.next_line().await];
        assert!(started.iter().all(is_running));
        if is_killed {
            holder.signal(SIGKILL)
        } else {
            holder.write_stdin("\n").await
        }
        with_timeout(async {
            while started.iter().any(is_running) {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await
            }
        })
        .await;
        let _ = client.delete(parent).recursive().await;
    }
}

#[tokio::test]
async fn the_listing_finds_the_process_and_only_the_expected_hold_is_broken() {
    let client = connect("stuck").await;
    let lock = Lock::new(&client, "/l").unwrap();
    let stuck = lock.acquire().await.unwrap();
    lock.revoke().await.unwrap();
    let holder =
        Running::start(LOCK, &client, &["/l", "--list", "--json"]).await.next_json("HOLDER").await;
    let id = holder["id"].as_str().unwrap();
    assert!(
        id.starts_with(&format!("{}@", std::process::id()))
            && holder["age_ms"].is_u64()
            && holder["position"] == 0
    );
    assert_eq!(holder["session"], client.stats().session().unwrap().to_string());
    let (code, error) =
        Running::start(LOCK, &client, &["/l", "--break", "another"]).await.finish().await;
    assert!(code == Some(1) && error.contains(id) && stuck.is_held(), "{error}");
    assert_eq!(
        Running::start(LOCK, &client, &["/l", "--break", id]).await.finish().await.0,
        Some(0)
    );
    with_timeout(stuck.lost()).await;
}
