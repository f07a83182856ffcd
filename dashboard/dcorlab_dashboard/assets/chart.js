// Streamlit's own Plotly element remounts whenever its data changes, which loses the zoom.
// This one updates the plot in place, reports clicks on heatmap cells, and saves SVG and PNG.

function loadPlotly() {
  window.dcorlabPlotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "/ui/plotly.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = reject;
    document.head.append(script);
  });
  return window.dcorlabPlotly;
}

function coloured(layout, text, background) {
  const font = { color: text, family: "Source Sans, Arial, sans-serif", size: 13 };
  return { ...layout, font, paper_bgcolor: background, plot_bgcolor: background };
}

export default function ({ parentElement, data, setTriggerValue }) {
  const plot = parentElement.querySelector(".plot");
  plot.style.height = `${data.figure.layout.height}px`;

  loadPlotly().then(async (Plotly) => {
    const layout = coloured(structuredClone(data.figure.layout), getComputedStyle(plot).color, "rgba(0,0,0,0)");
    await Plotly.react(plot, data.figure.data, layout, { displayModeBar: false });

    plot.removeAllListeners("plotly_click");
    if (data.clickable) plot.on("plotly_click", ({ points }) => setTriggerValue("clicked", points[0].pointIndex));
    plot.resizer ??= new ResizeObserver(() => plot.offsetWidth && Plotly.Plots.resize(plot));
    plot.resizer.observe(plot);

    for (const button of parentElement.querySelectorAll("button[data-format]")) {
      // Saved figures are black on white in either theme, ready for a paper.
      button.onclick = () => Plotly.downloadImage(
        { data: plot.data, layout: coloured(plot.layout, "#000", "#fff") },
        {
          format: button.dataset.format,
          filename: data.name,
          width: plot.offsetWidth,
          height: plot.offsetHeight,
          scale: button.dataset.format === "png" ? 3 : 1,
        },
      );
    }
  });
}
