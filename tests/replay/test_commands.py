"""`memviz replay` and `memviz advise`."""

import json

import pytest
from click.testing import CliRunner

import memviz
from memviz.commands import main
from replay_support import on_cupy, one_at_a_time, peak
from support import MIB


@pytest.fixture
def path(tmp_path):
    on_cupy(one_at_a_time([size * MIB for size in range(1, 21)], "\x1b[2J[red]app.py:1")).export(
        tmp_path / "a.memviz"
    )
    return tmp_path / "a.memviz"


def invoke(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


def test_replay_prints_the_prediction_beside_the_recording_and_its_caveats_apart(path):
    result = invoke("replay", path, "--set", "limit=30MiB")
    assert "Predicted: cupy with limit=30MiB" in result.stdout
    assert "210 MiB" in result.stdout
    assert "reproduces the recorded peak" in result.stderr


def test_replay_prints_json_and_writes_the_trace(path, tmp_path):
    result = invoke(
        "replay", path, "--bound", "all", "--capacity", "1GiB", "-o", tmp_path / "b.memviz", "--json"
    )
    summary = json.loads(result.stdout)
    assert summary["devices"][0]["peak"]["reserved"] == peak(memviz.load(tmp_path / "b.memviz")) == 20 * MIB
    assert summary["prediction"]["options"] == {"bounds": ["all"]}


def test_the_help_of_replay_lists_settings_and_interventions():
    assert {"max_split_size_mb", "profiling_phase", "clear_at"} <= set(
        invoke("replay", "--help").stdout.split()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "limit"], "KEY=VALUE"),
        (["--set", "analysis=1"], "no setting 'analysis'"),
        (["--capacity", "big"], "not a size"),
        (["--allocator", "missing.py:A"], "can't be read"),
        (["--allocator", "mine.py"], "file.py:NAME"),
        (["--allocator", "mine.py:Other"], "what it defines: helper"),
        (["--allocator", "mine.py:helper"], "not an allocator"),
        (["--allocator", "broken.py:A"], "broken.py:2: raised NameError"),
    ],
)
def test_bad_usage_is_one_line(path, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def helper(): ...\n")
    (tmp_path / "broken.py").write_text("\nundefined\n")
    result = invoke("replay", path, *arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_advise_prints_the_promised_keys(path):
    entries = json.loads(invoke("advise", path, "--json").stdout)["advice"]
    assert entries
    assert all(
        {"change", "peak_reserved", "device_allocations", "env", "code"} <= set(entry) for entry in entries
    )


def test_advise_prints_code_that_can_be_pasted_and_sites_as_text(path):
    output = invoke("advise", path).stdout
    assert all(item.paste in output for item in memviz.load(path).advise())
    assert "\x1b" not in output
    assert "[red]app.py:1" in output
