// Sends a file straight to the API, which streams it to disk. Streamlit's uploader would hold it in memory.
const UNREACHABLE = "The upload broke off. Is dcorlab still running?";

export default function ({ parentElement, data, setTriggerValue }) {
  const form = parentElement.querySelector("form");
  const { file, name, architecture, send } = form.elements;
  const progress = form.querySelector("progress");
  const status = form.querySelector("[role=status]");
  const options = form.querySelector("details");

  options.hidden = !data.options;
  options.lastChild.innerHTML ||= data.options;
  architecture.required = data.needs_architecture;
  architecture.parentElement.hidden = !data.needs_architecture;
  file.onchange = () => { name.value = file.files[0]?.name.replace(/(\.tar)?\.[^.]+$/, "") ?? ""; };

  function report(text, level = "") {
    status.textContent = text;
    status.className = level && `notice ${level}`;
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    const [chosen] = file.files;
    const query = new URLSearchParams({ filename: chosen.name });
    if (data.needs_architecture) query.set("architecture", architecture.value.trim());
    for (const box of options.querySelectorAll("[data-option]")) {
      for (const line of box.value.split("\n")) if (line.trim()) query.append(box.dataset.option, line.trim());
    }
    const address = `${data.route}/${encodeURIComponent(name.value.trim())}?${query}`;

    // Ask first: a refusal of the upload itself would arrive only after its last byte.
    const check = await fetch(`${address}&check_size=${chosen.size}`, { method: "PUT" }).catch(() => null);
    if (!check?.ok) return report((await check?.json())?.detail ?? UNREACHABLE, "error");

    const request = new XMLHttpRequest();
    request.open("PUT", address);
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => { progress.value = loaded / total; };
    request.upload.onload = () => { progress.removeAttribute("value"); report("Checking the file…"); };
    request.onloadend = () => {
      progress.hidden = true;
      send.disabled = false;
      if (request.status < 200 || request.status >= 300) {
        options.open ||= request.status === 422;  // a doubt that an option may settle
        return report(request.response?.detail ?? UNREACHABLE, "error");
      }
      report(`Uploaded ${request.response.name}.`, "info");
      form.reset();
      options.open = false;
      setTriggerValue("uploaded", request.response.name);
    };
    progress.hidden = false;
    send.disabled = true;
    report("Uploading…");
    request.send(chosen);
  };
}
