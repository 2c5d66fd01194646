# Gears are compiled when the graph is added. Other shapes take one symbolic plan.
graphs:
  g:
    file: models/dense.onnxtxt
    options:
      gears: [{label: one, shapes: {x: [1, 2]}}, {label: four, shapes: {x: [4, 2]}}]
steps:
  - add: g
  - {expect: g, counts: {compiles: 2, variants: 2}}
  - {run: g, inputs: {x: {shape: [3, 2], values: 1}}}
  - {run: g, inputs: {x: {shape: [5, 2], values: 1}}}
  - {expect: g, counts: {compiles: 3, gear_hits: 0, guard_misses: 1}}
  - {run: g, inputs: {x: [[1, 0]]}, outputs: {y: [[1, 2]]}}
  - {run: g, inputs: {x: {shape: [4, 2], values: 1}}}
  - {expect: g, counts: {compiles: 3, gear_hits: 2}}
