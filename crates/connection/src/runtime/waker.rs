//! Waking, and polling no more than is needed.
//!
//! Each poll of the raw client costs system calls, and so does each turn of the reactor.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use zk_recipes_types::__private::catch_panic;

/// How many polls may follow each other before the reactor, and so the timers, get a turn.
const MAX_CONSECUTIVE_POLLS: usize = 4;

/// Wakes a task of the application. Its executor is user code, whose panic must not end our thread.
pub(crate) fn wake_caller(caller: Waker) {
    let _ = catch_panic("wake", "executor", || caller.wake());
}

/// The waker that the inner future is given.
pub(crate) struct WakeFlag {
    is_set: AtomicBool,
    /// Empty during a poll.
    parent: AtomicWaker,
}

impl WakeFlag {
    /// Whether the future has been woken since its last poll began.
    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, SeqCst);
        self.parent.wake();
    }
}

/// Polls a future only after it has been woken, and again at once if that happens during its poll.
pub(crate) struct PollOnWake<F> {
    future: F,
    flag: Arc<WakeFlag>,
    waker: Waker,
}

impl<F> PollOnWake<F> {
    pub(crate) fn new(future: F) -> Self {
        let flag = Arc::new(WakeFlag { is_set: true.into(), parent: AtomicWaker::new() });
        Self { future, waker: flag.clone().into(), flag }
    }

    pub(crate) fn wake_flag(&self) -> Arc<WakeFlag> {
        self.flag.clone()
    }
}

impl<F: Future + Unpin> Future for PollOnWake<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Self { future, flag, waker } = self.get_mut();
        flag.parent.take();
        for _ in (0..MAX_CONSECUTIVE_POLLS).take_while(|_| flag.is_set.swap(false, SeqCst)) {
            if let Poll::Ready(output) = future.poll_unpin(&mut Context::from_waker(waker)) {
                return Poll::Ready(output);
            }
        }
        flag.parent.register(cx.waker());
        if flag.is_set() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
