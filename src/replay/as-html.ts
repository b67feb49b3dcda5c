import { assetAt } from '../admin/assets.js';
import { escapeHtml } from '../util/text.js';
import { formatDuration, SECOND } from '../util/units.js';
import type { Bin } from './measures.js';
import type { Report } from './report.js';
import { headline, sectionsOf, type Section } from './sections.js';

/** One page that needs nothing else. The only data in its script are numbers. */
export function asHtml(report: Report): string {
  const { start, step_s, bins } = report.timeline;
  const step = formatDuration(step_s * SECOND);
  const charts: [title: string, lines: [label: string, colour: string, value: (bin: Bin) => number][]][] = [
    [
      `Requests in each ${step}`,
      [
        ['Forwarded at once', 'forwarded', ({ forwarded, delayed }) => forwarded - delayed],
        ['Delayed', 'queued', ({ delayed }) => delayed],
        ['Refused', 'refused', ({ refused }) => refused],
      ],
    ],
    [
      `The busiest second of each ${step}`,
      [
        ['Without Weir', 'muted', ({ peak_before }) => peak_before],
        ['With Weir', 'forwarded', ({ peak_after }) => peak_after],
      ],
    ],
  ];
  const drawings = charts.map(([, lines], index) => {
    const series = JSON.stringify(lines.map(([label, colour]) => ({ label, colour })));
    const data = JSON.stringify([
      bins.map((_, i) => start + i * step_s),
      ...lines.map(([, , value]) => bins.map(value)),
    ]);
    return `createChart(document.getElementById('chart-${index}'), ${series}, inUtc).setData(${data});`;
  });
  const [outcome, ...rest] = sectionsOf(report).map(sectionAsHtml);
  const asset = (path: string): string => assetAt(path)!.text;
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Weir replay</title>
<link rel="icon" href="data:,">
<style>${asset('/uplot.css')}${asset('/style.css')}</style>
<header><h1>Weir replay</h1><p>${escapeHtml(headline(report))}</p></header>
<main>
${outcome}
${charts.map(([title], index) => `<section><h2>${title}</h2><div id="chart-${index}"></div></section>`).join('\n')}
${rest.join('\n')}
</main>
<script>${asset('/uplot.js')}</script>
<script type="module">${asset('/charts.js')}
const inUtc = { tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), 'Etc/UTC') };
${drawings.join('\n')}
</script>
</html>
`;
}

function sectionAsHtml({ title, sentences = [], table: [headings, ...rows] = [] }: Section): string {
  const row = (tag: string, cells: string[]): string =>
    `<tr>${cells.map((cell, i) => `<${tag}${headings![i]!.startsWith('#') ? ' class="number"' : ''}>${escapeHtml(cell)}</${tag}>`).join('')}</tr>`;
  const head =
    headings &&
    row(
      'th',
      headings.map((heading) => heading.replace('#', '')),
    );
  const table = head ? `<table>${head}${rows.map((cells) => row('td', cells)).join('')}</table>` : '';
  return `<section class="scrolls"><h2>${title}</h2>${table}${sentences.map((sentence) => `<p>${escapeHtml(sentence)}</p>`).join('')}</section>`;
}
