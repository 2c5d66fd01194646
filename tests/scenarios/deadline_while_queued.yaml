# A deadline ends a request that waits for a credit, and no earlier than it says.
graphs: {g: {file: models/relu.onnxtxt, options: {max_in_flight: 1}}}
steps:
  - add: g
  - fault: kernel_hangs
  - {submit: g, name: first, inputs: {x: [1]}}
  - settle
  - {submit: g, name: late, inputs: {x: [1]}, timeout: 5ms, error: deadline_exceeded}
  - advance: 4ms
  - {expect: session, pending: [first, late]}
  - advance: 2ms
  - {expect: g, pending: first, ended: late, counts: {timed_out: 1}}
  - {run: g, inputs: {x: [1]}, timeout: 0s, error: deadline_exceeded}
