# A lost device is reset once, plans are loaded again but not compiled again, and requests of all graphs repeat.
session: {devices: "sim:910b2"}
graphs: {a: models/dense.onnxtxt, b: {file: models/forked.onnxtxt, options: {nodes: {right: {label: side}}}}}
steps:
  - add: a
  - add: b
  - {run: a, inputs: {x: [[1, 1]]}}
  - {submit: b, count: 3, inputs: {x: [-1, 1]}}
  - jobs: 100
  - fault: device_lost
  - {submit: a, count: 3, inputs: {x: [[1, 1]]}, outputs: {y: [[4, 6]]}}
  - settle
  - {expect: a, counts: {resets: 1, compiles: 1, succeeded: 4}, messages: [DeviceFault, DeviceOpened, Loaded]}
