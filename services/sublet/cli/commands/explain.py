"""`sublet explain`, which tells the history of one object."""

from datetime import tzinfo
from pathlib import Path
from typing import Unpack, get_args

import click

from sublet.cli.shared import event_source
from sublet.cli.shared.errors import InputError
from sublet.cli.shared.options import policy_option


@click.command()
@click.argument("words", metavar="[task|worker|pool|node] NAME", nargs=-1, required=True)
@click.option("--tenant", metavar="NAME", help="The tenant, if several have an object of this name.")
@click.option("--last", type=click.IntRange(1), default=40, show_default=True, help="Lines of history.")
@event_source.at_option
@event_source.zone_option
@policy_option
@event_source.source_options
def explain(
    words: tuple[str, ...],
    tenant: str | None,
    last: int,
    at: str | None,
    zone: tzinfo,
    policy: Path | None,
    **flags: Unpack[event_source.SourceFlags],
) -> None:
    """Show what has happened to a task, worker, pool or node, why, and what state it is in now.

    The kind is needed only when objects of several kinds have the same name.
    """
    from sublet.history.explain.explainer import Explainer, UnresolvedNameError
    from sublet.history.explain.past_events import SubjectKind

    kind = next((each for each in get_args(SubjectKind) if words[:-1] == (each,)), None)
    if len(words) > 1 and kind is None:
        raise click.UsageError("Give one name, alone or after task, worker, pool or node.")
    then = event_source.time_in(zone, "--at", at)
    view = event_source.new_view(policy)
    with event_source.open_history(flags, view) as source:
        explainer = Explainer(view, words[-1], kind, tenant, zone, last)
        for envelope in source.events(view, then):
            explainer.on_event(envelope)
        try:
            click.echo(explainer.answer(source.now if then is None else then, source.events(view, then)))
        except UnresolvedNameError as error:
            raise InputError(error) from None
