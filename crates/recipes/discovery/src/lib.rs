//! Service registration and discovery, in the paths and the JSON of Apache Curator.
//!
//! ```no_run
//! # mod zk_recipes { pub use zk_recipes_discovery as discovery; }
//! use zk_recipes::discovery::{Discovery, Instance};
//!
//! # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
//! let discovery = Discovery::new(&client, "/services")?;
//! let _me = discovery.register(&Instance::new("api", "10.0.0.7", 8080)).await?;
//!
//! let billing = discovery.provider("billing").start().await?;
//! if let Some(instance) = billing.pick() {
//!     println!("calling {:?}:{:?}", instance.address(), instance.port());
//! }
//! # Ok(()) }
//! ```
//!
//! # Guarantees
//!
//! - A [`Registration`] outlives the session: the instance is registered again, once, with its
//!   latest fields.
//! - A [`Provider`] picks without a lock and without the network. During an outage it serves the
//!   last known instances, and its [`Listing`] is `Stale`.
//! - A node that is not a valid instance is excluded and [reported](Listing::problems). It affects
//!   no other instance.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "dubbo")]
mod dubbo;
mod instance;
mod provider;
mod registration;
mod registry;

#[cfg(feature = "dubbo")]
pub use crate::dubbo::{DubboBuilder, dubbo};
pub use crate::instance::Instance;
pub use crate::instance::fields::ServiceType;
pub use crate::provider::Provider;
pub use crate::provider::builder::ProviderBuilder;
pub use crate::provider::changes::{Change, Changes};
#[cfg(feature = "tower")]
pub use crate::provider::discover::{Discover, Endpoint};
pub use crate::provider::listing::{Instances, Listing, Problems};
pub use crate::provider::picker::Strategy;
pub use crate::registration::Registration;
pub use crate::registry::Discovery;
