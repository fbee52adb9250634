//! The clients of the current test, so that `assert_pending` can wait for their requests.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};

use zk_recipes::Client;
use zk_recipes_testkit::{Proxy, RequestProbe};

thread_local! {
    /// Each test has a thread of its own. An entry lives as long as its `TestContext`.
    static REGISTRIES: RefCell<Vec<Weak<ClientRegistry>>> = const { RefCell::new(Vec::new()) };
}

/// The clients that one `TestContext` has connected. It keeps none of them open.
#[derive(Debug, Default)]
pub(crate) struct ClientRegistry {
    probes: Mutex<Vec<RequestProbe>>,
}

impl ClientRegistry {
    /// Creates a registry that [`has_busy_client`] reads on this thread, until it is dropped.
    pub(crate) fn install() -> Arc<Self> {
        let registry = Arc::new(Self::default());
        REGISTRIES.with_borrow_mut(|registries| {
            registries.retain(|registry| registry.strong_count() > 0);
            registries.push(Arc::downgrade(&registry));
        });
        registry
    }

    /// Adds `client`, which connects through `proxy`, or directly if that is `None`.
    pub(crate) fn register(&self, client: &Client, proxy: Option<&Proxy>) {
        self.probes.lock().unwrap().push(RequestProbe::new(client, proxy));
    }

    fn has_busy_client(&self) -> bool {
        self.probes.lock().unwrap().iter().any(RequestProbe::is_busy)
    }
}

/// Whether a client that is registered on this thread has requests that a server can answer now.
pub(crate) fn has_busy_client() -> bool {
    REGISTRIES.with_borrow(|registries| {
        registries.iter().filter_map(Weak::upgrade).any(|registry| registry.has_busy_client())
    })
}
