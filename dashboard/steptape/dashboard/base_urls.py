"""The lines that point an app at this server."""

import shlex

from steptape.client.environment import Vendor, prefix_url
from steptape.dashboard import context
from steptape.dashboard.query import address


def server_url() -> str:
    return context.origin() + address().removesuffix("/ui/")


def base_url(upstream: str, prefix: str = "") -> str:
    """The visitor's own token is never put in a page, so where one is needed its place is marked."""
    return prefix_url(
        server_url(), f"{prefix}/{upstream}", "TOKEN" if context.visitor().is_signed_in else None
    )


def assignment(vendor: Vendor, prefix: str = "") -> str:
    """For a shell."""
    return f"{vendor.variables[0]}={shlex.quote(base_url(vendor.upstream, prefix) + vendor.suffix)}"
