"""The linter. docs/architecture.md follows a file through it, from discovery to report."""
