# A job that crashes every worker is given up after three.
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - {fault: worker_crashes, times: -1}
  - {run: g, inputs: {x: [1]}, error: internal, says: crashing}
  - {expect: session, counts: {faults: 3}}
  - clear_faults
  - {run: g, inputs: {x: [1]}}
