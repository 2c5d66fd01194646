# With no stream left to create, graphs take turns with the one that exists.
graphs: {a: models/relu.onnxtxt, b: models/double.onnxtxt}
steps:
  - add: a
  - add: b
  - fault: no_streams
  - {run: a, inputs: {x: [1]}, error: resource_exhausted}
  - {run: a, inputs: {x: [1]}}
  - {fault: no_streams, times: -1}
  - {submit: a, count: 4, inputs: {x: [1]}}
  - {submit: b, count: 4, inputs: {x: [1]}}
  - settle
  - {expect: b, counts: {succeeded: 4, leased_streams: ..1}, messages: [Recall, Release, Leased]}
