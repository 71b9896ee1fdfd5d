// Keeps the element #live up to date, and leaves the rest of the page (a half-filled form) alone.
const live = document.getElementById("live");
const offline = document.getElementById("offline");

async function refresh() {
  try {
    const response = await fetch(location.href, { cache: "no-store" });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const news = page.getElementById("live");
    if (!news.isEqualNode(live)) live.replaceChildren(...news.childNodes);
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, 1000);
}

setTimeout(poll, 300);
