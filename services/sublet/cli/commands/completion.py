"""`sublet completion`, which prints Click's completion script for a shell."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script for sublet's commands and options.

    Load it from the shell's start-up file. Bash must be 4.4 or later, and zsh must have run compinit.
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "sublet", "_SUBLET_COMPLETE", f"{shell}_source")
