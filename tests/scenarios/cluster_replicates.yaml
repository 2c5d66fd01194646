# Each node loads the model once. Requests then cost one message each way.
session: {nodes: [a, b, c]}
graphs: {g: models/layers.onnxtxt}
steps:
  - add: g
  - {load: g}
  - {expect: session, counts: {available_devices: 3}}
  - {submit: g, count: 12, inputs: {x: [[1, 2], [3, 4]]}}
  - {run: g, device: 2, inputs: {x: [[1, 1]]}, outputs: {y: [[-5, -3]], first: [[4, 6]]}}
  - {run: g, device: 3, inputs: {x: [[1, 1]]}, error: unavailable, says: [device 3]}
  - settle
  - {expect: g, counts: {succeeded: 13, retried: 0, launches: 0}}
