//! Seeded mutations for each target in `fuzz`. Enough of them must decode for its properties to be tried.

use troupe_fuzz::*;

#[track_caller]
fn check(target: &Target, mutations: u64) {
    let taken = target.try_mutations(mutations) as u64;
    assert!((mutations / 50..mutations).contains(&taken), "{taken} of {mutations} were decoded");
}

#[test]
fn peer_frames() {
    check(&PEER_FRAMES, 2_000);
}

#[test]
fn client_frames() {
    check(&CLIENT_FRAMES, 2_000);
}

#[test]
fn kernel_frames() {
    check(&KERNEL_FRAMES, 2_000);
}

#[test]
fn invites() {
    check(&INVITES, 1_000);
}

#[test]
fn model_streams() {
    check(&MODEL_STREAMS, 600);
}

#[test]
fn schedules() {
    check(&SCHEDULES, 1_000);
}

#[test]
fn session_files() {
    check(&SESSION_FILES, 1_000);
}
