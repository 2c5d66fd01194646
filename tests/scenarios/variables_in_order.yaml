# Requests update a variable in the order of submission, and another graph sees it at its own turn.
graphs:
  write: {file: models/accumulate.onnxtxt, options: {variables: [{name: sum, input: before, output: after}]}}
  read: {file: models/read_state.onnxtxt, options: {variables: [{name: sum, input: state}]}}
steps:
  - add: write
  - add: read
  - {run: write, inputs: {x: [1]}, error: not_found, says: "'sum'"}
  - {set_variable: sum, value: {shape: [1], dtype: float32}}
  - {submit: write, inputs: {x: [1]}, outputs: {y: [-1]}}
  - {submit: write, inputs: {x: [2]}, outputs: {y: [-12]}}
  - {submit: read, count: 2, outputs: {y: [12]}}
  - {submit: write, inputs: {x: [3]}, outputs: {y: [-123]}}
  - {expect: session, variables: {sum: [123]}}
