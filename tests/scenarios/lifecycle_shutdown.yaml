# Ending the session at any moment ends each request once.
graphs:
  g: models/sliced.onnxtxt
  state: {file: models/accumulate.onnxtxt, options: {variables: [{name: sum, input: before, output: after}]}}
steps:
  - add: g
  - add: state
  - {set_variable: sum, value: [0]}
  - {submit: g, count: 4, inputs: {x: [0, 1]}, error: [ok, cancelled]}
  - {submit: state, count: 4, inputs: {x: [1]}, error: [ok, cancelled]}
  - jobs: 250
  - shutdown
  - {run: g, inputs: {x: [1]}, error: not_found}
  - {add: g, error: not_found}
