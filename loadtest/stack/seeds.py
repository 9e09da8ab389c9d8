"""The options of the seeded runs."""

import click


def _seeds(context: click.Context, option: click.Parameter, text: str) -> range:
    first, _, end = text.partition(":")
    if not (first.isdecimal() and end.isdecimal() and int(first) < int(end)):
        raise click.BadParameter(f"{text!r} should be A:B, with A below B, such as 0:100.")
    return range(int(first), int(end))


own_pods_option = click.option(
    "--own-pods", is_flag=True, help="Give the tenants Jobs, in Pools with a selector."
)
seeds_option = click.option(
    "--seeds", default="0:100", show_default=True, callback=_seeds, help="A:B, without B."
)
