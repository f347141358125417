// Saving figures and tables as files.

// `makers` has, for each file extension, a function that gives the file's content.
function addSaveButtons(header, title, makers) {
  const buttons = add(header, "span", { className: "save" });
  for (const [extension, make] of Object.entries(makers)) {
    const format = extension.toUpperCase();
    const onclick = async () => download(`${data.scenario} ${title()}`, extension, await make());
    add(buttons, "button", { textContent: format, title: `Save as ${format}`, onclick });
  }
}

function download(name, extension, content) {
  const link = document.createElement("a");
  link.download = `${name.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(0, 100)}.${extension}`;
  link.href = URL.createObjectURL(new Blob([content]));
  link.click();
  URL.revokeObjectURL(link.href);
}

// The byte order mark tells Excel that this is UTF-8.
function csv(rows) {
  return `\ufeff${rows.map((row) => row.map(csvCell).join(",")).join("\r\n")}\r\n`;
}

// The apostrophe keeps a spreadsheet from reading a name as a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
}

async function image(figure, format) {
  const url = await Plotly.toImage(figure, { format, width: 800, height: 480, scale: format === "png" ? 3 : 1 });
  const content = url.slice(url.indexOf(",") + 1);
  return format === "svg" ? decodeURIComponent(content) : Uint8Array.from(atob(content), (each) => each.charCodeAt(0));
}
