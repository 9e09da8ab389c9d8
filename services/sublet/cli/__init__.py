"""The `sublet` command. Each subcommand imports what it needs only when it runs, so that `--help` is instant.

`commands` and `doctor` hold the subcommands, and `shared` their common options and plumbing. `sublet run`
assembles its services in `process`, or in `embedded` when it runs without Kafka and Kubernetes.
"""

from inspect import cleandoc
from textwrap import indent

import click

from sublet.adapters.files.errors import BadInputError
from sublet.cli.commands import (
    audit,
    bridge,
    completion,
    estimate,
    explain,
    hold,
    import_objects,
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
from sublet.cli.doctor import command as doctor_command
from sublet.cli.examples import EXAMPLES
from sublet.cli.shared.errors import InputError


class _MainGroup(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        # Click would cut a summary at the end of its line.
        cmd.short_help = cmd.short_help or cleandoc(cmd.help or "").partition("\n\n")[0]
        if examples := EXAMPLES.get(str(cmd.name)):
            # After \b, Click leaves a paragraph's lines as they are.
            cmd.epilog = "\b\nFor example:\n" + indent("\n".join(examples), "  ")
        super().add_command(cmd, name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BadInputError as error:
            raise InputError(error) from None


@click.group(
    cls=_MainGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="sublet", message="sublet %(version)s")
def main() -> None:
    """An autoscaler for applications that share one Kubernetes grid. Each has reserved cores, lends them
    while they are idle, and gets them back after a grace period.

    Start with `sublet demo`. The exit status is 0 for success, 1 for a failure, and 2 for bad input.
    """


for command in (
    *(simulate.demo, validate.validate, simulate.simulate, simulate.replay, estimate.estimate),
    *(run.run, doctor_command.doctor, page.page, topics.topics, bridge.bridge),
    *(status.status, explain.explain, usage.usage, record.record, audit.audit),
    *(import_objects.import_objects, release.release),
    *(tasks.submit, tasks.wait, tasks.cancel, hold.hold, worker.worker),
    completion.completion,
):
    main.add_command(command)
