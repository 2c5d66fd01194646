# Requests on one host stream run one after another, across graphs. Others pass them.
graphs: {a: models/relu.onnxtxt, b: models/double.onnxtxt}
steps:
  - add: a
  - add: b
  - {fault: kernel_hangs, node: relu}
  - {submit: a, name: first, stream: s, inputs: {x: [1]}}
  - {submit: b, name: second, stream: s, inputs: {x: [1]}}
  - {run: b, inputs: {x: [1]}}
  - settle
  - {expect: session, pending: [first, second]}
