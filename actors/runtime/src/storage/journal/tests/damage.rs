use troupe_protocol::{
    NodeId,
    agent::{Outcome, Status, Summary},
    mail::{Body, Envelope},
};

use super::*;
use crate::storage::journal::{read::RECORDS_PER_CHECKPOINT, repair::READY, schema::beside};

/// The last id is negative to SQLite.
const IDS: [u64; 3] = [1, 2, u64::MAX - 5];

async fn populated() -> (Disk, Vec<Agent>) {
    let disk = Disk::new();
    let open = disk.open().await;
    let mut agents = Vec::new();
    for id in IDS {
        agents.push(open.store(id, &life(id, 12)).await);
    }
    open.journal.set(Fact::Invite, "secret".to_owned(), Some(&42)).await.unwrap();
    open.close().await;
    (disk, agents)
}

async fn family(child_events: &[Event], parent_events: &[Event]) -> Disk {
    let disk = Disk::new();
    let open = disk.open().await;
    let admitted = Event::ChildAdmitted { child: AgentId(2), name: "agent-2".to_owned(), queued: false };
    open.store(1, &[&[born(1, None), admitted], parent_events].concat()).await;
    open.store(2, &[&[born(2, Some(1))], child_events].concat()).await;
    open.close().await;
    disk
}

/// What the user outbox has to tell the parent of a [`family`].
async fn news_for_parent(open: &Open) -> String {
    let mut envelopes = open.journal.load(NODE.user_outbox()).await.unwrap().parcel(AgentId(1)).envelopes;
    match envelopes.pop().map(|last| last.body) {
        Some(Body::Lost { child: AgentId(2), reason }) if envelopes.is_empty() => reason,
        other => panic!("{other:?} after {envelopes:?}"),
    }
}

async fn row(open: &Open, id: u64) -> Summary {
    open.journal.directory().await.unwrap().into_iter().find(|row| row.id == AgentId(id)).unwrap()
}

#[tokio::test]
async fn a_bad_record_fails_its_agent_alone_and_is_replaced() {
    for (harm, seq) in [
        ("UPDATE records SET body = replace(body, 'letter', 'litter')", 5),
        ("UPDATE records SET at = at + 1", 5),
        ("DELETE FROM records", 5),
        ("DELETE FROM records", 13),
    ] {
        let (disk, agents) = populated().await;
        disk.sql(&format!("{harm} WHERE agent = 2 AND seq = {seq}"));
        let open = disk.open().await;
        assert!(matches!(open.journal.load(AgentId(2)).await, Err(JournalError::Damaged(_))), "{harm}");
        assert!(open.journal.page(AgentId(2), 0, u64::MAX).await.is_err());
        assert_eq!(open.journal.load(AgentId(1)).await.unwrap(), agents[0]);
        open.close().await;
        assert_eq!(
            disk.damage(),
            format!("agent agent-2 ({}): record {seq} is unreadable or missing", AgentId(2))
        );

        assert_eq!(disk.repair().losses.records, [(format!("agent-2 ({})", AgentId(2)), 1)]);
        let open = disk.open().await;
        let mended = open.journal.load(AgentId(2)).await.unwrap();
        assert_eq!(mended.version(), agents[1].version());
        assert_eq!(mended.messages().len(), agents[1].messages().len() - 1);
        assert_eq!(open.journal.load(AgentId(1)).await.unwrap(), agents[0]);
        assert!(open.journal.residents().await.unwrap().contains(&(AgentId(2), true)));
        assert_eq!(open.journal.get(Fact::Invite, "secret".to_owned()).await, Ok(Some(42)));
    }
}

#[tokio::test]
async fn any_one_page_costs_only_what_was_on_it() {
    let (sound, agents) = populated().await;
    let bytes = fs::read(&sound.path).unwrap();
    for page in 0..bytes.len() / PAGE_BYTES {
        let disk = Disk::new();
        fs::write(&disk.path, &bytes).unwrap();
        disk.spoil_page(page);
        assert_ne!(disk.damage(), "", "page {page}");
        if page > 0 {
            let open = disk.open().await;
            open.journal.directory().await.unwrap();
            open.journal.all::<u32>(Fact::Invite).await.unwrap();
            assert!(open.journal.residents().await.unwrap().len() >= IDS.len(), "page {page}");
            for agent in &agents {
                let loaded = open.journal.load(agent.id()).await;
                assert!(matches!(loaded, Err(JournalError::Damaged(_))) || loaded.as_ref() == Ok(agent));
            }
            open.close().await;
        }

        let losses = disk.repair().losses;
        assert_eq!(losses.saved + losses.gone.len(), IDS.len(), "page {page}");
        let held = bytes.chunks(PAGE_BYTES).nth(page).unwrap();
        if !contains(held, "\"type\"") && !contains(held, "é") {
            assert!(losses.gone.is_empty() && losses.records.is_empty(), "page {page}: {losses:?}");
        }
        let lost: u64 = losses.records.iter().map(|(_, lost)| lost).sum();
        assert!(lost <= 13, "page {page}: {losses:?}");
        let open = disk.open().await;
        for agent in &agents {
            assert!(row(&open, agent.id().0).await.version >= agent.version(), "page {page}");
        }
        open.close().await;
    }
}

#[tokio::test]
async fn a_ruined_file_never_loads_as_empty_and_the_user_outbox_skips_ahead() {
    type Ruin = fn(Vec<u8>) -> Option<Vec<u8>>;
    let ruins: [Ruin; 6] = [
        |_| None,
        |_| Some(Vec::new()),
        |bytes| Some(bytes[..1].to_vec()),
        |bytes| Some(bytes[..bytes.len() / 2].to_vec()),
        |bytes| Some(vec![0; bytes.len()]),
        |bytes| Some(bytes.iter().map(|byte| byte.wrapping_mul(37) ^ 0x0a).collect()),
    ];
    for ruin in ruins {
        let (disk, _) = populated().await;
        match ruin(fs::read(&disk.path).unwrap()) {
            Some(bytes) => fs::write(&disk.path, bytes).unwrap(),
            None => fs::remove_file(&disk.path).unwrap(),
        }
        assert!(matches!(Journal::open(disk.path.clone(), false), Err(JournalError::Damaged(_))));
        assert!(disk.damage().contains("no agent can be read"));
        disk.repair();
        let mut events = Vec::new();
        let collect = |record: read::Stored| {
            events.push(record.event);
            true
        };
        read::walk(&Connection::open(&disk.path).unwrap(), NODE.user_outbox(), 0, collect).unwrap();
        assert_eq!(events, [Event::Lost]);
    }
}

#[tokio::test]
async fn what_only_the_log_holds_is_saved() {
    let (live, crashed) = (Disk::new(), Disk::new());
    let open = live.open().await;
    open.store(1, &life(1, 12)).await;
    let agent = open.store(1, &[heard("last".to_owned())]).await;
    fs::copy(beside(&live.path, "-wal"), beside(&crashed.path, "-wal")).unwrap();
    fs::write(&crashed.path, "").unwrap();
    assert_ne!(crashed.damage(), "");
    assert!(crashed.repair().original.unwrap().join("journal.db-wal").exists());
    assert_eq!(crashed.open().await.journal.load(AgentId(1)).await, Ok(agent));
}

#[tokio::test]
async fn a_checkpoint_makes_up_for_the_records_that_it_covers() {
    let disk = Disk::new();
    let open = disk.open().await;
    open.store(1, &life(1, 3)).await;
    let agent = open.store(1, &vec![Event::KernelSlept; RECORDS_PER_CHECKPOINT as usize]).await;
    open.close().await;
    disk.sql("DELETE FROM records WHERE seq IN (1, 3)");
    disk.repair();
    assert_eq!(disk.open().await.journal.load(AgentId(1)).await.as_ref(), Ok(&agent));
    disk.sql("DELETE FROM checkpoints");
    assert_eq!(disk.open().await.journal.load(AgentId(1)).await.unwrap().profile(), agent.profile());
}

#[tokio::test]
async fn a_child_without_its_birth_is_buried_and_its_parent_told() {
    for harm in [
        "DELETE FROM records WHERE agent = 2 AND seq = 1",
        "DELETE FROM records WHERE agent = 2; DELETE FROM agents WHERE id = 2",
    ] {
        let disk = family(&[Event::TurnBegan], &[]).await;
        disk.sql(harm);
        assert_eq!(disk.repair().losses.saved, 1);
        let open = disk.open().await;
        assert_eq!(row(&open, 2).await.status, Status::Deleted);
        assert!(news_for_parent(&open).await.starts_with("its records were lost"));
    }
}

#[tokio::test]
async fn a_lost_birth_is_made_again_from_the_spawn() {
    let (Event::Born { profile, .. }, Event::Heard { letter, .. }) =
        (born(2, Some(1)), heard("task".to_owned()))
    else {
        unreachable!()
    };
    let body = Body::Spawn { spec: Box::new(profile.spec.clone()), task: letter, queued: false };
    let posted = Event::Posted { to: AgentId(2), envelope: Envelope { seq: 1, body } };
    let disk = family(&[heard("task".to_owned())], &[posted]).await;
    disk.sql("DELETE FROM records WHERE agent = 2 AND seq = 1");
    assert_eq!(disk.repair().losses.saved, 2);
    let child = disk.open().await.journal.load(AgentId(2)).await.unwrap();
    assert_eq!((&child.profile().unwrap().spec, child.messages().len()), (&profile.spec, 1));
}

#[tokio::test]
async fn a_child_that_lost_its_end_stays_stopped_and_its_parent_is_told() {
    let disk = family(&[Event::TurnBegan, Event::Halted { outcome: Outcome::Stopped }], &[]).await;
    disk.sql("DELETE FROM records WHERE agent = 2 AND seq = 3");
    disk.repair();
    let open = disk.open().await;
    assert!(news_for_parent(&open).await.starts_with("its latest records"));
    assert_eq!(row(&open, 2).await.status, Status::Stopped);
}

#[tokio::test]
async fn a_bad_page_of_the_directory_spares_the_other_rows() {
    let (disk, agents) = populated().await;
    let template = agents[0].summary().unwrap();
    let foreign =
        |id| Summary { id: AgentId(id), name: format!("far-{id}"), node: NodeId(9), ..template.clone() };
    let tombstone = Summary { status: Status::Deleted, node: NODE, ..foreign(200) };
    let rows: Vec<Summary> = (100..160).map(foreign).chain([tombstone.clone()]).collect();
    let open = disk.open().await;
    open.journal.remember_rows(rows.iter());
    open.close().await;
    disk.spoil_page(disk.pages_with("far-130")[0]);

    let readable = async || {
        let open = disk.open().await;
        let mut found = open.journal.directory().await.unwrap();
        open.close().await;
        found.sort_by_key(|row| row.id);
        found
    };
    let before = readable().await;
    assert!(before.contains(&foreign(100)) && before.contains(&tombstone) && !before.contains(&foreign(130)));
    assert!(disk.damage().contains("directory"));
    let losses = disk.repair().losses;
    assert_eq!((losses.members, losses.environments.len()), (vec![NodeId(9)], IDS.len()));
    assert_eq!(readable().await, before);
}

#[tokio::test]
async fn an_interrupted_repair_is_begun_again_or_finished() {
    let (disk, agents) = populated().await;
    disk.spoil_page(0);
    fs::create_dir(beside(&disk.path, ".repairing")).unwrap();
    fs::write(beside(&disk.path, ".repairing/new.db"), "half written").unwrap();
    let original = disk.repair().original.unwrap();
    assert!(!beside(&disk.path, ".repairing").exists());

    fs::rename(&disk.path, beside(&disk.path, READY)).unwrap();
    fs::copy(original.join("journal.db"), &disk.path).unwrap();
    assert!(disk.damage().contains("interrupted"));
    assert_eq!(disk.open().await.journal.load(AgentId(1)).await.unwrap(), agents[0]);
}
