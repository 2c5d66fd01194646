# A graph that is added again reads its plan from the cache. A damaged entry is compiled and written again.
cache: true
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - remove: g
  - fault: cache_damaged
  - add: g
  - {run: g, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - {expect: g, counts: {faults: 1, compiles: 1, cache_hits: 0}}
  - remove: g
  - add: g
  - {run: g, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - {expect: g, counts: {compiles: 0, cache_hits: 1}}
