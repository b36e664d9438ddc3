//! Reads a command's arguments. Allocates only to report an error, which names the argument.
//!
//! ```text
//! let key = args.word("key")?;
//! while let Some(option) = args.option()? {
//!     match option {
//!         EX | PX => ttl = Some(args.ttl()?),
//!         WAIT => wait = args.millis(0)?,
//!         _ => return Err(args.unknown()),
//!     }
//! }
//! ```

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{Error, Keyword, Millis, Result, Str};

crate::keywords!(EX, PX);

/// The longest duration that any argument may give: 100 years. Sums of a few cannot overflow.
pub const MAX_DURATION: Millis = 100 * 365 * 24 * 3600 * 1000;

/// No command has more options than this.
const MAX_OPTIONS: usize = 12;

/// A cursor over the words that follow a command's name. Tests give it plain byte slices.
pub struct Args<'a, W = Str<'a>> {
    words: &'a [W],
    next: usize,
    options: [Keyword; MAX_OPTIONS],
    seen: usize,
}

impl<'a, W: AsRef<[u8]> + Copy> Args<'a, W> {
    #[inline]
    pub fn new(words: &'a [W]) -> Self {
        let options = [Keyword::default(); MAX_OPTIONS];
        Self {
            words,
            next: 0,
            options,
            seen: 0,
        }
    }

    /// How many words have been read, which is the last one's position in the whole command.
    pub fn position(&self) -> usize {
        self.next
    }

    /// All the words, read or not.
    pub fn all(&self) -> &'a [W] {
        self.words
    }

    /// The words not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [W] {
        &self.words[self.next..]
    }

    #[inline]
    pub fn optional_word(&mut self) -> Option<W> {
        let word = *self.words.get(self.next)?;
        self.next += 1;
        Some(word)
    }

    #[inline]
    pub fn word(&mut self, name: impl Display) -> Result<W> {
        self.optional_word().ok_or_else(|| missing(name))
    }

    /// All remaining words, of which there must be one at least.
    #[inline]
    pub fn words(&mut self, name: impl Display) -> Result<&'a [W]> {
        let rest = self.rest();
        self.next = self.words.len();
        if rest.is_empty() {
            Err(missing(name))
        } else {
            Ok(rest)
        }
    }

    #[inline]
    pub fn integer(
        &mut self,
        name: impl Display + Copy,
        range: RangeInclusive<i64>,
    ) -> Result<i64> {
        let word = self.word(name)?;
        integer_in(word.as_ref(), name, range)
    }

    /// Refuses any further word.
    #[inline]
    pub fn end(&mut self) -> Result {
        match self.optional_word() {
            None => Ok(()),
            Some(_) => Err(self.unknown()),
        }
    }

    /// The next option's name, or `None` at the end. Refuses a repeated one.
    #[inline(always)]
    pub fn option(&mut self) -> Result<Option<Keyword>> {
        let Some(word) = self.optional_word() else {
            return Ok(None);
        };
        let option = Keyword::new(word.as_ref());
        if self.given(option) {
            return Err(repeated(option));
        }
        if self.seen == MAX_OPTIONS {
            return Err(self.unknown());
        }
        self.options[self.seen] = option;
        self.seen += 1;
        Ok(Some(option))
    }

    #[inline]
    pub fn given(&self, option: Keyword) -> bool {
        self.options[..self.seen].contains(&option)
    }

    /// Refuses two options that exclude each other.
    #[inline]
    pub fn not_both(&self, one: Keyword, other: Keyword) -> Result {
        if self.given(one) && self.given(other) {
            return Err(Error::new(format_args!(
                "{one} and {other} cannot be given together"
            )));
        }
        Ok(())
    }

    /// The option just read.
    #[inline]
    fn current(&self) -> Keyword {
        self.options[self.seen - 1]
    }

    /// The word that follows the option just read.
    #[inline]
    pub fn value(&mut self) -> Result<W> {
        self.optional_word().ok_or_else(|| no_value(self.current()))
    }

    /// The integer that follows the option just read.
    #[inline(always)]
    pub fn number(&mut self, range: RangeInclusive<i64>) -> Result<i64> {
        let word = self.value()?;
        integer_in(word.as_ref(), self.current(), range)
    }

    /// The milliseconds that follow the option just read.
    #[inline]
    pub fn millis(&mut self, least: Millis) -> Result<Millis> {
        self.number(least..=MAX_DURATION)
    }

    /// The duration that follows the `EX` or `PX` just read.
    #[inline(always)]
    pub fn ttl(&mut self) -> Result<Millis> {
        self.not_both(EX, PX)?;
        match self.current() {
            EX => Ok(self.number(1..=MAX_DURATION / 1000)? * 1000),
            _ => self.millis(1),
        }
    }

    /// The error for the word just read.
    #[cold]
    pub fn unknown(&self) -> Error {
        let word = Error::quote(self.words[self.next - 1].as_ref());
        Error::new(format_args!("unknown option or extra argument {word}"))
    }
}

/// For a command that needs `EX` or `PX`.
#[inline]
pub fn required_ttl(ttl: Option<Millis>) -> Result<Millis> {
    ttl.ok_or_else(|| missing("ttl: give EX seconds or PX milliseconds"))
}

#[cold]
fn repeated(option: Keyword) -> Error {
    Error::new(format_args!("{option} is given twice"))
}

#[cold]
fn missing(name: impl Display) -> Error {
    Error::new(format_args!("missing {name}"))
}

/// A decimal integer within a range that holds no negative number.
#[inline]
pub fn integer_in(text: &[u8], name: impl Display, range: RangeInclusive<i64>) -> Result<i64> {
    let value = text.iter().try_fold(0i64, |sum, byte| {
        let digit = char::from(*byte).to_digit(10)?;
        sum.checked_mul(10)?.checked_add(digit.into())
    });
    match value {
        Some(value) if !text.is_empty() && range.contains(&value) => Ok(value),
        _ => Err(out_of_range(text, &name, range)),
    }
}

#[cold]
fn no_value(option: Keyword) -> Error {
    missing(format_args!("value for {option}"))
}

#[cold]
fn out_of_range(text: &[u8], name: &dyn Display, range: RangeInclusive<i64>) -> Error {
    let ((least, most), text) = (range.into_inner(), Error::quote(text));
    Error::new(format_args!(
        "{name} must be an integer from {least} to {most}, not {text}"
    ))
}
