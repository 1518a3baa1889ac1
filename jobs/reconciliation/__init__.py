"""Providers' bills against the ledger. `files` reads them in the CLI; `books` compares them in the server."""
