//! What all operations of a handle share: the connection, the namespace, the session binding and the
//! defaults.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::Handle;
use zk_recipes_types::__private::{PathExt, catch_panic};
use zk_recipes_types::{Acl, Permissions, Result, SessionId, ZPath};

use super::subscription::WatchSubscription;
use crate::handle::Connection;
use crate::runtime::Spawner;
use crate::runtime::own_runtime;
use crate::scheduler::{Priority, RetryRule};
use crate::telemetry::metrics::Reporter;
use crate::watch::subscription::WatchScope;

/// The delay between the attempts of work that never gives up. During an outage each attempt also
/// waits for a connection, and after throttling the connection itself pauses.
const RETRY_DELAY: Duration = Duration::from_millis(20);
static FOREVER: LazyLock<Policy> =
    LazyLock::new(|| Policy { rule: Arc::new(|_| Some(RETRY_DELAY)), is_user_code: false });

/// A retry policy, as requests hold it.
#[derive(Clone)]
pub struct Policy {
    pub rule: RetryRule,
    /// The connection's thread must not ask one that is.
    pub is_user_code: bool,
}

type AclProvider = dyn Fn(&ZPath) -> Option<Vec<Acl>> + Send + Sync;

/// The user's choices. They may hold user code, so they never reach the connection's thread.
#[derive(Clone)]
pub struct Defaults {
    pub retry_policy: Policy,
    pub acl: Arc<[Acl]>,
    pub acl_provider: Option<Arc<AclProvider>>,
    pub runtime: Option<Handle>,
    /// `None` on the connection's thread.
    pub reporter: Option<Reporter>,
}

impl Defaults {
    pub fn new(retry_policy: Policy) -> Self {
        let acl = [Acl::anyone(Permissions::ALL)].into();
        Self { retry_policy, acl, acl_provider: None, runtime: None, reporter: None }
    }
}

#[derive(Clone)]
pub struct ClientContextFields {
    pub connection: Connection,
    pub defaults: Defaults,
    /// The chroot and all namespaces. We prefix paths ourselves: the raw client's chroot does not
    /// nest, and lets some requests reach outside it.
    pub namespace: ZPath,
    /// Set once a reply has shown that the namespace's own nodes are there.
    pub namespace_exists: Arc<AtomicBool>,
    pub chroot: ZPath,
    pub session: Option<SessionId>,
    /// Whether requests are retried for ever, in place of the default policy.
    retries_forever: bool,
    /// Whether writes are retried also after later ones on related paths.
    pub allow_reordering: bool,
    pub priority: Priority,
}

#[derive(Clone)]
pub struct ClientContext(Arc<ClientContextFields>);

impl std::ops::Deref for ClientContext {
    type Target = ClientContextFields;

    fn deref(&self) -> &ClientContextFields {
        &self.0
    }
}

impl ClientContext {
    /// The runtime that the user has chosen, or else the current one, or else the library's own.
    pub fn runtime(&self) -> Result<Handle> {
        let runtime = self.defaults.runtime.clone().or_else(|| Handle::try_current().ok());
        runtime.map_or_else(|| own_runtime().cloned(), Ok)
    }

    /// What starts the tasks of a recipe that is started now.
    pub fn spawner(&self) -> Result<Spawner> {
        self.connection.shared.spawner.clone().map_or_else(|| self.runtime().map(Spawner::from), Ok)
    }

    pub fn new(
        connection: Connection,
        defaults: Defaults,
        chroot: ZPath,
        namespace: ZPath,
    ) -> Self {
        let session = None;
        let retries_forever = false;
        let priority = Priority::Application;
        Self(Arc::new(ClientContextFields {
            connection,
            defaults,
            namespace,
            namespace_exists: Arc::default(),
            chroot,
            session,
            retries_forever,
            allow_reordering: false,
            priority,
        }))
    }

    pub fn namespaced(&self, namespace: &ZPath) -> Self {
        let namespace = self.namespace.resolve(namespace);
        let namespace_exists = Arc::default();
        Self(Arc::new(ClientContextFields {
            namespace,
            namespace_exists,
            ..ClientContextFields::clone(self)
        }))
    }

    pub fn in_session(&self, session: Option<SessionId>) -> Self {
        Self(Arc::new(ClientContextFields { session, ..ClientContextFields::clone(self) }))
    }

    /// Its requests are retried until they are answered or their session ends.
    pub fn retrying_forever(&self) -> Self {
        Self(Arc::new(ClientContextFields {
            retries_forever: true,
            ..ClientContextFields::clone(self)
        }))
    }

    /// For a caller that awaits each write whose order matters. A write that a later one has overtaken
    /// is then retried like any other.
    pub fn allowing_reordering(&self) -> Self {
        Self(Arc::new(ClientContextFields {
            allow_reordering: true,
            ..ClientContextFields::clone(self)
        }))
    }

    /// The context of the client that this one was derived from.
    pub fn of_client(&self) -> Self {
        Self(Arc::new(ClientContextFields {
            session: None,
            retries_forever: false,
            ..ClientContextFields::clone(self)
        }))
    }

    /// The policy for requests that have none of their own.
    pub fn policy(&self) -> &Policy {
        if self.retries_forever { &FOREVER } else { &self.defaults.retry_policy }
    }

    /// It retries for ever, uses the internal priority, holds no user code, and does not keep the
    /// client open.
    pub fn for_connection_thread(&self) -> Self {
        Self(Arc::new(ClientContextFields {
            connection: self.connection.without_ownership(),
            defaults: Defaults::new(FOREVER.clone()),
            retries_forever: true,
            allow_reordering: false,
            priority: Priority::Internal,
            ..ClientContextFields::clone(self)
        }))
    }

    /// The ACL for a new node, given its path on the server.
    pub fn acl_for(&self, path: &ZPath) -> Result<Arc<[Acl]>> {
        let ask = |provider: &AclProvider| catch_panic("create", "ACL provider", || provider(path));
        let provided =
            self.defaults.acl_provider.as_deref().map(ask).transpose().map_err(|error| {
                error.with_path(
                    self.namespace.relative(path.as_str()).unwrap_or_else(|| path.clone()),
                )
            })?;
        Ok(provided.flatten().map_or_else(|| self.defaults.acl.clone(), Arc::from))
    }

    /// What reports the metrics, if the feature is on.
    pub fn reporter(&self) -> Option<&Reporter> {
        self.defaults.reporter.as_ref().filter(|_| Reporter::IS_ENABLED)
    }

    /// Waits for the deletion of a node, with a single request, and returns whether the node is gone.
    /// `false` means that only a [`WatchSubscription`] can tell, as after a disconnect. Await it only in work that was
    /// given to [`Connection::run`].
    pub async fn try_wait_for_deletion(&self, path: &ZPath) -> bool {
        self.connection.try_wait_for_deletion(self.namespace.resolve(path)).await
    }

    /// Waits for the deletes that are now in progress in the background at, above or below `path`.
    pub async fn wait_for_deletes(&self, path: &ZPath) {
        self.connection.shared.requests.wait_for_deletes(self.namespace.resolve(path)).await;
    }

    pub fn subscribe(&self, path: &ZPath, scope: WatchScope) -> Result<WatchSubscription> {
        WatchSubscription::open(&self.connection, &self.namespace, path, scope)
    }
}
