// Registers the widgets that Python may name, then starts Dash.
import { Icon } from "./icons.js";
import { Markup, widgets } from "./markup.js";
import { Inspector, Landing, Player, Span, Step } from "./player.js";
import { Plot } from "./plot.js";
import { Fold, Form, More, Notices, Offline, offline, Part } from "./remote.js";
import { firstRequest, pageShown } from "./router.js";
import { Anchor, Choice, Copy, Countdown, Editor, Link, Menu, NavLink, Picture, Row, Search, ThemeSwitch, Time } from "./widgets.js";

Object.assign(widgets, {
  Anchor, Choice, Copy, Countdown, Editor, Fold, Form, Icon, Inspector, Landing, Link, Menu, More, NavLink, Notices,
  Offline, Part, Picture, Player, Plot, Row, Search, Span, Step, ThemeSwitch, Time,
});

window.steptape = { Markup };
window.dash_clientside = { ...window.dash_clientside, steptape: { firstRequest, pageShown } };

// A page that nobody sees does not ask for updates.
document.addEventListener("visibilitychange", () => dash_clientside.set_props("page-timer", { max_intervals: document.hidden ? 0 : -1 }));

new DashRenderer({
  callback_resolved: (callback, { error }) => callback.clientside_function || offline.set(Boolean(error)),
});
