import time

from tests.support import wait_until


def promote(client, key, *options):
    return client.execute_command("HOT.PROMOTE", key, *options)


def sync(client, key, wait=10_000):
    return client.execute_command("HOT.SYNC", key, "WAIT", wait)


def read_all(client, copies):
    return [client.get(copy) for copy in copies]


def wait_for_copies(client, copies, value, timeout=10):
    expected = [value] * len(copies)
    wait_until(lambda: read_all(client, copies) == expected, f"copies of {value!r:.40}", timeout)


def fan_out(client, key, value, *options):
    """Set and promote a key, and return the names of its copies once they have the value."""
    client.set(key, value)
    copies = promote(client, key, *options)
    wait_for_copies(client, copies, value)
    return copies


def counter(server, name):
    return server.info("cacheguard")[f"cacheguard_hot_{name}"]


def set_lease(servers, ms):
    for server in servers:
        server.call("CONFIG", "SET", "cacheguard.hot-lease", ms)


def throughout(seconds):
    """Loop for this long, to see that something stays true."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(0.005)


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))
