//! Decoding and validating the stored data.

use std::sync::Arc;

use zk_recipes_cache::__private::noting_left_out;
use zk_recipes_cache::{Snapshot, TypedSnapshot};
use zk_recipes_core::__private::ErrorExt;
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
pub(crate) use zk_recipes_toolkit::__private::Cause;
use zk_recipes_toolkit::__private::{catch_panic, run_user_code};

use crate::layers::Layers;

pub(crate) type Callback<Input, Output> =
    Box<dyn Fn(&Input) -> Result<Output, Cause> + Send + Sync>;

pub(crate) enum Decoder<T> {
    Json(fn(&[u8]) -> Result<T>),
    Node(Callback<[u8], T>),
    Subtree(Callback<Snapshot, T>),
    Layers(Layers, fn(&Layers, &Snapshot) -> Result<T>),
}

pub(crate) struct ConfigSource<T> {
    pub(crate) path: ZPath,
    pub(crate) decoder: Decoder<T>,
    pub(crate) validators: Vec<Callback<T, ()>>,
    pub(crate) compressed: bool,
}

impl<T> ConfigSource<T> {
    pub(crate) fn is_subtree(&self) -> bool {
        matches!(self.decoder, Decoder::Subtree(_) | Decoder::Layers(..))
    }

    /// Returns the validated value of `snapshot`. For a single node, the cache has already decoded
    /// it. A subtree is decoded here, into one value for all its nodes.
    pub(crate) fn decode_snapshot(&self, snapshot: &TypedSnapshot<Arc<T>>) -> Result<Arc<T>>
    where
        T: 'static,
    {
        let value = match &self.decoder {
            Decoder::Layers(layers, merge) => {
                catch_panic("decode", "decoder", || merge(layers, snapshot.raw()))?
            }
            Decoder::Subtree(decode) if !snapshot.raw().is_empty() => {
                let (value, excluded) = noting_left_out(snapshot.raw(), |snapshot| {
                    self.run_callback("decode", "decoder", || decode(snapshot))
                });
                excluded.map_or(value, |problem| Err(problem.error().clone()))
            }
            _ => {
                return match snapshot.problems().next() {
                    Some(problem) => Err(problem.error().clone()),
                    None => snapshot
                        .get(&self.path)
                        .cloned()
                        .ok_or_else(|| self.error(ErrorKind::NoNode, "the node does not exist")),
                };
            }
        };
        self.check_value(value?).map(Arc::new)
    }

    /// Decodes one node's data, without validating the value.
    pub(crate) fn decode(&self, data: &[u8]) -> Result<T> {
        match &self.decoder {
            Decoder::Json(decode) => self.run_callback("decode", "decoder", || Ok(decode(data)?)),
            Decoder::Node(decode) => self
                .run_callback("decode", "decoder", || decode(data))
                .map_err(|error| error.with_gzip_hint(data)),
            Decoder::Subtree(_) | Decoder::Layers(..) => Err(self.error(
                ErrorKind::InvalidArgument,
                "`update_with` needs a single node; use a transaction to update a subtree",
            )),
        }
    }

    pub(crate) fn check_value(&self, value: T) -> Result<T> {
        let run_validators = || self.validators.iter().try_for_each(|validator| validator(&value));
        self.run_callback("accept", "validator", run_validators).map(|()| value)
    }

    /// Runs a user callback, and reports each of its errors and panics as `InvalidData`.
    pub(crate) fn run_callback<R>(
        &self,
        operation: &'static str,
        name: &str,
        callback: impl FnOnce() -> Result<R, Cause>,
    ) -> Result<R> {
        let error = match run_user_code(operation, name, callback) {
            Err(error) if error.kind() != ErrorKind::InvalidData => {
                Error::new(ErrorKind::InvalidData, operation, &error)
                    .with_distinct_source(error.into())
            }
            Err(error) => error,
            value => return value,
        };
        Err(error.with_path(&self.path))
    }

    pub(crate) fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, "use the configuration at", cause).with_path(&self.path)
    }
}
