# A request that is on three nodes as they die is not sent to the fourth.
session: {nodes: [a, b, c, d]}
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - {load: g}
  - {fault: kernel_hangs, times: 3}
  - {submit: g, name: killer, inputs: {x: [[1, 1]]}, error: unavailable, says: [may be the cause]}
  - settle
  - {fault: node_crashes, node: a}
  - settle
  - {fault: node_crashes, node: b}
  - settle
  - {fault: node_crashes, node: c}
  - wait: killer
  - {run: g, inputs: {x: [[1, 1]]}}
