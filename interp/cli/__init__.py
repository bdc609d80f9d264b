"""The commands. Each imports its work late, so that `--help` does not wait for torch."""
