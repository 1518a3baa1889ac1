"""The gateway, the API and access control."""

from hushtrace.server.app import create_app
from hushtrace.server.run import serve

__all__ = ["create_app", "serve"]
