//! What the handles and the supervisor both hold. No user code is reachable from here.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::lease::LeaseClock;
use super::state::SharedStatus;
use crate::config::ConnectionConfig;
use crate::limits::TxnSizeLimits;
use crate::runtime::Spawner;
use crate::runtime::StallDetector;
use crate::scheduler::{ByteBudget, RequestQueue};
use crate::session::connect::Hosts;
use crate::telemetry::Counters;
use crate::telemetry::Log;
use crate::transport::zookeeper_client::UNKNOWN_IDENTITY;

pub(crate) struct Shared {
    pub(crate) settings: ConnectionConfig,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) status: Arc<SharedStatus>,
    pub(crate) requests: Arc<RequestQueue>,
    pub(crate) byte_budget: Arc<ByteBudget>,
    /// That of the latest connection.
    pub(crate) txn_size_limits: ArcSwap<TxnSizeLimits>,
    pub(crate) lease_clock: Arc<LeaseClock>,
    pub(crate) counters: Arc<Counters>,
    /// Watches the supervisor.
    pub(crate) monitor: StallDetector,
    pub(crate) log: Log,
    /// If the supervisor has no thread of its own, this runs it and all other tasks of the client.
    pub(crate) spawner: Option<Spawner>,
    /// What the recipes of one client share, by its type. They keep it alive.
    pub(crate) extensions: Mutex<HashMap<TypeId, Weak<dyn Any + Send + Sync>>>,
}

impl Shared {
    pub(super) fn new(
        settings: ConnectionConfig,
        hosts: Hosts,
        log: Log,
        spawner: Option<Spawner>,
    ) -> Self {
        let counters = Arc::new(Counters::default());
        Self {
            txn_size_limits: Arc::new(TxnSizeLimits::new(&settings, UNKNOWN_IDENTITY, None)).into(),
            settings,
            hosts: Arc::new(hosts),
            status: Arc::new(SharedStatus::new(counters.clone())),
            requests: Arc::new(RequestQueue::new(counters.clone())),
            counters,
            byte_budget: Arc::default(),
            lease_clock: Arc::default(),
            monitor: StallDetector::default(),
            extensions: Mutex::default(),
            log,
            spawner,
        }
    }
}
