//! Threads that act when GPU work ends.
//!
//! CUDA's own callbacks hold up their stream, may not free memory and never run after a device
//! fault, so a thread polls the events instead. It exists only while there is work to watch, and
//! for a moment after.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError, RwLock, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use cxx::SharedPtr;

use crate::bridge::ffi;

/// How long an idle thread sleeps in wait for more work before it ends.
const LINGER: Duration = Duration::from_millis(200);
const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

static WAKER: Watcher = Watcher::new("tchk-waker");
/// Freeing pinned memory can block for long, so it does not share the thread that wakes futures.
static REAPER: Watcher = Watcher::new("tchk-reaper");

/// Where a future keeps its latest waker. Dropping it cancels the watch.
pub(crate) type WakerSlot = Arc<Mutex<Waker>>;

/// Whether the work before `event` has finished. Once the process is exiting, none ever does.
pub(crate) fn query(event: &SharedPtr<ffi::Event>) -> Result<bool, cxx::Exception> {
    let Some(event) = event.as_ref() else { return Ok(true) };
    unless_exiting(|| event.is_done()).unwrap_or(Ok(false))
}

/// Whether the work before `event` is over. A device fault also ends it.
pub(crate) fn is_over(event: &SharedPtr<ffi::Event>) -> bool {
    query(event).unwrap_or(true)
}

/// Wakes the slot's waker once `event` is over. False if no thread could be started for that.
pub(crate) fn wake_after(event: &SharedPtr<ffi::Event>, slot: &WakerSlot) -> bool {
    WAKER.watch(Watch { event: event.clone(), action: Action::Wake(Arc::downgrade(slot)) })
}

/// Drops `value` once `event` is over, without waiting for that.
pub(crate) fn drop_after(event: &SharedPtr<ffi::Event>, value: impl Send + 'static) {
    if !is_over(event) {
        drop_in_background(event, value);
    }
}

/// The same, but never on this thread: for a value whose drop can itself wait for the GPU.
pub(crate) fn drop_in_background(event: &SharedPtr<ffi::Event>, value: impl Send + 'static) {
    // If no thread starts now, the value stays queued for the next one that does.
    REAPER.watch(Watch { event: event.clone(), action: Action::Drop(Box::new(value)) });
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

enum Action {
    Wake(Weak<Mutex<Waker>>),
    Drop(Box<dyn Send>),
}

struct Watch {
    event: SharedPtr<ffi::Event>,
    action: Action,
}

impl Watch {
    fn is_due(&self) -> bool {
        matches!(&self.action, Action::Wake(slot) if slot.strong_count() == 0)
            || is_over(&self.event)
    }

    /// Frees what the watch holds, and returns the waker that it has to wake.
    fn finish(self) -> Option<Waker> {
        match self.action {
            Action::Wake(slot) => slot.upgrade().map(|slot| lock(&slot).clone()),
            Action::Drop(value) => {
                drop(value);
                None
            }
        }
    }
}

struct Inbox {
    arrivals: Vec<Watch>,
    has_thread: bool,
}

struct Watcher {
    name: &'static str,
    inbox: Mutex<Inbox>,
    arrived: Condvar,
}

impl Watcher {
    const fn new(name: &'static str) -> Self {
        let inbox = Mutex::new(Inbox { arrivals: Vec::new(), has_thread: false });
        Self { name, inbox, arrived: Condvar::new() }
    }

    /// Returns whether a thread is watching.
    fn watch(&'static self, watch: Watch) -> bool {
        let mut inbox = lock(&self.inbox);
        inbox.arrivals.push(watch);
        if !inbox.has_thread {
            inbox.has_thread =
                thread::Builder::new().name(self.name.into()).spawn(|| self.run()).is_ok();
        }
        self.arrived.notify_one();
        inbox.has_thread
    }

    fn run(&self) {
        let mut watches = Vec::new();
        let mut last_arrival = Instant::now();
        loop {
            // The longer work has run, the less a late notice matters.
            let pause = (last_arrival.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let pause = if watches.is_empty() { LINGER } else { pause };
            let (mut inbox, _) = self
                .arrived
                .wait_timeout_while(lock(&self.inbox), pause, |inbox| inbox.arrivals.is_empty())
                .unwrap_or_else(PoisonError::into_inner);
            if !inbox.arrivals.is_empty() {
                last_arrival = Instant::now();
                watches.append(&mut inbox.arrivals);
            } else if watches.is_empty() {
                inbox.has_thread = false;
                return;
            }
            drop(inbox);

            let due: Vec<_> = watches.extract_if(.., |watch| watch.is_due()).collect();
            // At exit these must not even be dropped.
            let due = mem::ManuallyDrop::new(due);
            let finish = || {
                mem::ManuallyDrop::into_inner(due).into_iter().filter_map(Watch::finish).collect()
            };
            let Some::<Vec<_>>(wakers) = unless_exiting(finish) else {
                return mem::forget(watches);
            };
            for waker in wakers {
                // One executor's panic must not strand the futures of the others.
                let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| waker.wake()));
            }
        }
    }
}

/// Keeps background threads and executors out of CUDA and libtorch while those shut down. Exit
/// handlers run in reverse order, so ours runs before theirs, and waits for `work` under way.
fn unless_exiting<R>(work: impl FnOnce() -> R) -> Option<R> {
    static EXITING: RwLock<bool> = RwLock::new(false);
    static REGISTERED: Once = Once::new();
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn stop() {
        *EXITING.write().unwrap_or_else(PoisonError::into_inner) = true;
    }
    REGISTERED.call_once(|| {
        atexit(stop);
    });
    let exiting = EXITING.read().unwrap_or_else(PoisonError::into_inner);
    (!*exiting).then(work)
}
