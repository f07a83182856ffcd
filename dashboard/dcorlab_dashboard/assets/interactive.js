// Shows HTML that the dashboard has escaped, and reports clicks on `data-pick` and ticks of `data-select`.
export default function ({ parentElement, data, setStateValue, setTriggerValue }) {
  const holder = parentElement.querySelector(".interactive");
  if (holder.shown !== data) holder.innerHTML = holder.shown = data;

  holder.onclick = (event) => {
    const picked = event.target.closest("[data-pick]");
    if (!picked || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    setTriggerValue("picked", picked.dataset.pick);
  };
  holder.onchange = () => {
    const ticked = holder.querySelectorAll("[data-select]:checked");
    setStateValue("selected", Array.from(ticked, (box) => box.dataset.select));
  };
}
