//! Shows namespaces, retries and a transaction, on nodes that it removes again.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use zk_recipes::retry::ExponentialBackoff;
use zk_recipes::{Client, ErrorKind, Op};
use zk_recipes_examples::{CommonFlags, Output, parse, run};

/// Shows namespaces, retries and a transaction, on nodes that it removes again.
#[derive(Parser)]
#[command(name = "client-tour", version)]
struct Flags {
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { common } = parse();
    run(&common, async |client, output| {
        // A protected create is safe to retry, even a sequential one.
        let home = client.create_sequential("/client-tour-", "").protected().await?;
        let toured = tour(&client.namespaced(home.path())?, &common, output).await;
        client.delete(home.path()).recursive().guaranteed(home.stat()).await?;
        toured
    })
}

async fn tour(bank: &Client, flags: &CommonFlags, output: &Output) -> Result<()> {
    let say = async |kind: &str, text: String| {
        output.print(json!({ "type": kind, "text": text }), || format!("{kind:<12}{text}")).await;
    };

    bank.create("/accounts/ada", "10").with_parents().await?;
    bank.create("/accounts/bob", "0").await?;
    say("NAMESPACE", format!("/accounts is {}/accounts on the server", bank.namespace())).await;

    let (_, ada) = bank.get("/accounts/ada").await?;
    let transfer =
        [Op::set("/accounts/bob", "3"), Op::set("/accounts/ada", "7").version(ada.version())];
    bank.transaction(transfer.clone()).await?;
    say("TRANSACTION", "moved 3 from ada to bob".to_owned()).await;
    match bank.transaction(transfer).await {
        Err(error) if error.kind() == ErrorKind::BadVersion => {
            say("TRANSACTION", format!("a second time, nothing changes: {error}")).await;
        }
        other => anyhow::bail!("the transfer should have failed, but gave {other:?}"),
    }

    // Each attempt of this client waits just 1 ms for its connection, which is still being made.
    let hasty = flags.client()?.connection_timeout(Duration::from_millis(1)).build()?;
    let backoff = ExponentialBackoff::new(Duration::from_millis(10), 10);
    hasty.exists("/").retry_policy(backoff).timeout(Duration::from_secs(30)).await?;
    say("RETRY", "a read made before its client had connected succeeded, with backoff".to_owned())
        .await;
    Ok(hasty.close().await?)
}
