// Choosing two runs, moving by j and k, and a refresh that waits while the reader is at work on the rows.
"use strict";

(() => {
  const rows = document.getElementById("rows");
  if (!rows) return;
  const filters = document.querySelector(".filters");
  const compare = document.querySelector("#chosen button");
  const chosen = () => rows.querySelectorAll(":checked").length;

  function show(state) {
    const live = document.getElementById("live");
    if (!live) return;
    live.textContent = state;
    live.classList.toggle("still", state !== "Live");
  }

  function count() {
    compare.disabled = chosen() !== 2;
    compare.classList.toggle("primary", !compare.disabled);
    show(chosen() ? "Paused" : "Live");
  }

  rows.addEventListener("change", count);
  addEventListener("pageshow", count);
  rows.addEventListener("htmx:beforeRequest", (event) => {
    const selecting = !getSelection().isCollapsed && rows.contains(getSelection().anchorNode);
    if (document.hidden || chosen() || selecting) event.preventDefault();
  });
  rows.addEventListener("htmx:beforeSwap", (event) => chosen() && event.preventDefault());
  rows.addEventListener("htmx:afterRequest", ({ detail }) => (detail.successful ? count() : show("Not updating")));

  document.addEventListener("click", ({ target }) => filters.contains(target) || (filters.open = false));
  filters.addEventListener("toggle", () => filters.open && filters.querySelector("select").focus());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") filters.open = false;
    const step = { j: 1, k: -1 }[event.key];
    if (!step || typing(event)) return;
    const links = [...rows.querySelectorAll("a.id")];
    links[links.findIndex((link) => link.closest("tr").contains(document.activeElement)) + step]?.focus();
  });
})();
