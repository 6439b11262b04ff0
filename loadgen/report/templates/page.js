const { figures, files, simulated } = JSON.parse(document.getElementById("data").textContent);

document.querySelectorAll(".chart").forEach((slot, index) => {
  const { data, layout } = figures[index];
  const name = layout.title.text;
  // A saved image leaves the page behind, so each title carries the label.
  layout.title = { text: simulated ? `${name} (simulated)` : name, x: 0.02, font: { size: 15 } };
  const usual = { height: 340, margin: { t: 60, r: 60, b: 50, l: 70 }, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" } };
  const image = { filename: name.toLowerCase().replace(/\W+/g, "-"), scale: 2 };
  Plotly.newPlot(slot, data, { ...usual, ...layout }, { responsive: true, displaylogo: false, toImageButtonOptions: image });
});

for (const [name, content] of Object.entries(files)) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(content, null, 2)], { type: "application/json" }));
  link.download = link.textContent = name;
  document.querySelector("footer").append(link);
}
