"""The subcommands, one module for each command or small family. `sublet.cli` registers them."""
