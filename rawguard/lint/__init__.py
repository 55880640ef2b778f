"""The linter: files -> triggers -> parse -> rules -> ignores -> baseline -> report or fix."""
