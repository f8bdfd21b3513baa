//! The client socket and the home's lock.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    process::Stdio,
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use futures_util::FutureExt;
use tempfile::tempdir;
use tokio::{io::AsyncWriteExt, net::UnixStream, process::Command};
use troupe_protocol::limits::FRAME_BYTES;

use crate::{
    FrameError,
    local::{HomeLock, Listener, connect},
};

fn listen(home: &Path) -> (Listener, HomeLock) {
    let lock = HomeLock::try_acquire(home).unwrap().unwrap();
    (Listener::bind(home, &lock).unwrap(), lock)
}

#[tokio::test]
async fn frames_travel_both_ways_in_a_home_of_any_length() {
    let root = tempdir().unwrap();
    for home in [root.path().join("h"), root.path().join("длинный путь ".repeat(8)).join("x".repeat(200))]
    {
        assert_eq!(connect(&home).await.unwrap_err().kind(), ErrorKind::NotFound);
        let (listener, _lock) = listen(&home);
        let socket = fs::symlink_metadata(home.join("node.sock")).unwrap();
        assert!(socket.file_type().is_socket());
        assert_eq!(socket.permissions().mode() & 0o777, 0o600);

        let (mut answers, mut questions) = connect(&home).await.unwrap();
        let (mut reader, mut writer) = listener.accept().await.unwrap();
        questions.write(&"ping").await.unwrap();
        drop(questions);
        assert_eq!(reader.read::<String>().await.unwrap().unwrap(), "ping");
        assert_eq!(reader.read::<String>().await.unwrap(), None);
        writer.write(&7).await.unwrap();
        assert_eq!(answers.read().await.unwrap(), Some(7));

        drop(listener);
        assert_eq!(connect(&home).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test]
async fn a_stale_socket_is_replaced_and_a_successors_is_kept() {
    let home = tempdir().unwrap();
    let stale = tokio::net::UnixSocket::new_stream().unwrap();
    stale.bind(home.path().join("node.sock")).unwrap();
    assert_eq!(connect(home.path()).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let (first, lock) = listen(home.path());
    drop(lock);
    let _second = listen(home.path());
    drop(first);
    assert!(connect(home.path()).await.is_ok());
}

#[tokio::test]
async fn bad_frames_are_told_apart() {
    let home = tempdir().unwrap();
    let (listener, _lock) = listen(home.path());
    let receive = async |bytes: &[u8]| {
        let mut client = UnixStream::connect(home.path().join("node.sock")).await.unwrap();
        let (reader, _) = listener.accept().await.unwrap();
        client.write_all(bytes).await.unwrap();
        reader
    };
    let mut reader = receive(b"\0\0\0\x01{\0\0\0\x017\0\0\0\x05tr").await;
    assert!(matches!(reader.read::<u8>().await, Err(FrameError::Corrupt(_))));
    assert_eq!(reader.read().await.unwrap(), Some(7));
    assert!(matches!(reader.read::<u8>().await, Err(FrameError::Truncated)));

    let read = receive(b"GET / HTTP/1.1\r\n").await.read::<u8>().await;
    assert!(matches!(read, Err(FrameError::TooLarge { limit: FRAME_BYTES, .. })));
}

#[tokio::test]
async fn cancelled_reads_and_writes_lose_nothing() {
    let home = tempdir().unwrap();
    let (listener, _lock) = listen(home.path());
    let (_, mut writer) = connect(home.path()).await.unwrap();
    let (mut reader, _) = listener.accept().await.unwrap();
    let long = "x".repeat(2_000_000);
    assert!(writer.write(&long).now_or_never().is_none());
    tokio::task::yield_now().await;
    assert!(reader.read::<String>().now_or_never().is_none());

    let (written, read) = tokio::join!(writer.write(&"next"), async {
        [reader.read::<String>().await.unwrap().unwrap(), reader.read().await.unwrap().unwrap()]
    });
    written.unwrap();
    assert!(read == [long, "next".to_owned()]);
}

#[tokio::test]
async fn a_child_process_does_not_keep_the_lock() {
    let home = tempdir().unwrap();
    assert!(!HomeLock::is_held(home.path()).unwrap());
    let lock = HomeLock::try_acquire(home.path()).unwrap().unwrap();
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    assert!(HomeLock::is_held(home.path()).unwrap());
    assert!(HomeLock::try_acquire(home.path()).unwrap().is_none());
    drop(lock);
    assert!(!HomeLock::is_held(home.path()).unwrap());
    child.wait().await.unwrap();
}

#[test]
fn exactly_one_contender_wins_while_others_probe() {
    let home = tempdir().unwrap();
    let (done, start) = (AtomicBool::new(false), Barrier::new(3));
    let contend = || {
        start.wait();
        HomeLock::try_acquire(home.path())
    };
    let winners: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                HomeLock::is_held(home.path()).unwrap();
            }
        });
        let round = |_| {
            let locks = [(); 3].map(|()| scope.spawn(contend)).map(|thread| thread.join().unwrap());
            locks.iter().filter(|lock| matches!(lock, Ok(Some(_)))).count()
        };
        let winners = (0..100).map(round).collect();
        done.store(true, Ordering::Relaxed);
        winners
    });
    assert_eq!(winners, [1; 100]);
}
