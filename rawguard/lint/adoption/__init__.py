"""What `rawguard init` learns about a project, and the texts that it writes there."""
