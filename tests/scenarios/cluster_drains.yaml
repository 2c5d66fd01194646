# A node that drains answers what it has, so nothing runs twice.
session: {nodes: [a, b], distribute: pipeline}
graphs: {g: models/layers.onnxtxt}
steps:
  - add: g
  - {load: g}
  - {submit: g, name: all, count: 16, inputs: {x: [[1, 2]]}}
  - jobs: 400
  - {fault: node_drains, node: a}
  - wait: all
  - {expect: g, counts: {succeeded: 16, retried: 0}}
