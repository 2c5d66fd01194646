# Independent slices of one request run at once.
graphs: {g: models/twins.onnxtxt}
steps:
  - add: g
  - {fault: kernel_hangs, node: left}
  - {fault: kernel_hangs, node: right}
  - {submit: g, inputs: {a: [0, 1], b: [1, 0, 1]}, outputs: {y: [[1]], z: [[0, 2]]}}
  - settle
  - {expect: g, counts: {slices: 3, in_flight: 1, most_launches_at_once: 2, faults: 2}}
