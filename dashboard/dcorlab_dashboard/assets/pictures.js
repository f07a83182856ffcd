// Shows a gallery that markup.py has escaped, and reports which picture was clicked.
export default function ({ parentElement, data, setTriggerValue }) {
  const holder = parentElement.querySelector(".pictures");
  if (holder.shown !== data) holder.innerHTML = holder.shown = data;
  holder.onclick = (event) => {
    const picture = event.target.closest("[data-pick]");
    if (picture) setTriggerValue("picked", picture.dataset.pick);
  };
}
