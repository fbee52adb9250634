//! The builders of the three caches, and the function that starts a cache from their options.

use std::sync::Arc;

use zk_recipes_connection::watch_channel;
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::StalenessTracker;

use crate::StartMode;
use crate::driver::{Driver, DriverCommands};
use crate::handle::Cache;
use crate::listener::{self, CacheListener};
use crate::options::Options;
use crate::publisher::{Publisher, register_metrics};
use crate::snapshot_file::{Saver, SnapshotFile};
use crate::typed::{TypedCache, TypedListener, TypedListenerAdapter};

/// Creates a cache's publisher, driver and saver, and spawns their tasks.
///
/// # Errors
/// Those that the builders' `start` documents.
pub async fn start(
    client: Client,
    path: &str,
    mut options: Options,
    listeners: Vec<Box<dyn CacheListener>>,
) -> Result<Cache> {
    let path = ZPath::new(path)?;
    let fail =
        |kind: ErrorKind, cause: &str| Error::new(kind, "start a cache of", cause).with_path(&path);
    if let Some(cause) = options.find_conflict() {
        return Err(fail(ErrorKind::InvalidArgument, &cause));
    }
    let filter = options.take_path_filter(&path)?;
    let spawner = client.context().spawner()?;
    let subscription = client.context().subscribe(&path, options.watch_scope())?;

    let staleness = StalenessTracker::new(&client);
    let publisher = Arc::new(
        Publisher::new(filter.clone(), options.max_backlog_bytes)
            .with_staleness_tracker(staleness.clone()),
    );
    let mode = options.start_mode;
    let (commands, receiver) = watch_channel::channel(DriverCommands::default());
    let saver = SnapshotFile::new(client.namespace(), &filter, &options).map(|file| {
        Saver::new(
            file,
            publisher.clone(),
            client.connection(),
            spawner.clone(),
            options.saves_accepted_only,
        )
    });
    let completion = saver.as_ref().map(Saver::completion_token);
    let mut driver =
        Driver::new(client.clone(), filter, subscription, options, publisher.clone(), receiver);

    if let Some(saver) = saver {
        let restored = saver.restore(driver).await;
        let (saver, restored) =
            restored.map_err(|_| fail(ErrorKind::Other, "loading `snapshot_file` panicked"))?;
        let completion = saver.completion_token();
        client.connection().await_before_closing(async move {
            completion.cancelled().await;
            Ok(())
        });
        spawner.spawn(saver.run());
        driver = restored;
    }
    for listener in listeners {
        listener::spawn(listener, mode, &publisher, &client, &spawner);
    }
    spawner.spawn(staleness.watch(driver.run()));
    if let Some(reporter) = client.context().reporter() {
        register_metrics(reporter, &publisher);
    }
    let cache = Cache { publisher, commands, client, path, spawner, saver_completion: completion };
    if mode == StartMode::BuildInitialCache {
        cache.ready().await?;
    }
    Ok(cache)
}

/// Starts a cache whose `options` have a decoder for `T`.
///
/// # Errors
/// Those of [`start`].
pub async fn start_typed<T: 'static>(
    client: Client,
    path: &str,
    options: Options,
    listeners: Vec<Box<dyn CacheListener>>,
) -> Result<TypedCache<T>> {
    start(client, path, options, listeners).await.map(TypedCache::from_raw)
}

/// Wraps a typed listener for [`start_typed`].
pub fn for_raw_events<T: 'static>(listener: impl TypedListener<T>) -> Box<dyn CacheListener> {
    Box::new(TypedListenerAdapter::new(listener))
}

/// Defines a cache's two builders, for bytes and for typed values, and the conversions of the
/// cache, which is a newtype of [`Cache`](crate::Cache). Both builders get the methods in the
/// braces.
#[macro_export]
#[doc(hidden)]
macro_rules! __cache_recipe {
    ($cache:ident, $builder:ident, $typed_builder:ident, { $($own_options:tt)* }) => {
        #[doc = concat!("The options of a [`", stringify!($cache), "`].")]
        #[must_use = "a builder does nothing until `start`"]
        pub struct $builder {
            client: ::zk_recipes_core::Client,
            path: String,
            options: $crate::__private::Options,
            listeners: Vec<Box<dyn $crate::CacheListener>>,
        }

        #[doc = concat!("The options of a [`", stringify!($cache), "`] whose nodes are decoded to `T`.")]
        #[must_use = "a builder does nothing until `start`"]
        pub struct $typed_builder<T> {
            client: ::zk_recipes_core::Client,
            path: String,
            options: $crate::__private::Options,
            listeners: Vec<Box<dyn $crate::CacheListener>>,
            value: ::std::marker::PhantomData<fn() -> T>,
        }

        impl $builder {
            fn new(
                client: &::zk_recipes_core::Client,
                path: &str,
                options: $crate::__private::Options,
            ) -> Self {
                Self { client: client.clone(), path: path.to_owned(), options, listeners: Vec::new() }
            }

            fn typed<T>(self) -> $typed_builder<T> {
                let Self { client, path, options, listeners } = self;
                $typed_builder { client, path, options, listeners, value: ::std::marker::PhantomData }
            }

            /// Decodes each node as JSON, which makes this a typed cache. A node with empty data,
            /// such as a plain parent, has no value. A node that is not a valid `T` keeps its last good
            /// value, and is reported in the snapshot's `problems`, with an error that names the field.
            ///
            /// ```no_run
            #[doc = concat!(" # use ", env!("CARGO_CRATE_NAME"), "::", stringify!($cache), ";")]
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            #[doc = concat!(" let ports = ", stringify!($cache), "::builder(&client, \"/ports\")")]
            ///     .json::<Vec<u16>>()
            ///     .start()
            ///     .await?;
            /// # Ok(()) }
            /// ```
            #[cfg(feature = "json")]
            pub fn json<T>(mut self) -> $typed_builder<T>
            where
                T: $crate::__private::DeserializeOwned + Send + Sync + 'static,
            {
                self.options.json::<T>();
                self.typed()
            }

            /// Decodes each node with `decode`, which makes this a typed cache. It is called once
            /// for each version of each node, on the cache's task, and returns `Ok(None)` for a
            /// node that has no value. If it fails or panics, the node keeps its last good value and its
            /// descendants, and is reported in the snapshot's `problems`.
            ///
            /// ```no_run
            #[doc = concat!(" # use ", env!("CARGO_CRATE_NAME"), "::", stringify!($cache), ";")]
            /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
            #[doc = concat!(" let modes = ", stringify!($cache), "::builder(&client, \"/modes\")")]
            ///     .decode(|node| node.data().map(|data| String::from_utf8(data.to_vec())).transpose())
            ///     .start()
            ///     .await?;
            /// # Ok(()) }
            /// ```
            pub fn decode<T, E>(
                mut self,
                decode: impl Fn(&$crate::Znode) -> Result<Option<T>, E> + Send + Sync + 'static,
            ) -> $typed_builder<T>
            where
                T: Send + Sync + 'static,
                E: Into<Box<dyn ::std::error::Error + Send + Sync>>,
            {
                self.options.decode(decode);
                self.typed()
            }

            /// Adds a listener that receives events from the start. It may be called more than
            /// once.
            pub fn listener(mut self, listener: impl $crate::CacheListener) -> Self {
                self.listeners.push(Box::new(listener));
                self
            }

            $($own_options)*
            $crate::__cache_options!($cache);

            /// Starts the cache on the client's runtime. It needs no connection yet.
            ///
            /// # Errors
            /// `InvalidArgument` for an invalid path or option. With
            /// `BuildInitialCache`, also those of `ready`.
            ///
            /// # Cancel safety
            /// Dropping the future closes the cache.
            pub async fn start(self) -> ::zk_recipes_core::Result<$cache> {
                let Self { client, path, options, listeners } = self;
                $crate::__private::start(client, &path, options, listeners).await.map($cache)
            }
        }

        impl<T: Send + Sync + 'static> $typed_builder<T> {
            /// Adds a listener that receives events from the start. It may be called more than
            /// once.
            pub fn listener(mut self, listener: impl $crate::TypedListener<T>) -> Self {
                self.listeners.push($crate::__private::for_raw_events(listener));
                self
            }

            /// Maintains an index, for the snapshot's `lookup`. It may be called more than once.
            pub fn index<K>(mut self, index: &$crate::Index<T, K>) -> Self
            where
                K: ::std::hash::Hash + Eq + Send + Sync + 'static,
            {
                self.options.index(index);
                self
            }

            $($own_options)*
            $crate::__cache_options!($cache);

            #[doc = concat!("As [`", stringify!($builder), "::start`].")]
            ///
            /// # Errors
            /// `InvalidArgument` for an invalid path or option. With `BuildInitialCache`, also those
            /// of `ready`.
            ///
            /// # Cancel safety
            /// Dropping the future closes the cache.
            pub async fn start(self) -> ::zk_recipes_core::Result<$crate::TypedCache<T>> {
                let Self { client, path, options, listeners, .. } = self;
                $crate::__private::start_typed(client, &path, options, listeners).await
            }
        }

        $crate::__private::debug_fields!($builder, |this| path: this.path);
        $crate::__private::debug_fields!($typed_builder<T>, |this| path: this.path);

        impl ::std::ops::Deref for $cache {
            type Target = $crate::Cache;

            fn deref(&self) -> &$crate::Cache {
                &self.0
            }
        }

        impl $crate::AnyCache for $cache {
            type Node = $crate::Znode;

            fn as_cache(&self) -> &$crate::Cache {
                &self.0
            }

            fn node_of(node: &$crate::Znode) -> Option<$crate::Znode> {
                Some(node.clone())
            }
        }

        impl From<$cache> for $crate::Cache {
            fn from(cache: $cache) -> Self {
                cache.0
            }
        }
    };
}

/// The options that every builder has.
#[macro_export]
#[doc(hidden)]
macro_rules! __cache_options {
    ($cache:ident) => {
        /// When `start` returns, and what this builder's listeners receive of the first load.
        pub fn start_mode(mut self, mode: $crate::StartMode) -> Self {
            self.options.start_mode = mode;
            self
        }

        /// Whether to decompress data that is stored with gzip. Other data is read as it is. The
        /// default is `false`.
        #[doc(alias = "dataIsCompressed")]
        pub fn compressed(mut self, compressed: bool) -> Self {
            self.options.compressed = compressed;
            self
        }

        /// Whether to keep the nodes' data. Without it, writes are still received as updates,
        /// and a large node costs a stat instead of its data. The default is `true`.
        pub fn cache_data(mut self, cache_data: bool) -> Self {
            self.options.cache_data = cache_data;
            self
        }

        /// Whether to create the cache's path and its parents, as persistent nodes, before the
        /// first load. If the server rejects that, the cache closes and `ready` returns the error.
        /// The default is `false`: the cache never writes.
        #[doc(alias = "setCreateParentNodes")]
        pub fn create_parents(mut self, create_parents: bool) -> Self {
            self.options.create_parents = create_parents;
            self
        }

        /// Reads every node again at this interval, to detect ACL changes, for which the server
        /// sends no notification. The default is never.
        pub fn refresh_every(mut self, interval: ::std::time::Duration) -> Self {
            self.options.refresh_every = Some(interval);
            self
        }

        /// The limit on the size of one node's [`compressed`](Self::compressed) data after
        /// decompression. A larger node is left out, and reported as a problem. The default is 64
        /// MiB.
        pub fn max_inflated_size(mut self, bytes: usize) -> Self {
            self.options.max_inflated_size = bytes;
            self
        }

        /// The maximum number of nodes and problems in the cache. Further nodes are left out, and a
        /// problem reports that until all fit again. The default is ten million.
        pub fn max_nodes(mut self, nodes: usize) -> Self {
            self.options.max_nodes = nodes;
            self
        }

        /// How many bytes of paths and data the cache may hold. It works as
        /// [`max_nodes`](Self::max_nodes) does. The default is 4 GiB.
        pub fn max_bytes(mut self, bytes: usize) -> Self {
            self.options.max_bytes = bytes;
            self
        }

        /// How many bytes of events may wait for each subscriber before it lags. One large
        /// change, such as a resync, does not count. The default is 16 MiB.
        pub fn max_backlog_bytes(mut self, bytes: usize) -> Self {
            self.options.max_backlog_bytes = bytes;
            self
        }

        /// Saves the contents to this file after changes and on close, and loads them from it at
        /// the next start. They are served as `Stale` until the server has been read, which is what
        /// `ready` waits for.
        ///
        /// A file that cannot be used is ignored and replaced. A missing directory is created. The
        /// cache's `stats` have any error in reading or saving it.
        ///
        /// ```no_run
        #[doc = concat!(" # use ", env!("CARGO_CRATE_NAME"), "::", stringify!($cache), ";")]
        /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
        #[doc = concat!(" let routes = ", stringify!($cache), "::builder(&client, \"/routes\")")]
        ///     .snapshot_file("/var/lib/app/routes.snapshot")
        ///     .start()
        ///     .await?;
        /// println!("{} nodes, even if ZooKeeper is down", routes.snapshot().len());
        /// # Ok(()) }
        /// ```
        pub fn snapshot_file(mut self, file: impl AsRef<::std::path::Path>) -> Self {
            self.options.snapshot_file = Some(file.as_ref().to_owned());
            self
        }

        /// Ignores a [snapshot file](Self::snapshot_file) that is older than this. Its age counts
        /// from when its contents were last known to be up to date. The default is to accept any
        /// age.
        pub fn snapshot_max_age(mut self, age: ::std::time::Duration) -> Self {
            self.options.snapshot_max_age = Some(age);
            self
        }
    };
}

pub use __cache_recipe as cache_recipe;
