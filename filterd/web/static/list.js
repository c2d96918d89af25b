// The list works without this. It adds "tick all" and, under `filterd dev`, shows new mail.

document.addEventListener("change", ({ target }) => {
  if (target.id !== "all") return;
  for (const box of document.querySelectorAll("input[name=id]")) box.checked = target.checked;
});

async function refresh() {
  const list = document.getElementById("list");
  const response = await fetch(list.getAttribute("action"));
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("list");
  if (!fresh || fresh.dataset.state === list.dataset.state) return;
  const ticked = [...list.querySelectorAll("input[name=id]:checked")].map((box) => box.id);
  const focused = document.activeElement.id;
  list.replaceWith(fresh);
  for (const id of ticked) document.getElementById(id)?.click();
  document.getElementById(focused)?.focus();
}

async function poll() {
  // The relay may be restarting; the next round will find it again.
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(poll, 1000);
}

if ("live" in document.getElementById("list").dataset) setTimeout(poll, 1000);
