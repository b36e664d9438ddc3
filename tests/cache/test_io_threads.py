"""Redis 8 and Valkey look for a command's keys on I/O threads, where no module code may run.

A module that asks to find the keys itself corrupts the main thread's state there: the server
aborts, or stops writing to its AOF.
"""

from tests.cache.helpers import answer, getorload, hit

ROUNDS, PIPELINE = 40, 500


def test_pipelined_reads_beside_writes_harm_neither_the_server_nor_its_aof(start_server):
    server = start_server(io_threads=3, appendonly="yes")
    if server.is_valkey:
        server.call("CONFIG", "SET", "io-threads-always-active", "yes")
    server.call("SET", "k", "v")
    readers, writers = ([server.connect() for _ in range(3)] for _ in range(2))
    for _ in range(ROUNDS):
        for reader, writer in zip(readers, writers, strict=True):
            writer.send_all([("INCR", "count")] * PIPELINE)
            reader.send_all([getorload("k")] * PIPELINE)
        for reader, writer in zip(readers, writers, strict=True):
            assert {answer(reader.read()) for _ in range(PIPELINE)} == {hit(b"v")}
            assert all(writer.read() for _ in range(PIPELINE))
    server.restart()
    assert int(server.call("GET", "count")) == len(writers) * ROUNDS * PIPELINE
