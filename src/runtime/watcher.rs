//! Threads that act when GPU work ends.
//!
//! CUDA's own callbacks hold up their stream, may not free memory and never run after a device
//! fault, so a thread polls the events instead. It exists only while there is work to watch, and
//! for a moment after.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use cxx::SharedPtr;

use crate::bridge::ffi;
use crate::runtime::exit::unless_exiting;

/// How long an idle thread sleeps in wait for more work before it ends.
const LINGER: Duration = Duration::from_millis(200);
const MIN_PAUSE: Duration = Duration::from_micros(10);
const MAX_PAUSE: Duration = Duration::from_millis(1);

static WAKER: Watcher = Watcher::new("tchk-waker");
/// Freeing a graph or much memory takes milliseconds, which must not delay the waking of futures.
static REAPER: Watcher = Watcher::new("tchk-reaper");
/// Each value that waits for the reaper holds a clone of this sender.
static TICKETS: Mutex<Option<(Sender<()>, Receiver<()>)>> = Mutex::new(None);

/// Where a future keeps its latest waker. Dropping it cancels the wake.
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
    unless_exiting(move || {
        if is_over(event) {
            return drop(value);
        }
        // If no thread starts now, the value stays queued for the next one that does.
        let ticket = lock(&TICKETS).get_or_insert_with(mpsc::channel).0.clone();
        let action = Action::Drop(Box::new((value, ticket)));
        REAPER.watch(Watch { event: event.clone(), action });
    });
}

/// Waits until the values that [`drop_after`] has been given so far are dropped.
pub(crate) fn wait_for_drops() {
    let tickets = lock(&TICKETS).take().map(|(_, receiver)| receiver);
    if let Some(tickets) = tickets.filter(|_| lock(&REAPER.inbox).has_thread) {
        // Nothing is ever sent, so this returns when the last sender is gone.
        let _ = tickets.recv();
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

enum Action {
    Wake(Weak<Mutex<Waker>>),
    Drop(Box<dyn Send>),
}

impl Action {
    /// Frees what the action holds, and returns the waker that it has to wake.
    fn finish(self) -> Option<Waker> {
        match self {
            Self::Wake(slot) => slot.upgrade().map(|slot| lock(&slot).clone()),
            Self::Drop(value) => {
                drop(value);
                None
            }
        }
    }
}

struct Watch {
    /// Not null.
    event: SharedPtr<ffi::Event>,
    action: Action,
}

/// One stream's events by their position, each with its actions.
type Timeline = BTreeMap<u64, (SharedPtr<ffi::Event>, Vec<Action>)>;

/// A stream's events end in order, so a look at them all costs one query for each stream.
#[derive(Default)]
struct Timelines(HashMap<u64, Timeline>);

impl Timelines {
    fn add(&mut self, Watch { event, action }: Watch) {
        let timeline = self.0.entry(event.stream_key()).or_default();
        let (_, actions) = timeline.entry(event.position()).or_insert((event, Vec::new()));
        // A loop of timeouts on one long event must not pile its cancelled futures up.
        if actions.len() == actions.capacity() {
            actions
                .retain(|action| !matches!(action, Action::Wake(slot) if slot.strong_count() == 0));
            // Otherwise a list that stays nearly full would be searched for every new future.
            actions.reserve(actions.len());
        }
        actions.push(action);
    }

    /// Finishes the actions whose events are over, and returns the wakers to wake.
    fn finish_due(&mut self) -> Vec<Waker> {
        let mut wakers = Vec::new();
        self.0.retain(|_, timeline| {
            while let Some(first) = timeline.first_entry().filter(|first| is_over(&first.get().0)) {
                wakers.extend(first.remove().1.into_iter().filter_map(Action::finish));
            }
            !timeline.is_empty()
        });
        wakers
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
        let mut timelines = Timelines::default();
        let mut last_arrival = Instant::now();
        loop {
            // The longer work has run, the less a late notice matters.
            let pause = (last_arrival.elapsed() / 16).clamp(MIN_PAUSE, MAX_PAUSE);
            let pause = if timelines.0.is_empty() { LINGER } else { pause };
            let (mut inbox, _) = self
                .arrived
                .wait_timeout_while(lock(&self.inbox), pause, |inbox| inbox.arrivals.is_empty())
                .unwrap_or_else(PoisonError::into_inner);
            if !inbox.arrivals.is_empty() {
                last_arrival = Instant::now();
                inbox.arrivals.drain(..).for_each(|watch| timelines.add(watch));
            } else if timelines.0.is_empty() {
                inbox.has_thread = false;
                return;
            }
            drop(inbox);

            let Some(wakers) = unless_exiting(|| timelines.finish_due()) else {
                return mem::forget(timelines);
            };
            for waker in wakers {
                // One executor's panic must not strand the futures of the others.
                let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| waker.wake()));
            }
        }
    }
}
