"""Short forms of the lock commands, for a Server or a Connection."""

from tests.support import as_map, text, wait_until

LONG = 600_000
# The middle command evicts every key, and the last takes the pressure off again.
EVICT_ALL = [("CONFIG", "SET", "maxmemory", 1), ("PING",), ("CONFIG", "SET", "maxmemory", 0)]


def request(owner, *options, key="k", ttl=LONG):
    return ("LOCK.ACQUIRE", key, "PX", ttl, "OWNER", owner, *options)


def acquire(to, owner, *options, key="k", ttl=LONG):
    """The fence, or None."""
    reply = to.call(*request(owner, *options, key=key, ttl=ttl))
    return reply and reply[1]


def release(to, owner, key="k"):
    return to.call("LOCK.RELEASE", key, owner)


def info(to, key="k"):
    reply = text(to.call("LOCK.INFO", key))
    if reply is None:
        return None
    lock = as_map(reply)
    return lock | {"holders": [as_map(holder) for holder in lock["holders"]]}


def owners(to, key="k"):
    lock = info(to, key)
    return [holder["owner"] for holder in lock["holders"]] if lock else []


def enqueue(server, owner, *options, key="k", ttl=LONG, wait=LONG):
    """A new connection, once it is waiting in the queue."""
    before = info(server, key)["waiters"]
    connection = server.connect().send(*request(owner, "WAIT", wait, *options, key=key, ttl=ttl))
    wait_until(lambda: info(server, key)["waiters"] > before, f"{owner} to join the queue")
    return connection


def granted(connection):
    """The owner that the connection's next reply names."""
    return text(connection.read()[0])


def counter(server, name):
    return server.info("cacheguard")[f"cacheguard_lock_{name}"]
