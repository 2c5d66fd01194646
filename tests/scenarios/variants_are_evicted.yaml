# With room for one variant, requests of three ranks all end, and eviction unloads.
graphs: {g: {file: models/any_rank.onnxtxt, options: {max_variants: 1}}}
steps:
  - add: g
  - {submit: g, count: 2, inputs: {x: [1]}}
  - {submit: g, count: 2, inputs: {x: [[1]]}}
  - {submit: g, count: 2, inputs: {x: [[[1]]]}}
  - settle
  - {expect: g, counts: {succeeded: 6, variants: 1, evictions: 2.., loaded_plans: 1}}
