# While one request is in the second slice, the next goes through the first. Further ones wait for the second's credit.
graphs: {g: {file: models/sliced.onnxtxt, options: {max_in_flight: 1}}}
steps:
  - add: g
  - {run: g, inputs: {x: [1, 2]}}
  - {fault: kernel_hangs, node: twice}
  - {submit: g, inputs: {x: [1, 2]}}
  - settle
  - {submit: g, count: 5, inputs: {x: [1, 2]}}
  - settle
  - {expect: g, counts: {launches: 5, most_in_flight: 2, queued: 5}}
