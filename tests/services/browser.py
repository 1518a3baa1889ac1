"""Debian's Chromium, which can reach only this machine."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.services.process import ServiceMissing

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        raise ServiceMissing("Install Chromium (Debian: apt install chromium)")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        yield browser


@contextmanager
def signed_in(browser, server, token=None, **options):
    """A page in a new profile, signed in by a one-time link. Any error in its console fails the block."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    link = server.http.post("/api/v1/sign-in-links", headers=headers).raise_for_status().json()
    options = {"base_url": server.url, "viewport": {"width": 1440, "height": 900}} | options
    with browser.new_context(**options) as context:
        page, errors = context.new_page(), []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (errors.append("a dialog opened"), dialog.dismiss()))
        context.request.get(link["path"], max_redirects=0)
        yield page
        assert errors == []
