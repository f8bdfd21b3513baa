//! The free memory that this node reports to its peers. Each report goes to all of them, so small changes are kept back.

use std::{sync::Arc, time::Duration};

use super::Cluster;

/// A node with less free memory is chosen for an agent only if all nodes have less.
pub(crate) const ENOUGH_MEMORY: u64 = 512 * 1024 * 1024;
/// It changes with no event.
const MEASURE_EVERY: Duration = Duration::from_secs(5);

pub(super) async fn measure(cluster: Arc<Cluster>) {
    loop {
        cluster.until(|| (!cluster.routes.borrow().links.is_empty()).then_some(())).await;
        let now = troupe_kernel::available_memory();
        if cluster.free_memory.borrow().zip(now).is_some_and(|(told, now)| is_news(told, now)) {
            cluster.free_memory.send_replace(now);
        }
        tokio::time::sleep(MEASURE_EVERY).await;
    }
}

fn is_news(told: u64, now: u64) -> bool {
    told.abs_diff(now) > told / 8 || (told < ENOUGH_MEMORY) != (now < ENOUGH_MEMORY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_change_is_news_only_if_it_matters_to_placement() {
        assert!(!is_news(8 << 30, 15 << 29));
        assert!(is_news(8 << 30, 6 << 30));
        assert!(is_news(ENOUGH_MEMORY, ENOUGH_MEMORY - 1));
    }
}
