"""One module for each of the linter's subcommands."""
