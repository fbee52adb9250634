//! Registration, discovery and configuration.

pub(crate) mod discovery;
pub(crate) mod dubbo;
pub(crate) mod foreign_instances;
pub(crate) mod layers;
pub(crate) mod live_config;
pub(crate) mod picking;
pub(crate) mod registration;
