# A hanging kernel holds one credit until its deadline. Other requests use the rest.
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - fault: kernel_hangs
  - {submit: g, name: hung, inputs: {x: [1]}, timeout: 1s, error: deadline_exceeded}
  - settle
  - {run: g, inputs: {x: [2]}}
  - {expect: session, pending: hung}
  - wait: hung
