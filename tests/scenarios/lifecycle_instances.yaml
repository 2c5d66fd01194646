# Adding a graph again makes room for more requests at once, on the same plan. Another model under its id is refused.
graphs:
  g: {file: models/relu.onnxtxt, options: {max_in_flight: 1}}
  other: models/double.onnxtxt
steps:
  - add: g
  - {fault: kernel_hangs, times: -1}
  - {submit: g, count: 5, inputs: {x: [1]}}
  - settle
  - {expect: g, counts: {in_flight: 1, queued: 4}}
  - add: g
  - settle
  - {expect: g, counts: {instances: 2, in_flight: 2, queued: 3, compiles: 1, loaded_plans: 1}}
  - {add: other, as: g, error: already_exists}
