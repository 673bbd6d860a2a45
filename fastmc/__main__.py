"""The command-line interface: ``python -m fastmc bits`` and ``python -m fastmc warm``."""

import argparse
import contextlib
import sys

import fastmc
from fastmc._precompile import precompile_kernels
from fastmc._raw_output import BIT_SOURCES


def _write_bits(options: argparse.Namespace) -> None:
    fastmc.set_num_threads(1)  # the consumer needs the other cores
    with (
        contextlib.suppress(BrokenPipeError),
        open(sys.stdout.fileno(), "wb", closefd=False) as out,
    ):
        out.writelines(chunk.data for chunk in BIT_SOURCES[options.source](options.seed))


def main() -> None:
    """Parse `sys.argv` and run the subcommand."""
    parser = argparse.ArgumentParser(prog="python -m fastmc")
    commands = parser.add_subparsers(required=True)
    bits_parser = commands.add_parser(
        "bits", help="write raw bits to standard output until it is closed"
    )
    bits_parser.add_argument(
        "--source",
        choices=BIT_SOURCES,
        default="default",
        help="the default stream; one of its lanes; 64 neighbouring seeds or stream indices, "
        "interleaved; the first word, or the first 8, of each path of simulate; "
        "or 32 bits from the CDF of each normal",
    )
    bits_parser.add_argument("--seed", type=int, default=0)
    bits_parser.set_defaults(run=_write_bits)
    warm_parser = commands.add_parser("warm", help="precompile all kernels into the disk cache")
    warm_parser.set_defaults(run=lambda _: precompile_kernels())
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
