# A request that fails or is cancelled leaves its variable as it was, and one that a lost device repeats counts once.
graphs:
  g: {file: models/accumulate.onnxtxt, options: {variables: [{name: sum, input: before, output: after}]}}
steps:
  - add: g
  - {set_variable: sum, value: [1]}
  - {fault: kernel_fails, node: add}
  - {run: g, inputs: {x: [9]}, error: internal}
  - fault: kernel_hangs
  - {submit: g, name: running, inputs: {x: [8]}, error: cancelled}
  - {submit: g, name: waiting, inputs: {x: [7]}, error: cancelled}
  - {submit: g, inputs: {x: [2]}, outputs: {y: [-12]}}
  - settle
  - cancel: waiting
  - wait: waiting
  - fault: device_lost
  - cancel: running
  - {expect: session, variables: {sum: [12]}}
