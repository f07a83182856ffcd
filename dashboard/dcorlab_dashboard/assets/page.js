// Runs once, before Streamlit's own scripts.

// Left to guess where its server is, a deep link logs two failed requests.
window.__streamlit = { BACKEND_BASE_URL: `${location.origin}/ui` };

// The address follows every edit of a form or a filter. Back should leave the view, not undo those one by one.
const push = history.pushState.bind(history);
const replace = history.replaceState.bind(history);
let pathLeft = null;
history.pushState = (state, title, address) => {
  const { pathname, search } = new URL(address, location);
  if (pathname === location.pathname) return replace(state, title, address);
  // The answer to a click made just before a move names the page that was left, with the new page's query.
  const isLate = pathname === pathLeft && search && search === location.search;
  if (!isLate) push(state, title, address);
};

// One history entry for each move. Streamlit draws whatever address a `popstate` finds.
window.dcorlabGo = (address) => {
  pathLeft = location.pathname;
  (new URL(address, location).href === location.href ? replace : push)({}, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
};

addEventListener("click", (event) => {
  // By the second click of a double click, another button may lie under the pointer.
  if (event.detail > 1 && event.target.closest(".stButton, .stFormSubmitButton, .stPopover")) {
    event.preventDefault();
    return event.stopPropagation();
  }
  const link = event.target.closest("a[data-go]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    window.dcorlabGo(link.href);
    document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
  }
}, true);

// An open page outlives its sign-in, and learns of that from the next request that is refused.
function signInIfRefused(status) {
  if (status === 401) location.replace(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
}
new PerformanceObserver((requests) => requests.getEntries().forEach((each) => signInIfRefused(each.responseStatus)))
  .observe({ type: "resource" });
const checkSignIn = () => fetch("/api/v1/limits").then(({ status }) => signInIfRefused(status), () => {});
for (const type of ["focus", "click"]) addEventListener(type, checkSignIn);
// Signing out in another window ends this one too, untouched as it may be.
setInterval(() => document.querySelector("[data-sign-out]") && checkSignIn(), 3000);
