//! Which members vote.

use std::{cmp::Reverse, collections::BTreeSet};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) id: u64,
    pub(crate) votes: bool,
    pub(crate) leads: bool,
    pub(crate) listens: bool,
    pub(crate) is_up: bool,
    /// It has been down for long enough to lose its seat.
    pub(crate) stays_down: bool,
}

/// The voters that these members should have, or none if most of those would be down.
///
/// A voter that is briefly down stays a voter, so a flapping link changes nothing. It is replaced when it stays
/// down, when the cluster shrinks, or when it does not listen and another node does.
pub(crate) fn choose(mut members: Vec<Candidate>) -> Option<BTreeSet<u64>> {
    let voter_count = match members.len() {
        0..3 => 1,
        3..5 => 3,
        _ => 5,
    };
    let is_shrinking = members.iter().filter(|member| member.votes).count() > voter_count;
    members.sort_by_key(|&Candidate { id, votes, leads, listens, is_up, stays_down }| {
        let is_present = is_up || (votes && !stays_down);
        let is_fit = if is_shrinking { is_up } else { listens && (votes || is_up) };
        (Reverse((is_present, is_fit, votes, is_up, listens, leads)), id)
    });
    members.truncate(voter_count);
    let up = members.iter().filter(|member| member.is_up).count();
    (2 * up > members.len()).then(|| members.iter().map(|member| member.id).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A word for each member: `v`otes, `l`eads, `d`own, long `D`own, behind `n`AT.
    #[track_caller]
    fn check(members: &str, expected: Option<&[u64]>) {
        let candidate = |(id, word): (u64, &str)| Candidate {
            id,
            votes: word.contains('v'),
            leads: word.contains('l'),
            listens: !word.contains('n'),
            is_up: !word.contains(['d', 'D']),
            stays_down: word.contains('D'),
        };
        let chosen = choose((0..).zip(members.split(' ')).map(candidate).collect());
        assert_eq!(chosen.map(Vec::from_iter).as_deref(), expected);
    }

    #[test]
    fn the_number_of_voters_follows_the_size() {
        check("- vl", Some(&[1]));
        check("vl - d", Some(&[0, 1, 2]));
        check("- v vl v", Some(&[1, 2, 3]));
        check("v v vl - - -", Some(&[0, 1, 2, 3, 4]));
    }

    #[test]
    fn nodes_that_listen_and_are_up_come_first() {
        check("vl n d - - - -", Some(&[0, 3, 4, 5, 6]));
        check("vl vn v -", Some(&[0, 2, 3]));
        check("vln v", Some(&[1]));
        check("vd vln", Some(&[1]));
    }

    #[test]
    fn a_voter_that_is_down_stays_a_voter() {
        check("vl vd v -", Some(&[0, 1, 2]));
    }

    #[test]
    fn no_change_gives_up_the_quorum() {
        check("vl d d", None);
        check("d", None);
    }

    #[test]
    fn the_seat_of_a_voter_that_stays_down_passes_to_a_node_that_is_up() {
        check("vl v vD -", Some(&[0, 1, 3]));
        check("vl v vD n", Some(&[0, 1, 3]));
        check("vl v vD d", Some(&[0, 1, 2]));
    }
}
