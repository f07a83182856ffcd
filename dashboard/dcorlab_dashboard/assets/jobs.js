// A table of jobs that the dashboard has escaped. Ticks belong to job ids, and outlast refreshes and pages.

// Touch only what changed, so that a refresh takes no click, focus or selected text away.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const alike = shown.cloneNode().isEqualNode(fresh.cloneNode()) && shown.childNodes.length === fresh.childNodes.length;
  if (!alike) return shown.replaceWith(fresh);
  [...fresh.childNodes].forEach((child, position) => patch(shown.childNodes[position], child));
}

export default function ({ parentElement, data, setStateValue }) {
  const holder = parentElement.querySelector(".job-table");
  const fresh = holder.cloneNode();
  fresh.innerHTML = data.table;
  if (holder.firstChild) patch(holder.firstChild, fresh.firstChild);
  else holder.append(fresh.firstChild);

  const ticked = holder.ticked ??= new Set(data.ticked);
  for (const box of holder.querySelectorAll("[data-select]")) box.checked = ticked.has(box.dataset.select);
  holder.onchange = ({ target }) => {
    ticked[target.checked ? "add" : "delete"](target.dataset.select);
    setStateValue("ticked", [...ticked]);
  };
}
