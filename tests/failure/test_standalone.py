"""One primary under a mixed load, through crashes, resyncs, pauses and a Sentinel failover."""

import pytest

from tests.failure.helpers import assert_at_rest, assert_sent_on, park_waiters
from tests.failure.load import Load
from tests.support import wait_until


def test_kill_9_and_a_restart_from_the_aof_lose_nothing(start_server):
    server = start_server(appendonly="yes", appendfsync="always")
    with Load([server]) as load:
        for preamble in (None, True, False):
            load.progress()
            if preamble is not None:
                server.rewrite_aof(preamble)
                load.progress(3)
            server.kill()
            server.start()
        load.progress()
    load.check()
    assert_at_rest(server)


@pytest.mark.parametrize("loading", [pytest.param("disabled", marks=pytest.mark.once), "swapdb"])
def test_a_replica_that_resyncs_in_full_can_take_over(server, loading):
    replica = server.replica(repl_diskless_load=loading)
    with Load([server, replica]) as load:
        load.progress()
        server.call("DEBUG", "CHANGE-REPL-ID")
        server.call("CLIENT", "KILL", "TYPE", "replica")
        wait_until(lambda: server.info("stats")["sync_full"] == 2)
        replica.catch_up(server)
        load.progress()
        waiters = park_waiters(server)
        load.doubt(server, only_reads=True)
        server.call("FAILOVER")
        wait_until(lambda: replica.info("replication")["role"] == "master")
        assert_sent_on(waiters)
        load.progress()
    load.check()
    assert_at_rest(replica, server)


def test_write_pauses_and_stalls(server, replica):
    with Load([server]) as load:
        for pause in ("5 WRITE", "50 WRITE", "50 ALL", "600 WRITE"):
            load.progress(3)
            server.call("CLIENT", "PAUSE", *pause.split())
        load.progress(3)
        server.call("DEBUG", "SLEEP", 0.3)
        load.progress()
    load.check()
    assert_at_rest(server, replica)


@pytest.mark.parametrize("how", ["ordered", pytest.param("primary killed", marks=pytest.mark.once)])
def test_sentinel_failover(start_sentinel, how):
    group = start_sentinel(1, 1)
    old, new = group.nodes
    with Load(group.nodes) as load:
        load.progress()
        load.doubt(old)
        new.catch_up(old)
        if how == "ordered":
            waiters = park_waiters(old)
            group.failover()
            assert_sent_on(waiters)
        else:
            with new.stalled():
                old.call("CLIENT", "KILL", "TYPE", "replica")
                load.progress(3)
                old.kill()
            wait_until(lambda: group.primary is new)
        load.progress(20)
    load.check()
    assert_at_rest(new, *([old] if old.running else []))
