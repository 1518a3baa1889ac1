// What every page does. A control with `data-key` answers that key, and a form with `data-auto` sends itself when it changes.
"use strict";

const typing = (event) =>
  event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea");

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") event.target.blur();
  if (typing(event)) return;
  const control = [...document.querySelectorAll("[data-key]")].find((c) => c.dataset.key === event.key);
  if (!control || event.repeat) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

document.addEventListener("change", (event) => event.target.closest("form[data-auto]")?.requestSubmit());

// An address names only the filters that are set.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
}, true);
