# A replacement that cannot be compiled, or cannot take the present inputs, leaves the old model in place.
graphs: {g: models/relu.onnxtxt, next: models/double.onnxtxt, unfit: models/lookup.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [-1, 1]}}
  - {replace: g, with: unfit, error: invalid_argument, says: "no input 'x'"}
  - {fault: worker_crashes, times: -1}
  - {replace: g, with: next, error: internal}
  - {run: g, inputs: {x: [-1, 1]}, outputs: {y: [0, 1]}}
