"""Runs Python code in a subprocess."""

import os
import subprocess
import sys
import textwrap


def start(code, *, cwd=None, executable=sys.executable, **environment):
    """Start a Python subprocess that runs `code`, with additional environment variables."""
    return subprocess.Popen(
        [executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    """Wait for `process`, assert that it succeeded, and return its standard output."""
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return stdout.strip()


def run(code, **keywords):
    return output_of(start(code, **keywords))
