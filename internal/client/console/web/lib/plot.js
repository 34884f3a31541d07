import { html, svg } from '../vendor/lit-html.js'
import { card } from './parts.js'

const HEIGHT = 100

/** @param {string} title @param {string} summary @param {number} width @param {unknown} marks @param {string[]} ends */
const plot = (title, summary, width, marks, ends) =>
  card(
    title,
    html`<svg class="plot" viewBox="0 0 ${width} ${HEIGHT}" preserveAspectRatio="none" role="img" aria-label="${title}: ${summary}">
        <path class="grid" d="M0 1H${width}M0 ${HEIGHT / 2}H${width}" stroke-dasharray="3 4" />${marks}
      </svg>
      <div class="row axis"><span>${ends[0]}</span><span class="end">${ends[1]}</span></div>`,
    summary,
  )

/** Values from 0 to top, in order of time. @param {string} title @param {string} summary @param {number[]} values @param {number} top @param {string[]} ends */
export function linePlot(title, summary, values, top, ends) {
  const points = values.length > 1 ? values : [values[0], values[0]]
  const line = points.map((value, x) => `${x ? 'L' : 'M'}${x} ${HEIGHT - 1 - (value / top) * (HEIGHT - 2)}`).join('')
  const marks = svg`<path d="${line}V${HEIGHT}H0Z" fill="currentColor" opacity="0.12" /><path d=${line} fill="none" stroke="currentColor" stroke-width="1.75" />`
  return plot(title, summary, points.length - 1, marks, ends)
}

/** @param {string} title @param {string} summary @param {{value: number, label: string}[]} bars @param {string[]} ends */
export function barPlot(title, summary, bars, ends) {
  const top = Math.max(...bars.map((bar) => bar.value)) || 1
  const marks = bars.map(({ value, label }, x) => {
    const height = (value / top) * (HEIGHT - 1)
    return svg`<rect x=${x + 0.15} y=${HEIGHT - height} width="0.7" height=${height} fill="currentColor"><title>${label}</title></rect>`
  })
  return plot(title, summary, bars.length, marks, ends)
}
