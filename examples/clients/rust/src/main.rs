//! The read path and the lock with the `redis` crate: `cargo run -- get 42`, `cargo run -- buy 42`.

use std::{env, error::Error};

use redis::{Client, Connection, cmd};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// `load` returns `None` for a row that does not exist. WAIT blocks the connection, so do not
/// use a multiplexed one.
fn get_or_load(
    redis: &mut Connection,
    key: &str,
    load: impl FnOnce() -> Result<Option<String>>,
) -> Result<Option<String>> {
    let (status, value, token): (String, Option<String>, Option<String>) = cmd("CACHE.GETORLOAD")
        .arg((key, "EX", 60, "STALE", 30_000, "WAIT", 1000))
        .query(redis)?;
    let reload = || {
        let loaded = load();
        match &loaded {
            Ok(Some(row)) => cmd("CACHE.FILL").arg((key, &token, row)).exec(redis)?,
            Ok(None) => cmd("CACHE.ABSENT").arg((key, &token)).exec(redis)?,
            Err(_) => cmd("CACHE.FAIL").arg((key, &token)).exec(redis)?,
        }
        loaded
    };
    match status.as_str() {
        "hit" | "stale" => Ok(value),
        "absent" => Ok(None),
        "load" => reload(),
        "refresh" => Ok(reload().unwrap_or(value)),
        // busy or unavailable: answer 503, and do not go to the database.
        _ => Err(format!("{key} is {status}").into()),
    }
}

fn with_lock(
    redis: &mut Connection,
    key: &str,
    work: impl FnOnce(u64) -> Result<()>,
) -> Result<()> {
    let grant: Option<(String, u64)> = cmd("LOCK.ACQUIRE")
        .arg((key, "EX", 10, "WAIT", 1000))
        .query(redis)?;
    let (owner, fence) = grant.ok_or(format!("{key} is busy"))?;
    let outcome = work(fence);
    let was_held: bool = cmd("LOCK.RELEASE").arg((key, owner)).query(redis)?;
    if !was_held {
        return Err(format!("{key} was lost").into());
    }
    outcome
}

/// Stands in for the database.
fn find_product(id: &str) -> Result<Option<String>> {
    let id: u64 = id.parse().map_err(|_| "the query failed")?;
    Ok((id == 42).then(|| "teapot".to_owned()))
}

fn main() -> Result<()> {
    let url = env::var("REDIS_URL").unwrap_or("redis://127.0.0.1:6379".into());
    let redis = &mut Client::open(url)?.get_connection()?;
    match &env::args().collect::<Vec<_>>()[1..] {
        [verb, id] if verb == "get" => {
            let product = get_or_load(redis, &format!("product:{id}"), || find_product(id))?;
            println!("{}", product.as_deref().unwrap_or("no such product"));
            Ok(())
        }
        [verb, id] if verb == "buy" => with_lock(redis, &format!("lock:{id}"), |fence| {
            println!("bought with fence {fence}");
            Ok(())
        }),
        _ => Err("usage: get|buy ID".into()),
    }
}
