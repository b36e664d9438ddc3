//! A page against an array of plain counters.

use std::iter::once;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::cbf::page::{LINE_BITS, Page};

#[test]
fn a_page_counts_exactly_as_it_fills_spills_and_empties() {
    for seed in 0..20 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (lines, bits) = (
            rng.random_range(1..4),
            [3, 40, 200, LINE_BITS][seed as usize % 4],
        );
        let mut page = Page::new(lines);
        let mut exact = vec![[0u64; LINE_BITS]; lines];
        let mut spilled = 0;
        let resize = &mut |from, to| {
            spilled = spilled + to - from;
            true
        };
        for share_of_adds in [0.9, 0.5, 0.1, 0.0, 0.0, 0.6] {
            for _ in 0..3000 {
                let (line, bit) = (rng.random_range(0..lines), rng.random_range(0..bits));
                let count = &mut exact[line][bit];
                if rng.random_bool(share_of_adds) {
                    assert_eq!(
                        page.increment(line, once(bit), resize),
                        usize::from(*count == 0)
                    );
                    *count += 1;
                } else {
                    let expected = (*count > 0).then_some(usize::from(*count == 1));
                    assert_eq!(page.decrement(line, once(bit), resize), expected);
                    *count = count.saturating_sub(1);
                }
            }
            for (line, bit) in (0..lines * LINE_BITS).map(|n| (n / LINE_BITS, n % LINE_BITS)) {
                assert_eq!(page.count(line, bit), Some(exact[line][bit]));
            }
        }
        assert_eq!(spilled as u64, page.spilled_words());
    }
}

#[test]
fn a_counter_at_its_maximum_saturates_and_keeps_its_bit() {
    // One line with bit 0 set, whose cell has a record of width 32 that holds the largest count.
    let mut words = [0u64; 13];
    (words[0], words[8], words[12]) = (1, 1 << 63 | 32 << 32, u32::MAX.into());
    let mut page = Page::decode(words.map(u64::to_le_bytes).as_flattened(), 1).unwrap();
    assert_eq!(page.count(0, 0), Some(1 << 32));

    page.increment(0, once(0), &mut |_, _| true);
    assert_eq!(page.count(0, 0), None);
    assert_eq!(page.decrement(0, once(0), &mut |_, _| true), None);
    assert_eq!((page.line(0)[0], page.spilled_words()), (1, 0));
}
