# Trimming gives back idle streams and keeps the plans, also while requests run.
graphs: {g: models/sliced.onnxtxt}
steps:
  - add: g
  - {submit: g, count: 4, inputs: {x: [1, 0, 2]}}
  - jobs: 100
  - trim
  - settle
  - trim
  - settle
  - {expect: g, counts: {leased_streams: 0, loaded_plans: 2}}
  - {run: g, inputs: {x: [1, 0, 2]}}
  - {expect: g, counts: {compiles: 2}}
