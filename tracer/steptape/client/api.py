"""A client for Steptape's control API."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

import httpx

from steptape.client.environment import is_loopback
from steptape.tracer import errors, jsontext
from steptape.tracer.store.base import Rows

Json = dict[str, Any]

ERRORS: Mapping[int, type[errors.SteptapeError]] = {
    400: errors.InputError,
    401: errors.UnauthorizedError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
}


class ControlClient:
    """Every method raises a SteptapeError when the server refuses or does not answer.

    A `session` is an id, a unique prefix or `last`. One client can be shared between threads.
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = url.rstrip("/")
        self.token = token
        self._http = httpx.Client(
            headers={"authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(600, connect=5),
            trust_env=not is_loopback(url),
            # Loading certificates takes longer than most calls, and plain HTTP needs none.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http://") else True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def sql(self, sql: str) -> Rows:
        return Rows(**self.call("POST", "/api/sql", {"sql": sql}))

    def start_session(
        self, name: str | None = None, limits: Json | None = None, upstreams: Mapping[str, str] | None = None
    ) -> str:
        """The id of a new session, for an app to use in `/s/ID/`."""
        body = {"name": name, "limits": limits or {}, "upstreams": upstreams or {}}
        return str(self.call("POST", "/api/sessions", body)["id"])

    def session(self, session: str) -> Json:
        """Its row of the `sessions` view."""
        return dict(self.call("GET", session_path(session)))

    def delete_session(self, session: str) -> str:
        return str(self.call("DELETE", session_path(session))["id"])

    def stop_session(self, session: str) -> str:
        return str(self.call("POST", session_path(session, "stop"))["id"])

    def set_limits(self, session: str, limits: Json) -> str:
        """`limits` has any of `max_steps`, `max_total_tokens` and `max_cost_usd`. It also lifts a stop."""
        return str(self.call("POST", session_path(session, "limits"), limits)["id"])

    def detach(self, step_id: str) -> str:
        """Move the step's agent to a session of its own, and give that session's id."""
        return str(self.call("POST", f"/api/steps/{quote(step_id, safe='')}/detach")["session"])

    def budgets(self) -> list[Json]:
        return list(self.call("GET", "/api/budgets"))

    def approvals(self, *, expired: bool = False) -> list[Json]:
        """Those that wait for a decision, or else those that expired without one."""
        return list(self.call("GET", "/api/approvals" + ("?expired=true" if expired else "")))

    def decide(self, approval: str, decision: Literal["approve", "deny"], reason: str | None = None) -> Json:
        body = {"decision": decision, "reason": reason}
        return dict(self.call("POST", f"/api/approvals/{quote(approval, safe='')}", body))

    def test_alerts(self) -> list[Json]:
        """Send a test alert. Gives each target, with its error if it has one."""
        return list(self.call("POST", "/api/alerts/test"))

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Any route that takes and gives JSON."""
        content = None if body is None else jsontext.dumps_exact(body)
        with self.stream(
            method, path, content=content, headers={"content-type": "application/json"}
        ) as reply:
            try:
                return jsontext.loads(reply.read())
            except errors.UnreadableError:
                raise errors.UnavailableError(f"{self.url} does not answer as Steptape does.") from None

    def download(self, method: str, path: str, target: Path) -> None:
        """Write a route's reply to a file, which is replaced only once the whole reply has come."""
        draft = target.with_name(f".{target.name}.part")
        try:
            with self.stream(method, path) as reply, draft.open("wb") as file:
                file.writelines(reply.iter_bytes())
            draft.replace(target)
        except OSError as error:
            raise errors.InputError(f"Cannot write {target}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Any route, with httpx's options. The reply is a success, and its body is still to be read."""
        try:
            with self._http.stream(method, self.url + path, **options) as reply:
                if not reply.is_success:
                    raise self._error(reply)
                yield reply
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise errors.UnavailableError(f"No Steptape server answers at {self.url}: {error}") from None

    def _error(self, reply: httpx.Response) -> errors.SteptapeError:
        try:
            message = jsontext.loads(reply.read())["error"]["message"]
        except (errors.UnreadableError, LookupError, TypeError):
            return errors.UnavailableError(f"{self.url} answered {reply.status_code} {reply.reason_phrase}.")
        other = errors.UnavailableError if reply.is_server_error else errors.InputError
        return ERRORS.get(reply.status_code, other)(message)


def session_path(session: str, *rest: str) -> str:
    if not session.strip("."):
        raise errors.InputError("Name a session by its id, a prefix of its id, or `last`.")
    return "/".join(["/api/sessions", quote(session, safe="", errors="replace"), *rest])
