"""The release gate: six kinds of evidence on a candidate, each with its own verdict."""
