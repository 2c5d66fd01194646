# Requests spread over the devices, and devices of one kind share a compilation.
session: {devices: ["sim:310p3", "sim:310p3"]}
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - {fault: kernel_hangs, times: -1}
  - {submit: g, count: 4, inputs: {x: [1, -1]}, outputs: {y: [1, 0]}}
  - settle
  - {expect: g, counts: {in_flight: 4, compiles: 1, loaded_plans: 2}}
