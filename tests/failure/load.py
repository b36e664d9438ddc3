"""A mixed load of all four families, on keys of one slot so that a fault hits them all."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

from tests.failure.checker import MAXLOADS, PERMITS, violations
from tests.failure.history import Client
from tests.support import wait_until

TAG = "{t}"
ROWS = [f"{TAG}row:{n}" for n in range(6)]
# One row is so busy that invalidations fall within its loads, and callers wait behind them.
POPULAR = ROWS + ROWS[:1] * 6
MUTEX, POOL, ANCHOR = f"{TAG}mutex", f"{TAG}pool", f"{TAG}anchor"
FILTER, GUARD, HOT = f"{TAG}filter", f"{TAG}guard", f"{TAG}hot"
SPARE_ITEMS = 2000
EVIDENCE = {"write", "hit", "fill", "grant", "lookup", "guarded read", "sync", "copy read"}
READ_ONLY = {"lookup", "copy read"}


class Load:
    """Runs for the length of its `with` block. `check` then judges what the clients saw.

    `may_fail` are the beginnings of errors that the test brings about on purpose.
    """

    def __init__(self, nodes, password=None, may_fail=()):
        self.addresses = [(node.host, node.port) for node in nodes]
        self.password, self.may_fail = password, may_fail
        self.history, self.doubts, self.seen = [], [], Counter()
        self.database = dict.fromkeys(ROWS, 1)
        self.versions, self.items, self.spare = count(1), count(), list(range(SPARE_ITEMS))
        self.adds, self.guarded, self.copies = [], [], []
        self.stopping = threading.Event()

    def client(self):
        return closing(Client(self.addresses, self.password, self.history))

    def __enter__(self):
        with self.client() as call:
            spare = (f"spare:{n}" for n in self.spare)
            for op in [
                call("set-up", FILTER, "CBF.RESERVE", FILTER, "0.001 2000"),
                call("set-up", FILTER, "CBF.MADD", FILTER, *spare),
                call("set-up", GUARD, "CBF.RESERVE", GUARD, "0.001 2000 GUARD"),
                call("set-up", GUARD, "CBF.READY", GUARD),
            ]:
                assert op.answered, op
            self.anchor = self.acquire(call, ANCHOR, "", ttl=600)
            assert self.anchor.answered and self.anchor.reply
        steps = [self.write, *[self.read] * 5, *[self.lock] * 4, self.filter, self.guard]
        steps += [self.publish, self.read_copy]
        self.pool = ThreadPoolExecutor(len(steps))
        self.workers = [self.pool.submit(self.work, step, n) for n, step in enumerate(steps)]
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.pool.shutdown()
        for worker in self.workers:
            worker.result()

    def work(self, step, seed):
        draw = random.Random(seed)
        with self.client() as call:
            while not self.stopping.wait(draw.uniform(0.002, 0.015)):
                step(call, draw)

    # What a test does with it

    def progress(self, times=10, of=EVIDENCE):
        """Wait until each part of the load has worked some more, so that no rule is idle."""
        before = self.seen.copy()

        def behind():
            assert not [worker.result() for worker in self.workers if worker.done()]
            return {what for what in of if self.seen[what] < before[what] + times}

        try:
            wait_until(lambda: not behind(), timeout=30)
        except TimeoutError:
            latest = {op.kind: str(op.reply) for op in self.history}
            raise AssertionError(f"no progress in {behind()}; last replies: {latest}") from None

    def doubt(self, node, only_reads=False):
        """From now on, what `node` serves may be lost or out of date."""
        self.doubts.append(((node.host, node.port), time.monotonic(), only_reads))

    def violations(self):
        with self.client() as call:
            wait_until(lambda: self.release(call, self.anchor).answered)
        for op in self.history:
            op.facts["may_fail"] = self.may_fail
            op.doubtful = any(
                op.node == node and op.end > since and (op.kind in READ_ONLY or not only_reads)
                for node, since, only_reads in self.doubts
            )
        return violations(self.history)

    def check(self):
        found = self.violations()
        assert not found, "\n".join(f"{rule}: {ops}" for rule, ops in found.items())

    # One step of each kind of client

    def write(self, call, draw):
        key = draw.choice(POPULAR)
        version = self.database[key] = self.database[key] + 1
        command = draw.choice(
            [
                f"DEL {key}",
                f"SET {key} {version} PX 50",
                f"CACHE.SET {key} {version} PX 20 STALE 5000 VERSION {version}",
                f"CACHE.INVALIDATE {key} VERSION {version}",
                f"CACHE.INVALIDATE {key} AGAIN 30",
                f"CACHE.INVALIDATE {key} GRACE 5000",
            ]
        )
        op = call("write", key, command, version=version, grace="GRACE" in command)
        self.seen["write"] += op.answered

    def read(self, call, draw):
        key, dies = draw.choice(POPULAR), draw.random() < 0.05
        lease = 20 if dies else 500
        options = draw.choice(["PX 30", "PX 30 STALE 5000", "EX 600"])
        options += f" LEASE {lease} WAIT 200 ORIGIN db MAXLOADS {MAXLOADS}"
        op = call("read", key, "CACHE.GETORLOAD", key, options, ttl=lease / 1000)
        status, _, token = op.reply if op.answered else [None] * 3
        self.seen["hit"] += status == b"hit"
        if token and not dies:
            row = self.database[key]
            time.sleep(draw.uniform(0, 0.02))
            endings = [("FILL", row), ("FILL", f"{row} VERSION {row}")] * 4
            ending, rest = draw.choice([*endings, ("CANCEL", ""), ("FAIL", "BACKOFF 10")])
            op.facts["given_up"] = time.monotonic()
            self.seen["fill"] += call("end", key, f"CACHE.{ending}", key, token, rest).reply == 1

    def acquire(self, call, key, mode, ttl, wait=0):
        command = ["LOCK.ACQUIRE", key, "PX", int(ttl * 1000), mode, "WAIT", wait]
        return call("acquire", key, *command, mode=mode, ttl=ttl)

    def release(self, call, grant):
        grant.facts["given_up"] = time.monotonic()
        return call("release", grant.key, "LOCK.RELEASE", grant.key, grant.reply[0], grant=grant)

    def lock(self, call, draw):
        locks = [(MUTEX, ""), (MUTEX, ""), (MUTEX, "SHARED"), (POOL, f"PERMITS {PERMITS}")]
        (key, mode), dies = draw.choice([*locks, (ANCHOR, "")]), draw.random() < 0.05
        grant = self.acquire(call, key, mode, 0.02 if dies else 0.5, 0 if key == ANCHOR else 200)
        if grant.answered and grant.reply and not dies:
            self.seen["grant"] += key == MUTEX
            time.sleep(draw.uniform(0, 0.01))
            self.release(call, grant)

    def filter(self, call, draw):
        item = f"item:{next(self.items)}"
        add = call("add", FILTER, "CBF.ADD", FILTER, item, item=item)
        if self.spare:
            call("remove", FILTER, "CBF.DEL", FILTER, f"spare:{self.spare.pop()}")
        if add.answered:
            self.adds.append(add)
            add = draw.choice(draw.choice([self.adds, self.adds[-20:]]))
            lookup = call("lookup", FILTER, "CBF.EXISTS", FILTER, add.facts["item"], add=add)
            self.seen["lookup"] += lookup.answered

    def guard(self, call, draw):
        item = f"id:{next(self.items)}"
        if call("add", GUARD, "CBF.ADD", GUARD, item).answered:
            self.guarded.append(item)
        if self.guarded:
            item = draw.choice(self.guarded[-20:])
            key = TAG + item
            op = call("guarded read", key, "CACHE.GETORLOAD", key, "EX 9 FILTER", GUARD, item)
            if op.answered and op.reply[2]:
                self.seen["guarded read"] += 1
                call("end", key, "CACHE.CANCEL", key, op.reply[2])

    def publish(self, call, draw):
        if draw.random() < 0.3:
            promotion = call("promote", HOT, "HOT.PROMOTE", HOT, "FOR 1000")
            if promotion.answered:
                self.copies = list(dict.fromkeys([*self.copies, *promotion.reply]))
        version = next(self.versions)
        write = call("publish", HOT, "SET", HOT, version, version=version)
        if write.answered and draw.random() < 0.5:
            sync = call("sync", HOT, "HOT.SYNC", HOT, "WAIT 50", write=write)
            self.seen["sync"] += sync.reply == 1

    def read_copy(self, call, draw):
        for copy in self.copies:
            self.seen["copy read"] += isinstance(call("copy read", copy, "GET", copy).reply, bytes)
