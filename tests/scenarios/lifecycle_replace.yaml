# Requests before the switch get the old model, and those after it the new one, already compiled.
graphs: {g: models/relu.onnxtxt, next: models/double.onnxtxt}
steps:
  - add: g
  - {run: g, inputs: {x: [-1, 1]}}
  - {submit: g, count: 8, inputs: {x: [-1, 1]}, outputs: {y: [0, 1]}}
  - {replace: g, with: next}
  - {expect: g, counts: {compiles: 1, loaded: 1}, messages: [ReplaceGraph, Drain]}
  - {run: g, inputs: {x: [-1, 1]}, outputs: {y: [-2, 2]}}
  - {expect: session, never: [CompileSlice]}
