// A Plotly figure in the page's theme and the reader's time zone.
import { h } from "./markup.js";
import { changed, go } from "./router.js";
import { theme } from "./widgets.js";

const CONFIG = { displayModeBar: false };

const localTime = (seconds) => {
  const date = new Date(seconds * 1000);
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, -1);
};

/** Figures name their colours and font as CSS variables, and give times in seconds since the epoch. */
function resolve(json) {
  const style = getComputedStyle(document.documentElement);
  const figure = JSON.parse(json, (key, value) =>
    /color$|^family$/.test(key) && value.startsWith?.("--") ? style.getPropertyValue(value).trim() : value,
  );
  if (figure.layout.xaxis.type === "date") {
    figure.data.forEach((trace) => (trace.x = trace.x.map(localTime)));
    figure.layout.xaxis.range = figure.layout.xaxis.range.map(localTime);
  }
  return figure;
}

/** With `steps`, a click on the nth bar goes to the nth of them. */
export function Plot({ figure, height, steps, label }) {
  const [json, currentTheme] = [JSON.stringify(figure), theme.use()];
  const resolved = React.useMemo(() => resolve(json), [json, currentTheme]);
  // Plotly is large, so the rest of the page is painted first.
  const [painted, setPainted] = React.useState(false);
  React.useEffect(() => void requestAnimationFrame(() => setTimeout(() => setPainted(true))), []);
  const setProps = ({ clickData }) => steps && clickData && go(changed({ step: steps[clickData.points[0].pointIndex] }));
  const graph = { figure: resolved, config: CONFIG, responsive: true, style: { height }, setProps };
  return h("div", { className: "plot", style: { height }, role: "img", "aria-label": label }, painted && h(dash_core_components.Graph, graph));
}
