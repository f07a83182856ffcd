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

export default function ({ parentElement, data, setTriggerValue }) {
  const plot = parentElement.querySelector(".plot");
  plot.style.height = `${data.figure.layout.height}px`;

  loadPlotly().then(async (Plotly) => {
    const font = { color: getComputedStyle(plot).color, family: "Source Sans, Arial, sans-serif", size: 13 };
    const clear = "rgba(0,0,0,0)";
    const layout = { ...structuredClone(data.figure.layout), font, paper_bgcolor: clear, plot_bgcolor: clear };
    await Plotly.react(plot, data.figure.data, layout, { displayModeBar: false });

    plot.removeAllListeners("plotly_click");
    if (data.clickable) plot.on("plotly_click", ({ points }) => setTriggerValue("clicked", points[0].pointIndex));
    plot.resizer ??= new ResizeObserver(() => plot.offsetWidth && Plotly.Plots.resize(plot));
    plot.resizer.observe(plot);
  });
}
