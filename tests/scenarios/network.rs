//! A cluster on a real network: partitions, lost packets, relays, and the kinds of address.

use std::{iter::repeat_n, net::UdpSocket};

use crate::support::*;

/// `send(count)` goes on numbering. It keeps at most 500 messages unread, within the limit of 1,000.
const NUMBERING: &str = "
import asyncio
receipts = []
async def send(count):
    for _ in range(count // 250):
        if len(receipts) >= 500:
            while (await agent_message.status(receipts[-251]['id']))['deliveryStatus'] != 'delivered':
                await asyncio.sleep(0.02)
        numbers = range(len(receipts), len(receipts) + 250)
        sends = (agent_message.send(f'#{n}', receiver_role='child') for n in numbers)
        receipts.extend(await asyncio.gather(*sends))
    print(receipts[-1]['deliveryStatus'])";

/// Starts `lead` in that home, with the child `remote` on that node, and waits until both are idle.
#[track_caller]
fn start_family(stage: &Stage, home: &Home, node: &str) {
    let spawn = format!("await rlm('remote', name='remote', node='{node}', workspace='empty')");
    stage.model.script("lead", [cell(&spawn)]);
    home.ask("lead");
    home.until_listed("remote", "node", node);
}

/// `remote` repeats what it is told, and its answer goes back to `lead`.
#[track_caller]
fn assert_mail_goes_both_ways(stage: &Stage, home: &Home, word: &str) {
    home.exec("lead", &format!("await agent_message.send('{word}', receiver_role='child')"));
    until("the answer is back", || stage.model.last("lead").news().ends_with(word));
    home.wait("lead");
    stage.model.last("remote").heard().has_once(word);
}

#[test]
fn ten_thousand_messages_arrive_once_and_in_order_through_partitions_and_loss() {
    let stage = Stage::new();
    let Some(network) = Network::new(&stage) else { return };
    let [ash, birch, cedar] = &network.hosts;
    for host in &network.hosts {
        host.configure("context_window = 10_000_000\n[runtime]\nmax_message_hops = 100_000");
    }
    let _nodes = network.cluster();
    stage.model.script("remote", repeat_n(say("noted"), 10_000));
    start_family(&stage, ash, "birch");
    ash.exec("lead", NUMBERING);
    let send = |count: usize| ash.exec("lead", &format!("await send({count})"));
    send(2000);

    // The first parcel leaves on a link that still looks sound, and is lost.
    birch.wait("remote");
    birch.part_from(ash);
    birch.part_from(cedar);
    assert_eq!(send(250), "queued");
    ash.until_node("birch", "down");
    network.heal();
    send(2250);

    // The first parcel arrives, but its acknowledgement is lost, so it is sent again.
    network.until_linked();
    birch.wait("remote");
    ash.ignore(birch);
    cedar.ignore(birch);
    assert_eq!(send(250), "queued");
    ash.until_node("birch", "down");
    network.heal();
    send(1250);

    network.hosts.iter().for_each(|host| host.lose_percent(10));
    send(3000);
    assert!(ash.dropped_packets() + birch.dropped_packets() > 0);
    network.heal();
    send(1000);

    ash.wait("lead");
    let heard = stage.model.last("remote").heard();
    let numbers: Vec<usize> = heard.lines().filter_map(|line| line.strip_prefix('#')?.parse().ok()).collect();
    assert_eq!(numbers.iter().enumerate().find(|(place, number)| place != *number), None);
    assert_eq!(numbers.len(), 10_000);
}

#[test]
fn two_hosts_that_cannot_reach_each_other_talk_through_a_third() {
    let stage = Stage::new();
    let Some(network) = Network::new(&stage) else { return };
    let [ash, birch, cedar] = &network.hosts;
    let _nodes = network.cluster();

    ash.part_from(birch);
    ash.until_reaches(birch, Some(cedar));
    birch.until_reaches(ash, Some(cedar));

    ash.ok(&["node", "list"]).has("up via cedar");
    start_family(&stage, ash, "birch");
    assert_mail_goes_both_ways(&stage, ash, "relayed");
    assert_eq!(birch.exec("lead", "6 * 7"), "42");

    network.heal();
    network.until_linked();
    assert_mail_goes_both_ways(&stage, ash, "direct");
}

#[test]
fn a_host_that_is_cut_off_shows_down_and_both_sides_keep_working() {
    let stage = Stage::new();
    let Some(network) = Network::new(&stage) else { return };
    let [ash, birch, cedar] = &network.hosts;
    let _nodes = network.cluster();
    start_family(&stage, ash, "birch");

    birch.part_from(ash);
    birch.part_from(cedar);
    for host in [ash, cedar] {
        host.until_node("birch", "down");
        host.until_listed("remote", "status", "unreachable");
    }
    birch.until_listed("lead", "status", "unreachable");

    assert_eq!(ash.send("remote", "from outside"), "queued");
    assert_eq!(birch.ask("alone"), "alone");
    assert_eq!(cedar.ask("together"), "together");

    network.heal();
    until("the mail arrives", || stage.model.last("remote").heard().contains("from outside"));
    ash.until_listed("remote", "status", "idle");
    ash.until_listed("alone", "node", "birch");
    birch.until_listed("together", "node", "cedar");
}

#[test]
fn laptops_that_only_dial_join_by_a_wildcard_address_and_take_children() {
    let stage = Stage::new();
    let Some(network) = Network::new(&stage) else { return };
    let [server, laptop, other_laptop] = &network.hosts;
    let _server = server.serve(&["--listen", "0.0.0.0:7400"]);
    let _laptops = [laptop, other_laptop].map(|host| host.serve(&["--join", &server.invite()]));
    server.until_reaches(laptop, None);
    other_laptop.until_reaches(laptop, Some(server));

    assert_eq!(laptop.node(server.name)["address"], format!("{}:7400", server.address));
    assert_eq!(server.node(laptop.name)["address"], Value::Null);
    start_family(&stage, other_laptop, laptop.name);
    assert_mail_goes_both_ways(&stage, other_laptop, "between laptops");
    assert_eq!(server.exec("remote", "6 * 7"), "42");
}

#[test]
fn a_host_name_is_kept_as_the_address() {
    assert_peers_find_a_node_at("localhost");
}

#[test]
fn a_node_listens_on_ipv6() {
    match UdpSocket::bind("[::1]:0") {
        Ok(_) => assert_peers_find_a_node_at("[::1]"),
        Err(_) => crate::support::skip("IPv6 loopback"),
    }
}

/// The other node does not listen, so the link can only be to this address.
fn assert_peers_find_a_node_at(host: &str) {
    let stage = Stage::new();
    let _near = stage.serve(&["--name", "near", "--listen", &format!("{host}:0")]);
    let far = stage.home("far");
    let _far = far.serve(&["--name", "far", "--join", &stage.ok(&["node", "invite"])]);
    stage.until_node("far", "up");

    text(&far.node("near")["address"]).has(&format!("{host}:"));
    start_family(&stage, &stage, "far");
    assert_mail_goes_both_ways(&stage, &stage, "found");
}
