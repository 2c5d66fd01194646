# Once one device is given up, the other takes its requests.
session: {devices: [sim, sim]}
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - {fault: device_lost, times: 4}
  - {run: g, device: 0, inputs: {x: [1]}, error: device_fault}
  - {run: g, device: 0, inputs: {x: [1]}, error: unavailable}
  - add: g
  - {submit: g, count: 6, inputs: {x: [1]}}
  - settle
  - {expect: g, counts: {succeeded: 6, available_devices: 1}}
