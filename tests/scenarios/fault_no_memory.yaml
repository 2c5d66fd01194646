# Running out of memory fails one request. The next finds the graph as it was.
session: {devices: "sim:910b2"}
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - {fault: no_memory, times: -1}
  - {run: g, inputs: {x: [[1, 1]]}, error: resource_exhausted}
  - clear_faults
  - {run: g, inputs: {x: [[1, 1]]}}
  - {fault: no_memory, times: -1}
  - {submit: g, count: 3, inputs: {x: {shape: [4096, 2]}}, error: resource_exhausted}
  - settle
  - clear_faults
  - {run: g, inputs: {x: {shape: [4096, 2]}}}
