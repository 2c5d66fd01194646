# An NPU's memory does not survive a reset, so its variables must be set again.
session: {devices: "sim:910b2"}
graphs:
  g: {file: models/accumulate.onnxtxt, options: {variables: [{name: sum, input: before, output: after}]}}
steps:
  - add: g
  - {set_variable: sum, value: [1]}
  - fault: device_lost
  - {submit: g, count: 3, inputs: {x: [2]}, error: device_fault, says: "the variable 'sum' was lost"}
  - settle
  - {set_variable: sum, value: [3]}
  - {run: g, inputs: {x: [2]}, outputs: {y: [-32]}}
  - {expect: session, counts: {resets: 1}}
