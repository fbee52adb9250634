//! What holds for every recipe: the contracts, the stored layouts and the auto traits.

pub(crate) mod auto_traits;
pub(crate) mod layouts;
pub(crate) mod load_contract;
mod released_layouts;
pub(crate) mod request_isolation;
pub(crate) mod server_safety;
pub(crate) mod write_contract;
