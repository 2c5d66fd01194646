# Results that nobody takes fill the queue, so they cannot pile up without bound.
graphs: {g: {file: models/relu.onnxtxt, options: {max_queued: 2}}}
steps:
  - add: g
  - fault: slow_consumer
  - {submit: g, name: held, count: 2, inputs: {x: [1]}}
  - settle
  - {submit: g, inputs: {x: [1]}, error: resource_exhausted}
  - {expect: g, pending: held, counts: {succeeded: 2, refused: 1}}
  - clear_faults
  - wait: held
  - {run: g, inputs: {x: [1]}}
