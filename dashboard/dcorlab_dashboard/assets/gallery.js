// Galleries that the dashboard has escaped. A picture, a row or the page opens at full size, to be saved.
const SMALLEST_CELL = 224;
const GAP = 8;

// Datasets' pictures are shown as thumbnails, which come in larger sizes too.
const fullSize = (address) => address.includes("/thumbnail?") ? `${address}&size=1024` : address;

async function load(thumbnail, overlay) {
  const image = new Image();
  image.src = fullSize(overlay ? thumbnail.src : thumbnail.dataset.plain ?? thumbnail.src);
  await image.decode();
  return image;
}

function newCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
}

async function drawPicture(thumbnail, overlay) {
  const image = await load(thumbnail, overlay);
  const context = newCanvas(image.width, image.height);
  context.drawImage(image, 0, 0);
  return context.canvas;
}

function wrap(context, text, width) {
  return text.split(" ").filter(Boolean).reduce((lines, word) => {
    const longer = `${lines.at(-1)} ${word}`;
    return lines.length && context.measureText(longer).width <= width ? lines.with(-1, longer) : [...lines, word];
  }, []);
}

// The columns' names, and then each row as its label, its pictures and their captions.
async function drawRows(rows, overlay) {
  const figures = rows.map((row) => [...row.querySelectorAll("figure:has(img)")]);
  const images = await Promise.all(figures.map((row) => Promise.all(row.map((each) => load(each.querySelector("img"), overlay)))));
  const largest = Math.max(...images.flat().flatMap((image) => [image.width, image.height]));
  const cell = largest * Math.ceil(SMALLEST_CELL / largest);
  const line = Math.round(cell / 13);
  const width = Math.max(...figures.map((row) => row.length)) * (cell + GAP) + GAP;
  const left = (column) => GAP + column * (cell + GAP);

  function paint(context) {
    let y = GAP;
    function write(texts, room, weight) {
      context.font = `${weight} ${0.78 * line}px Arial, sans-serif`;
      const blocks = texts.map((text) => wrap(context, text, room));
      blocks.forEach((lines, column) => lines.forEach((text, at) => context.fillText(text, left(column), y + (at + 0.8) * line, room)));
      y += line * Math.max(...blocks.map((lines) => lines.length)) + GAP / 2;
    }
    Object.assign(context, { fillStyle: "#fff", imageSmoothingEnabled: cell === largest });
    context.fillRect(0, 0, width, context.canvas.height);
    context.fillStyle = "#000";
    write(figures[0].map((figure) => figure.dataset.column), cell, "bold");
    rows.forEach((row, at) => {
      write([row.querySelector(".label").textContent], width - 2 * GAP, "italic");
      images[at].forEach((image, column) => {
        const scale = cell / Math.max(image.width, image.height);
        context.drawImage(image, left(column), y, image.width * scale, image.height * scale);
      });
      y += cell;
      write(figures[at].map((figure) => figure.querySelector("figcaption").textContent), cell, "normal");
    });
    return y;
  }
  const context = newCanvas(width, paint(newCanvas(1, 1)));  // a dry run finds the height
  paint(context);
  return context.canvas;
}

function enlarge(dialog, draw, hasOverlay, fileName) {
  const [overlay, save, view] = ["input", ".save", ".view"].map((part) => dialog.querySelector(part));
  overlay.parentElement.hidden = !hasOverlay;
  overlay.checked = true;
  overlay.onchange = async () => {
    const wanted = dialog.wanted = draw(overlay.checked).catch(() => null);
    save.disabled = true;
    const canvas = await wanted;
    if (wanted !== dialog.wanted) return;
    view.replaceChildren(canvas ?? "A picture could not be loaded.");
    save.disabled = !canvas;
  };
  save.onclick = () => view.firstChild.toBlob((file) => {
    const download = `${fileName}${overlay.checked ? "" : "-plain"}.png`;
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download }).click();
  });
  dialog.onclick = ({ target }) => { if (target.matches("dialog, .close")) dialog.close(); };
  view.replaceChildren();
  dialog.showModal();
  overlay.onchange();
}

export default function ({ parentElement, data }) {
  const holder = parentElement.querySelector(".galleries");
  holder.onclick = ({ target }) => {
    const picked = target.closest("[data-pick]");
    if (picked) {
      const address = new URL(location);
      address.searchParams.set(data.parameter, picked.dataset.pick);
      window.dcorlabGo(address);
    } else if (target.matches("img")) {
      target.closest("figure").querySelector(".enlarge").click();
    }
  };
  if (holder.shown === data.html) return;
  holder.innerHTML = holder.shown = data.html;

  function addButton(parent, label, part, draw, scope) {
    const button = Object.assign(document.createElement("button"), { className: "enlarge", title: label, ariaLabel: label });
    const hasOverlay = Boolean(scope.querySelector("[data-plain]"));
    button.onclick = () => enlarge(parentElement.querySelector("dialog"), draw, hasOverlay, `${data.name}-${part}`);
    parent.append(button);
  }
  const rows = [...holder.querySelectorAll(".row:has(img)")];
  holder.querySelectorAll("figure img").forEach((image, at) => {
    const figure = image.closest("figure");
    addButton(figure, "Enlarge picture", `picture${at + 1}`, (overlay) => drawPicture(image, overlay), figure);
  });
  rows.forEach((row, at) => {
    addButton(row.querySelector(".label"), "Enlarge row", `row${at + 1}`, (overlay) => drawRows([row], overlay), row);
  });
  if (rows.length > 1) addButton(holder, "Enlarge page", "all", (overlay) => drawRows(rows, overlay), holder);
}
