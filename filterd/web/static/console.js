// Every page works without this.

const all = (selector) => [...document.querySelectorAll(selector)];

// "Tick all" follows the rows, and they follow it.
function showTicks() {
  const boxes = all("input[name=id]");
  const ticked = boxes.filter((box) => box.checked).length;
  const master = document.getElementById("all");
  if (!master) return;
  master.checked = ticked === boxes.length;
  master.indeterminate = ticked > 0 && ticked < boxes.length;
}

// A recipient who was unticked stays so in this tab, whatever view of the message is opened.
const unticked = (box) => `unticked ${location.pathname} ${box.value}`;
for (const box of all("input[type=checkbox][name=to]")) {
  if (sessionStorage.getItem(unticked(box))) box.checked = false;
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "all") for (const box of all("input[name=id]")) box.checked = target.checked;
  if (target.name === "to") sessionStorage.setItem(unticked(target), target.checked ? "" : "yes");
  // Only one message is scored or taught: the one that was given last.
  if (target.id === "text" || target.id === "file") {
    document.getElementById(target.id === "text" ? "file" : "text").value = "";
    document.getElementById("kept")?.remove();
  }
  showTicks();
});

document.addEventListener("submit", ({ target, submitter }) => {
  if (submitter?.formMethod !== "dialog") target.setAttribute("aria-busy", "true");
});
window.addEventListener("pageshow", () => {
  for (const form of all("form")) form.removeAttribute("aria-busy");
  showTicks();
});

// Under `filterd dev`, new mail appears by itself.
async function refresh() {
  const list = document.getElementById("list");
  const response = await fetch(list.getAttribute("action"));
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("list");
  if (!fresh || fresh.dataset.state === list.dataset.state || list.hasAttribute("aria-busy")) return;
  const ticked = all("input[name=id]:checked").map((box) => box.id);
  const focused = document.activeElement.id;
  list.replaceWith(fresh);
  for (const box of all("input[name=id]")) box.checked = ticked.includes(box.id);
  document.getElementById(focused)?.focus({ preventScroll: true });
  showTicks();
}

async function poll() {
  // The relay may be restarting; the next round will find it again.
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(poll, 1000);
}

if (document.querySelector("#list[data-live]")) setTimeout(poll, 1000);
