# The request with the higher priority starts first, although it came later. The other then hangs.
graphs: {g: {file: models/relu.onnxtxt, options: {max_in_flight: 1}}}
steps:
  - add: g
  - fault: kernel_hangs
  - {submit: g, name: running, inputs: {x: [1]}, error: cancelled}
  - settle
  - {submit: g, name: low, inputs: {x: [1]}}
  - {submit: g, name: high, inputs: {x: [1]}, priority: 1}
  - {fault: kernel_hangs, skip: 1}
  - settle
  - cancel: running
  - settle
  - {expect: g, ended: high, pending: low}
