//! Registered instances, providers that follow them, and configuration in a subtree.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use zk_recipes::discovery::{Discovery, Instance, Provider, Registration, ServiceType};
use zk_recipes::{CacheStatus, Client, LiveConfig, Op, Snapshot};

use super::workload::Workload;
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;

struct Registrant {
    client: Client,
    instance: Instance<u64>,
    registration: Registration,
    provider: Provider<u64>,
    config: LiveConfig<Vec<u8>>,
}

pub(super) struct Registrations {
    context: Arc<RunContext>,
    members: Vec<Registrant>,
    step: u64,
    rng: Rng,
}

impl Registrations {
    pub(super) async fn start(context: Arc<RunContext>, rng: Rng) -> Result<Self> {
        let admin = context.admin.clone();
        let mut members = Vec::new();
        for path in ["/config/a", "/config/b"] {
            admin.create(path, "0").with_parents().await?;
        }
        let service_types =
            [("plain", ServiceType::Dynamic), ("sequential", ServiceType::DynamicSequential)];
        let clients = context.members.iter().rev().map(|member| member.client.clone());
        for ((id, kind), client) in service_types.into_iter().zip(clients) {
            let discovery = Discovery::new(&client, "/services")?;
            let instance = Instance::new("api", "127.0.0.1", 1)
                .with_id(id)
                .with_service_type(kind)
                .with_payload(0);
            let registration = discovery.register(&instance).await?;
            let provider = discovery.typed_provider("api").start().await?;
            let parser_context = context.clone();
            let parse_config = move |snapshot: &Snapshot| {
                let [a, b] = ["/config/a", "/config/b"]
                    .map(|path| snapshot.get(path).and_then(|node| node.data()));
                parser_context.assert_invariant(
                    a == b,
                    "the configuration's parser received a partial transaction",
                );
                a.map(<[u8]>::to_vec).ok_or("a key is missing")
            };
            let config = LiveConfig::from_subtree(&client, "/config", parse_config).start().await?;
            members.push(Registrant { client, instance, registration, provider, config });
        }
        Ok(Self { context, members, step: 0, rng })
    }
}

#[async_trait(?Send)]
impl Workload for Registrations {
    /// Updates an instance and the configuration, and sometimes deletes an instance from outside.
    async fn run_admin_action(&mut self) -> Result<()> {
        self.context.budget_operations(3 * self.members.len());
        self.step += 1;
        let member = &mut self.members[self.rng.usize(..2)];
        member.instance = member.instance.clone().with_payload(self.step);
        member.registration.update(&member.instance)?;
        let sets = ["/config/a", "/config/b"].map(|path| Op::set(path, self.step.to_string()));
        self.context.admin.transaction(sets).idempotent().await?;
        let names = self.context.admin.children("/services/api").await.unwrap_or_default();
        if let Some(name) = names.get(self.rng.usize(..8)) {
            self.context
                .admin
                .delete(format!("/services/api/{name}"))
                .if_exists()
                .idempotent()
                .await?;
        }
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        wait_for_recovery(async || {
            let names = self.context.admin.children("/services/api").await?;
            ensure!(
                names.len() == self.members.len(),
                "expected one instance for each member, found {names:?}"
            );
            for (Registrant { client, instance, provider, config, .. }, name) in
                self.members.iter().zip(&names)
            {
                let (_, stat) = self.context.admin.get(format!("/services/api/{name}")).await?;
                let is_current_owner = stat.ephemeral_owner() == Some(client.session().await?.id());
                ensure!(
                    name.starts_with(instance.id()) && is_current_owner,
                    "{name} does not belong to its client's current session"
                );
                let listing = provider.listing();
                let is_correct =
                    listing.instances().map(|i| &**i).eq(self.members.iter().map(|m| &m.instance));
                ensure!(
                    is_correct && listing.status() == CacheStatus::Live,
                    "a provider has the stale listing {listing:?}"
                );
                let is_correct = *config.get() == self.step.to_string().as_bytes();
                ensure!(is_correct && config.status().is_current(), "{config:?} is stale");
            }
            Ok(())
        })
        .await?;
        Ok(format!("{} changes of instances", self.step))
    }
}
