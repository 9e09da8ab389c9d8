"""The wall time of `sublet estimate` on a month of arrivals.

Half come in classes, within five minutes of a weekday's hour, and half at any time. The baseline is a tenth
as many.
"""

import json
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click

from loadtest.benchmarks.measuring import print_header, print_row, spread, timed
from loadtest.stack.servers.sublet import SUBLET

HOUR_S, DAY_S = 3600, 86400
OPTIONS = ("--node", "cpu=16,memory=64Gi", "--boot", "5m", "--json")


def month_of(arrivals: int) -> str:
    random, rows = Random(0), ["arrival,duration,cpu,memory"]
    classes = [day * DAY_S + hour * HOUR_S for day in range(30) if day % 7 < 5 for hour in range(8, 18)]
    for number in range(arrivals):
        at = random.choice(classes) + random.uniform(0, 300) if number % 2 else random.uniform(0, 30 * DAY_S)
        size = random.choice(("0.5,2Gi", "1,4Gi", "2,8Gi"))
        rows.append(f"{at:.2f},{random.lognormvariate(8, 0.7):.0f},{size}")
    return "\n".join(rows)


@click.command(help=__doc__)
@click.option("--arrivals", default=50_000, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def main(arrivals: int, repeats: int) -> None:
    print_header("Arrivals", "Peak nodes", "Wall time", "CPU time")
    with TemporaryDirectory() as scratch:
        for count in (arrivals // 10, arrivals):
            (file := Path(scratch, "arrivals.csv")).write_text(month_of(count))
            command = (*SUBLET, "estimate", file, *OPTIONS)
            printed, times, cpu_times, _ = zip(*(timed(command) for _ in range(repeats)), strict=True)
            peak = max(trial["peakNodes"] for trial in json.loads(printed[0])["trials"])
            print_row(f"{count:,}", peak, spread(times), spread(cpu_times))


if __name__ == "__main__":
    main()
