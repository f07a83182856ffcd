// Streamlit's own Plotly element remounts whenever its data changes, which loses the zoom.
// This one updates the plot in place, and reports clicks on heatmap cells.

function loadPlotly() {
  window.dcorlabPlotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "/ui/plotly.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = reject;
    document.head.append(script);
  });
  return window.dcorlabPlotly;
}

const PHONE = matchMedia("(width < 40rem)");
const LINE = /(&#?\w+;|.){1,17}([ /_:-]|$)|(&#?\w+;|.){1,18}/g;  // never ends inside an escaped character

// Panels stand under one another, bars' names wrap, and narrow cells leave their numbers to a tap.
function fitToPhone(layout, traces) {
  const panels = Object.keys(layout).filter((name) => name.startsWith("xaxis")).length;
  if (panels > 1) {
    layout.grid = { ...layout.grid, rows: panels, columns: 1, ygap: 0.42 };
    layout.height = 90 + 230 * panels;
  }
  if (traces[0]?.type === "heatmap" && traces[0].x.length > 6) delete traces[0].texttemplate;
  if (traces[0]?.type === "bar") {
    const tickvals = [...new Set(traces.flatMap((trace) => trace.y))];
    const lines = tickvals.map((name) => name.match(LINE) ?? [name]);
    Object.assign(layout.yaxis, { tickvals, ticktext: lines.map((each) => each.join("<br>")) });
    layout.height = Math.max(layout.height, 110 + 18 * tickvals.length * Math.max(...lines.map((each) => each.length)));
  }
}

export default function ({ parentElement, data, setTriggerValue }) {
  const plot = parentElement.querySelector(".plot");
  const layout = structuredClone(data.figure.layout);
  if (PHONE.matches) fitToPhone(layout, data.figure.data);
  plot.style.height = `${layout.height}px`;

  loadPlotly().then(async (Plotly) => {
    layout.font = { color: getComputedStyle(plot).color, family: "Source Sans, Arial, sans-serif", size: 13 };
    for (const { error_x } of data.figure.data) if (error_x) error_x.color = layout.font.color;  // in either theme
    layout.paper_bgcolor = layout.plot_bgcolor = "rgba(0,0,0,0)";
    await Plotly.react(plot, data.figure.data, layout, { displayModeBar: false });

    plot.removeAllListeners("plotly_click");
    if (data.clickable) plot.on("plotly_click", ({ points }) => setTriggerValue("clicked", points[0].pointIndex));
    plot.resizer ??= new ResizeObserver(() => plot.offsetWidth && Plotly.Plots.resize(plot));
    plot.resizer.observe(plot);
  });
}
