# A model may stand in the scenario, and a tensor in a file beside it.
graphs:
  g:
    text: |
      <ir_version: 10, opset_import: ["": 21]>
      g (float[2, 2] x) => (float[2, 2] y) { y = Transpose(x) }
steps:
  - add: g
  - {run: g, inputs: {x: models/square.npy}, outputs: {y: [[1, 3], [2, 4]]}}
  - {run: g, inputs: {x: {shape: [2, 2], values: [1, 3, 2, 4]}}, outputs: {y: models/square.npy}}
