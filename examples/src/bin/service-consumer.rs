//! Follows the instances of a service, and prints each change.

use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use zk_recipes::discovery::{self, Change, Discovery, Listing, Provider};
use zk_recipes::{ErrorKind, Result};
use zk_recipes_examples::{CommonFlags, Input, Output, complain, escaped, parse, run};

/// Follows the instances of a service, and prints each change.
#[derive(Parser)]
#[command(name = "service-consumer", version)]
struct Flags {
    /// The service's name
    name: String,
    /// The path below which services live
    #[arg(
        long,
        value_name = "P",
        default_value = "/services",
        default_value_if("dubbo", "true", "/dubbo")
    )]
    base_path: String,
    /// NAME is a Dubbo interface, and P is /dubbo unless it is given
    #[arg(long)]
    dubbo: bool,
    /// Only Dubbo's providers of this protocol
    #[arg(long, requires = "dubbo")]
    protocol: Option<String>,
    /// Only Dubbo's providers of this group, or * for any [default: those with none]
    #[arg(long, requires = "dubbo")]
    group: Option<String>,
    /// Only Dubbo's providers of this version, or * for any [default: those with none]
    #[arg(long, requires = "dubbo", value_name = "VERSION")]
    service_version: Option<String>,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { name, base_path, dubbo, protocol, group, service_version, common } = parse();
    run(&common, async |client, output| {
        let provider = if dubbo {
            let interface = discovery::dubbo(client, &name)
                .root(base_path)
                .protocol(protocol.unwrap_or_default());
            interface
                .group(group.unwrap_or_default())
                .version(service_version.unwrap_or_default())
                .start()
                .await?
        } else {
            Discovery::new(client, base_path)?.provider(&name).start().await?
        };
        provider.ready().await?;
        output
            .print(json!({ "type": "STARTED" }), || format!("following {}", escaped(&name)))
            .await;
        let close_at_end_of_input = async {
            Input::new(output).end().await;
            provider.close().await;
        };
        // The changes end only when all that came before the close have been printed.
        let printing =
            async { tokio::join!(print_changes(&provider, output), close_at_end_of_input) };
        tokio::select! {
            biased;
            Err(failure) = report_problems(&provider) => Err(failure.into()),
            _ = printing => Ok(()),
        }
    })
}

async fn print_changes(provider: &Provider, output: &Output) {
    let mut changes = provider.changes();
    while let Some(change) = changes.next().await {
        let (kind, instance) = match change {
            Change::Added { instance, .. } => ("ADDED", instance),
            Change::Updated { instance, .. } => ("UPDATED", instance),
            Change::Removed { instance, .. } => ("REMOVED", instance),
            _ => continue,
        };
        let id = instance.id();
        let address = instance.address();
        let port = instance.port();
        let line = json!({ "type": kind, "id": id, "address": address, "port": port, "payload": instance.payload() });
        let port = port.map(|port| format!(" port {port}")).unwrap_or_default();
        output
            .print(line, || {
                format!("{kind:<8}{} at {}{port}", escaped(id), escaped(address.unwrap_or("?")))
            })
            .await;
    }
}

/// Warns of each instance that is left out, until the provider is closed or fails.
async fn report_problems(provider: &Provider) -> Result<()> {
    let problems =
        |listing: &Listing| listing.problems().map(ToString::to_string).collect::<Vec<_>>();
    let mut known: Vec<String> = Vec::new();
    loop {
        let now = match provider.wait_until(|listing| problems(listing) != known).await {
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
            listing => problems(&listing?),
        };
        now.iter()
            .filter(|p| !known.contains(p))
            .for_each(|p| complain(&format!("warning: left out: {p}")));
        known = now;
    }
}
