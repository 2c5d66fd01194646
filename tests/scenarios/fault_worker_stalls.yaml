# A stalled compilation holds up neither another graph, nor a deadline, nor the removal of its own graph.
graphs: {a: models/relu.onnxtxt, b: models/double.onnxtxt}
steps:
  - add: a
  - add: b
  - fault: worker_stalls
  - {run: a, inputs: {x: [1]}, timeout: 2s, error: deadline_exceeded}
  - {run: b, inputs: {x: [1]}, outputs: {y: [2]}}
  - remove: a
