"""The dashboard as an ASGI app. It keeps nothing between requests, so any proxy can answer any of them."""

import logging
import mimetypes
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast
from urllib.parse import unquote

import flask
from a2wsgi import WSGIMiddleware
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from starlette.types import ASGIApp
from xxhash import xxh3_64_hexdigest

from steptape.client.api import ControlClient
from steptape.dashboard import frame, routes
from steptape.dashboard.context import ActionResult, Page, PageContext
from steptape.dashboard.markup import Markup, el
from steptape.tracer.errors import NotFoundError, SteptapeError
from steptape.tracer.jsontext import dumps
from steptape.tracer.store.base import Store

logger = logging.getLogger(__name__)

ROOT = "/ui/"
TOKEN_COOKIE = "steptape_token"
STATUS_REFRESH_MS = 2000
# A page that is slow to draw is drawn less often, so that it takes at most a tenth of one thread's time.
REST_PER_WORK = 9
WORKERS = 6

# Plotly writes inline styles. Nothing else is inline, and nothing comes from another host.
SECURITY_HEADERS = {
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def create_dashboard(store: Store, api_url: str, prefix: str) -> ASGIApp:
    """`prefix` is the path that a reverse proxy strips before a request arrives, or ""."""
    dash = _create_dash(prefix + ROOT)
    _Dashboard(store, api_url).serve_on(dash)
    return cast(ASGIApp, WSGIMiddleware(dash.server, workers=WORKERS))


def _create_dash(public_root: str) -> Dash:
    # Windows takes this from its registry, and browsers refuse a module of any other type.
    mimetypes.add_type("text/javascript", ".js")
    dash = Dash(
        __name__,
        routes_pathname_prefix=ROOT,
        requests_pathname_prefix=public_root,
        assets_folder=str(frame.ASSETS),
        include_assets_files=False,
        index_string=frame.document(f"{public_root}assets"),
        title="Steptape",
        update_title=None,
        add_log_handler=False,
        enable_mcp=False,
        shared_storage=None,
    )
    dash.renderer = ""  # assets/main.js starts it, once the widgets are there.
    dash.layout = _layout()
    return dash


def _layout() -> html.Div:
    return html.Div(
        [
            Markup("navigation", frame.navigation(pending=0, signed_in=False)),
            html.Main([Markup("offline", el("Offline")), Markup("banner"), Markup("page", frame.LOADING)]),
            Markup("notices", el("Notices")),
            dcc.Store("address"),
            dcc.Store("shown"),
            dcc.Interval(id="page-timer", interval=2000),
            dcc.Interval(id="status-timer", interval=STATUS_REFRESH_MS),
        ],
        id="app",
        className="app",
    )


class _Dashboard:
    def __init__(self, store: Store, api_url: str) -> None:
        self._store = store
        self._api_url = api_url

    def serve_on(self, dash: Dash) -> None:
        self._add_callbacks(dash)
        server: flask.Flask = dash.server
        server.get(f"{ROOT}_parts/<name>")(self._part)
        server.get(f"{ROOT}_files/<name>")(self._file)
        server.post(f"{ROOT}_actions/<name>")(self._action)
        server.after_request(_add_headers)

    def _add_callbacks(self, dash: Dash) -> None:
        in_browser = cast(Callable[..., None], dash.clientside_callback)
        in_browser(
            ClientsideFunction("steptape", "firstRequest"), Output("address", "data"), Input("app", "id")
        )
        in_browser(
            ClientsideFunction("steptape", "pageShown"), Input("shown", "data"), prevent_initial_call=True
        )
        # A timer rests while its callback runs: Dash would drop a slow answer for the next tick's.
        dash.callback(
            Output("page", "tree"),
            Output("shown", "data"),
            Output("page-timer", "interval"),
            Input("address", "data"),
            Input("page-timer", "n_intervals"),
            State("shown", "data"),
            running=[(Output("page-timer", "disabled"), True, False)],
        )(self._draw_page)
        dash.callback(
            Output("navigation", "tree"),
            Output("banner", "tree"),
            Input("status-timer", "n_intervals"),
            running=[(Output("status-timer", "disabled"), True, False)],
        )(self._draw_status)

    def _draw_page(self, address: dict[str, Any], _tick: int | None, shown: dict[str, Any] | None) -> Any:
        started = time.monotonic()
        with self._context(address["parameters"], address["base_url"], address["utc_offset_s"]) as context:
            page = _page(context, address["path"])
        tree = dumps(el("div.view", page.node, key=address["path"]))
        now = {"title": page.title, "digest": xxh3_64_hexdigest(tree.encode()), "address": address}
        rest_ms = 1000 * max(page.refresh_s, REST_PER_WORK * (time.monotonic() - started))
        unchanged = shown is not None and shown["digest"] == now["digest"]
        return no_update if unchanged else tree, no_update if now == shown else now, round(rest_ms)

    def _draw_status(self, _tick: int | None) -> tuple[str, str]:
        with self._context({}) as context:
            navigation = frame.navigation(frame.pending_approvals(context), signed_in=bool(context.api.token))
            return dumps(navigation), dumps(frame.banner(context))

    def _part(self, name: str) -> flask.Response:
        with self._context(flask.request.args) as context:
            return _answer(lambda: ActionResult(node=_named(routes.PARTS, name)(context)))

    def _action(self, name: str) -> flask.Response:
        request = flask.request
        if "x-steptape-action" not in request.headers:  # Another site's form cannot send this.
            flask.abort(403)
        request.max_form_memory_size = None
        upload = request.files["file"].stream if "file" in request.files else None
        with self._context(request.form, upload=upload) as context:
            return _answer(lambda: _named(routes.ACTIONS, name)(context))

    def _file(self, name: str) -> flask.Response:
        with self._context(flask.request.args) as context:
            try:
                return _named(routes.FILES, name)(context)
            except SteptapeError as error:
                return flask.Response(str(error), error.status, mimetype="text/plain")

    @contextmanager
    def _context(self, parameters: Mapping[str, str], *others: Any, **named: Any) -> Iterator[PageContext]:
        with ControlClient(self._api_url, _token(flask.request)) as api:
            yield PageContext(self._store, api, parameters, *others, **named)


def _token(request: flask.Request) -> str | None:
    bearer = request.authorization.token if request.authorization else None
    return bearer or unquote(request.cookies.get(TOKEN_COOKIE, "")) or None


def _named(handlers: Mapping[str, routes.Handler[routes.T]], name: str) -> routes.Handler[routes.T]:
    if name not in handlers:
        raise NotFoundError(f"The dashboard has nothing named {name!r}.")
    return handlers[name]


def _page(context: PageContext, path: str) -> Page:
    try:
        return routes.page(context, path)
    except Exception as error:
        return frame.problem_page(_explained(error))


def _answer(work: Callable[[], ActionResult]) -> flask.Response:
    """A refusal is an answer for the page to show, so its status is 200 too."""
    try:
        result = work()
    except Exception as error:
        result = ActionResult(error=str(_explained(error)))
    return flask.Response(dumps(result), mimetype="application/json", headers={"cache-control": "no-store"})


def _explained(error: Exception) -> SteptapeError:
    if isinstance(error, SteptapeError):
        return error
    logger.error("The dashboard failed", exc_info=error)
    return SteptapeError("The dashboard failed here. Steptape's log has the cause; traffic is not affected.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(SECURITY_HEADERS)
    if response.mimetype == "image/svg+xml":  # Or the browser asks for the icon again at each step.
        response.headers["cache-control"] = "max-age=86400"
    return response
