use std::{os::unix::fs::PermissionsExt, time::Duration};

use futures_util::{FutureExt, future::join_all};
use troupe_protocol::{
    NodeId,
    agent::{Status, Summary},
};

use super::*;
use crate::storage::journal::{
    read::RECORDS_PER_CHECKPOINT, readers::READERS, schema::beside, write::Change,
};

#[tokio::test]
async fn changes_that_wait_together_share_a_commit() {
    let disk = Disk::new();
    let journal = Journal::open(disk.path.clone(), false).unwrap();
    let waiting: Vec<_> = (0..100).map(|n| journal.set(Fact::Invite, n.to_string(), Some(&n))).collect();
    let open = Open::start(journal).await;
    assert!(join_all(waiting).await.iter().all(Result::is_ok));
    assert_eq!(open.journal.all::<u32>(Fact::Invite).await.unwrap().len(), 100);
    // Each commit adds at least a page to the log.
    assert!(beside(&disk.path, "-wal").metadata().unwrap().len() < 5 * PAGE_BYTES as u64);
}

#[tokio::test]
async fn a_second_writers_record_is_refused_and_spoils_no_other_change() {
    let disk = Disk::new();
    let journal = Journal::open(disk.path.clone(), false).unwrap();
    let append = |id, text: &str| {
        let mut agent = Agent::new(AgentId(id));
        let records = fold(&mut agent, &[born(id, None), heard(text.to_owned())]);
        journal.commit(Change::append(&agent, records, false, false)).map(|stored| stored.map(|()| agent))
    };
    let (first, rival, bystander) = (append(1, "first"), append(1, "rival"), append(2, "bystander"));
    let open = Open::start(journal.clone()).await;
    assert!(rival.await.is_err());
    assert_eq!(open.journal.load(AgentId(1)).await, first.await);
    assert_eq!(open.journal.load(AgentId(2)).await, Ok(bystander.await.unwrap()));
}

#[tokio::test]
async fn a_checkpoint_equals_a_replay_and_a_damaged_one_is_ignored() {
    let disk = Disk::new();
    let open = disk.open().await;
    open.store(1, &life(1, 3)).await;
    let at_checkpoint = open.store(1, &vec![Event::KernelSlept; RECORDS_PER_CHECKPOINT as usize]).await;
    let agent = open.store(1, &[heard("later".to_owned())]).await;
    let checkpoint = || read::checkpoint(&Connection::open(&disk.path).unwrap(), AgentId(1));
    assert_eq!(checkpoint(), Some(at_checkpoint));
    assert_eq!(open.journal.load(AgentId(1)).await.unwrap(), agent);

    disk.sql("UPDATE checkpoints SET state = replace(state, 'letter', 'litter')");
    assert_eq!(checkpoint(), None);
    assert_eq!(open.journal.load(AgentId(1)).await.unwrap(), agent);
}

#[tokio::test]
async fn the_files_are_private_and_keep_nothing_of_a_purged_agent() {
    let disk = Disk::new();
    let open = disk.open().await;
    open.store(1, &life(1, 20)).await;
    open.store(2, &life(2, 20)).await;
    open.store(1, &[Event::Deleted]).await;
    open.journal.purge(AgentId(1)).await.unwrap();
    let files = ["", "-wal", "-shm"].map(|part| beside(&disk.path, part));
    assert!(files.iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o777 == 0o600));
    let bytes = files.map(|file| fs::read(file).unwrap()).concat();
    assert!(contains(&bytes, " of 2. ") && !contains(&bytes, " of 1. "));
}

#[test]
fn no_room_is_reported_as_a_full_disk() {
    let disk = Disk::new();
    let connection = schema::connect(&disk.path).unwrap();
    connection.pragma_update(None, "max_page_count", 1).unwrap();
    let written = write::insert(&connection, AgentId(1), &Record::new(1, AT, &heard("x".repeat(100_000))));
    assert_eq!(written.map_err(JournalError::from), Err(JournalError::Full));
}

#[test]
fn a_newer_format_is_refused_and_never_touched() {
    let disk = Disk::new();
    disk.sql("PRAGMA user_version = 3");
    let before = fs::read(&disk.path).unwrap();
    let newer = Some(JournalError::Newer { found: 3, known: 2 });
    assert_eq!(Journal::open(disk.path.clone(), true).err(), newer);
    assert_eq!(inspect(&disk.path, NODE.user_outbox()).err(), newer);
    assert_eq!(disk.try_repair().err(), newer);
    assert!(fs::read(&disk.path).unwrap() == before);
}

#[tokio::test]
async fn an_unsynced_append_is_synced_by_whatever_comes_next() {
    let disk = Disk::new();
    let open = disk.open().await;
    let (journal, mut agent) = (&open.journal, open.store(1, &life(1, 1)).await);
    let log_bytes = || beside(&disk.path, "-wal").metadata().unwrap().len();
    // A commit that writes no page would not sync the log, and none of these alters a row.
    let nothing_to_remove = async || journal.set::<u32>(Fact::Invite, "absent".to_owned(), None).await;
    open.store(2, &life(2, 1)).await;
    journal.evict(AgentId(2), None).await.unwrap();
    let evict_again = journal.evict(AgentId(2), None);
    for sync in [journal.sync().boxed_local(), nothing_to_remove().boxed_local(), evict_again.boxed_local()] {
        let records = fold(&mut agent, &[heard("more".to_owned())]);
        journal.append_unsynced(&agent, records).await.unwrap();
        let before = log_bytes();
        assert!(!journal.0.queue.is_synced());
        sync.await.unwrap();
        assert!(journal.0.queue.is_synced() && log_bytes() > before);
    }
    let before = log_bytes();
    journal.sync().await.unwrap();
    assert_eq!(journal.load(AgentId(1)).await, Ok(agent));
    assert_eq!(log_bytes(), before);
}

#[tokio::test]
async fn a_reserved_log_does_not_grow_and_a_crash_loses_nothing_on_either_side_of_the_padding() {
    let log_bytes = |disk: &Disk| beside(&disk.path, "-wal").metadata().unwrap().len();
    let crash = |live: &Disk| {
        let image = Disk::new();
        for part in ["", "-wal"] {
            fs::copy(beside(&live.path, part), beside(&image.path, part)).unwrap();
        }
        image
    };
    let first = Disk::new();
    let open = first.open().await;
    let before = open.store(1, &life(1, 3)).await;

    for (disk, before) in [(crash(&first), Some(before)), (Disk::new(), None)] {
        let journal = Journal::open(disk.path.clone(), false).unwrap();
        journal.reserve_log();
        assert_eq!(log_bytes(&disk), schema::USUAL_LOG_BYTES);
        let open = Open::start(journal).await;
        let after = open.store(2, &life(2, 3)).await;
        assert_eq!(log_bytes(&disk), schema::USUAL_LOG_BYTES);

        let image = crash(&disk);
        let reopened = image.open().await;
        for agent in before.into_iter().chain([after]) {
            assert_eq!(reopened.journal.load(agent.id()).await, Ok(agent));
        }
    }
}

#[tokio::test]
async fn an_agent_stays_listed_at_every_point_of_its_leaving_or_deletion() {
    let disk = Disk::new();
    let open = disk.open().await;
    let journal = &open.journal;
    let own = open.store(1, &life(1, 1)).await.summary().unwrap();
    let listed = async || {
        // Nothing else waits for remembered rows.
        journal.commit(Change::Nothing).await.unwrap();
        journal.directory().await.unwrap()
    };

    let heirs = Summary { node: NodeId(77), version: own.version + 5, ..own.clone() };
    journal.remember_rows([&heirs].into_iter());
    assert_eq!(listed().await, [own]);
    journal.evict(AgentId(1), Some(&heirs)).await.unwrap();
    assert_eq!(listed().await, std::slice::from_ref(&heirs));

    let doomed = open.store(2, &life(2, 1)).await.summary().unwrap();
    let tombstone = Summary { status: Status::Deleted, version: doomed.version + 1, ..doomed };
    journal.remember_rows([&tombstone].into_iter());
    assert_eq!(listed().await, [heirs, tombstone]);
}

#[tokio::test]
async fn a_crowd_of_reads_shares_a_few_connections() {
    let disk = Disk::new();
    let open = disk.open().await;
    // Each marks the connection that it was given, and holds it a while.
    let is_first_use = |connection: &Connection| {
        std::thread::sleep(Duration::from_millis(5));
        Ok(connection.execute_batch("CREATE TEMP TABLE mark (x)").is_ok())
    };
    let firsts = join_all((0..60).map(|_| open.journal.read(is_first_use))).await;
    assert!((1..=READERS).contains(&firsts.iter().filter(|first| **first == Ok(true)).count()));
}
