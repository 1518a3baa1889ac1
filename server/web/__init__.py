"""The web pages: rendered here, over the same queries as the API."""
