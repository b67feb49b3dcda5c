const PANELS = [
  { title: "Users' requests served", key: 'served', most: 1, show: (share) => `${Math.round(share * 100)}%` },
  { title: 'Their p95 (shorter is better)', key: 'p95', most: 2100, show: (ms) => `${Math.round(ms)} ms` },
  { title: 'Pages in time, share of capacity', key: 'goodput', most: 1, show: (share) => share.toFixed(2) },
];
const COLOURS = ['#0b6e99', '#3b93bb', '#6db7d9', '#c98a2b', '#a9a9a9', '#6f6f6f'];
const [LEFT, PANEL, BAR, ROW] = [150, 245, 175, 15];

/** `runs` is a list of { title, results: [{ name, …figures }] }. Returns an SVG. */
export function chart(runs) {
  const text = (x, y, words, style = '') => `<text x="${x}" y="${y}" ${style}>${words}</text>`;
  const parts = PANELS.map(({ title }, panel) =>
    text(LEFT + panel * PANEL, 24, title, 'font-weight="600" font-size="13"'),
  );
  let y = 34;
  for (const { title, results } of runs) {
    parts.push(
      `<path d="M12 ${y}H888" stroke="#ddd"/>`,
      text(12, (y += 18), title, 'font-weight="600" font-size="12"'),
    );
    results.forEach((result, index) => {
      parts.push(text(LEFT - 10, (y += ROW), result.name, 'text-anchor="end"'));
      PANELS.forEach(({ key, most, show }, panel) => {
        if (result[key] === undefined) return;
        const [x, width] = [LEFT + panel * PANEL, Math.round(Math.min(result[key] / most, 1.05) * BAR)];
        parts.push(`<rect x="${x}" y="${y - 10}" width="${width}" height="11" fill="${COLOURS[index]}"/>`);
        parts.push(text(x + width + 5, y, show(result[key])));
      });
    });
    y += 10;
  }
  const size = `width="900" height="${y + 4}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} viewBox="0 0 900 ${y + 4}" font-family="sans-serif" font-size="11" fill="#222">
<rect ${size} fill="#fff"/>\n${parts.join('\n')}\n</svg>\n`;
}
