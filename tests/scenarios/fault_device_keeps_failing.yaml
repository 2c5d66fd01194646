# Retries and resets are bounded. The device is then unavailable, and requests say so at once.
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - {fault: device_lost, times: -1}
  - {run: g, inputs: {x: [1]}, error: device_fault}
  - {run: g, inputs: {x: [1]}, error: unavailable}
  - clear_faults
  - {run: g, inputs: {x: [1]}, error: unavailable, says: resets}
  - {expect: session, counts: {available_devices: 0, faults: 4}}
