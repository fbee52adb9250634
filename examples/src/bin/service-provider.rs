//! Registers an instance of a service for as long as it runs.

use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use zk_recipes::discovery::{Discovery, Instance};
use zk_recipes_examples::{CommonFlags, Input, escaped, parse, run};

/// Registers an instance of a service for as long as it runs.
#[derive(Parser)]
#[command(name = "service-provider", version)]
struct Flags {
    /// The service's name
    name: String,
    /// Where the instance listens
    #[arg(value_name = "HOST:PORT", value_parser = endpoint)]
    endpoint: (String, u16),
    /// The path below which services live
    #[arg(long, value_name = "P", default_value = "/services")]
    base_path: String,
    /// The instance's id [default: a random one]
    #[arg(long)]
    id: Option<String>,
    /// Register as Spring Cloud does, so that Spring can call the instance
    #[arg(long)]
    spring: bool,
    /// An entry of Spring's metadata, as often as needed
    #[arg(long, requires = "spring", value_name = "KEY=VALUE", value_parser = entry)]
    metadata: Vec<(String, String)>,
    #[command(flatten)]
    common: CommonFlags,
}

fn endpoint(text: &str) -> Result<(String, u16), &'static str> {
    let (host, port) = text.trim().rsplit_once(':').ok_or("it has no port")?;
    let plain =
        Some(host).filter(|host| !host.is_empty() && !host.contains([':', '/', ' ', '[', ']']));
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).or(plain);
    let host = host.ok_or("it is not like \"host:80\" or \"[::1]:80\"")?;
    let port =
        port.parse().ok().filter(|&port| port != 0).ok_or("the port is not from 1 to 65535")?;
    Ok((host.to_owned(), port))
}

fn entry(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty())
        .ok_or("it is not like \"zone=a\"")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn main() -> ExitCode {
    let Flags { name, endpoint: (host, port), base_path, id, spring, metadata, common } = parse();
    run(&common, async |client, output| {
        let mut instance = if spring {
            Instance::spring(name, host, port)
        } else {
            Instance::new(name, host, port)
        };
        for (key, value) in metadata {
            instance = instance.with_metadata(key, value);
        }
        if let Some(id) = id {
            instance = instance.with_id(id);
        }
        let registration = Discovery::new(client, base_path)?.register(&instance).await?;
        let text =
            || format!("registered {} as {}", escaped(instance.name()), escaped(instance.id()));
        output.print(json!({ "type": "STARTED" }), text).await;
        Input::new(output).end().await;
        Ok(registration.close().await?)
    })
}
