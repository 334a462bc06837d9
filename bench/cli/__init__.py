"""The `bench` command, one file for each subcommand."""
