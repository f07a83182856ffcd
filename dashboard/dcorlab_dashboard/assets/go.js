export default function ({ parentElement, data: address }) {
  if (parentElement.went === address) return;
  parentElement.went = address;
  window.dcorlabGo(address);
  document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
}
