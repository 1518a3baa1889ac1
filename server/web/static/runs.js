// Choosing two runs, moving by j and k, and a refresh that waits while the reader is at work on the rows.
"use strict";

(() => {
  const rows = document.getElementById("rows");
  if (!rows) return;
  const filters = document.querySelector(".filters");
  const compare = document.querySelector("#chosen button");
  const links = () => [...rows.querySelectorAll("a.id")];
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
  const top = (element) => element.getBoundingClientRect().top;
  let place;
  rows.addEventListener("htmx:beforeSwap", (event) => {
    if (chosen()) event.preventDefault();
    const seen = scrollY > 0 && links().find((link) => top(link) > 0);
    place = seen && { id: seen.id, top: top(seen) };
  });
  rows.addEventListener("htmx:afterSwap", () => {
    const seen = place && document.getElementById(place.id);
    if (seen) scrollBy(0, top(seen) - place.top);
  });
  rows.addEventListener("htmx:afterRequest", ({ detail }) => (detail.successful ? count() : show("Not updating")));

  document.addEventListener("click", ({ target }) => filters.contains(target) || (filters.open = false));
  filters.addEventListener("toggle", () => filters.open && filters.querySelector("select").focus());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") filters.open = false;
    const step = { j: 1, k: -1 }[event.key];
    if (!step || typing(event)) return;
    links()[links().findIndex((link) => link.closest("tr").contains(document.activeElement)) + step]?.focus();
  });
})();
