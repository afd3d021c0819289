"""Each failure prints one line that names flags, and leaves existing files unchanged."""

import io
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from ridgekit.cli import main
from ridgekit.errors import Message, Option

FIT = "fit shops.csv --y y"
COMMAND = [sys.executable, "-m", "ridgekit"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


@pytest.mark.parametrize(
    ("line", "status", "expected_message"),
    [
        ("fit shops.csv", 2, "--formula is required"),
        (f"{FIT} --jsn", 2, "Did you mean '--json'?"),
        (f"{FIT} --alpha 1", 2, "The penalty is --k"),
        (f"{FIT} a", 2, "'a' is not expected"),
        (f"{FIT} --json --csv", 2, "not allowed with"),
        (f"{FIT} --level 95", 2, "such as 0.95"),
        (f"{FIT} --ks 0:1:5", 2, "0 < LOW < HIGH"),
        (f"{FIT} --ks 1:2:999999999999", 2, "COUNT from 2 to 100,000"),
        (f"{FIT} --towards a=1,b", 2, "'b' is not of the form NAME=NUMBER"),
        ("rules --y y", 2, "needs a FILE"),
        ("fit shop.csv --y y", 1, "There is no file 'shop.csv'. Did you mean 'shops.csv'?"),
        ("fit shops.csv --y regoin", 1, "Did you mean 'region'?"),
        ("fit shops.csv --formula '~ a'", 1, "Give --y"),
        (f"{FIT} --k -1", 1, "--k cannot be negative"),
        (f"{FIT} --k gvc", 1, "Did you mean 'gcv'?"),
        (f"{FIT} --k 1 --ks 1,2", 1, "--ks holds candidates for a rule, but --k is a number"),
        (f"{FIT} --k gcv --cv 3", 1, "--cv sets the folds of --k cv, so it has no effect with --k gcv."),
        (f"{FIT} --vif-limit 0", 1, "--vif-limit must be"),
        (f"{FIT} --counts", 1, "--counts says"),
        (f"{FIT} --missing error", 1, "row 7 of 'shops.csv'. Supply the value, or pass --missing drop"),
        (f"{FIT} --interval bias-aware", 1, "--bound is required by, and applies only to"),
        (f"{FIT} --penalty-factors z=1", 1, "--penalty-factors names 'z'"),
        (f"{FIT} --sep ab", 1, "--sep must be one character"),
        ("trace shops.csv --y y --plot t.doc", 1, ".png, .svg or .pdf"),
        ("simulate shops.csv --y y,a", 1, "Give --y one of them"),
        ("simulate shops.csv --y y --replicates 1", 1, "--replicates must be"),
    ],
)
def test_error_messages_name_flags(run, shops, line, status, expected_message):
    result = run(line)
    assert expected_message in result.message
    assert result.status == status


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--save shops.csv", "would overwrite the data"),
        ("--report examples/../shops.csv", "would overwrite the data"),
        ("--output hard_link.csv", "would overwrite the data"),
        ("--save x --report ./x", "--save and --report are both"),
        ("--output absent/x.csv", "directory does not exist"),
        ("--report examples", "it is a directory"),
        ("--save -", "needs a file name"),
        (f"--save {'x' * 300}", "Cannot write"),
    ],
)
def test_invalid_output_path_is_rejected_before_reading_data(run, shops, flags, expected_message):
    os.link("shops.csv", "hard_link.csv")
    initial_state = Path("shops.csv").read_bytes(), set(os.listdir())
    assert expected_message in run(f"fit shops.csv --y no_such_column {flags}").message
    assert (Path("shops.csv").read_bytes(), set(os.listdir())) == initial_state


def test_output_inside_input_directory_is_rejected(run):
    assert "inside the directory" in run("diagnose examples --output examples/cement.csv").message


def test_rejected_request_writes_no_file(run, shops):
    assert "Methods that apply" in run(f"{FIT} --save m --interval cluster").message
    assert not Path("m").exists()


def test_interrupted_write_leaves_no_files(run, shops, monkeypatch):
    initial_state = set(os.listdir())
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    result = run(f"{FIT} --output fit.csv")
    assert (result.status, result.err.splitlines()[-1]) == (130, "ridgekit: error: Interrupted.")
    assert set(os.listdir()) == initial_state


def test_output_is_utf_8_in_any_locale(run, cement, monkeypatch):
    cement.rename(columns={"x1": "größe"}).to_csv("de.csv", index=False)
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(raw := io.BytesIO(), "ascii"))
    assert main(["fit", "de.csv", "--y", "y"]) == 0
    for expected_text in ("σ = ", "R² = ", "größe"):
        assert expected_text in raw.getvalue().decode()


def test_unused_libraries_are_not_imported(run):
    script = """
import sys
from ridgekit.cli import main
main(["fit", "--help"])
assert not {"numpy", "pandas", "polars"} & sys.modules.keys()
for form in ([], ["--json"], ["--csv"]):
    assert main(["fit", "examples/longley.csv", "--y", "Employed", *form]) == 0
assert not {"pandas", "matplotlib", "jinja2", "sklearn", "scipy.stats"} & sys.modules.keys()
"""
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (completed.returncode, completed.stderr) == (0, b"")


@requires_posix
def test_broken_pipe_exits_with_141():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    completed = subprocess.run(
        [*COMMAND, "rules"], stdout=write_descriptor, stderr=subprocess.PIPE, check=False
    )
    os.close(write_descriptor)
    assert completed.returncode == 141
    assert completed.stderr == b"ridgekit: error: The output was closed before all of it was written.\n"


@requires_posix
def test_sigint_interrupts_read_of_standard_input(tmp_path):
    with subprocess.Popen(
        [*COMMAND, "fit", "-", "--y", "y", "--save", "m"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # This exceeds the pipe buffer, so the write returns only once the child process is reading.
        process.stdin.write(b"1,2\n" * 100_000)
        process.stdin.flush()
        for _ in range(3):  # a signal delivered between two reads is handled only after the second
            process.send_signal(signal.SIGINT)
            try:
                process.wait(5)
                break
            except subprocess.TimeoutExpired:
                continue
        assert (process.returncode, process.stderr.read()) == (130, b"ridgekit: error: Interrupted.\n")
    assert not list(tmp_path.iterdir())


def test_linalg_error_is_reported_on_one_line(run, shops, monkeypatch):
    def raise_linalg_error(*_):
        raise np.linalg.LinAlgError("SVD did not converge")

    monkeypatch.setattr("ridgekit.cli.commands.fit.run_command", raise_linalg_error)
    assert "SVD did not converge" in run(FIT).message


def test_warnings_format_only_option_parts_as_flags(run, shops, monkeypatch):
    message = Message("k must be, with scale=False: ", Option("scale", False), ", ", Option("decimal", ","))
    monkeypatch.setattr(
        "ridgekit.cli.commands.fit.run_command", lambda _: warnings.warn(message, stacklevel=1)
    )
    assert run(FIT).err == "ridgekit: note: k must be, with scale=False: --no-scale, --decimal ','\n"
