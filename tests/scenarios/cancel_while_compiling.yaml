# A cancelled request does not wait for its compilation, which still serves the next one.
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - fault: worker_stalls
  - {submit: g, name: r, inputs: {x: [1]}, error: cancelled}
  - settle
  - cancel: r
  - wait: r
  - clear_faults
  - {run: g, inputs: {x: [1]}}
  - {expect: g, counts: {compiles: 1, cancelled: 1}}
