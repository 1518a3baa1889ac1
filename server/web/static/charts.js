// Draws each `.chart` from its own table (see charts.html). A bucket with no row, or no value, is a gap.
"use strict";

(() => {
  const FONT = `11px ${getComputedStyle(document.body).fontFamily}`;
  const SERIES = ["accent", "violet", "muted"];
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
  const UNITS = {
    share: (value) => `${+(100 * value).toFixed(1)}%`,
    ms: (value) => (value >= 1000 ? `${compact(value / 1000)} s` : value ? `${compact(value)} ms` : "0"),
    count: compact,
    usd: (value) => `$${value && value < 1 && !((value * 100).toFixed(6) % 1) ? value.toFixed(2) : compact(value)}`,
  };
  const utc = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options }).format;
  const day = utc({ day: "numeric", month: "short" });
  const hour = utc({ hour: "2-digit", minute: "2-digit" });
  const month = utc({ month: "short", year: "numeric" });
  const tick = (time, apart) => (apart > 28 * 86400 ? month : time % 86400 ? hour : day)(time * 1000);
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

  // A canvas knows neither var() nor light-dark(), so the page resolves each colour.
  function colour(name) {
    const probe = document.body.appendChild(element("i"));
    probe.style.color = `var(--${name})`;
    const { color } = getComputedStyle(probe);
    probe.remove();
    return color;
  }

  // The rows in the middle of their buckets, with an empty point wherever buckets are missing.
  function points(card, step) {
    return [...card.querySelectorAll("tbody tr")].flatMap((row, at, rows) => {
      const time = +row.dataset.time + step / 2;
      const gap = rows[at + 1]?.dataset.time - row.dataset.time > step;
      return gap ? [{ time, row }, { time: time + step }] : [{ time, row }];
    });
  }

  function bars({ ctx, bbox, data }, x, y, shown, step) {
    const ratio = devicePixelRatio, floor = bbox.top + bbox.height;
    const [whole, partial] = [colour("accent"), colour("warn")];
    const width = Math.max(ratio, Math.min(0.72 * (x(step) - x(0)), 44 * ratio));
    shown.forEach(({ time, row }, at) => {
      if (!row) return;
      const value = data[1][at], left = x(time) - width / 2, top = Math.min(y(value), floor - ratio);
      const complete = !row.cells[1].querySelector(".partial");
      Object.assign(ctx, { fillStyle: whole, globalAlpha: 0.7 });
      if (value !== null) ctx.fillRect(left, top, width, floor - top);
      ctx.globalAlpha = 1;
      if (complete) return;
      ctx.fillStyle = ctx.strokeStyle = partial;
      if (value === null) return ctx.fillText("?", x(time) - ctx.measureText("?").width / 2, floor - 3 * ratio);
      // What is missing has no size, so its mark is the same on every bar.
      const cap = new Path2D(), height = 7 * ratio;
      cap.rect(left, top - height, width, height);
      ctx.save();
      ctx.clip(cap);
      ctx.beginPath();
      for (let from = left - height; from < left + width; from += 4 * ratio) {
        ctx.moveTo(from, top);
        ctx.lineTo(from + height, top - height);
      }
      ctx.stroke();
      ctx.restore();
    });
  }

  // Newest first, so that where names would overlap the later one is shown.
  function marks({ ctx, bbox }, x, releases) {
    const ratio = devicePixelRatio;
    let free = bbox.left + bbox.width;
    ctx.fillStyle = ctx.strokeStyle = colour("muted");
    ctx.setLineDash([3 * ratio, 3 * ratio]);
    for (const { time, name } of releases.toReversed()) {
      const at = Math.round(x(time)) + 0.5, letters = [...name];
      const text = letters.length > 16 ? `${letters.slice(0, 15).join("")}…` : name;
      const { width } = ctx.measureText(text);
      const left = Math.max(0, Math.min(at - width / 2, bbox.left + bbox.width - width));
      ctx.stroke(new Path2D(`M${at} ${bbox.top - 3 * ratio}V${bbox.top + bbox.height}`));
      if (left + width > free) continue;
      ctx.fillText(text, left, bbox.top - 7 * ratio);
      free = left - 6 * ratio;
    }
  }

  function hover(plot, card, shown, releases, step) {
    const tip = plot.over.appendChild(element("dl", { className: "tip facts", hidden: true }));
    const names = [...card.querySelectorAll("th")].map((th) => th.textContent);
    const under = ({ offsetX }) =>
      shown.find(({ time, row }) => row && Math.abs(plot.posToVal(offsetX, "x") - time) <= step / 2);
    plot.over.addEventListener("pointermove", (event) => {
      const point = under(event);
      tip.hidden = !point;
      plot.over.classList.toggle("linked", !!point);
      if (!point) return;
      const facts = [...point.row.cells].map((cell, at) => [names[at], cell.textContent]);
      for (const { time, name } of releases) if (Math.abs(time - point.time) <= step / 2) facts.push(["Release", name]);
      tip.replaceChildren(
        ...facts.flatMap(([name, text]) => [element("dt", { textContent: name }), element("dd", { textContent: text })]),
      );
      const after = event.offsetX < plot.over.clientWidth / 2;
      tip.style.left = `${Math.max(-40, event.offsetX + (after ? 12 : -12 - tip.offsetWidth))}px`;
    });
    plot.over.addEventListener("pointerleave", () => (tip.hidden = true));
    plot.over.addEventListener("click", (event) => under(event)?.row.querySelector("a").click());
  }

  function draw(card) {
    const box = card.querySelector(".plot"), { unit, drawn, since, until } = card.dataset;
    const step = +card.dataset.step, barred = "bars" in card.dataset;
    const shown = points(card, step), tones = SERIES.slice(0, +drawn);
    const releases = [...card.querySelectorAll(".release")].map((mark) => ({
      time: +mark.dataset.time,
      name: mark.querySelector("a").textContent,
    }));
    const times = shown.map(({ time }) => time);
    const columns = tones.map((_, at) =>
      shown.map(({ row }) => row?.cells[at + 1].dataset.value).map((text) => (text ? +text : null)),
    );
    const start = (time) => Math.floor(time / step) * step;
    const period = [start(Math.min(since, times[0] ?? since)), start(Math.max(until - 0.001, times.at(-1) ?? 0)) + step];
    const size = () => ({ width: box.clientWidth, height: box.clientHeight });
    const axis = { font: FONT, stroke: () => colour("muted"), ticks: { show: false } };
    const overlay = (plot) => {
      const [x, y] = ["x", "y"].map((scale) => (value) => plot.valToPos(value, scale, true));
      plot.ctx.save();
      Object.assign(plot.ctx, { font: plot.axes[0].font[0], textAlign: "left", textBaseline: "alphabetic", lineWidth: devicePixelRatio });
      if (barred) bars(plot, x, y, shown, step);
      marks(plot, x, releases);
      plot.ctx.restore();
    };
    const plot = new uPlot({
      ...size(),
      padding: [22, 20, 0, 0],
      legend: { show: false },
      tzDate: (time) => uPlot.tzDate(new Date(time * 1000), "Etc/UTC"),
      cursor: { y: false, drag: { x: false }, points: { show: false }, sync: { key: "page" } },
      scales: {
        x: { range: () => period },
        y: { range: (_, least, most) => [0, unit === "share" ? 1 : 1.1 * most || 1] },
      },
      axes: [
        { ...axis, size: 28, gap: 9, space: 70, grid: { show: false }, values: (_, ticks, a, b, apart) => ticks.map((time) => tick(time, apart)) },
        {
          ...axis,
          space: 30,
          size: (_, texts) => Math.max(52, ...(texts ?? []).map((text) => 7 * text.length + 6)),
          grid: { stroke: () => colour("line"), width: 1 },
          values: (_, ticks) => ticks.map((value) => (columns[0].some((known) => known !== null) ? UNITS[unit](value) : "")),
        },
      ],
      series: [{}, ...tones.map((tone) => {
        const paint = () => colour(tone);
        return barred
          ? { paths: () => null, points: { show: false } }
          : { stroke: paint, width: 1.5, points: { show: true, size: 4, fill: paint } };
      })],
      hooks: { draw: [overlay] },
    }, [times, ...columns], box);
    hover(plot, card, shown, releases, step);
    new ResizeObserver(() => plot.setSize(size())).observe(box);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  }

  document.querySelectorAll(".chart").forEach(draw);

  // A tab changes the address without loading the page, and a new period or tenant should keep that tab.
  document.querySelector(".heading form").addEventListener("formdata", ({ formData }) => {
    const by = new URLSearchParams(location.search).get("by");
    if (by) formData.set("by", by);
  });

  for (const failure of ["htmx:responseError", "htmx:sendError"]) {
    document.addEventListener(failure, ({ target }) => {
      const status = target.querySelector("[role=status]");
      if (status) status.textContent = "This did not load. Load the page again.";
    });
  }
})();
