import threading
import time
import uuid

import cacheguard
import pytest
from cacheguard import Busy, LockLost

from tests.client.helpers import calls, losing_one_reply, owner
from tests.support import wait_until


def test_holders_take_turns_with_rising_fences(api, target, submit):
    client, log = api.client(target), []

    def work():
        for _ in range(5):
            with api.lock(client, "l") as held:
                assert uuid.UUID(held.owner).version == 4
                log.append(held.fence)
                time.sleep(0.001)
                log.append(held.fence)

    for worker in [submit(work) for _ in range(6)]:
        worker.result()
    assert log == sorted(log)
    assert len(set(log)) == 30
    assert not owner(target, "l").call("EXISTS", "l")


def test_it_is_renewed_past_its_ttl_and_a_waiter_outlasts_the_socket_timeout(api, server, submit):
    client, lost = api.client(server, socket_timeout=0.8), threading.Event()

    def follow():
        with api.lock(client, "l", ttl=0.9) as held:
            return held.fence

    with api.lock(client, "l", ttl=0.9, on_lost=lost.set) as held:
        follower = submit(follow)
        wait_until(lambda: calls(server, "lock.extend") >= 4)
        assert not held.lost
        assert not follower.done()
    assert follower.result() > held.fence
    assert not lost.is_set()


def test_busy_when_the_wait_runs_out(api, server):
    client = api.client(server)
    with api.lock(client, "l"), pytest.raises(Busy), api.lock(client, "l", wait=0.05):
        pytest.fail("two holders")


def test_shared_locks_and_permits(api, server):
    client = api.client(server)
    for mode, outsider in ({"shared": True}, {}), ({"permits": 2}, {"permits": 2}):
        with (
            api.lock(client, "l", **mode),
            api.lock(client, "l", wait=0, **mode),
            pytest.raises(Busy),
            api.lock(client, "l", wait=0, **outsider),
        ):
            pytest.fail("one holder too many")


def test_a_broken_lock_is_signalled(api, server):
    lost = threading.Event()
    holding = api.lock(api.client(server), "l", ttl=0.9, on_lost=lost.set)
    with pytest.raises(LockLost), holding as held:
        server.call("DEL", "l")
        assert lost.wait(20)
        assert held.lost
        with pytest.raises(LockLost):
            held.check()


def test_a_loss_between_renewals_is_raised_at_the_end(api, server):
    with pytest.raises(LockLost), api.lock(api.client(server), "l", ttl=60):
        server.call("DEL", "l")


def test_a_silent_server_means_lost_before_the_socket_times_out(api, server):
    lost = threading.Event()
    holding = api.lock(api.client(server, socket_timeout=60), "l", ttl=0.4, on_lost=lost.set)
    with pytest.raises(LockLost), holding, server.stalled():
        assert lost.wait(20)


def test_without_renewal_it_runs_out(api, server):
    with pytest.raises(LockLost), api.lock(api.client(server), "l", 0.2, renew=False) as held:
        wait_until(lambda: held.lost)


def test_the_blocks_own_error_comes_through_and_releases(api, server):
    with pytest.raises(KeyError), api.lock(api.client(server), "l"):
        raise KeyError
    assert not server.call("EXISTS", "l")


def test_work_done_under_the_lock_stands_if_redis_then_dies(api, server, caplog):
    with api.lock(api.client(server), "l", ttl=60):
        server.kill()
    assert "to run out" in caplog.text


@pytest.mark.parametrize("command", ["LOCK.ACQUIRE", "LOCK.RELEASE"])
def test_a_lost_reply_does_no_harm(server, command):
    client, lost = losing_one_reply(server, command)
    with client, cacheguard.lock(client, "l", wait=0):
        pass
    assert lost
    assert not server.call("EXISTS", "l")
