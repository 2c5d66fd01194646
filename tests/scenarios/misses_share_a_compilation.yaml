# Requests that miss together share one compilation, and hits pass them.
graphs: {g: models/any_rank.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [1, 2]}}
  - fault: worker_stalls
  - {submit: g, name: misses, count: 6, inputs: {x: [[1, 2]]}, outputs: {y: [[-1, -2]]}}
  - settle
  - {run: g, inputs: {x: [3]}, outputs: {y: [-3]}}
  - {expect: session, pending: misses}
  - clear_faults
  - wait: misses
  - {expect: g, counts: {compiles: 2, guard_misses: 1}}
