//! Finding an interface's providers and rules among Dubbo's znodes. `docs/other-registries.md`
//! lists those.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tracing::warn;
use zk_recipes_cache::__private::from_json;
use zk_recipes_cache::{Cache, CacheStatus, Problem, Znode};
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};

use super::cache_set::{CacheScope, CacheSet};
use super::export::{Export, Listener, Parameters, string_entries};
use super::selection::Selection;
use crate::instance::json;
use crate::provider::decoder::{InstanceCallbacks, OPERATION};
use crate::provider::listing::ListingContents;
use crate::provider::publisher::ListingPublisher;

pub(super) struct Registry {
    pub(super) root: ZPath,
    pub(super) interface: String,
    pub(super) selection: Selection,
    pub(super) callbacks: InstanceCallbacks<Value>,
}

/// One pass over the cached registry.
struct Scan<'a> {
    registry: &'a Registry,
    caches: &'a mut CacheSet,
    problems: Vec<Problem>,
    /// The nodes of all providers, selected or not.
    nodes: BTreeSet<ZPath>,
}

impl Registry {
    /// Publishes a listing after each change. `urls` caches the names of the interface's provider
    /// nodes.
    pub(super) async fn run(self, urls: Cache, mut publisher: ListingPublisher<Value>) {
        let mut caches = CacheSet::with_names(urls);
        loop {
            let mut scan = Scan {
                registry: &self,
                caches: &mut caches,
                problems: Vec::new(),
                nodes: BTreeSet::new(),
            };
            let Ok(exports) = scan.collect_exports() else { return };
            scan.publish(exports, &mut publisher);
            if let Some(Err(_)) = publisher.with_retention_timeout(caches.changed()).await {
                return;
            }
        }
    }
}

impl Scan<'_> {
    fn read_nodes(&mut self, path: &ZPath, scope: CacheScope) -> Vec<Znode> {
        self.caches
            .read(path, scope)
            .map_or(Vec::new(), |snapshot| snapshot.iter().cloned().collect())
    }

    fn add_problem(&mut self, path: &ZPath, error: Error) {
        self.problems.push(Problem::new(path.clone(), error.with_path(path)));
    }

    /// As Dubbo does by default, it uses the interface's own URLs only if no application has a
    /// provider to call.
    fn collect_exports(&mut self) -> Result<Vec<Export>> {
        let Registry { root, interface, selection, .. } = self.registry;
        let mut urls = Vec::new();
        for node in self.read_nodes(&root.child(interface)?.child("providers")?, CacheScope::Names)
        {
            self.nodes.insert(node.path().clone());
            match Export::from_url_node(node.path()) {
                Ok(export) => urls.push(export),
                Err(cause) => self.add_problem(node.path(), invalid(cause)),
            }
        }
        let mapping = self.read_nodes(&root.child("mapping")?.child(interface)?, CacheScope::Data);
        let mapping =
            String::from_utf8_lossy(mapping.first().and_then(Znode::data).unwrap_or_default());
        let applications =
            BTreeSet::from_iter(mapping.split(',').map(str::trim).filter(|name| !name.is_empty()));
        let mut urls_by_address = BTreeMap::<_, Vec<_>>::new();
        for url in &urls {
            urls_by_address.entry((url.host.clone(), url.port)).or_default().push(url);
        }
        let mut exports = Vec::new();
        for application in &applications {
            let Ok(parent) = ZPath::new("/services")?.child(application) else { continue };
            for node in self.read_nodes(&parent, CacheScope::Children) {
                self.nodes.insert(node.path().clone());
                match self.read_instance_exports(application, &node, &urls_by_address) {
                    Ok(found) => {
                        exports.extend(found.into_iter().filter(|export| selection.accepts(export)))
                    }
                    Err(error) => self.add_problem(node.path(), error),
                }
            }
        }
        let owners = urls.iter().map(|url| url.parameter("application")).chain(applications);
        self.report_rules(&owners.collect())?;
        if exports.is_empty() {
            exports.extend(urls.into_iter().filter(|url| selection.accepts(url)));
        }
        selection.keep_tagged(&mut exports);
        Ok(exports)
    }

    /// Returns the exports of one application instance. Dubbo's consumer can query the instance's
    /// metadata service; this reads only ZooKeeper.
    fn read_instance_exports(
        &mut self,
        application: &str,
        node: &Znode,
        urls: &BTreeMap<(String, u16), Vec<&Export>>,
    ) -> Result<Vec<Export>> {
        let Registry { root, interface, .. } = self.registry;
        let instance = json::decode::<Value>(node.data().unwrap_or_default())?;
        let (host, port) = instance
            .address()
            .zip(instance.port())
            .ok_or_else(|| invalid("the instance has no `address` or no valid `port`"))?;
        let metadata = instance
            .payload()
            .map_or(Parameters::new(), |payload| string_entries(&payload["metadata"]));
        let Some(revision) =
            metadata.get("dubbo.metadata.revision").filter(|revision| *revision != "0")
        else {
            return Ok(Vec::new());
        };
        let listeners = metadata
            .get("dubbo.endpoints")
            .map(|list| from_json::<Vec<Listener>>(list.as_bytes()))
            .transpose()?
            .unwrap_or_default();
        let export = |protocol: &str, port: u16, own_parameters: Parameters| Export {
            node: node.path().clone(),
            protocol: protocol.to_owned(),
            host: host.to_owned(),
            port,
            parameters: metadata.clone().into_iter().chain(own_parameters).collect(),
        };

        let published = self.read_nodes(
            &root.child("metadata")?.child(application)?.child(revision)?,
            CacheScope::Data,
        );
        if let Some(data) = published.first().and_then(Znode::data).filter(|data| !data.is_empty())
        {
            let services = from_json::<Value>(data)?;
            let services =
                services["services"].as_object().into_iter().flat_map(|services| services.values());
            let service_export = |service: &Value| {
                let protocol = service["protocol"].as_str().unwrap_or_default();
                let service_port = service["port"]
                    .as_u64()
                    .and_then(|port| u16::try_from(port).ok())
                    .filter(|port| *port > 0);
                let listener = listeners.iter().find(|listener| listener.protocol == protocol);
                let mut parameters = string_entries(&service["params"]);
                parameters.extend(
                    string_entries(service)
                        .into_iter()
                        .filter(|(key, _)| key == "group" || key == "version"),
                );
                export(
                    protocol,
                    service_port.or(listener.map(|listener| listener.port)).unwrap_or(port),
                    parameters,
                )
            };
            return Ok(services
                .filter(|service| service["name"] == **interface)
                .map(service_export)
                .collect());
        }
        let ports =
            BTreeSet::from_iter(listeners.iter().map(|listener| listener.port).chain([port]));
        let matching_urls = Vec::from_iter(
            ports
                .into_iter()
                .filter_map(|port| urls.get(&(host.to_owned(), port)))
                .flatten()
                .map(|url| (*url).clone()),
        );
        // An application that registers its URLs has one for each instance that offers the
        // interface.
        if !matching_urls.is_empty()
            || urls.values().flatten().any(|url| url.parameter("application") == application)
        {
            return Ok(matching_urls);
        }
        let definitions =
            self.read_nodes(&root.child("metadata")?.child(interface)?, CacheScope::Subtree(4));
        let is_for_application =
            |node: &&Znode| node.path().as_str().ends_with(&format!("/provider/{application}"));
        let definitions = definitions.iter().filter(is_for_application).map(|node| {
            Ok(string_entries(&from_json::<Value>(node.data().unwrap_or_default())?["parameters"]))
        });
        let mut definitions = definitions.collect::<Result<Vec<_>>>()?;
        if definitions.is_empty() {
            definitions.push(Parameters::new());
        }
        let cause = "the provider has not published its version, group and weight, so those of \
                     the application's service definition are used, if there is one; set \
                     `dubbo.application.metadata-type=remote` on the provider";
        self.add_problem(
            node.path(),
            Error::new(ErrorKind::Unsupported, "read the metadata of", cause),
        );
        // A definition's timestamp belongs to whichever instance wrote it last.
        for definition in &mut definitions {
            definition.remove("timestamp");
        }
        Ok(definitions
            .iter()
            .flat_map(|own_parameters| {
                listeners.iter().map(|listener| {
                    export(&listener.protocol, listener.port, own_parameters.clone())
                })
            })
            .collect())
    }

    fn report_rules(&mut self, applications: &BTreeSet<&str>) -> Result<()> {
        let Registry { root, interface, .. } = self.registry;
        let applies_to_interface = |node: &Znode| {
            node.path().name().rsplit_once('.').is_some_and(|(subject, kind)| {
                (kind == "configurators" || kind.ends_with("-router") || kind == "MESHAPPRULE")
                    && (subject.split(':').next() == Some(interface)
                        || applications.contains(subject))
            })
        };
        let mut rules = self.read_nodes(&root.join("config/dubbo")?, CacheScope::Names);
        rules.retain(applies_to_interface);
        for category in ["configurators", "routers"] {
            rules.extend(
                self.read_nodes(&root.child(interface)?.child(category)?, CacheScope::Names),
            );
        }
        for rule in rules {
            let cause = "routers and overrides are not applied, so Dubbo's consumers may pick other providers";
            self.add_problem(
                rule.path(),
                Error::new(ErrorKind::Unsupported, "follow Dubbo's rule", cause),
            );
        }
        Ok(())
    }

    fn publish(mut self, mut exports: Vec<Export>, publisher: &mut ListingPublisher<Value>) {
        let Some(snapshots) = self.caches.loaded_snapshots() else { return };
        let is_live = snapshots.iter().all(|snapshot| snapshot.status() == CacheStatus::Live);
        self.problems.extend(snapshots.iter().flat_map(|snapshot| snapshot.problems()).cloned());
        // A provider that is restarted has two URLs until its old session ends.
        exports.sort_by_cached_key(|export| (export.id(), Reverse(export.start_time())));
        exports.dedup_by_key(|export| export.id());
        let last = publisher.last();
        let mut entries = BTreeMap::new();
        for export in exports {
            let instance = export.to_instance(&self.registry.interface);
            let entry = || {
                // An application's node can have several exports, and each needs a unique key.
                let key = if entries.contains_key(&export.node) {
                    export.node.child(export.id().replace('/', ""))?
                } else {
                    export.node.clone()
                };
                match last.find(&key).filter(|known| *known.instance == instance) {
                    Some(known) => Ok(Some(known.clone())),
                    None => self.registry.callbacks.create_entry(
                        key,
                        instance,
                        export.weight().map_err(|cause| invalid(&cause))?,
                    ),
                }
            };
            match entry() {
                Ok(entry) => entries.extend(entry.map(|entry| (entry.path.clone(), entry))),
                Err(error) => self.add_problem(&export.node, error),
            }
        }
        let known = BTreeSet::from_iter(last.problems.iter().map(Problem::path));
        for problem in self.problems.iter().filter(|problem| !known.contains(problem.path())) {
            warn!(%problem, "a part of Dubbo's registry is not followed");
        }
        let status = if is_live { CacheStatus::Live } else { CacheStatus::Stale };
        let contents = ListingContents {
            entries: entries.into_values().collect(),
            problems: self.problems,
            status,
            is_initialized: true,
            ..ListingContents::loading()
        };
        publisher.publish(contents, |key| {
            !self.nodes.contains(key) && key.parent().is_none_or(|node| !self.nodes.contains(&node))
        });
    }
}

fn invalid(cause: &str) -> Error {
    Error::new(ErrorKind::InvalidData, OPERATION, cause)
}
