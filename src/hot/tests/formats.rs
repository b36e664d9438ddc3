use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::host::slot::{SLOTS, Slot, slot_of};
use crate::hot::names::{copy_name, source_of};
use crate::hot::slots::SlotMap;
use crate::hot::wire::{Change, Fault, MAX_UPDATES, Message, Request, Update};

#[test]
fn slots_are_those_of_the_cluster_specification() {
    assert_eq!(slot_of(b"123456789"), 0x31c3);
    assert_eq!(slot_of(b"a{123456789}{b}"), 0x31c3);
    assert_ne!(slot_of(b"a{}{123456789}"), 0x31c3);
}

#[test]
fn a_copy_of_any_name_lands_in_any_slot_and_leads_back() {
    let mut rng = SmallRng::seed_from_u64(1);
    for slot in 0..SLOTS as Slot {
        let source: Vec<u8> = (0..rng.random_range(0..8))
            .map(|_| b"{}~a0\0\xff"[rng.random_range(0..7)])
            .collect();
        let copy = copy_name(&source, slot);
        assert_eq!(slot_of(&copy), slot);
        assert_eq!(source_of(&copy), Some(source));
    }
}

#[test]
fn other_names_are_not_copies() {
    for name in [
        "",
        "a",
        "a{1}",
        "a{~}",
        "a{~g}",
        "a{~A}",
        "a{~01}",
        "a{~+1}",
        "a{~1}b",
        "{b}{~1}",
        "a{~1",
        "a{~ffffff}",
    ] {
        assert_eq!(source_of(name.as_bytes()), None, "{name}");
    }
}

#[test]
fn the_map_is_read_from_cluster_nodes() {
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
    let text = format!(
        "{a} :7000@17000 myself,master - 0 0 1 connected 0-99 101 [101->-{b}]\n\
         {b} ::1:7001@17001,host,shard-id=1 master - 0 1 2 connected 102-16383\n\
         {c} 10.0.0.3:7002@17002 slave {b} 0 1 2 connected\n\
         {d} :0@0 master,fail,noaddr - 0 1 3 disconnected\n"
    );
    let (map, buses) = SlotMap::parse(&text).unwrap();
    let (a, b) = ([b'a'; 40], [b'b'; 40]);
    assert_eq!(
        map,
        SlotMap::new(a, &[(a, 0, 99), (a, 101, 101), (b, 102, 16383)])
    );
    assert_eq!(map.owner(100), None);
    assert_eq!(buses, ["[::1]:17001".parse().unwrap()]);
}

#[test]
fn copies_go_to_different_primaries_however_few_slots_one_has() {
    let mut ranges: Vec<_> = (0..99)
        .map(|n| ([n as u8; 40], n * 165, n * 165 + 164))
        .collect();
    ranges.push(([99; 40], 16383, 16383));
    let map = SlotMap::new([0; 40], &ranges);
    let slots = map.choose(b"key", usize::MAX);
    let mut owners: Vec<_> = slots
        .iter()
        .map(|&slot| map.owner(slot).unwrap()[0])
        .collect();
    owners.sort_unstable();
    assert!(owners.into_iter().eq(0..100));
    assert_eq!(map.choose(b"key", 3), slots[..3]);
}

fn request(updates: usize) -> Message {
    let change = Change::Store {
        value: b"v".to_vec().into(),
        until: 4,
    };
    let update = Update {
        db: 0,
        copy: b"k{~1}".to_vec().into(),
        change,
    };
    Message::Request(Request {
        id: 1,
        ticket: 2,
        updates: vec![update; updates],
    })
}

#[test]
fn the_wire_format_is_fixed() {
    let bytes = b"\x01\x00\x01\x02\x01\x00\x05k{~1}\x00\x01v\x08";
    assert_eq!(request(1).encode(), bytes);
    assert_eq!(Message::decode(bytes), Ok(request(1)));
}

#[test]
fn damaged_messages_are_refused() {
    let bytes = request(2).encode();
    for length in 0..bytes.len() {
        assert_eq!(Message::decode(&bytes[..length]), Err(Fault::Malformed));
    }
    let endless = [&bytes[..4], b"\xfd\xff\xff\xff\xff\xff\xff\xff\x7f"].concat();
    for bad in [
        [&bytes, &b"x"[..]].concat(),
        request(MAX_UPDATES + 1).encode(),
        endless,
    ] {
        assert_eq!(Message::decode(&bad), Err(Fault::Malformed));
    }
    assert_eq!(
        Message::decode(&[&[2], &bytes[1..]].concat()),
        Err(Fault::UnknownVersion)
    );
}
