<style>
  text { font: 12px -apple-system, "Segoe UI", "Noto Sans", "DejaVu Sans", Helvetica, Arial, sans-serif; fill: #1f2328 }
  .title { font-size: 15px; font-weight: 600 }
  .muted { fill: #59636e }
  .small { font-size: 11px }
  .label { fill: #fff; font-size: 11px; pointer-events: none }
  .card { fill: #fff; stroke: #d1d9e0 }
  .lane { fill: #f3f5f8 }
  .tick { stroke: #dfe4ea }
  .queue { stroke: #9198a1; stroke-width: 2 }
  .wait, .sample { fill: none; stroke: #39424e; stroke-width: 1.1; stroke-opacity: .75; marker-end: url(#tip) }
  .tip { fill: #39424e }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .muted { fill: #9198a1 }
    .card { fill: #0d1117; stroke: #3d444d }
    .lane { fill: #171d26 }
    .tick { stroke: #2a313c }
    .wait, .sample { stroke: #d1d9e0 }
    .tip { fill: #d1d9e0 }
  }
</style>
<marker id="tip" viewBox="0 0 6 6" refX="5.5" refY="3" markerWidth="5" markerHeight="5" orient="auto">
  <path class="tip" d="M0 0L6 3L0 6z"/>
</marker>
