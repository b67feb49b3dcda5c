import type UPlot from 'uplot';

declare const uPlot: typeof UPlot;

export interface Line {
  label: string;
  /** The name of a colour in style.css. */
  colour: string;
}

const colourOf = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A time chart that follows its container's width and the colour scheme. It imports nothing, so it can be inlined. */
export function createChart(container: HTMLElement, lines: Line[], options: Partial<UPlot.Options> = {}): UPlot {
  const axis = {
    stroke: () => colourOf('muted'),
    grid: { stroke: () => colourOf('rule'), width: 1 },
    ticks: { show: false },
  };
  const size = (): { width: number; height: number } => ({ width: container.clientWidth, height: 220 });
  const series = lines.map(({ label, colour }) => ({
    label,
    width: 2,
    points: { show: false },
    stroke: () => colourOf(colour),
  }));
  const chart = new uPlot(
    {
      ...size(),
      series: [{}, ...series],
      axes: [{ ...axis, space: 90 }, axis],
      scales: { y: { range: (_chart, _min, max) => [0, Math.max(1, max * 1.1)] } },
      ...options,
    },
    [[], ...lines.map(() => [])],
    container,
  );
  new ResizeObserver(() => chart.setSize(size())).observe(container);
  matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => chart.redraw(false));
  return chart;
}
