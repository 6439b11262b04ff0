const { figures, files, stamp } = JSON.parse(document.getElementById("data").textContent);

document.querySelectorAll(".chart").forEach((slot, index) => {
  const { data, layout } = figures[index];
  const name = layout.title.text;
  // A saved image leaves the page behind, so each title carries the label.
  layout.title = { text: stamp ? `${name} (${stamp})` : name, x: 0.02, y: 0.96, font: { size: 16 } };
  const usual = {
    height: 420,
    margin: { t: 75, r: 60, b: 65, l: 80 },
    font: { family: "system-ui, sans-serif", size: 13 },
    colorway: ["#2a6fb0", "#d98e04", "#2e8b57", "#7a5195", "#c8372d", "#17a2b8", "#8c564b", "#e377c2"],
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    modebar: { orientation: "v" },
  };
  // The buttons are named, so that none of Plotly's can upload a chart.
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { filename: name.toLowerCase().replace(/\W+/g, "-"), scale: 2 },
  };
  Plotly.newPlot(slot, data, { ...usual, ...layout }, config);
});

for (const [name, content] of Object.entries(files)) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(content, null, 2)], { type: "application/json" }));
  link.download = link.textContent = name;
  document.querySelector("footer").append(link);
}
