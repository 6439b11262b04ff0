const { figures, files, stamp } = JSON.parse(document.getElementById("data").textContent);

// Plotly never breaks a line by itself.
const wrap = (text, letters) => text.replace(new RegExp(`(?=.{${letters + 1}})(.{1,${letters}}) `, "g"), "$1<br>");

// Of the points' labels that would be drawn over each other, the first is kept. Hovering still shows them all.
function thinLabels(slot) {
  const kept = [];
  for (const label of slot.querySelectorAll(".textpoint text")) {
    const box = label.getBoundingClientRect();
    const hit = kept.some((b) => box.left < b.right && b.left < box.right && box.top < b.bottom && b.top < box.bottom);
    label.style.visibility = hit ? "hidden" : "";
    if (!hit) kept.push(box);
  }
}

document.querySelectorAll(".chart").forEach(async (slot, index) => {
  const { data, layout } = figures[index];
  const name = layout.title.text;
  const width = slot.clientWidth;
  // A saved image leaves the page behind, so each title carries the label.
  const title = wrap(stamp ? `${name} (${stamp})` : name, Math.floor(width / 9.5));
  const lines = title.split("<br>").length;
  layout.title = { text: title, x: 0.02, y: 1, yanchor: "top", pad: { t: lines > 1 ? 24 : 12 }, font: { size: 16 } };
  for (const [key, axis] of Object.entries(layout).filter(([key]) => /^[xy]axis/.test(key))) {
    axis.ticklabelstandoff = 7;
    if (axis.title) axis.title.text = wrap(axis.title.text, key[0] == "x" ? Math.floor(width / 11) : 34);
  }
  const usual = {
    height: 420,
    margin: { t: 24 + 21 * lines, r: 24, b: 40, l: 40 },
    font: { family: "system-ui, sans-serif", size: 13 },
    colorway: ["#2a6fb0", "#d98e04", "#2e8b57", "#7a5195", "#c8372d", "#17a2b8", "#8c564b", "#e377c2"],
    legend: { orientation: "h", x: 0, y: 0, xref: "container", yref: "container", traceorder: "normal" },
    modebar: { orientation: "v" },
  };
  // The buttons are named, so that none of Plotly's can upload a chart.
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { filename: name.toLowerCase().replace(/\W+/g, "-"), scale: 2 },
  };
  await Plotly.newPlot(slot, data, { ...usual, ...layout }, config);
  thinLabels(slot);
  slot.on("plotly_afterplot", () => thinLabels(slot));
});

for (const [name, content] of Object.entries(files)) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(content, null, 2)], { type: "application/json" }));
  link.download = link.textContent = name;
  document.querySelector("footer").append(link);
}
