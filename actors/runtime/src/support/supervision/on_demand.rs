//! A table whose entries each have actors, such as the agents that are awake.
//!
//! The table outlives its supervisor. Each new supervisor is given every entry under the table's lock, so an entry
//! that is added during a restart gets its actors exactly once.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use ractor::ActorId;
use smart_default::SmartDefault;

use super::{ChildSpec, NODE, SupervisorRef, port::Port, supervisor::SupervisorMessage};

#[derive(SmartDefault)]
pub(crate) struct OnDemand<K, V>(Arc<Mutex<Table<K, V>>>);

#[derive(SmartDefault)]
pub(crate) struct Table<K, V> {
    entries: HashMap<K, Arc<V>>,
    /// None while no supervisor runs.
    starter: Option<Starter<V>>,
}

type Child<V> = Arc<dyn Fn(&Arc<V>) -> ChildSpec + Send + Sync>;

struct Starter<V> {
    supervisor: SupervisorRef,
    child: Child<V>,
}

impl<K: Eq + Hash + Send + 'static, V: Send + Sync + 'static> OnDemand<K, V> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Table<K, V>> {
        self.0.lock()
    }

    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.lock().get(key).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<V>> {
        self.lock().entries.values().cloned().collect()
    }

    /// The supervisor of the entries' actors. `child` must be temporary, and `others` start before any entry.
    pub(crate) fn supervisor(
        &self,
        name: &str,
        others: impl Fn() -> Vec<ChildSpec> + Send + Sync + 'static,
        child: impl Fn(&Arc<V>) -> ChildSpec + Send + Sync + 'static,
    ) -> ChildSpec {
        let (table, child): (_, Child<V>) = (self.0.clone(), Arc::new(child));
        ChildSpec::supervisor(name, NODE, move |port| {
            let mut children = others();
            children.push(ChildSpec::oneshot_task(
                "starter",
                start_all(table.clone(), port.clone(), child.clone()),
            ));
            children
        })
    }
}

async fn start_all<K, V>(table: Arc<Mutex<Table<K, V>>>, port: Port<SupervisorMessage>, child: Child<V>) {
    let starter = Starter { supervisor: port.actor().await, child };
    let _detach = Detach(&table, starter.supervisor.get_id());
    {
        let mut table = table.lock();
        table.entries.values().for_each(|entry| starter.start(entry));
        table.starter = Some(starter);
    }
    std::future::pending().await
}

/// `child` holds the table's owner, so neither would ever be freed if it stayed in the table.
struct Detach<'a, K, V>(&'a Mutex<Table<K, V>>, ActorId);

impl<K, V> Drop for Detach<'_, K, V> {
    fn drop(&mut self) {
        let starter = self.0.lock().starter.take_if(|starter| starter.supervisor.get_id() == self.1);
        drop(starter);
    }
}

impl<V> Starter<V> {
    fn start(&self, entry: &Arc<V>) {
        let _ = self.supervisor.cast(SupervisorMessage::Add((self.child)(entry)));
    }
}

impl<K: Eq + Hash, V> Table<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&Arc<V>> {
        self.entries.get(key)
    }

    pub(crate) fn get_or_start(&mut self, key: K, make: impl FnOnce() -> V) -> &Arc<V> {
        self.entries.entry(key).or_insert_with(|| {
            let entry = Arc::new(make());
            self.starter.iter().for_each(|starter| starter.start(&entry));
            entry
        })
    }

    /// For an entry whose actors have crashed for good.
    pub(crate) fn start_again(&self, key: &K) {
        if let Some((starter, entry)) = self.starter.as_ref().zip(self.get(key)) {
            starter.start(entry);
        }
    }

    /// The caller stops its actors.
    pub(crate) fn remove_if(&mut self, key: &K, test: impl FnOnce(&V) -> bool) -> Option<Arc<V>> {
        self.get(key).is_some_and(|entry| test(entry)).then(|| self.entries.remove(key))?
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_entry_that_comes_while_the_supervisor_restarts_gets_its_actors_once() {
        let (table, (announce, mut started)) = (OnDemand::<u8, u8>::default(), mpsc::unbounded_channel());
        let spec = table.supervisor("entries", Vec::new, move |entry| {
            announce.send(**entry).unwrap();
            ChildSpec::oneshot_task("entry", std::future::pending())
        });
        let top = spec.start_alone().await;
        table.lock().get_or_start(1, || 1);
        assert_eq!(started.recv().await, Some(1));

        top.get_children()[0].kill_and_wait(None).await.unwrap();
        table.lock().get_or_start(2, || 2);
        let mut restarted = [started.recv().await.unwrap(), started.recv().await.unwrap()];
        restarted.sort();
        assert_eq!(restarted, [1, 2]);

        table.lock().get_or_start(3, || 3);
        assert_eq!(started.recv().await, Some(3));
    }
}
