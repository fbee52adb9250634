//! Decoding a node into a listing's entry.

use std::sync::Arc;

use derive_where::derive_where;
use zk_recipes_cache::Znode;
use zk_recipes_core::{Result, ZPath};
use zk_recipes_toolkit::__private::catch_panic;

use super::listing::Entry;
use super::weights::Weight;
use crate::Instance;

pub(crate) const OPERATION: &str = "decode the instance";

pub(crate) type Decoder<P> = Box<dyn Fn(&Znode) -> Result<Option<Instance<P>>> + Send + Sync>;
type Callback<P, Output> = Option<Box<dyn Fn(&Instance<P>) -> Output + Send + Sync>>;

/// The user's callbacks, which are evaluated once for each version of each instance.
#[derive_where(Default)]
pub(crate) struct InstanceCallbacks<P> {
    pub(crate) filter: Callback<P, bool>,
    pub(crate) weight: Callback<P, u32>,
    pub(crate) preference: Callback<P, bool>,
}

impl<P> InstanceCallbacks<P> {
    /// `None` if the instance is disabled, or does not pass the filter.
    pub(crate) fn create_entry(
        &self,
        path: ZPath,
        instance: Instance<P>,
        weight: Weight,
    ) -> Result<Option<Arc<Entry<P>>>> {
        if !instance.is_enabled()
            || !run_callback(&self.filter, "filter", &instance)?.unwrap_or(true)
        {
            return Ok(None);
        }
        let weight = Weight {
            full: run_callback(&self.weight, "weight function", &instance)?.unwrap_or(weight.full),
            ..weight
        };
        let is_preferred = run_callback(&self.preference, "preference", &instance)?.unwrap_or(true);
        Ok(Some(Arc::new(Entry {
            path,
            instance: Arc::new(instance),
            weight,
            is_preferred,
            failing_until: 0.into(),
        })))
    }
}

fn run_callback<P, Output>(
    callback: &Callback<P, Output>,
    name: &str,
    instance: &Instance<P>,
) -> Result<Option<Output>> {
    catch_panic(OPERATION, name, || callback.as_ref().map(|callback| callback(instance)))
}
