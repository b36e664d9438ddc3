//! A stored filter, or none, followed by the records of CBF.APPLY, each with its data. An empty
//! record stands for CBF.MDEL.
//!
//! However its bytes were forged, a filter that loads must never undercount what is added to it,
//! and must behave as its own reloaded copy does.

#![no_main]

use std::collections::BTreeMap;

use cacheguard::cbf::{Allowance, Change, Plan, Reservation, Value};
use cacheguard::host::Args;
use cacheguard::host::codec::{self, Corrupt};
use cacheguard_fuzz::{join, records};

cacheguard_fuzz::target!(run, seeds);

/// Keeps each run quick.
const MAX_BYTES: u64 = 8 << 10;
/// The same for the pairs of bytes that name the items of one record.
const MAX_PAIRS: usize = 3;
/// And for the bytes that are added to a page that is too short.
const MAX_PADDING: usize = 128;

fn chunks(value: &Value) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    value.encode(|chunk| chunks.push(chunk.to_vec()));
    chunks
}

fn reloaded(value: &Value) -> Value {
    let stored = chunks(value);
    let mut unread = stored.iter().map(Vec::as_slice);
    let copy = Value::decode(|| unread.next().ok_or(Corrupt)).unwrap();
    assert_eq!(chunks(&copy), stored);
    let figures = |value: &Value| {
        let filter = &value.filter;
        (
            filter.bytes(),
            filter.capacity(),
            filter.items(),
            filter.error_rate(),
        )
    };
    assert_eq!(figures(&copy), figures(value));
    copy
}

/// Each pair of bytes gives up to 128 items: different ones, or one many times over.
fn items(data: &[u8]) -> Vec<[u8; 2]> {
    let pairs = data.as_chunks().0.iter().take(MAX_PAIRS);
    let run = |&[name, count]: &[u8; 2]| (0..=count / 2).map(move |n| [name, n * (count % 2)]);
    pairs.flat_map(run).collect()
}

struct Key {
    value: Value,
    /// Adds less deletes, since the filter was loaded.
    counts: BTreeMap<[u8; 2], u64>,
}

impl Key {
    fn new(value: Value) -> Self {
        Self {
            value,
            counts: BTreeMap::new(),
        }
    }

    fn add(&mut self, items: &[[u8; 2]], limit: u64, new_layers: u32) {
        let (mut replica, limit) = (reloaded(&self.value), limit.min(MAX_BYTES));
        let most = limit.max(self.value.filter.bytes());
        let mut allowance = Allowance::new(limit, new_layers, &|_| true);
        self.value.filter.add_each(items, &mut allowance, |_| {});
        let mut allowance = Allowance::new(limit, allowance.new_layers, &|_| true);
        replica.filter.add_each(items, &mut allowance, |_| {});
        assert_eq!(chunks(&replica), chunks(&self.value));
        assert!(self.value.filter.bytes() <= most);
        for &item in items {
            *self.counts.entry(item).or_default() += 1;
        }
    }

    /// Deletes only what was added.
    fn delete(&mut self, items: &[[u8; 2]]) {
        for item in items {
            if let Some(count @ 1..) = self.counts.get_mut(item) {
                *count -= 1;
                self.value.filter.remove_each(&[item], |_| {});
            }
        }
    }

    fn check(mut self) {
        if self.value.is_whole() {
            let filter = &mut self.value.filter;
            for (item, &count) in self.counts.iter().filter(|(_, count)| **count > 0) {
                assert!(filter.contains(item) && filter.count(item) >= count);
            }
            let strangers = items(&[0, 63, 1, 62]);
            let mut asked = strangers.iter();
            filter.contains_each(&strangers, |maybe| {
                assert_eq!(maybe, filter.contains(asked.next().unwrap()));
            });
            // Deleting strangers is a misuse, but must leave a filter that loads.
            filter.remove_each(&strangers, |_| {});
        }
        reloaded(&self.value);
    }
}

fn apply(key: &mut Option<Key>, record: &[u8], data: &[u8]) -> Result<(), Corrupt> {
    fn whole(key: &mut Option<Key>) -> Result<&mut Key, Corrupt> {
        key.as_mut()
            .filter(|key| key.value.is_whole())
            .ok_or(Corrupt)
    }
    if record.is_empty() {
        return whole(key).map(|key| key.delete(&items(data)));
    }
    let change: Change = codec::decode(record)?;
    let encoded = change.encode();
    assert_eq!(codec::decode::<Change>(&encoded).unwrap().encode(), encoded);
    match change {
        Change::Reserve(asked) => {
            let plan = asked
                .is_valid()
                .then(|| Plan::new(asked.settings, asked.capacity));
            let plan = plan
                .filter(|plan| plan.bytes() <= MAX_BYTES)
                .ok_or(Corrupt)?;
            *key = Some(Key::new(Value::new(plan.build(), None)));
        }
        Change::Add { limit, new_layers } => whole(key)?.add(&items(data), limit, new_layers),
        Change::Begin(header) => *key = Some(Key::new(Value::without_pages(header)?)),
        Change::Page => {
            // A mutation seldom changes both a record's width and the page's length to suit it.
            let (value, mut page) = (&mut key.as_mut().ok_or(Corrupt)?.value, data.to_vec());
            while value.push_page(&page).is_err() {
                page.extend([1; 8]);
                if page.len() > data.len() + MAX_PADDING {
                    return Err(Corrupt);
                }
            }
        }
    }
    Ok(())
}

fn load(input: &[u8]) -> (Option<Key>, bool) {
    let mut records = records(input).take(24);
    let mut key = Value::decode(|| records.next().ok_or(Corrupt))
        .ok()
        .map(Key::new);
    let mut accepted = true;
    while let (Some(record), Some(data)) = (records.next(), records.next()) {
        accepted &= apply(&mut key, record, data).is_ok();
    }
    (key, accepted)
}

fn run(input: &[u8]) -> bool {
    let (key, accepted) = load(input);
    key.map(Key::check).is_some() && accepted
}

/// Filters with several layers, spilled and saturated counters: built, stored, and rewritten.
fn seeds() -> Vec<Vec<u8>> {
    let add = |limit| {
        Change::Add {
            limit,
            new_layers: 9,
        }
        .encode()
    };
    let writes = [
        [add(MAX_BYTES), vec![1, 121, 2, 200]],
        [add(0), vec![3, 160]],
        [vec![], vec![2, 180, 1, 121]],
    ]
    .concat();
    let mut seeds = Vec::new();
    for words in [
        "0.5 1",
        "0.01 20 EXPANSION 1",
        "0.01 40 NONSCALING",
        "1e-9 3",
    ] {
        let words: Vec<_> = words.split(' ').collect();
        let reserve = Change::Reserve(Reservation::parse(&mut Args::new(&words), 1).unwrap());
        let built = [&[vec![], reserve.encode(), vec![]], &writes[..]].concat();
        let value = load(&join(&built[..7])).0.unwrap().value;
        let mut rewritten = vec![vec![], Change::Begin(value.header()).encode(), vec![]];
        value.encode_pages(|page| rewritten.extend([Change::Page.encode(), page.to_vec()]));
        seeds.push(join(&built));
        seeds.extend(
            [chunks(&value), rewritten].map(|start| join(&[start, writes.clone()].concat())),
        );
    }
    seeds
}
