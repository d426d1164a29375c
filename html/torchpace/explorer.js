// Serves the explorer's requests from scripts, which load from disk as well as from a host.
// It also asks for optional files, which would otherwise each log an error.
"use strict";

window.fetch = (address) =>
  new Promise((resolve, reject) => {
    const twin = EXPLORER_FILES[decodeURIComponent(address)];
    if (!twin) return resolve(new Response(null, { status: 404 }));
    const script = document.createElement("script");
    script.src = `explorer/data/${twin}`;
    script.onload = () => {
      resolve(new Response(script.body));
      script.remove();
    };
    script.onerror = () => reject(new TypeError(`Could not load ${address}`));
    document.head.append(script);
  });

const asked = new URLSearchParams(location.search);
document.getElementById("back").hash = asked.get("back") ?? "";
document.getElementById("case").textContent = asked.get("case");

// A case's graph comes far down the page, and only once its data is there.
if (asked.has("case")) {
  const observer = new MutationObserver(() => {
    const graph = document.querySelector("#root .uplot");
    if (!graph) return;
    observer.disconnect();
    requestAnimationFrame(() => graph.scrollIntoView({ block: "center", behavior: "instant" }));
  });
  observer.observe(document.getElementById("root"), { childList: true, subtree: true });
}
