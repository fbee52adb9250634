//! A configuration that is merged from layers.
//!
//! Each layer is flattened into [settings](setting). They are merged only during deserialization,
//! because the user's type decides whether two spellings are one key, and whether `8080` is a
//! number.

mod content;
mod deserializer;
mod key_view;
mod merge_error;
mod setting;

use serde::de::DeserializeOwned;
use serde_json::Value;
use zk_recipes_cache::__private::{Options, from_json};
use zk_recipes_cache::{Problem, Snapshot};
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};

use self::content::Content;
use self::key_view::KeyView;
use self::setting::{Origin, Setting, parse_key};

/// The format of a layer that is stored as one document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A JSON object, in UTF-8.
    Json,
}

struct Layer {
    path: ZPath,
    /// `None` for a subtree of keys.
    format: Option<Format>,
}

/// The layers, in order of increasing precedence.
#[derive(Default)]
pub(crate) struct Layers {
    pub(crate) defaults: Option<Value>,
    stored: Vec<Layer>,
}

impl Layers {
    pub(crate) fn add(&mut self, path: &str, format: Option<Format>) -> Result<()> {
        self.stored.push(Layer { path: ZPath::new(path)?, format });
        Ok(())
    }

    /// Configures one cache to follow all layers, so that its snapshots are consistent across them.
    /// Returns the cache's path: the layers' closest common ancestor.
    pub(crate) fn configure_cache(&self, options: &mut Options) -> Result<ZPath> {
        let first = self.stored.first().ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidArgument,
                "start the configuration",
                "expected at least one layer; add one with `keys` or `document`",
            )
        })?;
        let pattern = |layer: &Layer| {
            if layer.format.is_some() {
                Ok(layer.path.to_string())
            } else {
                Ok(layer.path.child("**")?.to_string())
            }
        };
        options.patterns = self.stored.iter().map(pattern).collect::<Result<_>>()?;
        // A recursive watch would also receive the notifications of unrelated nodes below that
        // ancestor.
        options.watch_each_node = true;
        let mut ancestors = std::iter::successors(Some(first.path.clone()), ZPath::parent);
        Ok(ancestors
            .find(|root| self.stored.iter().all(|layer| layer.path.starts_with(root)))
            .unwrap_or_else(ZPath::root))
    }

    fn collect_settings(&self, snapshot: &Snapshot) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        if let Some(defaults) = &self.defaults {
            Setting::flatten(
                defaults,
                Vec::new(),
                &Origin { precedence: 0, layer: None },
                &mut settings,
            );
        }
        for (Layer { path, format }, precedence) in self.stored.iter().zip(1..) {
            let affects_layer = |problem: &&Problem| {
                path.starts_with(problem.path())
                    || (format.is_none() && problem.path().starts_with(path))
            };
            if let Some(problem) = snapshot.problems().find(affects_layer) {
                return Err(problem.error().clone());
            }
            let origin = Origin { precedence, layer: Some(path.clone()) };
            match format {
                Some(Format::Json) => {
                    let data = snapshot.get(path).and_then(|node| node.data()).unwrap_or_default();
                    if !data.trim_ascii().is_empty() {
                        let document = from_json(data).map_err(|error| error.with_path(path))?;
                        Setting::flatten(
                            &Value::Object(document),
                            Vec::new(),
                            &origin,
                            &mut settings,
                        );
                    }
                }
                None => {
                    for node in snapshot
                        .iter()
                        .filter(|node| node.path().starts_with(path) && node.path() != path)
                    {
                        let data = node.data().unwrap_or_default();
                        if !data.is_empty() || snapshot.children(node.path()).next().is_none() {
                            let key = parse_key(&node.path().as_str()[path.as_str().len()..]);
                            settings.push(Setting {
                                key,
                                content: Content::Text(data.into()),
                                origin: origin.clone(),
                            });
                        }
                    }
                }
            }
        }
        Ok(settings)
    }

    pub(crate) fn merge<T: DeserializeOwned>(&self, snapshot: &Snapshot) -> Result<T> {
        let settings = self.collect_settings(snapshot)?;
        KeyView::new(&settings)
            .decode(std::marker::PhantomData)
            .map_err(merge_error::MergeError::into_error)
    }

    pub(crate) fn layer_of(&self, snapshot: &Snapshot, key: &str) -> Option<ZPath> {
        let settings = self.collect_settings(snapshot).ok()?;
        let view = parse_key(key.trim())
            .iter()
            .try_fold(KeyView::new(&settings), |view, name| view.child(name))?;
        view.origin()?.layer.clone()
    }
}
