# A loop whose shapes change goes through the graph actor, without a compilation per trip.
graphs: {g: models/grow.onnxtxt}
steps:
  - add: g
  - {submit: g, inputs: {trips: 2, x: [1, 2]}, outputs: {y: [1, 2, 1, 2, 1, 2]}}
  - {submit: g, name: endless, inputs: {trips: 1e18, x: [1, 2]}, error: cancelled}
  - {run: g, inputs: {trips: 12, x: [3, 3]}, outputs: {y: {shape: [26], values: 3}}}
  - cancel: endless
  - wait: endless
  - {expect: g, counts: {compiles: ..5}}
