"""How long `sublet --help` takes, beside an interpreter that does nothing."""

import sys
from pathlib import Path

import click

from loadtest.benchmarks.measuring import print_header, print_row, spread, timed

SUBLET = str(Path(sys.executable).with_name("sublet"))
COMMANDS = {
    "python -c pass": (sys.executable, "-c", "pass"),
    "sublet --help": (SUBLET, "--help"),
    "sublet run --help": (SUBLET, "run", "--help"),
    "sublet --version": (SUBLET, "--version"),
}


@click.command(help=__doc__)
@click.option("--repeats", type=click.IntRange(1), default=15, show_default=True)
def main(repeats: int) -> None:
    # Interleave the commands, so that a busy moment on the machine slows all of them alike.
    rounds = [{title: timed(command) for title, command in COMMANDS.items()} for _ in range(repeats)]
    print_header("Command", "Wall time", "CPU time")
    for title in COMMANDS:
        _, times, cpu_times, _ = zip(*(each[title] for each in rounds), strict=True)
        print_row(f"`{title}`", spread(times), spread(cpu_times))


if __name__ == "__main__":
    main()
