//! Whether this instance should get traffic. Restarting it would mend nothing, so this is a readiness check.

use std::time::Duration;

use zk_recipes::{Client, LiveConfig, TypedCache};

use crate::billing::{Order, Settings};

/// A short disconnect, such as an election among the servers causes, is no reason to take the service out.
const TOLERATED_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Health {
    pub(crate) client: Client,
    pub(crate) settings: LiveConfig<Settings>,
    pub(crate) orders: TypedCache<Order>,
}

impl Health {
    /// It reads only local memory.
    pub(crate) fn check(&self) -> Result<String, String> {
        let stats = self.client.stats();
        let behind = self.orders.stats().behind();
        if behind > TOLERATED_DELAY {
            let cause = stats.last_error().map(ToString::to_string).unwrap_or_default();
            return Err(format!("{}, and {behind:.0?} behind: {cause}", stats.state()));
        }
        // All instances see the same bad setting, so failing for it would take the whole fleet out.
        Ok(match self.settings.status().rejection() {
            Some(cause) => format!("{}, with the last good settings: {cause}", stats.state()),
            None => stats.state().to_string(),
        })
    }
}
