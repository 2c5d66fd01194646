# A request that uses a variable fails with its node, and leaves the variable as it was.
session: {nodes: [a, b]}
graphs:
  g: {file: models/accumulate.onnxtxt, options: {variables: [{name: sum, input: before, output: after}]}}
steps:
  - add: g
  - {set_variable: sum, value: [1]}
  - {load: g}
  - fault: kernel_hangs
  - {submit: g, name: doomed, device: 0, inputs: {x: [9]}, error: unavailable, says: [node a was lost, does not run twice]}
  - settle
  - {fault: node_crashes, node: a}
  - wait: doomed
  - {run: g, inputs: {x: [2]}, outputs: {y: [-12]}}
  - {expect: g, variables: {sum: [12]}, counts: {retried: 0}}
