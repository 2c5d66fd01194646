# Stages on this process's own devices, beside a node and then without it.
session: {devices: [sim, sim], nodes: [a], distribute: pipeline}
graphs: {g: models/layers.onnxtxt}
steps:
  - add: g
  - {submit: g, name: all, count: 6, inputs: {x: [[1, 2]]}}
  - jobs: 500
  - {fault: node_crashes, node: a}
  - wait: all
  - remove: g
