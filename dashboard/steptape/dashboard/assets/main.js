// Registers the widgets that Python may name, then starts Dash.
import { Icon } from "./icons.js";
import { Markup, widgets } from "./markup.js";
import { Inspector, Player, Span, Step } from "./player.js";
import { Plot } from "./plot.js";
import { Fold, Form, More, Notices, Offline, offline, Part } from "./remote.js";
import { firstRequest, pageShown } from "./router.js";
import { Anchor, Choice, Copy, Countdown, Editor, Landing, Link, Menu, NavLink, Picture, Row, Search, ThemeSwitch, Time } from "./widgets.js";

Object.assign(widgets, {
  Anchor, Choice, Copy, Countdown, Editor, Fold, Form, Icon, Inspector, Landing, Link, Menu, More, NavLink, Notices,
  Offline, Part, Picture, Player, Plot, Row, Search, Span, Step, ThemeSwitch, Time,
});

window.steptape = { Markup };
window.dash_clientside = { ...window.dash_clientside, steptape: { firstRequest, pageShown } };

// A page that nobody sees does not ask for updates.
document.addEventListener("visibilitychange", () => dash_clientside.set_props("page-timer", { max_intervals: document.hidden ? 0 : -1 }));

function onAnswer(callback, { error }) {
  if (callback.clientside_function) return;
  offline.set(Boolean(error));
  // A timer rests while its callback runs, and Dash wakes it only after a success.
  if (error) ["page-timer", "status-timer"].forEach((timer) => dash_clientside.set_props(timer, { disabled: false }));
}

new DashRenderer({ callback_resolved: onAnswer });
