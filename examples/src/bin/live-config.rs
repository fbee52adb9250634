//! Follows the JSON in a node, or layers of keys and documents, and prints each good value and why any other is rejected.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use serde_json::{Value, json};
use zk_recipes::{Format, LiveConfig, ZPath};
use zk_recipes_examples::{CommonFlags, Input, Output, parse, printable, run};

/// Follows the JSON in a node, or layers of keys and documents, and prints each good value and why any other is rejected.
#[derive(Parser)]
#[command(name = "live-config", version)]
struct Flags {
    /// The node
    #[arg(required_unless_present = "layer", conflicts_with = "layer")]
    path: Option<ZPath>,
    /// A subtree of keys as keys:PATH, or a document as json:PATH. Later ones win
    #[arg(long, value_name = "KIND:PATH", value_parser = layer)]
    layer: Vec<(Option<Format>, ZPath)>,
    /// With each value, also print the layer that has set this key
    #[arg(long, value_name = "KEY", conflicts_with = "path")]
    layer_of: Vec<String>,
    #[command(flatten)]
    common: CommonFlags,
}

fn layer(text: &str) -> Result<(Option<Format>, ZPath)> {
    match text.trim().split_once(':') {
        Some(("keys", path)) => Ok((None, ZPath::new(path)?)),
        Some(("json", path)) => Ok((Some(Format::Json), ZPath::new(path)?)),
        _ => bail!("it is not like \"keys:/config/orders\" or \"json:/overrides/orders\""),
    }
}

fn main() -> ExitCode {
    let Flags { path, layer: layers, layer_of: keys, common } = parse();
    run(&common, async |client, output| {
        let mut config = path.map_or_else(
            || LiveConfig::<Value>::layered(client),
            |path| LiveConfig::builder(client, path),
        );
        for (format, path) in layers {
            config = match format {
                Some(format) => config.document(path, format),
                None => config.keys(path),
            };
        }
        let config = config.start().await?;
        print_value(&config.get(), &config, &keys, output).await;
        output.print(json!({ "type": "STARTED" }), || "following".to_owned()).await;
        tokio::select! {
            () = Input::new(output).end() => Ok(()),
            stopped = print_changes(config, &keys, output) => stopped,
        }
    })
}

async fn print_value(value: &Value, config: &LiveConfig<Value>, keys: &[String], output: &Output) {
    output
        .print(json!({ "type": "VALUE", "value": value }), || {
            printable(&format!("VALUE    {value}"))
        })
        .await;
    for key in keys {
        let layer = config.layer_of(key).map(|layer| layer.to_string());
        let text =
            || printable(&format!("LAYER    {key} {}", layer.as_deref().unwrap_or("is not set")));
        output.print(json!({ "type": "LAYER", "key": key, "layer": layer }), text).await;
    }
}

async fn print_changes(
    mut values: LiveConfig<Value>,
    keys: &[String],
    output: &Output,
) -> Result<()> {
    let mut statuses = values.clone();
    loop {
        tokio::select! {
            value = values.changed() => print_value(&*value?, &values, keys, output).await,
            status = statuses.status_changed() => {
                let status = status?;
                let (kind, cause) = match (status.stale_since(), status.rejection()) {
                    (Some(_), _) => ("STALE", None),
                    (_, Some(error)) => ("REJECTED", Some(error.to_string())),
                    _ => ("CURRENT", None),
                };
                let text = || printable(format!("{kind:<9}{}", cause.as_deref().unwrap_or_default()).trim_end());
                output.print(json!({ "type": kind, "cause": cause }), text).await;
            }
        }
    }
}
