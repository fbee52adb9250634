//! The handle of a persistent node, and its builder.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{
    StalenessTracker, debug_fields, spawn_for_view, watch_channel,
};
use zk_recipes_toolkit::{BackgroundTask, timeout};

use crate::NodeStatus;
use crate::managed_node::NodeOptions;
use crate::reconciler::{DesiredData, NodeReconciler, ReconcilerState};

/// With a shorter TTL, the writes that refresh it would overload the server.
const MIN_TTL: Duration = Duration::from_millis(100);

/// The options of a [`PersistentNode`].
#[must_use = "a builder does nothing until `start`"]
pub struct PersistentNodeBuilder {
    client: Client,
    options: NodeOptions,
    data: Arc<[u8]>,
}

impl PersistentNodeBuilder {
    /// Makes the node persistent instead of ephemeral, so that it survives an outage or a crash. An
    /// existing persistent node at the path is adopted. Closing or dropping the handle still
    /// deletes the node.
    pub fn persistent(mut self) -> Self {
        self.options.ephemeral = false;
        self
    }

    /// Appends a sequence number to the path, a new one each time the node is created. A
    /// [`persistent`](Self::persistent) sequential node must also be
    /// [`protected`](Self::protected).
    pub fn sequential(mut self) -> Self {
        self.options.sequential = true;
        self
    }

    /// Prefixes the name with `_c_<uuid>-`, as Curator does, with a new UUID each time the node is
    /// created.
    pub fn protected(mut self) -> Self {
        self.options.protected = true;
        self
    }

    /// Makes the node a TTL node, which outlives sessions and restarts. The server deletes it once
    /// no client has refreshed it for `ttl`, so closing or dropping the handle deletes nothing.
    ///
    /// As in Curator's `PersistentTtlNode`, a child named `touch` is set three times per `ttl` to
    /// keep the node alive. The server checks for expired nodes once a minute by default, and needs
    /// one check for the child and another for the node. It must have
    /// `zookeeper.extendedTypesEnabled`.
    ///
    /// ```no_run
    /// # use {std::time::Duration, zk_recipes_persistent_node::PersistentNode};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let node = PersistentNode::builder(&client, "/hosts/h1", "10.0.0.7");
    /// let node = node.ttl(Duration::from_secs(600)).start().await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "PersistentTtlNode")]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self.persistent()
    }

    /// Sets the name of the child that keeps a [`ttl`](Self::ttl) node alive. The default is
    /// `touch`.
    pub fn touch_child(mut self, name: impl AsRef<str>) -> Self {
        self.options.touch_child = name.as_ref().to_owned();
        self
    }

    /// Starts to maintain the node, on the client's runtime, and waits for the first attempt to
    /// create it. Missing parents are created as containers.
    ///
    /// This also succeeds if another node has the path, or if no server was reached within the
    /// connection timeout. [`ready`](PersistentNode::ready) waits until the node is registered.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path or combination of options, or the error that prevents
    /// the create, such as `NoAuth` or `TooLarge`.
    ///
    /// # Cancel safety
    /// Dropping the future closes the node.
    pub async fn start(self) -> Result<PersistentNode> {
        let client = self.client.clone();
        let node = self.start_in_background()?;
        let mut state = node.state.clone();
        tokio::select! {
            biased;
            _ = state.wait_for(|state| state.has_attempted) => {}
            true = async { client.session().await.is_err_and(|error| error.is_transient()) } => {}
        }
        node.current_error().map_or(Ok(node), Err)
    }

    /// As [`start`](Self::start), but returns immediately, with or without a connection. If the
    /// server rejects the node, its [`status`](PersistentNode::status) has the error.
    ///
    /// ```no_run
    /// # use zk_recipes_persistent_node::PersistentNode;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let node = PersistentNode::builder(&client, "/workers/w1", "idle").start_in_background()?;
    /// println!("{}", node.status()); // For example "pending"
    /// node.ready().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path or combination of options.
    pub fn start_in_background(self) -> Result<PersistentNode> {
        let Self { client, options, data } = self;
        let invalid_argument = |cause: &str| {
            Error::new(ErrorKind::InvalidArgument, "start PersistentNode", cause)
                .with_path(&options.path)
        };
        ZPath::root().child(&options.touch_child)?;
        if options.ttl.is_some() && (options.sequential || options.protected) {
            return Err(invalid_argument(
                "`ttl()` cannot be combined with `sequential()` or `protected()`",
            ));
        } else if let Some(ttl) = options.ttl
            && ttl < MIN_TTL
        {
            return Err(invalid_argument(&format!(
                "`ttl` is {ttl:?}, but must be at least {MIN_TTL:?}"
            )));
        } else if options.sequential && !options.ephemeral && !options.protected {
            // Without the UUID, the node of a create whose reply was lost could not be identified.
            return Err(invalid_argument(
                "`persistent()` with `sequential()` requires `protected()`",
            ));
        }
        ZPath::new(if options.sequential {
            format!("{}0", options.path)
        } else {
            options.path.clone()
        })?;

        let (desired, desired_receiver) = watch_channel::channel(DesiredData { data, revision: 0 });
        let (state_sender, state) = watch_channel::channel(ReconcilerState::default());
        let staleness = StalenessTracker::new(&client);
        let reconciler = NodeReconciler {
            client: client.clone(),
            desired: desired_receiver,
            state: state_sender,
            staleness: staleness.clone(),
        };
        let task =
            spawn_for_view(&client, &staleness, |shutdown| reconciler.run(options, shutdown))?;
        Ok(PersistentNode { staleness, task, desired, state })
    }
}

debug_fields!(PersistentNodeBuilder, |this| options: this.options);

/// A node, by default an ephemeral one, that a background task creates again whenever it is
/// deleted.
///
/// Clones share the node. Dropping the last clone deletes the node in the background.
#[derive(Clone)]
#[must_use = "dropping the last handle deletes the node"]
#[doc(alias = "PersistentEphemeralNode")]
pub struct PersistentNode {
    staleness: StalenessTracker,
    task: BackgroundTask,
    desired: watch_channel::Sender<DesiredData>,
    state: watch_channel::Receiver<ReconcilerState>,
}

impl PersistentNode {
    /// Returns a builder for a node at `path` that contains `data`.
    pub fn builder(
        client: &Client,
        path: impl AsRef<str>,
        data: impl AsRef<[u8]>,
    ) -> PersistentNodeBuilder {
        let path = path.as_ref().to_owned();
        let options = NodeOptions {
            path,
            ephemeral: true,
            sequential: false,
            protected: false,
            ttl: None,
            touch_child: "touch".to_owned(),
        };
        PersistentNodeBuilder { client: client.clone(), options, data: data.as_ref().into() }
    }

    /// Returns whether the node exists with its latest data and, if not, the reason.
    pub fn status(&self) -> NodeStatus {
        // Both are borrowed at the same time, so that the revisions are comparable.
        let desired = self.desired.borrow();
        let state = self.state.borrow();
        let desired_revision = desired.revision;
        drop(desired);
        match &state.status {
            NodeStatus::InPlace { .. } | NodeStatus::Failed { .. }
                if state.revision < desired_revision =>
            {
                NodeStatus::Pending
            }
            NodeStatus::InPlace { .. } if self.staleness.stale_since().is_some() => {
                NodeStatus::Pending
            }
            status => status.clone(),
        }
    }

    /// Replaces the data in the background, as soon as there is a connection.
    /// [`ready`](Self::ready) waits for that write.
    pub fn set_data(&self, data: impl AsRef<[u8]>) {
        let data = data.as_ref().into();
        self.desired.send_modify(|desired| {
            desired.data = data;
            desired.revision += 1;
        });
    }

    /// Waits, without a timeout, until the node exists with its latest data, and returns its path.
    /// It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects the node, such as `NoAuth`, or
    /// [`Closed`](ErrorKind::Closed) if the node or its client is closed.
    #[doc(alias = "waitForInitialCreate", alias = "getActualPath")]
    pub async fn ready(&self) -> Result<ZPath> {
        let mut state = self.state.clone();
        loop {
            state.mark_unchanged();
            if let NodeStatus::InPlace { path } = self.status() {
                return Ok(path);
            } else if let Some(error) = self.current_error() {
                return Err(error);
            }
            // A published `InPlace` is stale here, and the staleness can end without a notification.
            let is_stale = matches!(state.borrow().status, NodeStatus::InPlace { .. });
            let max_wait = if is_stale { StalenessTracker::RECHECK } else { Duration::MAX };
            timeout(max_wait, state.changed()).await;
        }
    }

    fn current_error(&self) -> Option<Error> {
        match self.status() {
            NodeStatus::Failed { error } => Some(error),
            NodeStatus::Closed => Some(self.state.borrow().terminal_error.clone()),
            _ => None,
        }
    }

    /// Stops maintaining the node, for all handles, and deletes it within five seconds. A TTL node
    /// is not deleted.
    ///
    /// # Errors
    /// The error of deleting the node. After a connection error, the delete continues in the
    /// background for as long as the client is open.
    ///
    /// # Cancel safety
    /// After the first poll, the node closes even if the future is dropped.
    pub async fn close(&self) -> Result<()> {
        self.task.close().await
    }
}

debug_fields!(PersistentNode, |this| status: this.status());
