# With no node left, requests wait briefly and then say why. Cancelling reaches a node's kernel.
session: {nodes: [a]}
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - fault: kernel_hangs
  - {run: g, timeout: 50ms, inputs: {x: [[1, 1]]}, error: deadline_exceeded}
  - {run: g, inputs: {x: [[1, 1]]}}
  - {fault: node_crashes, node: a}
  - {run: g, inputs: {x: [[1, 1]]}, error: unavailable, says: [node a]}
  - clear_faults
  - {run: g, inputs: {x: [[1, 1]]}}
