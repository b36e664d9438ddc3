"""Lets one test drive both the blocking and the asyncio API."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import cacheguard
import cacheguard.asyncio
import redis
import redis.asyncio
from redis.backoff import NoBackoff

from tests.support import PROTOCOL, Cluster, SentinelGroup


class Blocking(ExitStack):
    library = redis
    package = cacheguard

    def client(self, target, **options):
        """A stock client with redis-py's defaults, except that a standalone one does not retry."""
        options = {"protocol": PROTOCOL} | options
        if isinstance(target, Cluster):
            node = target.running[0]
            return self.own(self.library.RedisCluster(host=node.host, port=node.port, **options))
        if isinstance(target, SentinelGroup):
            sentinel = self.library.Sentinel(target.addresses, **options)
            for link in sentinel.sentinels:
                self.own(link)
            return self.own(sentinel.master_for(target.name))
        options.setdefault("retry", self.library.retry.Retry(NoBackoff(), 0))
        return self.own(self.library.Redis(host=target.host, port=target.port, **options))

    def own(self, thing):
        self.callback(thing.close)
        return thing

    def cache(self, client, **settings):
        return self.own(self.package.Cache(client, **settings))

    def guard(self, client, key, items, **options):
        options = {"capacity": 1000, "longest_commit": 0} | options
        return self.own(self.package.Guard(client, key, items, **options))

    def lock(self, *args, **options):
        return cacheguard.lock(*args, **options)


class Asyncio(Blocking):
    """Runs the calls on an event loop in another thread, and their callbacks in threads again."""

    library = redis.asyncio
    package = cacheguard.asyncio

    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(self.enter_context(ThreadPoolExecutor(32)))
        thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        thread.start()
        self.callback(self.loop.close)
        self.callback(thread.join)
        self.callback(self.loop.call_soon_threadsafe, self.loop.stop)

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def own(self, thing):
        self.callback(lambda: self.run(thing.aclose()))
        return thing

    def cache(self, *args, **settings):
        return Bridge(self, super().cache(*args, **settings))

    def guard(self, *args, **settings):
        return Bridge(self, super().guard(*args, **settings))

    @contextmanager
    def lock(self, *args, **options):
        holding = cacheguard.asyncio.lock(*args, **options)
        held = self.run(holding.__aenter__())
        try:
            yield held
        except Exception as error:
            self.run(holding.__aexit__(type(error), error, None))
            raise
        self.run(holding.__aexit__(None, None, None))


class Bridge:
    def __init__(self, api, target):
        self.api, self.target = api, target

    def __getattr__(self, name):
        def threaded(function):
            return lambda *args: asyncio.to_thread(function, *args)

        def call(*args, **options):
            args = [threaded(arg) if callable(arg) else arg for arg in args]
            options = {n: o.target if isinstance(o, Bridge) else o for n, o in options.items()}
            method = getattr(self.target, "aclose" if name == "close" else name)
            return self.api.run(method(*args, **options))

        return call


class Loader:
    """Returns or raises `outcome`, and counts its calls. A gated one first waits for `gate`."""

    def __init__(self, outcome, gated=False):
        self.outcome, self.calls = outcome, []
        self.gate, self.started = threading.Event(), threading.Event()
        if not gated:
            self.gate.set()

    def __call__(self, *args):
        self.calls.append(args)
        self.started.set()
        assert self.gate.wait(20)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome(*args) if callable(self.outcome) else self.outcome


def never(*_):
    raise AssertionError("the loader was called")


def primaries(target):
    if isinstance(target, Cluster):
        return target.primaries
    return [target.primary if isinstance(target, SentinelGroup) else target]


def owner(target, key):
    return target.owner(key) if isinstance(target, Cluster) else primaries(target)[0]


def calls(target, command):
    """How often the primaries have run the command."""
    stats = [node.info("commandstats") for node in primaries(target)]
    return sum(
        stat["calls"]
        for node in stats
        for name, stat in node.items()
        if name.lower() == f"cmdstat_{command}"
    )


def take_lease(node, key, *options):
    status, _, token = node.call("CACHE.GETORLOAD", key, "EX", 60, *options)
    assert status == b"load"
    return token


def losing_one_reply(server, word):
    """A client that loses the reply to its first command with `word`, and sends it again."""
    lost = []

    class Lossy(redis.Connection):
        doomed = False

        def send_command(self, *args, **options):
            super().send_command(*args, **options)
            self.doomed = not lost and any(word in str(arg) for arg in args)

        def read_response(self, *args, **options):
            reply = super().read_response(*args, **options)
            if self.doomed:
                self.doomed = False
                lost.append(reply)
                raise redis.ConnectionError("the reply was lost")
            return reply

    retry = redis.retry.Retry(NoBackoff(), 1)
    pool = redis.ConnectionPool(Lossy, host=server.host, port=server.port, retry=retry)
    return redis.Redis.from_pool(pool), lost
