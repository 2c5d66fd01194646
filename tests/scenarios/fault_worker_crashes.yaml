# A compile worker that crashes at any of its messages is replaced, and its job is done again.
session: {devices: "sim:910b2"}
graphs: {a: models/dense.onnxtxt, b: models/sliced.onnxtxt}
steps:
  - add: a
  - add: b
  - {submit: a, inputs: {x: [[1, 1]]}}
  - {submit: b, inputs: {x: [1, 0]}}
  - jobs: 30
  - {fault: worker_crashes, times: 2}
  - settle
  - {expect: b, counts: {faults: 2, succeeded: 1, compiles: 2}, messages: [WorkerCrashed, WorkersChanged]}
