# A wrong input fails its own request, and says what is wrong.
graphs: {g: models/dense.onnxtxt}
steps:
  - add: g
  - {submit: g, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - {run: g, inputs: {z: [[1, 1]]}, error: invalid_argument, says: ["no input 'z'", "'x'"]}
  - {run: g, inputs: {x: [1, 1, 1]}, error: invalid_argument, says: "float32[N,2]"}
  - {run: g, inputs: {x: {shape: [1, 2], dtype: int32}}, error: invalid_argument, says: int32}
  - {run: g, error: invalid_argument, says: missing}
  - {run: g, inputs: {x: [[1, 1]]}, device: 1, error: invalid_argument}
  - settle
  - {expect: g, counts: {succeeded: 1, failed: 5}}
