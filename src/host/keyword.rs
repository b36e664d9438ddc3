//! Option names as integers, so that a `match` finds one without allocating.

use std::fmt::{self, Display, Write};

/// Up to twelve letters of either case, five bits each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keyword(u64);

impl Keyword {
    /// The empty keyword if the word can be no option's name.
    #[inline]
    pub const fn new(word: &[u8]) -> Self {
        if word.len() > 12 {
            return Self(0);
        }
        let (mut packed, mut at) = (0, 0);
        while at < word.len() {
            let letter = (word[at] | 32).wrapping_sub(b'a');
            if letter >= 26 {
                return Self(0);
            }
            packed = (packed << 5) + letter as u64 + 1;
            at += 1;
        }
        Self(packed)
    }

    /// Whether the word is this keyword. Most others are told apart by their length.
    #[inline]
    pub fn spells(self, word: &[u8]) -> bool {
        word.len() == self.0.ilog2() as usize / 5 + 1 && Self::new(word) == self
    }
}

impl Display for Keyword {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (0..12)
            .rev()
            .map(|at| (self.0 >> (5 * at)) as u8 & 31)
            .filter(|&letter| letter != 0)
            .try_for_each(|letter| out.write_char((b'@' + letter).into()))
    }
}

/// Declares a [`Keyword`] constant for each name: `keywords!(NX, XX);`
#[macro_export]
macro_rules! keywords {
    ($($name:ident),+ $(,)?) => {
        $(pub const $name: $crate::host::Keyword =
            $crate::host::Keyword::new(stringify!($name).as_bytes());)+
    };
}
