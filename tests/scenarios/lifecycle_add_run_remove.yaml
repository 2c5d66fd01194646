# A graph compiles at its first run, serves other sizes from the same plan, and is unloaded when it is removed.
graphs: {g: models/relu.onnxtxt}
steps:
  - add: g
  - {expect: g, counts: {compiles: 0, needs_rebuild: 1}}
  - {run: g, inputs: {x: [1, -2]}, outputs: {y: [1, 0]}}
  - {run: g, inputs: {x: [-1, .inf, 3]}, outputs: {y: [0, .inf, 3]}}
  - {expect: g, counts: {compiles: 1, succeeded: 2, needs_rebuild: 0, loaded_plans: 1, input_bytes: 20, output_bytes: 20}}
  - remove: g
  - settle
  - {expect: session, counts: {loaded_plans: 0, leased_streams: 0}}
  - {run: g, inputs: {x: [1]}, error: not_found}
  - {remove: g, error: not_found}
