//! Joins a group, and prints who comes and goes.

use std::process::ExitCode;

use clap::Parser;
use zk_recipes::{GroupMember, NodeStatus, ZPath};
use zk_recipes_examples::{CommonFlags, complain, follow, parse, run};

/// Joins a group, and prints who comes and goes.
#[derive(Parser)]
#[command(name = "group-member", version)]
struct Flags {
    /// The group's path
    path: ZPath,
    /// This member's id
    id: String,
    #[command(flatten)]
    common: CommonFlags,
}

fn main() -> ExitCode {
    let Flags { path, id, common } = parse();
    run(&common, async |client, output| {
        let member = GroupMember::join(client, path, &id, "").await?;
        if matches!(member.node().status(), NodeStatus::Occupied { .. }) {
            complain(&format!("waiting for the other member called {id:?} to leave"));
        }
        let start = async |printer| {
            member.members().add_listener(printer);
            member.ready().await.map(|()| member.members().clone())
        };
        follow(start, client, output).await?;
        Ok(member.close().await?)
    })
}
