"""What surrounds every page: the document, the navigation and the health banner."""

from pathlib import Path
from string import Template

from steptape.dashboard.components import empty, icon
from steptape.dashboard.context import Page, PageContext
from steptape.dashboard.markup import Child, Node, el
from steptape.dashboard.units import plural
from steptape.tracer.errors import NotFoundError, SteptapeError, UnavailableError

ASSETS = Path(__file__).with_name("assets")

# The items in braces are Dash's.
_DOCUMENT = Template("""<!DOCTYPE html>
<html lang="en">
<head>
{%metas%}<title>{%title%}</title>
<link rel="icon" href="$assets/logo.svg">
<link rel="stylesheet" href="$assets/base.css">
<link rel="stylesheet" href="$assets/pages.css">
<script src="$assets/theme.js"></script>
$preloads
</head>
<body>
<noscript>The dashboard needs JavaScript.</noscript>
{%app_entry%}{%config%}{%scripts%}{%renderer%}
<script type="module" src="$assets/main.js"></script>
</body>
</html>""")

LOADING = el("div.page", el("div.skeleton", role="status", aria_label="Loading"), el("div.skeleton"))


def document(assets_url: str) -> str:
    modules = sorted(path.name for path in ASSETS.glob("*.js") if path.name != "theme.js")
    preloads = "".join(f'<link rel="modulepreload" href="{assets_url}/{name}">' for name in modules)
    return _DOCUMENT.substitute(assets=assets_url, preloads=preloads)


def navigation(pending: int, signed_in: bool) -> Node:
    def item(symbol: str, label: str, to: str, also: str | None = None, count: int = 0) -> Node:
        counter = el("b.count", str(count)) if count else None
        return el("NavLink.nav-item", icon(symbol), el("span", label), counter, to=to, also=also, title=label)

    return el(
        "nav.sidebar",
        el("Link.brand", el("span", "Steptape"), to="", aria_label="Steptape"),
        el("h3", "Observe"),
        item("list", "Sessions", "", also="sessions"),
        item("chart", "Overview", "overview"),
        item("tool", "Tools", "tools"),
        item("compare", "Compare", "compare"),
        item("database", "SQL", "sql"),
        el("h3", "Control"),
        item("shield", "Approvals", "approvals", count=pending),
        item("gauge", "Budgets and alerts", "budgets"),
        el("div.spacer"),
        el("ThemeSwitch"),
        el("Anchor.nav-item", icon("leave"), el("span", "Sign out"), to="logout", title="Sign out")
        if signed_in
        else None,
    )


def pending_approvals(context: PageContext) -> int:
    try:
        return len(context.api.approvals())
    except SteptapeError:  # The banner reports it.
        return 0


def banner(context: PageContext) -> Child:
    try:
        health = context.api.health()
    except SteptapeError as error:
        return _banner(str(error))
    sentences = [health["problem"].rstrip(".") + "."] if health["problem"] else []
    if health["problem"] and health["pending"]:
        sentences.append(f"Waiting to be stored: {plural(health['pending'], 'record')}.")
    if health["dropped"]:
        sentences.append(f"Dropped: {plural(health['dropped'], 'record')}.")
    return _banner(" ".join([*sentences, "Steptape's log has more."])) if sentences else None


def _banner(text: str) -> Node:
    return el("div.banner", icon("alert"), el("span", f"Steptape has a problem. {text}"), role="alert")


def problem_page(error: SteptapeError) -> Page:
    """It is drawn again like any page, so it gives way once the cause is gone."""
    title = "Not found" if isinstance(error, NotFoundError) else "This page cannot be shown"
    waiting = " This page tries again by itself." if isinstance(error, UnavailableError) else ""
    back = el("div", el("Link.button", "Go to the sessions", to=""))
    return Page(title, el("div.page", el("div.card", empty("alert", title, f"{error}{waiting}", back))))
