# The client reaches both nodes, but they cannot reach each other. The stages are placed again without the later one.
session: {nodes: [a, b], distribute: pipeline}
graphs: {g: models/layers.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [[1, 1]]}}
  - {fault: node_cut_off, node: a, peer: b}
  - {submit: g, name: stuck, count: 3, inputs: {x: [[1, 2]]}}
  - advance: 3500ms
  - {expect: g, ended: [stuck], counts: {succeeded: 4, retried: 3, available_devices: 1}}
