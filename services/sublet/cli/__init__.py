"""The `sublet` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import click

from sublet.cli.commands import (
    audit,
    bridge,
    completion,
    estimate,
    explain,
    hold,
    page,
    record,
    release,
    run,
    simulate,
    status,
    tasks,
    topics,
    usage,
    validate,
    worker,
)
from sublet.cli.doctor.command import doctor
from sublet.cli.examples import GroupWithExamples


@click.group(
    cls=GroupWithExamples, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="sublet", message="sublet %(version)s")
def main() -> None:
    """Applications share one Kubernetes grid: each keeps its reserved cores, lends them while idle, and gets
    them back after a grace window.

    Start with `sublet demo`. Exit status: 0 done, 1 failed, 2 bad input.
    """


for command in (
    *(simulate.demo, validate.validate, simulate.simulate, simulate.replay, estimate.estimate),
    *(run.run, doctor, page.page, topics.topics, bridge.bridge),
    *(status.status, explain.explain, usage.usage, record.record, audit.audit),
    release.release,
    *(tasks.submit, tasks.wait, tasks.cancel, hold.hold, worker.worker),
    completion.completion,
):
    main.add_command(command)
