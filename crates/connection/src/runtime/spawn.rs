//! Spawning the threads and tasks of a client and of its recipes.

use std::io;
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use zk_recipes_types::__private::debug_fields;
use zk_recipes_types::{Error, ErrorKind, Result};

type Task = BoxFuture<'static, ()>;

/// Starts tasks on one runtime.
#[derive(Clone)]
pub struct Spawner {
    runtime: Handle,
    wrap: Option<Arc<dyn Fn(Task) -> Task + Send + Sync>>,
}

impl From<Handle> for Spawner {
    fn from(runtime: Handle) -> Self {
        Self { runtime, wrap: None }
    }
}

impl Spawner {
    /// Runs what `wrap` makes of each task. The simulator pauses a client's tasks with it.
    pub fn wrapping(self, wrap: impl Fn(Task) -> Task + Send + Sync + 'static) -> Self {
        Self { wrap: Some(Arc::new(wrap)), ..self }
    }

    /// Starts a task.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        match &self.wrap {
            Some(wrap) => self.runtime.spawn(wrap(task.boxed())),
            None => self.runtime.spawn(task),
        }
    }

    /// Runs work that blocks on another thread. A simulation has only one, so there it is a task.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        match self.wrap {
            Some(_) => self.runtime.spawn(async { work() }),
            None => self.runtime.spawn_blocking(work),
        }
    }
}

debug_fields!(Spawner);

/// With two, one listener that blocks its thread does not stop every recipe.
const WORKERS: usize = 2;

pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    let failed =
        |cause: io::Error| Error::new(ErrorKind::Other, "start the client's thread", cause);
    started.map(drop).map_err(failed)
}

/// The runtime for programs that have none. It is started at the first call, and lasts as long as the
/// process.
pub fn own_runtime() -> Result<&'static Handle> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    // Listeners may use whichever of Tokio's drivers the program has compiled in.
    let start = || {
        Builder::new_multi_thread()
            .worker_threads(WORKERS)
            .thread_name("zk-recipes")
            .enable_all()
            .build()
    };
    let runtime = RUNTIME.get_or_init(start).as_ref().map(Runtime::handle);
    runtime.map_err(|cause| Error::new(ErrorKind::Other, "start a runtime", cause))
}
