"""The benchmark runner finds its jobs, and lets no failure or gap pass."""

import pytest

from benches.__main__ import all_jobs, measure, public_commands, select
from benches.harness import job, record
from benches.harness.report import Outcome, Row, Run
from tests.support import ROOT

pytestmark = [pytest.mark.once, pytest.mark.native]


def test_each_public_command_is_in_a_suite(server):
    source = "".join(path.read_text() for path in (ROOT / "benches").glob("*.py"))
    commands = public_commands(server)
    assert {"CACHE.GETORLOAD", "CACHE.SHED"} <= commands
    assert "CACHE.APPLY" not in commands
    assert [name for name in commands if f'"{name}"' not in source] == []


def test_a_failed_job_and_an_untimed_command_are_faults_and_the_rest_runs():
    jobs = {"suite.broken": job(lambda bench: 1 / 0)} | select(all_jobs(), ["cache.load"])
    run = Run("Redis", "a machine")
    faults = measure(jobs, 1, run, required={"CACHE.FILL", "CACHE.SHED"})
    assert faults == ["suite.broken failed", "no job times CACHE.SHED"]
    assert run.jobs["cache.load"].rows


def test_publishing_gives_each_server_a_column_and_keeps_the_method(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(f"The method.\n{record.MARKER}\nOld results.")
    monkeypatch.setattr(record, "PAGE", page)
    monkeypatch.setattr(record, "RESULTS", tmp_path)
    for server, name, result in (
        ("Redis 7", "cache.hit", "outdated"),
        ("Redis 7", "cache.load", "1 ns"),
        ("Redis 7", "cache.hit", "2 ns"),
        ("Valkey 9", "cache.hit", "3 ns"),
    ):
        outcome = Outcome([Row(name, "ours", "", result, missed=False)])
        record.save(Run(server, "a machine", {name: outcome}), ["cache.hit", "cache.load"])
    record.publish()
    text = page.read_text()
    assert text.startswith("The method.")
    assert "Old results." not in text
    assert (
        "| cache.hit | ours |  | 2 ns | 3 ns |\n| cache.load | ours |  | 1 ns | not run |" in text
    )
