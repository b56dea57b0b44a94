//! The connections of one listener. When there are too many, the one that is idle longest is closed.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Context,
    time::Instant,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::peer::Ends;

/// More than there can be streams, so that those leave room for `Status`.
pub(super) const MAX_CONNECTIONS: usize = 320;

/// What a connection and its calls share.
pub(super) struct Client {
    /// `None` on a Unix socket.
    pub ends: Option<Ends>,
    /// Set once its user has passed.
    pub admitted: OnceCell<()>,
    activity: Mutex<Activity>,
    is_evicted: AtomicBool,
    on_eviction: AtomicWaker,
}

struct Activity {
    calls: usize,
    last_ended: Instant,
}

/// Keeps its connection from counting as idle.
pub(super) struct Call(Arc<Client>);

impl Client {
    pub(super) fn begin_call(self: Arc<Self>) -> Call {
        self.activity.lock().calls += 1;
        Call(self)
    }

    /// If it is not, the task is woken once it is.
    pub(super) fn is_evicted(&self, context: &Context) -> bool {
        self.on_eviction.register(context.waker());
        self.is_evicted.load(SeqCst)
    }

    fn idle_since(&self) -> Option<Instant> {
        let activity = self.activity.lock();
        (activity.calls == 0).then_some(activity.last_ended)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        *activity = Activity { calls: activity.calls - 1, last_ended: Instant::now() };
    }
}

#[derive(Default)]
pub(super) struct Clients(Mutex<Vec<Weak<Client>>>);

impl Clients {
    /// `None` if there is no room, and every connection has a call under way.
    pub(super) fn add(&self, ends: Option<Ends>) -> Option<Arc<Client>> {
        let mut clients = self.0.lock();
        clients.retain(|client| client.strong_count() > 0);
        if clients.len() >= MAX_CONNECTIONS {
            let since =
                |(place, it): (_, &Weak<Client>)| Some((it.upgrade()?.idle_since()?, place));
            let (_, place) = clients.iter().enumerate().filter_map(since).min()?;
            if let Some(evicted) = clients.swap_remove(place).upgrade() {
                evicted.is_evicted.store(true, SeqCst);
                evicted.on_eviction.wake();
            }
        }
        let client = Arc::new(Client {
            ends,
            admitted: OnceCell::new(),
            activity: Mutex::new(Activity { calls: 0, last_ended: Instant::now() }),
            is_evicted: false.into(),
            on_eviction: AtomicWaker::new(),
        });
        clients.push(Arc::downgrade(&client));
        Some(client)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_idle_connections_make_room_and_the_oldest_first() {
        let clients = Clients::default();
        let mut all: Vec<_> = (0..MAX_CONNECTIONS).map(|_| clients.add(None).unwrap()).collect();
        let mut calls = vec![all[0].clone().begin_call()];
        all.push(clients.add(None).unwrap());
        let evicted = (0..all.len()).filter(|&place| all[place].is_evicted.load(SeqCst));
        assert_eq!(evicted.collect::<Vec<_>>(), [1]);
        calls.extend(all.iter().cloned().map(Client::begin_call));
        assert!(clients.add(None).is_none());
        calls.pop();
        assert!(clients.add(None).is_some());
    }
}
