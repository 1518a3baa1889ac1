"""The exit statuses of a command that did its work and has bad news. Status 1 says that it could not."""

FAILED = 3
UNDECIDED = 4
