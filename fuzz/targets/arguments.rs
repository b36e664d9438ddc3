//! The option parsers of all four families, and lease tokens. An input is words between spaces.
//!
//! What a parser accepts is spelled out again, in one order and with the defaults filled in. That
//! spelling must parse to itself, and so must the input in capitals.

#![no_main]

use std::fmt::Display;

use cacheguard::cache::options::{
    AGAIN, BACKOFF, GRACE, JITTER, NX, Options, STALE, VERSION, XX, read,
};
use cacheguard::cache::state::{Lifetime, State};
use cacheguard::cache::token::{DURATION_BITS, LAST_DEADLINE, Token};
use cacheguard::host::args::{EX, PX};
use cacheguard::host::{self, Keyword, Millis, Result};
use cacheguard::lock::state::Mode;
use cacheguard::{cbf, hot, lock};
use cacheguard_fuzz::START;
use libfuzzer_sys::arbitrary::{self, Unstructured};

cacheguard_fuzz::target!(run, seeds);

type Args<'a> = host::Args<'a, &'a [u8]>;
type Parser = fn(&mut Args) -> Result<Spelling>;

const KEY: &[u8] = b"key";

const PARSERS: [Parser; 12] = [
    get_or_load,
    |args| cache(args, &[EX, PX, VERSION]),
    |args| cache(args, &[BACKOFF]),
    |args| cache(args, &[GRACE, AGAIN, VERSION]),
    |args| cache(args, &[EX, PX, JITTER]),
    |args| cache(args, &[EX, PX, JITTER, STALE, VERSION, NX, XX]),
    acquire,
    |args| Ok(Spelling::default().number("PX", Some(lock::options::extend(args)?))),
    reserve,
    |args| Ok(Spelling::default().number("COUNT", Some(hot::options::top(args)?))),
    promote,
    |args| Ok(Spelling::default().number("WAIT", Some(hot::options::sync(args)?))),
];

#[derive(Default)]
struct Spelling(Vec<Vec<u8>>);

impl Spelling {
    fn words(mut self, given: bool, words: &[&[u8]]) -> Self {
        if given {
            self.0.extend(words.iter().map(|word| word.to_vec()));
        }
        self
    }

    fn text(self, option: &str, text: Option<&[u8]>) -> Self {
        self.words(
            text.is_some(),
            &[option.as_bytes(), text.unwrap_or_default()],
        )
    }

    fn number(self, option: &str, number: Option<impl Display>) -> Self {
        let digits = number.map(|number| number.to_string());
        self.text(option, digits.as_deref().map(str::as_bytes))
    }
}

fn get_or_load(args: &mut Args) -> Result<Spelling> {
    let read = read(args)?;
    check_lifetime(read.lifetime);
    let mut spelling = Spelling::default()
        .number("PX", Some(read.lifetime.ttl))
        .number("JITTER", Some(read.lifetime.jitter_percent))
        .number("STALE", Some(read.lifetime.stale))
        .number("LEASE", Some(read.lease))
        .number("WAIT", Some(read.wait))
        .text("ORIGIN", read.origin)
        .number("MAXLOADS", read.limits.max_loads)
        .number("MAXRATE", read.limits.max_rate)
        .number("TRIP", read.limits.trip);
    if let Some(filter) = read.filter {
        // The word that the server checks against the ACLs must be the very key that is opened.
        assert!(std::ptr::eq(
            args.all()[filter.key_position - 1],
            filter.key
        ));
        spelling = spelling.words(true, &[b"FILTER", filter.key, filter.item]);
    }
    Ok(spelling)
}

fn cache(args: &mut Args, allowed: &[Keyword]) -> Result<Spelling> {
    let options = Options::parse(args, allowed)?;
    let mut spelling = Spelling::default()
        .number("PX", options.ttl)
        .number("BACKOFF", options.backoff)
        .number("GRACE", options.invalidation.grace)
        .number("AGAIN", options.invalidation.again)
        .number("VERSION", options.version())
        .words(options.if_value == Some(false), &[b"NX"])
        .words(options.if_value == Some(true), &[b"XX"]);
    if allowed.contains(&JITTER) {
        let lifetime = options.lifetime()?;
        check_lifetime(lifetime);
        spelling = spelling
            .number("JITTER", Some(lifetime.jitter_percent))
            .number("STALE", allowed.contains(&STALE).then_some(lifetime.stale));
    }
    Ok(spelling)
}

fn acquire(args: &mut Args) -> Result<Spelling> {
    let acquire = lock::options::acquire(args)?;
    let permits = matches!(acquire.mode, Mode::Permits(_)).then(|| acquire.mode.capacity());
    Ok(Spelling::default()
        .number("PX", Some(acquire.ttl))
        .text("OWNER", acquire.owner)
        .number("WAIT", Some(acquire.wait))
        .number("PERMITS", permits)
        .words(acquire.mode == Mode::Shared, &[b"SHARED"])
        .words(acquire.reentrant, &[b"REENTRANT"])
        .words(acquire.ephemeral, &[b"EPHEMERAL"]))
}

fn reserve(args: &mut Args) -> Result<Spelling> {
    let reservation = cbf::Reservation::parse(args, 0)?;
    assert!(reservation.is_valid(), "a replica would refuse it");
    let (settings, capacity) = (reservation.settings, reservation.capacity);
    assert!(cbf::Plan::new(settings, capacity).bytes() > capacity / 8);
    let (rate, capacity) = (settings.error_rate.to_string(), capacity.to_string());
    Ok(Spelling::default()
        .words(true, &[rate.as_bytes(), capacity.as_bytes()])
        .number("EXPANSION", Some(settings.expansion).filter(|&n| n > 0))
        .words(settings.expansion == 0, &[b"NONSCALING"])
        .words(reservation.guard, &[b"GUARD"]))
}

fn promote(args: &mut Args) -> Result<Spelling> {
    let promote = hot::options::promote(args)?;
    Ok(Spelling::default()
        .number("COPIES", promote.copies)
        .number("FOR", Some(promote.duration)))
}

/// A lifetime that was accepted must give a value that can be stored and loaded again.
fn check_lifetime(lifetime: Lifetime) {
    let mut state = State::default();
    state.replace(lifetime.value(START, u64::MAX));
    assert!(state.is_sound() && state.expires_at() > START);
}

/// Anyone can compute a token's checksum, so its fields are a client's input too.
fn check_forged_token(mut bytes: Unstructured) -> arbitrary::Result<()> {
    let (generation, number, deadline, ttl, jitter_percent, stale) = bytes.arbitrary()?;
    // Every value that the text's fields can hold.
    let duration = |bits: Millis| bits & ((1 << DURATION_BITS) - 1);
    let lifetime = Lifetime {
        ttl: duration(ttl),
        jitter_percent,
        stale: duration(stale),
    };
    let token = Token {
        generation,
        number,
        deadline: Millis::min(deadline, LAST_DEADLINE).max(0),
        lifetime,
    };
    if let Ok(read) = Token::from_text(&token.to_text(KEY), KEY) {
        assert_eq!(read, Some(token));
        check_lifetime(lifetime);
    }
    Ok(())
}

fn parse(parser: Parser, words: &[impl AsRef<[u8]>]) -> Option<Vec<Vec<u8>>> {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    let mut args = Args::new(&words);
    match parser(&mut args) {
        Ok(Spelling(spelling)) => {
            assert!(args.rest().is_empty(), "a word was ignored");
            Some(spelling)
        }
        Err(error) => {
            let text = error.to_string();
            let printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
            assert!(
                text.starts_with("ERR ") && printable && text.len() < 400,
                "{text:?}"
            );
            None
        }
    }
}

fn capitals(words: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    words
        .iter()
        .map(|word| word.as_ref().to_ascii_uppercase())
        .collect()
}

fn run(input: &[u8]) -> bool {
    let words: Vec<_> = input.split(|&byte| byte == b' ').collect();
    let (in_capitals, mut accepted) = (capitals(&words), false);
    for parser in PARSERS {
        let spelling = parse(parser, &words);
        assert_eq!(
            parse(parser, &in_capitals),
            spelling.as_deref().map(capitals)
        );
        if let Some(spelling) = spelling {
            assert_eq!(parse(parser, &spelling), Some(spelling));
            accepted = true;
        }
    }
    check_forged_token(Unstructured::new(input)).unwrap();
    let token = Token::from_text(input, KEY).ok().flatten();
    token
        .inspect(|token| check_lifetime(token.lifetime))
        .is_some()
        || accepted
}

fn seeds() -> Vec<Vec<u8>> {
    let lifetime = Lifetime {
        ttl: 60_000,
        jitter_percent: 10,
        stale: 500,
    };
    let token = State::default().grant(START, lifetime, 7).to_text(KEY);
    let lines = [
        "EX 60 JITTER 10% STALE 500 LEASE 1000 WAIT 50 FILTER ids 7",
        "origin filter filter ids 7 maxloads 4294967295 maxrate 100 trip 10000 px 3153600000000",
        "EX 3153600000 JITTER 100 STALE 3153600000000 VERSION 9223372036854775807 NX",
        "XX PX 1",
        "BACKOFF 250",
        "GRACE 100 AGAIN 500 VERSION 3",
        "PX 500 OWNER me WAIT 100 PERMITS 3 REENTRANT EPHEMERAL",
        "SHARED EX 5",
        "0.01 1000 EXPANSION 32768 GUARD",
        "1e-9 1099511627776 NONSCALING",
        "COUNT 10",
        "COPIES 16384 FOR 60000",
        "WAIT 100",
    ];
    lines
        .map(Vec::from)
        .into_iter()
        .chain([token.to_vec()])
        .collect()
}
